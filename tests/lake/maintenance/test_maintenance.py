import json
import threading
from datetime import timedelta

import polars as pl
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.lake.storage.members import read_members, write_members
from replaylake.lake.storage.pool import StagedFiles
from replaylake.lake.storage.records import canonical, content_hash
from replaylake.lake.storage.store import LocalStore
from replaylake.lake.versions.history import CommitHistory
from tests.lake.counting import SCHEMA, add, counting, files_of, numbers_in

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
