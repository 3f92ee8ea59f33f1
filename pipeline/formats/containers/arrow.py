"""Arrow tables and Parquet files as NumPy values."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..base import Source
from ..episodes import BATCH_BYTES
from ..errors import ExpansionLimit, MalformedError, check_depth, check_size

_VALUE_BYTES = {"BOOLEAN": 1, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def is_parquet(source: Source) -> bool:
    return source.first_bytes(4) == b"PAR1"


def parquet_schema(source: Source) -> pa.Schema:
    """Return the schema of a Parquet file, or an empty one if this is another kind of file."""
    return pq.read_schema(source.path) if is_parquet(source) else pa.schema([])


def parquet_pieces(path: Path) -> Iterator[pa.Table]:
    """Yield the rows of a Parquet file in tables of bounded size."""
    with pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
        size, stored = _decoded_bytes(path, file), path.stat().st_size
        (limit := ExpansionLimit(stored)).spend(size)
        limit.expanded_bytes = 0
        rows = 1 + min(65_536, BATCH_BYTES * file.metadata.num_rows // max(size, stored))
        for batch in file.iter_batches(rows, use_threads=False):
            limit.spend(batch.nbytes)
            yield pa.Table.from_batches([batch])


def _decoded_bytes(path: Path, file: pq.ParquetFile) -> int:
    """Parquet stores a run of equal values, or a recurring text, in a few bytes. This is their true size."""
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    size, texts = 0, []
    for index, column in enumerate(file.schema):
        count = sum(group.num_rows for group in groups)
        if column.max_repetition_level:
            # This raises on damaged metadata, where the next line would abort.
            file.reader.scan_contents([index])
            count = sum(group.column(index).num_values for group in groups)
        size += count * _VALUE_BYTES.get(column.physical_type, max(4, column.length))
        texts += [column.path] * (column.physical_type == "BYTE_ARRAY")
    size = max(size, sum(group.total_byte_size for group in groups))
    ExpansionLimit(path.stat().st_size).spend(size)
    with suppress(OSError), pq.ParquetFile(path, read_dictionary=texts) as coded:  # not every encoding can
        for group in range(len(groups)) if texts else ():  # a batch cannot span two groups' dictionaries
            for batch in coded.iter_batches(4096, [group], texts, use_threads=False):
                size += sum(map(_text_bytes, batch.columns))
    return size


def _text_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else 0


def whole_runs(pieces: Iterable[pa.Table], column: str) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Regroup rows so that no run of equal values in `column` is split. Yields the runs' offsets too."""
    unfinished: list[pa.Table] = []
    for piece in pieces:
        table = pa.concat_tables([*unfinished, piece])
        check_size("an episode", (len(table), table.nbytes // max(len(table), 1)), 1)
        if len(starts := _run_starts(table[column])) > 1:
            yield table.slice(0, starts[-1]), starts
        unfinished = [table.slice(starts[-1])]
    if unfinished and len(unfinished[0]):
        yield unfinished[0], np.array([0, len(unfinished[0])])


def _run_starts(column: pa.ChunkedArray) -> np.ndarray:
    keys = column.to_numpy()
    return np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)


def values(column: pa.Array | pa.ChunkedArray, what: str, depth: int = 0) -> Any:
    """Convert a column to NumPy. A struct becomes a dict, lists become further axes, and bytes a list."""
    check_depth(what, depth)
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if array.null_count:
        raise MalformedError(f"{what} has empty cells.")
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return values(array.storage, what, depth + 1)
    if pa.types.is_struct(kind):
        return {field.name: values(array.field(field.name), what, depth + 1) for field in kind}
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _list_values(array, what, depth)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return array.to_pylist()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return np.array(array.to_pylist(), str)
    return array.to_numpy(zero_copy_only=False)


def _list_values(array: pa.Array, what: str, depth: int) -> np.ndarray:
    sizes = pc.unique(pc.list_value_length(array)).to_pylist()
    if len(sizes) > 1:
        raise MalformedError(f"the rows of {what} differ in length.")
    flat = values(array.flatten(), what, depth + 1)
    if not isinstance(flat, np.ndarray):
        raise MalformedError(f"{what} must hold numbers.")
    return flat.reshape(len(array), *(sizes or [0]), *flat.shape[1:])


def usable_values(table: pa.Table, names: Iterable[str]) -> dict[str, Any]:
    """Convert extra columns. One that is ragged or has gaps becomes an empty array, and so is left out."""
    found = {}
    for name in names:
        try:
            found[name] = values(table[name], name)
        except MalformedError:
            found[name] = np.empty(0)
    return found


def cell(column: pa.ChunkedArray, row: int, what: str) -> Any:
    """Convert one cell. A list becomes an array, or a dict of arrays if it holds structs."""
    value = column[row]
    if isinstance(value, pa.ListScalar) and value.is_valid:
        try:
            return values(value.values, what)
        except MalformedError:
            pass
    return value.as_py()
