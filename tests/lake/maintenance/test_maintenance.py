import errno
import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from replaylake.core.errors import ConfigError, DataError, StorageError
from replaylake.core.files import process_id
from replaylake.lake.dataset import contents_of
from replaylake.lake.maintenance.leases import Lease
from replaylake.lake.storage.members import MoveIndex, read_members, write_members
from replaylake.lake.storage.pool import StagedFiles
from replaylake.lake.storage.records import canonical, content_hash, now
from replaylake.lake.storage.shards import write_shards
from replaylake.lake.storage.store import LocalStore
from replaylake.lake.versions.history import CommitHistory
from tests.lake.counting import SCHEMA, add, counting, files_of, length_of, numbers_in

NO_GRACE = timedelta(0)


def replace_all(lake, numbers):
    return lake.append("data", SCHEMA, [counting(numbers)], drop=lambda head: head.table()["id"]).dataset


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_live_reader_of_a_pinned_version_outlasts_compact_and_gc(lake, root, small_blocks):
    for number in range(40):
        pinned = add(lake, [number, 100 + number])
    lake.pin(pinned, "model/1")
    add(lake, [200])
    expected, reading = pinned.transitions(), pinned.episodes()
    seen = [next(reading).id]
    result = lake.compact("data")
    lake.gc(grace=NO_GRACE)
    assert (result.shards_before, result.shards_after) == (41, len(files_of(root / "steps")))
    assert result.shards_after < 12
    assert seen + [episode.id for episode in reading] == pinned.table()["id"].to_list()
    after = lake.open(pinned.ref).transitions()
    assert after.observations[""].tobytes() == expected.observations[""].tobytes()
    assert lake.compact("data").episodes_moved == 0


def test_gc_keeps_heads_tags_pins_and_what_they_share(lake, root):
    tagged, pinned, shared, forgotten, head = (replace_all(lake, [number]) for number in range(5))
    lake.tag(tagged, "v1")
    lake.pin(pinned, "models:/m/1")
    lake.select(shared, into="other")
    before = files_of(root)
    assert lake.gc().files == []
    planned = lake.gc(grace=NO_GRACE, dry_run=True)
    assert files_of(root) == before
    assert planned.versions == [shared.ref, forgotten.ref]
    assert lake.gc(grace=NO_GRACE) == planned
    assert sorted(before.keys() - files_of(root).keys()) == planned.files
    assert len(files_of(root / "steps")) == 4
    assert [numbers_in(lake.open(ref)) for ref in ("data@v1", pinned.ref, "other", head.ref)] == [
        [0],
        [1],
        [2],
        [4],
    ]
    assert lake.verify().problems == []
    for use in (lambda: lake.open(forgotten.ref), lambda: lake.pin(forgotten, "late")):
        with pytest.raises(ConfigError, match="removed by gc"):
            use()


def test_an_episode_can_return_after_it_was_compacted_and_collected(lake):
    add(lake, [0])
    first = add(lake, [1])
    lake.compact("data")
    replace_all(lake, [2])
    lake.gc(grace=NO_GRACE)
    replace_all(lake, [0, 1])
    add(lake, [3])
    assert numbers_in(lake.open(first.ref)) == [0, 1]


def test_gc_waits_for_a_write_in_progress(lake, small_blocks):
    add(lake, [0])
    collector = threading.Thread(target=lake.gc, kwargs={"grace": NO_GRACE})

    def batches():
        yield counting(range(1, 60))
        collector.start()
        collector.join(0.2)
        yield counting([60])

    lake.append("data", SCHEMA, batches())
    collector.join()
    assert numbers_in(lake.open("data")) == list(range(61))


@pytest.mark.parametrize("record", ["datasets/data/log/*1.json", "datasets/data/tags/*", "members/*"])
def test_gc_deletes_nothing_if_a_record_is_unreadable(lake, root, record):
    lake.tag(add(lake, [0]), "v1")
    replace_all(lake, [1])
    replace_all(lake, [2])
    for path in root.glob(record):
        flip_a_bit(path)
    before = files_of(root)
    with pytest.raises(DataError, match="Nothing was deleted"):
        lake.gc(grace=NO_GRACE)
    assert files_of(root) == before


