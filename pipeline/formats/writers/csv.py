"""A dataset as one CSV file with a row per step."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...lake import Dataset
from ..base import Notes
from ..exports import RowWindow, row_windows
from ..logs.fields import DESCRIPTION, EPISODE_TEXTS, NEEDS_GUARD, TEXT, CsvDescription, CsvInfo, LogField
from ..logs.table import MAX_COLUMNS

OWN_COLUMNS = ("episode", "step", "terminated", "truncated", *EPISODE_TEXTS, DESCRIPTION)


def write(dataset: Dataset, path: Path, notes: Notes) -> None:
    description = CsvDescription(dataset=dataset.schema, infos=_infos(dataset))
    fields = description.fields()
    tensors = [column for field in fields for column in field.columns]
    header = [*OWN_COLUMNS[:2], *tensors, *OWN_COLUMNS[2:]]
    if len(header) > MAX_COLUMNS:
        raise DataError(
            f"{dataset.name} needs {len(header):,} columns, and a CSV file has at most {MAX_COLUMNS:,}."
        )
    with path.open("wb") as file:
        pl.DataFrame(schema=header).write_csv(file)
        for window in row_windows(dataset):
            rows = _rows(window, fields)
            about = pl.when(pl.col("episode") + pl.col("step") == 0).then(
                pl.lit(description.model_dump_json())
            )
            rows = _guarded(rows.with_columns(about.alias(DESCRIPTION)), notes)
            rows.select(header).write_csv(file, include_header=False, quote_style="non_numeric")


def _infos(dataset: Dataset) -> dict[str, CsvInfo]:
    """Later episodes may have infos that the first lack, and the header needs them all."""
    return {
        name: CsvInfo(dtype=TEXT if values.dtype.kind in "OUT" else values.dtype.name, shape=values.shape[1:])
        for batch in dataset.batches()
        for name, values in batch.infos.items()
    }


def _rows(window: RowWindow, fields: Sequence[LogField]) -> pl.DataFrame:
    rows = pl.DataFrame(
        {
            "episode": window.first_episode + window.episode,
            "step": window.step,
            "terminated": window.on_last(window.batch.terminated),
            "truncated": window.on_last(window.batch.truncated),
        }
    )
    rows = rows.hstack([cells for field in fields for cells in _cells(window, field)])
    return rows.hstack(_episode_texts(window.batch)[window.episode]).with_columns(
        pl.when(pl.col("step") == 0).then(pl.col("origin", "seed", "tags"))
    )


def _cells(window: RowWindow, field: LogField) -> Iterator[pl.Series]:
    batch = window.batch
    if field.role == "next_observation":
        known = pl.Series(window.on_last(batch.has_final_observation))
        finals = field.to_series(batch.final_observations[field.name])
        series = [cells[window.episode].set(~known, None) for cells in finals]
    else:
        by_role = {"observation": batch.observations, "action": batch.actions, "info": batch.infos}
        values = batch.rewards if field.role == "reward" else (by_role[field.role] or {}).get(field.name)
        absent = np.ma.masked_all((len(window.step), *field.shape), "int8")
        series = field.to_series(absent if values is None else values[window.rows])
    return (cells.alias(column) for cells, column in zip(series, field.columns, strict=True))


def _episode_texts(batch: EpisodeBatch) -> pl.DataFrame:
    count = len(batch)
    texts = {
        "task": [batch.task] * count,
        "behaviour": [batch.behaviour] * count,
        "origin": list(batch.origins),
        "seed": [None if seed is None else str(seed) for seed in batch.seeds or [None] * count],
        "tags": [json.dumps(dict(tags)) if tags else None for tags in batch.tags or [{}] * count],
    }
    return pl.DataFrame(texts, dict.fromkeys(texts, pl.String))


def write_table(rows: pl.DataFrame, path: Path) -> None:
    """Write any table as CSV, with no cell or heading that a spreadsheet would run."""
    _guarded(rows, Notes()).rename(lambda name: re.sub(NEEDS_GUARD, r"'\1", name)).write_csv(path)


def _guarded(rows: pl.DataFrame, notes: Notes) -> pl.DataFrame:
    """A leading apostrophe makes a spreadsheet take a cell for text. Importing removes it again."""
    texts = pl.col(pl.String)
    guards = rows.select(texts.str.contains(NEEDS_GUARD).sum()).sum_horizontal().item()
    notes.count("texts given a leading apostrophe, so that no spreadsheet runs them", guards)
    return rows.with_columns(texts.str.replace(NEEDS_GUARD, "'$1"))
