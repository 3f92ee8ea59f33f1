"""Checking every file that a version needs against its hash, and every episode against its id."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from ...core.schema import Schema
from ..storage.blocks import Layout, observation_layout, step_layout
from ..storage.members import (
    MoveIndex,
    by_info_layout,
    concat_members,
    info_layout,
    read_members,
    shard_files,
)
from ..storage.pool import MEMBERS, SCHEMAS, STEPS, Pool, read_schema
from ..storage.records import DatasetVersion, Expiry, Hold, Pointer, UnreadableFile
from ..storage.shards import ShardReader, stored_dtypes
from ..storage.store import ObjectStore
from ..versions.contents import Contents
from ..versions.history import CommitHistory
from ..versions.identity import is_intact

Value = TypeVar("Value")


@dataclass(frozen=True)
class FileProblem:
    file: str
    problem: str  # "missing", "damaged", or "altered" for a sound file whose values are not those written
    versions: list[str]  # as "name@version"; the dataset's name alone where a record hides which


@dataclass
class VerificationResult:
    files: int = 0
    versions: int = 0
    problems: list[FileProblem] = field(default_factory=list)


class Verifier:
    """Checks versions, and reads each file once however many of them share it."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._refs: set[str] = set()
        self._faults: dict[str, str] = {}
        self._affected: dict[str, dict[str, None]] = {}
        self._faults_under: dict[tuple[Pool, str], list[str]] = {}
        self._intact: dict[tuple[str, str], bool] = {}  # by episode and shard
        self._altered: dict[str, pl.DataFrame] = {}  # the rows of each member file that are not intact
        self._index_faults: list[str] = []
        self._index = self._attempt(partial(MoveIndex.current, store), self._index_faults)

    def check_history(self, history: CommitHistory) -> None:
        faults: list[str] = []
        expiry = self._attempt(history.expiry, faults) or Expiry()
        for key in (*history.hold_keys("tags"), *history.hold_keys("pins")):
            self._attempt(partial(Hold.read, self._store, key), faults)
        last = history.log.last_known()
        for number in range(1, last + 1):
            commit = self._attempt(partial(history.read, number), faults)
            if commit and not expiry.covers(number):
                self.check_version(history.name, commit.version)
                if number < last:
                    marker, lost = history.version_marker(commit.version.id), list[str]()
                    self._attempt(partial(Pointer.read, self._store, marker), lost)
                    self._blame(lost, f"{history.name}@{commit.version.id}")
        self._blame(faults, history.name)

    def check_version(self, name: str, version: DatasetVersion) -> None:
        ref = f"{name}@{version.id}"
        self._refs.add(ref)
        self._blame(self._index_faults, ref)
        self._blame(self._once(SCHEMAS, version.schema_file), ref)
        for file in version.member_files:
            self._blame(self._once(MEMBERS, file), ref)
        files = [(SCHEMAS, version.schema_file), *((MEMBERS, file) for file in version.member_files)]
        if self._index and not any(self._faults_under[file] for file in files):
            faults: list[str] = []
            self._attempt(partial(self._check_values, Contents(self._store, name, version)), faults)
            self._blame(faults, ref)

    def result(self) -> VerificationResult:
        problems = [
            FileProblem(url, self._faults[url], list(refs)) for url, refs in sorted(self._affected.items())
        ]
        return VerificationResult(len(self._faults_under), len(self._refs), problems)

    def _check_values(self, contents: Contents) -> None:
        for file in contents.version.member_files:
            if file not in self._altered:
                self._altered[file] = self._altered_rows(contents.schema, file)
            for (shard,), rows in self._altered[file].group_by("shard"):
                if not self._reads_as_widened(contents, shard, info_layout(rows)):
                    url = self._store.url(STEPS.key(shard))
                    self._faults[url] = "altered"
                    self._blame([url], contents.ref)

    def _altered_rows(self, schema: Schema, file: str) -> pl.DataFrame:
        assert self._index
        members = self._index.locate(concat_members([read_members(self._store, file)]))
        places = list(zip(members["id"], members["shard"], strict=True))
        new = members.filter(np.array([place not in self._intact for place in places]))
        checked = [pool.key(name) for pool, name in shard_files(new)]
        for group in by_info_layout(new.sort("shard", "row")) if len(new) else ():
            layouts = step_layout(schema) | info_layout(group), observation_layout(schema)
            with np.errstate(invalid="ignore"):  # an altered value may not fit its own dtype
                for rows, block in ShardReader(self._store, *layouts, self._index, checked).blocks(group):
                    read = zip(rows["id"], rows["shard"], strict=True)
                    self._intact.update(zip(read, is_intact(rows, block).tolist(), strict=True))
        return members.filter(np.array([not self._intact.get(place, True) for place in places]))

    def _reads_as_widened(self, contents: Contents, shard: str, own: Layout) -> bool:
        """The first release could store an info in a wider dtype. A version that reads it so lost nothing."""
        stored = stored_dtypes(self._store, shard)
        widened = [name for name, column in own.items() if stored.get(name) != column.dtype]
        return bool(widened) and all(contents.layout[name].dtype == stored.get(name) for name in widened)

    def _check_members(self, name: str, faults: list[str]) -> None:
        members = self._attempt(partial(read_members, self._store, name), faults)
        if members is None or self._index is None:
            return
        for pool, file in shard_files(self._index.locate(members)):
            faults += self._once(pool, file)

    def _once(self, pool: Pool, name: str) -> list[str]:
        """Return the bad files among this one and those it leads to."""
        if (pool, name) not in self._faults_under:
            faults = self._faults_under.setdefault((pool, name), [])
            if pool is MEMBERS:
                self._check_members(name, faults)
            else:
                self._attempt(
                    partial(read_schema if pool is SCHEMAS else pool.read, self._store, name), faults
                )
        return self._faults_under[pool, name]

    def _attempt(self, read: Callable[[], Value], faults: list[str]) -> Value | None:
        try:
            return read()
        except UnreadableFile as error:
            self._faults[error.url] = error.problem
            faults.append(error.url)
            return None

    def _blame(self, faults: Iterable[str], ref: str) -> None:
        for url in faults:
            self._affected.setdefault(url, {})[ref] = None
