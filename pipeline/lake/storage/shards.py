"""Writing and reading shards: a Parquet file of steps, and one of final observations."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.episodes import offsets_of
from ...core.spaces import Columns
from .blocks import (
    INFO,
    REWARD,
    Column,
    EpisodeBlock,
    Layout,
    cuts,
    from_arrow,
    on_last_steps,
    ranges,
    row_bytes,
    to_arrow,
)
from .members import MoveIndex
from .pool import FINALS, STEPS, Pool, StagedFiles
from .records import UnreadableFile
from .store import ObjectStore

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROW_GROUP_BYTES = 4 * 2**20
_THREADS = 2  # also the number of blocks in memory beside the caller's


def write_shards(
    staged: StagedFiles, blocks: Iterable[tuple[pl.DataFrame, EpisodeBlock]]
) -> Iterator[pl.DataFrame]:
    """Store each block, and yield its member rows with their new location."""
    return _map_ahead(lambda pair: _write_shard(staged, *pair), blocks)


def _write_shard(staged: StagedFiles, members: pl.DataFrame, block: EpisodeBlock) -> pl.DataFrame:
    group_rows = max(1, _ROW_GROUP_BYTES // row_bytes(block.layout))
    ids = members["id"].rechunk().to_arrow().cast(pa.string())
    steps = step_keys(members, block) | _value_columns(block.steps)
    finals = {"episode": ids} | _value_columns(block.finals)
    return members.with_columns(
        shard=pl.lit(staged.add(STEPS, _encode(steps, group_rows))),
        row=pl.Series(block.offsets[:-1]),
        finals=pl.lit(staged.add(FINALS, _encode(finals, group_rows))),
        slot=pl.Series(np.arange(len(members), dtype=np.int64)),
    )


def step_keys(members: pl.DataFrame, block: EpisodeBlock) -> dict[str, pa.Array]:
    """Return the columns that repeat the episode table on each step, so that a shard makes sense alone."""
    episodes = np.repeat(np.arange(len(members)), block.lengths)
    return {
        "episode": members["id"].rechunk().to_arrow().cast(pa.string()).take(to_arrow(episodes)),
        "step": to_arrow(ranges(np.zeros_like(block.lengths), block.lengths).astype(np.int32)),
        "terminated": to_arrow(on_last_steps(members["terminated"].to_numpy(), block.offsets)),
        "truncated": to_arrow(on_last_steps(members["truncated"].to_numpy(), block.offsets)),
    }


def _value_columns(columns: Columns) -> dict[str, pa.Array]:
    """Tensors without elements are left out: Parquet has no form for them, and the schema says it all."""
    order = sorted(columns, key=lambda name: (name.startswith(INFO), name == REWARD, name[0] != "o", name))
    return {
        name: to_arrow(columns[name], nullable=name.startswith(INFO)) for name in order if columns[name].size
    }


def _encode(columns: dict[str, pa.Array], group_rows: int) -> memoryview:
    fields = [pa.field(name, array.type, nullable=name.startswith(INFO)) for name, array in columns.items()]
    table = pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=group_rows,
        compression="zstd",
        write_page_checksum=True,
        write_batch_size=max(1, min(2**14, group_rows // 4)),
        **_encodings(fields),
    )
    return memoryview(sink.getvalue())


def _encodings(fields: list[pa.Field]) -> dict[str, Any]:
    """Splitting floats into byte streams lets zstd find their slowly changing exponents."""
    encodings, dictionaries = {}, []
    for field in fields:
        is_list = pa.types.is_nested(field.type)
        path = f"{field.name}.list.element" if is_list else field.name
        kind = field.type.value_type if is_list else field.type
        if kind in (pa.float32(), pa.float64()):
            encodings[path] = "BYTE_STREAM_SPLIT"
        elif field.name == "step":
            encodings[path] = "DELTA_BINARY_PACKED"
        elif pa.types.is_integer(kind) or pa.types.is_string(kind):
            dictionaries.append(path)
    return {"column_encoding": encodings, "use_dictionary": dictionaries, "write_statistics": False}


class ShardReader:
    """Reads episodes in blocks of bounded size. A file's hash is checked when it is first used."""

    def __init__(
        self,
        store: ObjectStore,
        steps: Layout,
        finals: Layout,
        index: MoveIndex | None = None,
        checked: Iterable[str] = (),
    ) -> None:
        self._store, self._steps, self._finals = store, steps, finals
        self._index = index or MoveIndex.current(store)
        self._checked = set(checked)

    def blocks(
        self, members: pl.DataFrame, *, ahead: bool = True
    ) -> Iterator[tuple[pl.DataFrame, EpisodeBlock]]:
        index, located = self._index, self._index.locate(members)
        parts = (located[cut] for cut in cuts(members["length"].to_numpy(), row_bytes(self._steps)))
        read = _map_ahead if ahead else map
        return read(lambda part: (part, self._follow(part, index)), parts)

    def _follow(self, members: pl.DataFrame, index: MoveIndex) -> EpisodeBlock:
        """A shard that has gone since `index` was read has been compacted into another."""
        while True:
            try:
                return self._block(members)
            except UnreadableFile:
                if self._index.number == index.number:
                    self._index = MoveIndex.current(self._store)
                if self._index.number == index.number:
                    raise
                index = self._index
                members = index.locate(members)

    def _block(self, members: pl.DataFrame) -> EpisodeBlock:
        lengths = members["length"].to_numpy()
        steps = self._gather(STEPS, members["shard"], members["row"], lengths, self._steps)
        finals = self._gather(FINALS, members["finals"], members["slot"], np.ones_like(lengths), self._finals)
        return EpisodeBlock(lengths, steps, finals)

    def _gather(
        self, pool: Pool, files: pl.Series, starts: pl.Series, lengths: np.ndarray, layout: Layout
    ) -> Columns:
        offsets, first_rows = offsets_of(lengths), starts.to_numpy()
        out = {
            name: column.absent(offsets[-1]) if name.startswith(INFO) else column.empty(offsets[-1])
            for name, column in layout.items()
        }
        stored = {name: column for name, column in layout.items() if column.size}
        for file, episodes in _by_file(files, first_rows) if stored else ():
            with open_shard(self._store, pool, file, check=pool.key(file) not in self._checked) as parquet:
                self._checked.add(pool.key(file))
                sources, targets = (ranges(at[episodes], lengths[episodes]) for at in (first_rows, offsets))
                _copy_rows(parquet, stored, sources, out, targets)
        return out


