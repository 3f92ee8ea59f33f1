"""A dataset as one Parquet file with a row per step, for dataframes."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.episodes import EpisodeBatch
from ...core.spaces import Columns, label
from ...lake import Dataset
from ...lake.storage.blocks import present_rows
from .. import exports
from ..arrays import take
from ..base import Notes
from ..readers.parquet import INFO


def write(dataset: "Dataset", path: Path, notes: Notes) -> None:
    pieces = _tables(dataset)
    first = next(pieces)
    schema = first.schema.with_metadata({exports.KEY: exports.encode_schema(dataset.schema)})
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as file:
        for table in chain([first], pieces):
            file.write_table(table)


def _tables(dataset: Dataset) -> Iterator[pa.Table]:
    for window in exports.row_windows(dataset):
        columns = [_column(name, values) for name, values in _step_values(window).items()]
        labels = {name: column.take(window.episode) for name, column in _labels(window.batch).items()}
        columns += [(pa.field(name, column.type), column) for name, column in labels.items()]
        fields, arrays = zip(*columns, strict=True)
        yield pa.table(list(arrays), pa.schema(fields))


def _step_values(window: exports.RowWindow) -> Columns:
    def named(field: str, columns: Columns) -> Columns:
        return {label(field, path): values for path, values in columns.items()}

    batch, rows = window.batch, window.rows
    return {
        "episode": window.first_episode + window.episode,
        "step": window.step,
        **named("observation", take(batch.observations, rows)),
        **named("action", take(batch.actions or {}, rows)),
        **({} if batch.rewards is None else {"reward": batch.rewards[rows]}),
        "terminated": window.on_last(batch.terminated),
        "truncated": window.on_last(batch.truncated),
        **named("next_observation", window.next_observations()),
        "has_next_observation": ~window.on_last(~batch.has_final_observation),
        **{INFO + name: info[rows] for name, info in batch.infos.items()},
    }


def _labels(batch: EpisodeBatch) -> dict[str, pa.Array]:
    texts: dict[str, Sequence[str | None]] = {
        "task": [batch.task] * len(batch),
        "behaviour": [batch.behaviour] * len(batch),
        "tags": [json.dumps(tags) for tags in batch.tags or [{}] * len(batch)],
        "origin": batch.origins,
    }
    labels = {name: pa.array(values, pa.string()).dictionary_encode() for name, values in texts.items()}
    return labels | {"seed": pa.array(batch.seeds or [None] * len(batch), pa.uint64())}


def _column(name: str, values: np.ndarray) -> tuple[pa.Field, pa.Array]:
    """A tensor is a flat list. An info's is of variable size, since fixed-size ones cannot be null."""
    absent, data = ~present_rows(values), np.ma.getdata(values)
    if data.ndim == 1:
        array = pa.array(data, mask=absent)
    elif name.startswith(INFO):
        offsets = np.append(0, np.cumsum(~absent * data[0].size))
        array = pa.LargeListArray.from_arrays(offsets, data[~absent].ravel(), mask=pa.array(absent))
    else:
        array = pa.FixedSizeListArray.from_arrays(data.ravel(), data[0].size)
    return pa.field(name, array.type, metadata={"shape": json.dumps(data.shape[1:])}), array
