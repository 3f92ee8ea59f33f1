"""A stored version: its episode table and steps, and its copy as a snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ...core.errors import ConfigError, ReplaylakeError
from ...core.files import publishing
from ...core.schema import Schema, with_keys
from ..storage.blocks import EpisodeBlock, Layout, observation_layout, step_layout
from ..storage.members import (
    by_info_layout,
    concat_members,
    in_order,
    info_layout,
    read_members,
    write_members,
)
from ..storage.pool import SCHEMAS, StagedFiles, read_schema
from ..storage.records import INFO_KEY, Commit, DatasetVersion, LakeInfo, lake_info
from ..storage.shards import ShardReader, write_shards
from ..storage.store import LocalStore, ObjectStore
from .history import CommitHistory


@dataclass(frozen=True)
class Contents:
    """One version of a dataset and the store that holds it. `Dataset` is its public face."""

    store: ObjectStore
    name: str
    version: DatasetVersion
    observation_keys: tuple[str, ...] | None = None  # to read no others

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (self.store, self.name, self.version, self.observation_keys)  # without the caches

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version.id}"

    @cached_property
    def schema(self) -> Schema:
        stored = read_schema(self.store, self.version.schema_file)
        return with_keys(stored, self.observation_keys, self.name)

    @cached_property
    def member_files(self) -> dict[str, pl.DataFrame]:
        return {name: read_members(self.store, name) for name in self.version.member_files}

    @cached_property
    def members(self) -> pl.DataFrame:
        """The episode table, in no particular order."""
        return concat_members(self.member_files.values())

    @cached_property
    def ordered(self) -> pl.DataFrame:
        return in_order(self.members)

    @cached_property
    def layout(self) -> Layout:
        return step_layout(self.schema) | info_layout(self.members)

    def blocks(
        self,
        members: pl.DataFrame | None = None,
        steps: Layout | None = None,
        *,
        finals: bool = True,
        ahead: bool = True,
    ) -> Iterator[tuple[pl.DataFrame, EpisodeBlock]]:
        """Yield the columns `steps` of `members`; by default all columns of all episodes, in order.

        Reading `ahead` is quicker, and holds several blocks in memory instead of one.
        """
        final_layout = observation_layout(self.schema) if finals else {}
        reader = ShardReader(self.store, self.layout if steps is None else steps, final_layout)
        return reader.blocks(self.ordered if members is None else members, ahead=ahead)

    def blocks_as_written(self, members: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, EpisodeBlock]]:
        """Yield `members` with each info in its episodes' own dtype, where `blocks` gives the widest."""
        for group in by_info_layout(members):
            yield from self.blocks(group, step_layout(self.schema) | info_layout(group))


def contents_at(history: CommitHistory, commit: Commit) -> Contents:
    return Contents(history.store, history.name, commit.version)


def write_snapshot(contents: Contents, target: Path) -> None:
    """Write a read-only lake that holds this one version and no history.

    Shards are cut afresh in the version's order, so the bytes do not depend on how it was written.
    """
    _check_replaceable(target)
    try:
        with publishing(target) as folder:
            _fill(LocalStore(folder), contents)
            (folder / "tmp").rmdir()
    except OSError as error:
        raise ReplaylakeError(f"Cannot write the snapshot {target}: {error.strerror}.") from error


def _check_replaceable(target: Path) -> None:
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        info = lake_info(LocalStore(target))
        if info is None or info.snapshot_of is None:
            raise ConfigError(f"{target} exists and is not a snapshot, so it is left as it is.")


def _fill(store: ObjectStore, contents: Contents) -> None:
    with StagedFiles(store) as staged:
        members = concat_members(write_shards(staged, contents.blocks_as_written(contents.ordered)))
        version = contents.version.model_copy(update={"member_files": (write_members(staged, members),)})
        staged.add(SCHEMAS, SCHEMAS.read(contents.store, version.schema_file))
        staged.publish()
    commit = Commit(number=1, version=version, operation="snapshot")
    store.write(CommitHistory(store, contents.name).log.key(1), commit.encode())
    store.write(INFO_KEY, LakeInfo(snapshot_of=contents.name).encode())
