"""Episodes in memory: the layout of their columns, blocks of them, and the conversion to and from Arrow."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from ...core.episodes import offsets_of
from ...core.errors import DataError
from ...core.schema import Schema
from ...core.spaces import Columns, Numeric, Space, label, leaves

REWARD = "reward"
INFO = "info/"
TEXT = "str"
DTYPES = (*get_args(Numeric), TEXT)
BLOCK_BYTES = 16 * 2**20

_ROW_OVERHEAD = 48  # episode id, step number and flags
_TEXT_BYTES = 64
# Parquet widens each uint8 of a list to 32 bits. As one binary value a frame is coded many times faster.
_BINARY_FROM = 256


@lru_cache  # NumPy works out `dtype.name` in Python each time, and a recorder asks on every step
def dtype_name(dtype: np.dtype) -> str:
    return TEXT if dtype.kind in "OU" else dtype.name


class Column(NamedTuple):
    """The dtype and shape of one step's value in a column."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, rows: np.ndarray) -> "Column":
        return cls(dtype_name(rows.dtype), rows.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * (_TEXT_BYTES if self.dtype == TEXT else np.dtype(self.dtype).itemsize)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(object if self.dtype == TEXT else self.dtype)

    def joins(self, other: "Column") -> bool:
        """Return whether one column can hold the values of both."""
        return self.shape == other.shape and (self.dtype == TEXT) == (other.dtype == TEXT)

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, *self.shape), self.numpy_dtype)

    def absent(self, rows: int) -> np.ma.MaskedArray:
        """Return `rows` values that are all masked."""
        blank = np.full((rows, *self.shape), "" if self.dtype == TEXT else 0, self.numpy_dtype)
        return np.ma.masked_array(blank, mask=True)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"


Layout = dict[str, Column]


def space_layout(field: str, space: Space | None) -> Layout:
    found = leaves(space) if space else {}
    return {label(field, path): Column(leaf.dtype, leaf.shape) for path, leaf in found.items()}


def by_path(field: str, space: Space, columns: Columns) -> Columns:
    """Return the columns of `field`, keyed by the path of each leaf of `space`."""
    return {path: columns[label(field, path)] for path in leaves(space)}


def observation_layout(schema: Schema) -> Layout:
    return space_layout("observation", schema.observation_space)


def step_layout(schema: Schema) -> Layout:
    """Return the columns that every step has, which leaves out infos."""
    reward = {REWARD: Column(schema.reward_dtype, ())} if schema.reward_dtype else {}
    return observation_layout(schema) | space_layout("action", schema.action_space) | reward


def row_bytes(layout: Layout) -> int:
    return _ROW_OVERHEAD + sum(column.nbytes for column in layout.values())


def widest(layouts: Iterable[Layout]) -> Layout:
    """Return one layout that holds the values of all, as when an info is an integer in some episodes only."""
    merged: Layout = {}
    for layout in layouts:
        for name, column in layout.items():
            known = merged.setdefault(name, column)
            if known == column:
                continue
            if not known.joins(column):
                raise DataError(
                    f"{name} is {known} in some episodes and {column} in others; a dataset holds one kind."
                )
            merged[name] = Column(np.result_type(known.dtype, column.dtype).name, column.shape)
    return dict(sorted(merged.items()))


def agree(first: Layout, second: Layout) -> bool:
    """Return whether episodes of both layouts can share a shard with no value converted."""
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def encode_infos(layout: Mapping[str, Column]) -> str | None:
    """Return the JSON by which an episode's row says which infos it has."""
    return json.dumps(layout, sort_keys=True, separators=(",", ":")) if layout else None


def decode_infos(text: str) -> Layout:
    try:
        layout = {name: Column(dtype, tuple(shape)) for name, (dtype, shape) in json.loads(text).items()}
        if all(name.startswith(INFO) and column.dtype in DTYPES for name, column in layout.items()):
            return layout
    except (ValueError, TypeError, AttributeError):
        pass
    raise DataError(f"The lake describes an episode's infos as {text!r:.80}, which is not a layout.")


