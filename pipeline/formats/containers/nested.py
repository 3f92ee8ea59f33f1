"""Opening any file of named arrays as nested dicts and lists: HDF5, npz, Zarr, pickle, JSON and others."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from ..base import Source
from ..errors import MAX_FIELDS
from . import arrow, hdf5, npy, pickles, text, torch_files, zarr_groups

_NPY = b"\x93NUMPY"
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


def holds_arrays(source: Source) -> bool:
    """Say whether this is a kind of file that holds arrays and never a table of text."""
    is_numpy = source.first_bytes(6) == _NPY or bool(npy.npz_names(source))
    return is_numpy or hdf5.has(source) or torch_files.is_torch_file(source) or zarr_groups.is_group(source)


@contextmanager
def open_nested(source: Source) -> Iterator[Any]:
    """Open a file. Arrays in HDF5 and npz stay on disk, and the rows of Parquet come one by one."""
    if zarr_groups.is_group(source):
        yield zarr_groups.load(source.path)
    elif torch_files.is_torch_file(source):
        yield torch_files.load(source.path)
    elif source.is_folder:
        yield npy.NpyFolder(source.path, drop_prefix=True)
    elif hdf5.has(source):
        with hdf5.open_file(source.path) as root:
            yield root
    elif npy.npz_names(source):
        with npy.open_npz(source.path) as arrays:
            yield arrays
    elif source.first_bytes(6) == _NPY:
        content = npy.load(source.path)
        is_matrix = len(getattr(content, "shape", ())) == 2 and content.shape[1] <= MAX_FIELDS
        yield {f"column {at}": each for at, each in enumerate(content[:].T, 1)} if is_matrix else content
    elif pickles.is_pickle(source):
        with source.path.open("rb") as file:
            yield pickles.load(file)
    elif arrow.is_parquet(source):
        yield _parquet_rows(source)
    else:
        records = list(_json_values(text.without_comments(text.read_text(source.path))))
        yield records[0] if len(records) == 1 else records


def first_records(source: Source, count: int = 20) -> list[Any] | None:
    """Return the first rows of Parquet or values of JSON, or None if the first value is too long to try."""
    if arrow.is_parquet(source):
        has_lists = any(pa.types.is_nested(kind) for kind in arrow.parquet_schema(source).types)
        return list(islice(_parquet_rows(source), count)) if has_lists else []
    start, records = text.without_comments(text.start_of(source.path, 1 << 20)).lstrip(), []
    if not re.match(r'[\[\s]*\{\s*"', start):
        return []
    with suppress(ValueError, RecursionError):
        for record in islice(_json_values(start.removeprefix("[")), count):
            records.append(record)
    return records or (None if len(start) > 1 << 19 and start.count("}\n{") < 2 else [])


def _json_values(content: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (gap := _BETWEEN_RECORDS.match(content, position)) and gap.end() < len(content):
        value, position = decoder.raw_decode(content, gap.end())
        yield text.as_columns(value)


def _parquet_rows(source: Source) -> Iterator[dict[str, Any]]:
    for piece in arrow.parquet_pieces(source.path):
        for row in range(len(piece)):
            yield {name: arrow.cell(piece[name], row, name) for name in piece.column_names}
