"""Joining small shards into full ones. Versions and their ids stay as they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl

from ..storage.blocks import BLOCK_BYTES, EpisodeBlock, row_bytes
from ..storage.members import MoveIndex, by_info_layout, concat_members
from ..storage.pool import STEPS, StagedFiles
from ..storage.shards import open_shard, write_shards
from ..storage.store import ObjectStore
from ..versions.contents import Contents
from ..versions.identity import is_intact


@dataclass(frozen=True)
class CompactionResult:
    episodes_moved: int
    shards_before: int
    shards_after: int


def compact(contents: Contents) -> CompactionResult:
    store = contents.store
    members = MoveIndex.current(store).locate(contents.ordered)
    shards = members["shard"].unique().to_list()
    small = [name for name in shards if _rows_in(store, name) * row_bytes(contents.layout) < BLOCK_BYTES / 2]
    groups = by_info_layout(members.filter(pl.col("shard").is_in(small)))
    with StagedFiles(store) as staged:
        blocks = (_intact_blocks(contents, group) for group in groups if group["shard"].n_unique() > 1)
        moved = concat_members(write_shards(staged, chain.from_iterable(blocks)))
        while len(moved) and not _record(staged, moved):
            pass
    after = pl.concat([members.join(moved, on="id", how="anti")["shard"], moved["shard"]])
    return CompactionResult(len(moved), len(shards), after.n_unique())


def _intact_blocks(contents: Contents, members: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, EpisodeBlock]]:
    """All versions share an episode's location, so one is moved only if the copy has its id."""
    for rows, block in contents.blocks_as_written(members):
        if (intact := is_intact(rows, block)).all():
            yield rows, block
        elif intact.any():
            yield rows.filter(intact), block.where(intact)


def _record(staged: StagedFiles, moved: pl.DataFrame) -> bool:
    index = MoveIndex.current(staged.store)
    earlier = index.moves.join(moved, on="id", how="anti")
    return index.replace(staged, pl.concat([earlier, moved.select(earlier.columns)]))


def _rows_in(store: ObjectStore, shard: str) -> int:
    with open_shard(store, STEPS, shard, check=False) as file:
        return file.metadata.num_rows