@contextmanager
def open_shard(store: ObjectStore, pool: Pool, name: str, *, check: bool) -> Iterator[pq.ParquetFile]:
    """Open a file of steps or finals. With `check` it is read whole first, and compared with its hash."""
    key = pool.key(name)
    try:
        with pa.BufferReader(pool.read(store, name)) if check else store.open(key) as file:
            yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
    except FileNotFoundError:
        raise UnreadableFile(store.url(key), "missing") from None
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        if isinstance(error, MemoryError):
            raise
        raise UnreadableFile(store.url(key), "damaged") from error


def stored_dtypes(store: ObjectStore, shard: str) -> dict[str, str]:
    """Return the dtype of each info's column in a shard."""
    with open_shard(store, STEPS, shard, check=False) as file:
        kinds = {field.name: getattr(field.type, "value_type", field.type) for field in file.schema_arrow}
    return {
        name: Column.of(pa.array([], kind).to_numpy(False)).dtype
        for name, kind in kinds.items()
        if name.startswith(INFO)
    }


def _by_file(files: pl.Series, first_rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each file, with the positions of its episodes in the order that it holds them."""
    frame = pl.DataFrame({"file": files, "row": first_rows}).with_row_index("position").sort("row")
    for file, positions in frame.group_by("file").agg("position").iter_rows():
        yield file, np.array(positions)


def _copy_rows(
    parquet: pq.ParquetFile, layout: Layout, sources: np.ndarray, out: Columns, targets: np.ndarray
) -> None:
    """Decode only the row groups that hold some of `sources`, which ascend."""
    groups = offsets_of(
        np.array([parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)])
    )
    if sources[0] < 0 or sources[-1] >= groups[-1]:
        raise ValueError("rows outside the file")
    held = set(parquet.schema_arrow.names)
    names = [name for name in layout if name in held or not name.startswith(INFO)]
    bounds = np.searchsorted(sources, groups)
    for group in np.flatnonzero(np.diff(bounds)).tolist():
        table = parquet.read_row_group(group, columns=names, use_threads=False)
        part = slice(bounds[group], bounds[group + 1])
        source, target = _as_slice(sources[part] - groups[group]), _as_slice(targets[part])
        for name in names:
            rows = table[name][source] if isinstance(source, slice) else table[name].take(to_arrow(source))
            if rows.null_count < len(rows):  # else the column is other episodes', and may be of another kind
                out[name][target] = from_arrow(rows, layout[name])


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Copying a run is much quicker than gathering it."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows


def _map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map in threads, taking items only as they are needed. Arrow, zstd and SHA-256 release the GIL."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    items = chain(iter(first), items)
    del first
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_THREADS) as threads:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