@dataclass(frozen=True)
class EpisodeBlock:
    """Whole episodes as arrays by column name: the unit in which the lake writes and reads.

    Only infos are masked, and only by whole steps.
    """

    lengths: np.ndarray
    steps: Columns
    finals: Columns

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.lengths)

    @property
    def layout(self) -> Layout:
        return {name: Column.of(rows) for name, rows in self.steps.items()}

    def part(self, episodes: slice) -> "EpisodeBlock":
        start, stop, _ = episodes.indices(len(self.lengths))
        rows = slice(self.offsets[start], self.offsets[stop])
        return self._take(episodes, rows)

    def where(self, wanted: np.ndarray) -> "EpisodeBlock":
        return self._take(wanted, np.repeat(wanted, self.lengths))

    def _take(self, episodes: slice | np.ndarray, rows: slice | np.ndarray) -> "EpisodeBlock":
        return EpisodeBlock(
            self.lengths[episodes],
            {name: values[rows] for name, values in self.steps.items()},
            {name: values[episodes] for name, values in self.finals.items()},
        )


def concatenate(blocks: Sequence[EpisodeBlock]) -> EpisodeBlock:
    if len(blocks) == 1:
        return blocks[0]
    layout = widest(block.layout for block in blocks)
    return EpisodeBlock(
        np.concatenate([block.lengths for block in blocks]),
        {name: _joined(blocks, name, column) for name, column in layout.items()},
        {name: np.concatenate([block.finals[name] for block in blocks]) for name in blocks[0].finals},
    )


def _joined(blocks: Sequence[EpisodeBlock], name: str, column: Column) -> np.ndarray:
    parts = [b.steps[name] if name in b.steps else column.absent(b.offsets[-1]) for b in blocks]
    return np.ma.concatenate(parts) if any(map(np.ma.isMaskedArray, parts)) else np.concatenate(parts)


def present_rows(values: np.ndarray) -> np.ndarray:
    """Return True for each step that has a value."""
    mask = np.ma.getmask(values)
    return np.ones(len(values), bool) if mask is np.ma.nomask else ~mask.reshape(len(values), -1)[:, 0]


def on_last_steps(flags: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a flag per step: its episode's flag on the last step, and False on the others."""
    steps = np.zeros(offsets[-1], bool)
    steps[offsets[1:] - 1] = flags
    return steps


def cuts(lengths: np.ndarray, bytes_per_row: int) -> Iterator[slice]:
    """Yield runs of episodes that each just fill a block, except the last."""
    offsets, start = offsets_of(lengths), 0
    rows = -(-BLOCK_BYTES // bytes_per_row)
    while start < len(lengths):
        stop = min(int(np.searchsorted(offsets, offsets[start] + rows)), len(lengths))
        yield slice(start, stop)
        start = stop


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def is_binary(column: Column) -> bool:
    return column.dtype == "uint8" and column.size >= _BINARY_FROM


def to_arrow(rows: np.ndarray, *, nullable: bool = False) -> pa.Array:
    column, data = Column.of(rows), np.ma.getdata(rows)
    present = present_rows(rows) if nullable else None
    if not column.shape:
        return _flat(data, present)
    if present is not None:  # null fixed-size lists are beyond many Parquet readers
        values, offsets = _flat(data[present].ravel()), pa.py_buffer(offsets_of(present * column.size))
        return pa.Array.from_buffers(
            pa.large_list(values.type), len(data), [_bits(present), offsets], children=[values]
        )
    if is_binary(column):
        return pa.Array.from_buffers(pa.binary(column.size), len(data), [None, pa.py_buffer(data.ravel())])
    values = _flat(data.ravel())
    kind = pa.list_(pa.field("element", values.type, nullable=False), column.size)
    return pa.FixedSizeListArray.from_arrays(values, type=kind)


def _flat(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Build from buffers where possible, because `pa.array` spends half a second importing pandas."""
    if Column.of(values).dtype == TEXT:
        return pa.array(values, pa.string(), mask=None if present is None else ~present)
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else _bits(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_arrow(chunks: pa.ChunkedArray, column: Column) -> np.ndarray:
    """Return a column as an array, masked where it is null. It may share Arrow's read-only memory."""
    array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if array.null_count:
        rows = column.absent(len(array))
        if array.null_count < len(array):
            present = array.is_valid().to_numpy(zero_copy_only=False)
            rows[present] = from_arrow(pa.chunked_array([array.drop_null()]), column)
        return rows
    if pa.types.is_fixed_size_binary(array.type):
        width = array.type.byte_width
        flat = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    else:
        flat = _to_numpy(array.flatten() if column.shape else array)
    return flat.reshape(len(array), *column.shape)


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return np.from_dlpack(array)  # `to_numpy` too imports pandas
    return array.to_numpy(zero_copy_only=False)
