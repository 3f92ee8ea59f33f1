"""Kills, full disks and races, in real processes. They fork from a server that has done the imports."""

import errno
import io
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
from datetime import timedelta

import numpy as np
import pytest

from replaylake.core.errors import ReplaylakeError
from replaylake.lake import Lake
from replaylake.lake.storage.blocks import Column
from replaylake.lake.storage.store import LocalStore

from .counting import add, files_of, numbers_in

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")

DISK_CALLS = {"write", "flush", "fsync", "link", "replace", "unlink", "mkdir"}


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "replaylake.lake", "numpy.ma", "pyarrow.compute", "pytest"])
    return context


def run(processes, function, *arguments):
    process = processes.Process(target=function, args=arguments)
    process.start()
    process.join(60)
    return process.exitcode


def die_before_disk_call(moment):
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in DISK_CALLS and next(calls) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


def append_until_killed(root, numbers, moment):
    die_before_disk_call(moment)
    add(Lake(root), numbers)
    os._exit(0)  # the acknowledgement


@pytest.mark.slow
def test_a_hundred_kills_lose_nothing_acknowledged_and_show_nothing_partial(processes, lake, root):
    moments, held, outcomes = random.Random(0), [], []
    while sum(killed for killed, _ in outcomes) < 100:
        numbers = [2 * len(outcomes), 2 * len(outcomes) + 1]
        code = run(processes, append_until_killed, root, numbers, moments.randrange(48))
        assert code in (0, -signal.SIGKILL)
        origins = lake.open("data").table()["origin"] if "data" in lake else []
        found = [int(origin.removeprefix("counting/")) for origin in origins]
        assert found == held + numbers or (code and found == held)
        outcomes.append((code != 0, found != held))
        held = found
    assert set(outcomes) == {
        (True, False),
        (True, True),
        (False, True),
    }  # killed before, killed after, spared
    assert numbers_in(lake.open("data")) == held
    assert lake.verify().problems == []
    lake.gc(grace=timedelta(0))
    assert files_of(root / "tmp") == {}
    assert numbers_in(lake.open("data")) == held


def tidy_until_killed(root, moment):
    die_before_disk_call(moment)
    Lake(root).compact("data")
    Lake(root).gc(grace=timedelta(0))
    os._exit(0)


def test_kills_during_compact_and_gc_harm_no_version(processes, lake, root, tmp_path):
    for number in range(5):
        lake.tag(add(lake, [number]), "kept", move=True) if number < 2 else add(lake, [number])
    for moment in itertools.count(0, 5):
        copy = Lake(shutil.copytree(root, tmp_path / str(moment)))
        code = run(processes, tidy_until_killed, copy.location, moment)
        assert (numbers_in(copy.open("data@kept")), numbers_in(copy.open("data"))) == (
            [0, 1],
            [0, 1, 2, 3, 4],
        )
        assert copy.verify().problems == []
        if code != -signal.SIGKILL:
            break
    assert (code, moment > 30) == (0, True)


def test_a_disk_that_fills_at_any_write_loses_nothing(lake, root, monkeypatch):
    add(lake, [0])
    held, outcomes, real_fsync = [0], set(), os.fsync
    for room in range(14):
        calls = itertools.count()

        def fsync(descriptor, calls=calls, room=room):
            if next(calls) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real_fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                acknowledged = bool(add(lake, [room + 1]))
            except ReplaylakeError as error:
                acknowledged = False
                assert "No space left" in str(error)
        found = numbers_in(lake.open("data"))
        assert found == [*held, room + 1] or (not acknowledged and found == held)
        assert files_of(root / "tmp") == {}
        held = found
        outcomes.add(acknowledged)
    assert outcomes == {False, True}


def append_with_little_room(root):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    with pytest.raises(ReplaylakeError, match="Cannot write to the lake"):
        add(Lake(root), [1])
    os._exit(0)


def test_a_write_that_the_system_cuts_short_leaves_no_trace(processes, lake, root):
    add(lake, [0])
    before = files_of(root)
    assert run(processes, append_with_little_room, root) == 0
    assert files_of(root) == before


def append_each(root, numbers, start):
    start.wait(60)
    for number in numbers:
        add(Lake(root), [number, 1000])


def test_eight_processes_append_at_once_beside_compact_and_gc(processes, lake, root):
    start = processes.Barrier(8)
    writers = [processes.Process(target=append_each, args=(root, range(n, 32, 8), start)) for n in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
        if "data" in lake:
            lake.compact("data")
            lake.gc(grace=timedelta(0))
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert numbers_in(lake.open("data")) == [*range(32), 1000]
    assert [commit.version.episodes for commit in lake.log("data")] == list(range(2, 34))


def refuse_links(*_):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))  # as on exFAT


def append_without_hard_links(root, numbers, start):
    os.link = refuse_links
    append_each(root, numbers, start)


def test_racing_writers_all_land_on_a_file_system_without_hard_links(processes, lake, root):
    start = processes.Barrier(4)
    writers = [
        processes.Process(target=append_without_hard_links, args=(root, range(n, 16, 4), start))
        for n in range(4)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert numbers_in(lake.open("data")) == [*range(16), 1000]


def test_without_hard_links_the_first_writer_still_wins(root, monkeypatch):
    monkeypatch.setattr(os, "link", refuse_links)
    store = LocalStore(root)
    assert [store.create("entry", data) for data in (b"first", b"second")] == [True, False]
    assert (store.read("entry"), files_of(root / "tmp")) == (b"first", {})


def test_a_read_only_lake_is_read_and_refuses_each_change_by_name(lake, root, tmp_path, monkeypatch):
    lake.tag(add(lake, [0]), "v1")
    add(lake, [1]).transitions(0, tmp_path / "cache")
    before, real_open = files_of(tmp_path), io.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(
        io, "open", lambda path, mode, *rest: (real_open if mode == "rb" else refuse)(path, mode, *rest)
    )
    for name in ("unlink", "link", "replace", "mkdir"):
        monkeypatch.setattr(os, name, refuse)
    with lake.lease("data"):
        assert lake.open("data").transitions(0, tmp_path / "cache").steps == 3
    assert lake.verify().problems == []
    for change in (
        lambda: add(lake, [2]),
        lambda: lake.select("data", into="other"),
        lambda: lake.tag("data", "v2"),
        lambda: lake.untag("data", "v1"),
        lambda: lake.pin("data", "a model"),
        lambda: lake.compact("data"),
        lambda: lake.open("data").snapshot(root / "copy"),
        lambda: lake.open("data@v1").transitions(0, root / "cache"),
    ):
        with pytest.raises(ReplaylakeError, match=f"{re.escape(str(root))}.*Read-only file system"):
            change()
    monkeypatch.undo()
    assert files_of(tmp_path) == before


def test_too_little_memory_names_the_budget(lake, monkeypatch):
    dataset = add(lake, [0])
    monkeypatch.setattr(Column, "empty", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(ReplaylakeError, match=r"too little memory .* 'data'.*data_budget"):
        dataset.transitions()
