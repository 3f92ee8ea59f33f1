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
from ...lake.storage.shards import on_last_steps
from .. import exports
from ..base import Notes
from ..exports import next_observations
from ..readers.parquet import INFO


def write(dataset: "Dataset", path: Path, notes: Notes) -> None:
    pieces = _tables(dataset)
    first = next(pieces)
    schema = first.schema.with_metadata({exports.KEY: exports.encode_schema(dataset.schema)})
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as file:
        for table in chain([first], pieces):
            file.write_table(table)


def _tables(dataset: "Dataset") -> Iterator[pa.Table]:
    first_episode = 0
    for batch in dataset.batches():
        episodes = np.repeat(np.arange(len(batch)), batch.lengths)
        steps = {
            "episode": first_episode + episodes,
            "step": np.arange(len(episodes)) - batch.offsets[episodes],
        }
        columns = [_column(name, values) for name, values in (steps | _step_values(batch)).items()]
        labels = {name: column.take(episodes) for name, column in _labels(batch).items()}
        columns += [(pa.field(name, column.type), column) for name, column in labels.items()]
        fields, arrays = zip(*columns, strict=True)
        yield pa.table(list(arrays), pa.schema(fields))
        first_episode += len(batch)


def _step_values(batch: EpisodeBatch) -> Columns:
    def named(field: str, columns: Columns | None) -> Columns:
        return {label(field, path): values for path, values in (columns or {}).items()}

    return {
        **named("observation", batch.observations),
        **named("action", batch.actions),
        **({} if batch.rewards is None else {"reward": batch.rewards}),
        "terminated": on_last_steps(batch.terminated, batch.offsets),
        "truncated": on_last_steps(batch.truncated, batch.offsets),
        **named("next_observation", next_observations(batch)),
        "has_next_observation": ~on_last_steps(~batch.has_final_observation, batch.offsets),
        **{INFO + name: info for name, info in batch.infos.items()},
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