@pytest.mark.parametrize("folder", ["steps", "finals", "members"])
@pytest.mark.parametrize("problem", ["damaged", "missing"])
def test_verify_names_the_file_and_the_versions_it_affects(lake, root, folder, problem):
    sound, before = add(lake, [0]), files_of(root / folder)
    second = add(lake, [1])
    (name,) = files_of(root / folder).keys() - before.keys()
    third, path = add(lake, [2]), root / folder / name
    flip_a_bit(path) if problem == "damaged" else path.unlink()
    (found,) = lake.verify("data").problems
    assert (found.file, found.problem, found.versions) == (str(path), problem, [second.ref, third.ref])
    assert lake.verify(sound.ref).problems == []
    with pytest.raises(DataError, match=f"{name} is {problem}"):
        lake.open("data").transitions()


def test_a_lost_commit_is_reported_and_never_overwritten(lake, root):
    add(lake, [0])
    add(lake, [1])
    lost = root / "datasets/data/log/0000000002.json"
    lost.unlink()
    assert [(found.file, found.versions) for found in lake.verify().problems] == [(str(lost), ["data"])]
    with pytest.raises(DataError, match="is missing"):
        add(lake, [2])


def test_the_head_is_found_without_its_hint(lake, root):
    hint = root / "datasets/data/log/last.json"
    add(lake, [0])
    stale = hint.read_bytes()
    add(lake, [1])
    for content in (stale, b""):
        hint.write_bytes(content)
        assert numbers_in(lake.open("data")) == [0, 1]


def test_a_path_in_an_episode_table_is_not_followed(lake, root):
    add(lake, [0])
    store = LocalStore(root)
    history = CommitHistory(store, "data")
    head = history.head()
    members = read_members(store, head.version.member_files[0]).with_columns(shard=pl.lit("../../outside"))
    with StagedFiles(store) as draft:
        version = head.version.model_copy(update={"member_files": (write_members(draft, members),)})
        draft.publish()
    history.log.create(2, head.model_copy(update={"number": 2, "version": version}))
    with pytest.raises(DataError, match="not a hash"):
        lake.open("data").transitions()


def test_a_newer_format_is_refused(lake, root):
    add(lake, [0])
    record = {"format": 2}
    (root / "lake.json").write_text(json.dumps(record | {"checksum": content_hash(canonical(record))}))
    with pytest.raises(DataError, match="upgrade replaylake"):
        add(lake, [1])


STAMP = 1735147530123456789  # float64 cannot hold it


def stamped(number, value):
    return counting([number], infos={"stamp": np.full(length_of(number), value)})


def stamps_of(dataset):
    return [episode.infos["stamp"][0].item() for episode in dataset.episodes()]


def test_compact_keeps_an_info_that_later_episodes_have_widened(lake):
    for number in range(2):
        lake.tag(lake.append("data", SCHEMA, [stamped(number, STAMP)]).dataset, "v1", move=True)
    for number in range(2, 4):
        lake.append("data", SCHEMA, [stamped(number, 0.5)])
    assert astuple(lake.compact("data")) == (4, 4, 2)
    lake.gc(grace=NO_GRACE)
    assert stamps_of(lake.open("data@v1")) == [STAMP, STAMP]
    assert astuple(lake.compact("data")) == (0, 2, 2)


def test_one_append_keeps_each_episodes_own_dtype_in_few_shards(lake, root):
    lake.append("data", SCHEMA, [stamped(number, 0.5 if number % 2 else STAMP) for number in range(20)])
    assert stamps_of(lake.select("data", into="even", where="terminated")) == [STAMP] * 10
    assert len(files_of(root / "steps")) == 2


def move_head(lake, change=lambda block: block):
    """Compact as the first release did, with every info in the head's widest dtype."""
    contents = contents_of(lake.open("data"))
    with StagedFiles(contents.store) as staged:
        (moved,) = write_shards(staged, ((rows, change(block)) for rows, block in contents.blocks()))
        MoveIndex.current(contents.store).replace(staged, moved)
    return f"{lake.location}/steps/{moved['shard'][0]}.parquet"


