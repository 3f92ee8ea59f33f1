"""Deleting the files that no head, tag, pin, lease or recent version needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from ...core.errors import DataError, StorageError
from ...core.files import NO_ROOM
from ..storage.members import LOCATION, MoveIndex, index_entry, read_members, shard_files
from ..storage.pool import FINALS, MEMBERS, MOVES, POOLS, SCHEMAS, STEPS, StagedFiles
from ..storage.records import Commit, Expiry, UnreadableFile, now
from ..storage.store import ObjectStore, StoredFile
from ..versions.history import CommitHistory, dataset_names
from .leases import read_leases


@dataclass(frozen=True)
class GcResult:
    files: list[str]  # relative to the lake
    bytes: int
    versions: list[str]  # as "name@version": those that can no longer be opened


@dataclass(frozen=True)
class _Retention:
    history: CommitHistory
    commits: list[Commit]
    kept: list[Commit]
    lost: list[str]


def collect_garbage(store: ObjectStore, grace: timedelta, dry_run: bool) -> GcResult:
    cutoff = now() - min(grace, timedelta(days=365_000))  # no date lies before the year 1
    try:
        leased, lapsed = read_leases(store)
        retentions = [_retention(CommitHistory(store, name), cutoff, leased) for name in dataset_names(store)]
        index = MoveIndex.current(store)
        needed = _needed(store, retentions, index, cutoff)
    except UnreadableFile as error:
        raise DataError(f"{error} Nothing was deleted, since it may list files that are needed.") from None
    folders = [*(pool.folder for pool in POOLS), "tmp"]
    found = [file for folder in folders for file in store.files(folder)]
    garbage = [file for file in found if file.key not in needed and file.modified <= cutoff.timestamp()]
    staying = {file.key for file in found} - {file.key for file in garbage}
    garbage += lapsed
    if not dry_run:
        _delete(store, garbage, lambda: _let_go(store, retentions, index, staying | needed))
    lost = [ref for retention in retentions for ref in retention.lost]
    return GcResult(sorted(file.key for file in garbage), sum(file.size for file in garbage), lost)


def _retention(history: CommitHistory, cutoff: datetime, leased: set[str]) -> _Retention:
    commits, expiry = history.commits(), history.expiry()
    wanted = {hold.version for hold in (*history.holds("tags"), *history.holds("pins"))}
    wanted |= {commit.version.id for commit in commits if f"{history.name}@{commit.version.id}" in leased}
    for commit, successor in zip(commits, [*commits[1:], None], strict=True):
        if successor is None or (successor.time and successor.time > cutoff):
            wanted.add(commit.version.id)
    alive = [commit for commit in commits if not expiry.covers(commit.number)]
    lost = dict.fromkeys(f"{history.name}@{c.version.id}" for c in alive if c.version.id not in wanted)
    return _Retention(history, commits, [c for c in alive if c.version.id in wanted], list(lost))


def _needed(store: ObjectStore, retentions: list[_Retention], index: MoveIndex, cutoff: datetime) -> set[str]:
    needed = {SCHEMAS.key(c.version.schema_file) for retention in retentions for c in retention.commits}
    files = {name for retention in retentions for c in retention.kept for name in c.version.member_files}
    needed |= set(map(MEMBERS.key, files))
    if not files:
        return needed
    members = pl.concat(read_members(store, name).select("id", *LOCATION) for name in files).unique()
    for recent in _recent_indexes(store, index, cutoff):
        needed |= {pool.key(name) for pool, name in shard_files(recent.locate(members))}
        if recent.entry:
            needed.add(MOVES.key(recent.entry.file))
    return needed


def _recent_indexes(store: ObjectStore, current: MoveIndex, cutoff: datetime) -> list[MoveIndex]:
    """List all that were in force during the grace period: a DuckDB query may still name their shards."""
    recent, number = [current], current.number
    while number and index_entry(store, number).time > cutoff:
        number -= 1
        with suppress(UnreadableFile):  # taken by an earlier gc with a shorter grace period
            recent.append(MoveIndex.read(store, number))
    return recent


def _delete(store: ObjectStore, garbage: list[StoredFile], let_go: Callable[[], str | None]) -> None:
    """Records go first, so that a kill at any moment leaves none that leads to a deleted file.

    On a full disk, files go until the records fit. After a kill just then, the next gc writes them.
    """
    keys = [file.key for file in sorted(garbage, key=lambda file: (file.key.startswith("tmp/"), file.size))]
    while True:
        try:
            new_index = let_go()
            break
        except StorageError as error:
            if error.errno not in NO_ROOM or not keys:
                raise
            store.delete(keys.pop())
    for key in keys:
        if key != new_index:
            store.delete(key)


def _let_go(
    store: ObjectStore, retentions: list[_Retention], index: MoveIndex, staying: set[str]
) -> str | None:
    """Mark the lost versions, and forget moves into files that go. Return the key of a new moves file."""
    for retention in retentions:
        if retention.lost:
            expiry = Expiry(through=len(retention.commits), kept=frozenset(c.number for c in retention.kept))
            store.write(retention.history.expiry_key, expiry.encode())
    sound = [
        pl.col(column).is_in([name for name in index.moves[column].unique() if pool.key(name) in staying])
        for pool, column in ((STEPS, "shard"), (FINALS, "finals"))
    ]
    moves = index.moves.filter(*sound)
    if len(moves) == len(index.moves):
        return None
    with StagedFiles(store) as staged:
        if not index.replace(staged, moves):
            raise DataError("A compaction ran at the same time, so nothing was deleted. Run gc again.")
    return MOVES.key(index_entry(store, index.number + 1).file)
