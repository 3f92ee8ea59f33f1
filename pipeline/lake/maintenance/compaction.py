"""Joining small shards into full ones. Versions and their ids stay as they are."""

from dataclasses import dataclass

import polars as pl

from ..storage.blocks import BLOCK_BYTES, row_bytes
from ..storage.members import MoveIndex, concat_members
from ..storage.pool import STEPS, StagedFiles
from ..storage.shards import open_shard, write_shards
from ..storage.store import ObjectStore
from ..versions.contents import Contents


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
    if len(small) < 2:
        return CompactionResult(0, len(shards), len(shards))
    with StagedFiles(store) as staged:
        moved = concat_members(
            write_shards(staged, contents.blocks(members.filter(pl.col("shard").is_in(small))))
        )
        while not _record(staged, moved):
            pass
    return CompactionResult(len(moved), len(shards), len(shards) - len(small) + moved["shard"].n_unique())


def _record(staged: StagedFiles, moved: pl.DataFrame) -> bool:
    index = MoveIndex.current(staged.store)
    earlier = index.moves.join(moved, on="id", how="anti")
    return index.replace(staged, pl.concat([earlier, moved.select(earlier.columns)]))


def _rows_in(store: ObjectStore, shard: str) -> int:
    with open_shard(store, STEPS, shard, check=False) as file:
        return file.metadata.num_rows