def test_verify_names_the_versions_whose_values_a_compaction_has_altered(lake):
    altered = lake.append("data", SCHEMA, [stamped(0, STAMP)]).dataset
    head = lake.append("data", SCHEMA, [stamped(1, 0.5)]).dataset
    lake.select(head, into="unharmed", where="length = 2")
    shard = move_head(lake)
    assert stamps_of(altered) != [STAMP]
    assert [astuple(found) for found in lake.verify().problems] == [(shard, "altered", [altered.ref])]
    assert lake.verify(head.ref).problems == []  # it has always read floats


def test_verify_notices_other_values_in_a_sound_file_and_compact_leaves_them(lake):
    first = add(lake, [0])
    shard = move_head(lake, lambda block: replace(block, steps=block.steps | {"reward": np.ones(1)}))
    add(lake, [1])
    add(lake, [2])
    assert lake.compact("data").episodes_moved == 2
    (found,) = lake.verify().problems
    assert (found.file, found.problem, len(found.versions), found.versions[0]) == (
        shard,
        "altered",
        3,
        first.ref,
    )


def test_a_lease_keeps_a_version_until_its_block_ends(lake, root):
    leased = add(lake, [0])
    with lake.lease(leased, "absent"):
        replace_all(lake, [1])
        assert lake.gc(grace=NO_GRACE).versions == []
        assert numbers_in(lake.open(leased.ref)) == [0]
    assert files_of(root / "leases") == {}
    assert lake.gc(grace=NO_GRACE).versions == [leased.ref]


@pytest.mark.parametrize(
    ("holder", "hours_left", "is_kept"),
    [("ended", 1, False), ("elsewhere", 1, True), ("elsewhere", -1, False)],
)
def test_a_lease_lapses_with_its_process_or_its_term(lake, root, holder, hours_left, is_kept):
    leased = add(lake, [0])
    replace_all(lake, [1])
    (ended := subprocess.Popen([sys.executable, "-S", "-c", ""])).wait()
    machine = process_id().partition("-")[0] if holder == "ended" else "0" * 8
    lease = Lease(
        refs=[leased.ref], process=f"{machine}-{ended.pid}", until=now() + timedelta(hours=hours_left)
    )
    LocalStore(root).write("leases/one.json", lease.encode())
    assert lake.gc(grace=NO_GRACE).versions == ([] if is_kept else [leased.ref])
    assert (root / "leases/one.json").exists() == is_kept


def test_a_lease_is_renewed(lake, root, monkeypatch):
    monkeypatch.setattr("replaylake.lake.maintenance.leases._RENEWAL_SECONDS", 0.01)
    with lake.lease(add(lake, [0])):
        first, deadline = files_of(root / "leases"), time.monotonic() + 30
        while files_of(root / "leases") == first:
            assert time.monotonic() < deadline
    assert files_of(root / "leases") == {}


@pytest.mark.parametrize("is_killed", [False, True])
def test_gc_frees_space_on_a_full_disk(lake, root, monkeypatch, is_killed):
    add(lake, [0])
    first = add(lake, [1])
    lake.compact("data")
    replace_all(lake, [2])
    capacity, stage = sum(map(len, files_of(root).values())), LocalStore.stage

    def stage_if_it_fits(store, data):
        if sum(map(len, files_of(root).values())) + len(data) > capacity:
            raise StorageError.of("write", errno.ENOSPC)
        if is_killed:  # with files gone, and no record written yet
            raise KeyboardInterrupt
        return stage(store, data)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(LocalStore, "stage", stage_if_it_fits)
        assert first.ref in lake.gc(grace=NO_GRACE).versions
        assert len(files_of(root / "steps")) == 1
    assert sum(map(len, files_of(root).values())) < capacity
    lake.gc(grace=NO_GRACE)
    assert lake.verify().problems == []
    assert numbers_in(replace_all(lake, [0, 1])) == [0, 1]
