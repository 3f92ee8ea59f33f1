"""Tensors that are spread over a log's columns, and the columns of our own CSV export."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Literal, Self
from urllib.parse import quote

import numpy as np
import polars as pl
from pydantic import NonNegativeInt

from ...core.errors import DataError
from ...core.schema import Schema
from ...core.settings import Settings
from ...core.spaces import Numeric, Space, label, leaves
from .table import MAX_COLUMNS, LogTable

TEXT = "str"
DESCRIPTION = "replaylake"
EPISODE_TEXTS = ("task", "behaviour", "origin", "seed", "tags")
# What a spreadsheet takes for a formula, and what would not be read back as it is.
NEEDS_GUARD = r"^([=+\-@'\[\s\uff1d\uff0b\uff0d\uff20]|$)"


@dataclass(frozen=True)
class LogField:
    role: str  # observation, next_observation, action, info, ...
    name: str  # the path of a space's leaf, or the name of an info or tag
    columns: tuple[str, ...]  # in the file
    dtype: str = "float64"  # NumPy's name, or TEXT
    shape: tuple[int, ...] = ()
    labels: tuple[str, ...] | None = None  # of a sensor whose cells name one of these

    @property
    def keys(self) -> list[str]:
        """Name its columns in a frame of rows, where no name from a file can clash with another."""
        return [f"{self.role}:{self.name}:{at}" for at in range(len(self.columns) or prod(self.shape))]

    @property
    def polars_dtype(self) -> pl.DataType:
        if self.dtype == TEXT:
            return pl.String()
        return pl.Series(np.empty(0, "float32" if self.dtype == "float16" else self.dtype)).dtype

    def to_array(self, rows: pl.DataFrame) -> np.ndarray:
        """Gather its columns into an array, with zeros or empty text where cells are null."""
        cells = rows.select(self.keys)
        cells = cells.fill_null("") if self.dtype == TEXT else cells.fill_null(strategy="zero")
        return cells.to_numpy(order="c").astype(self.dtype, copy=False).reshape(len(rows), *self.shape)

    def to_masked_array(self, rows: pl.DataFrame) -> np.ndarray:
        absent = rows.select(pl.col(self.keys).is_null()).to_numpy().reshape(len(rows), *self.shape)
        return np.ma.masked_array(self.to_array(rows), absent) if absent.any() else self.to_array(rows)

    def to_series(self, array: np.ndarray) -> list[pl.Series]:
        """Spread an array over its columns, with nulls where the array is masked."""
        values = np.ma.getdata(array).reshape(len(array), -1)
        absent = np.ma.getmaskarray(array).reshape(values.shape)
        series = [pl.Series(key, values[:, at]).cast(self.polars_dtype) for at, key in enumerate(self.keys)]
        return [cells.scatter(np.flatnonzero(absent[:, at]), None) for at, cells in enumerate(series)]


def fields_of(role: str, space: Space, columns: Iterable[str]) -> list[LogField]:
    """Deal the columns out to the leaves of a space."""
    rest = iter(columns)
    return [
        LogField(role, path, tuple(islice(rest, prod(leaf.shape))), leaf.dtype, leaf.shape)
        for path, leaf in leaves(space).items()
    ]


class CsvInfo(Settings):
    dtype: Literal[Numeric, "str"]
    shape: tuple[NonNegativeInt, ...]


class CsvDescription(Settings):
    """Our CSV export carries this in one cell, so that importing it needs no spec."""

    format: Literal[1] = 1
    dataset: Schema
    infos: dict[str, CsvInfo]

    @classmethod
    def find(cls, table: LogTable) -> Self | None:
        if DESCRIPTION not in table.columns or not len(cells := table.first[DESCRIPTION].drop_nulls()):
            return None
        where = f"{table.source.name}, column {DESCRIPTION}"
        try:
            return cls.parse(json.loads(str(cells[0])), where, DataError)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{where}: the description of the dataset is not JSON.") from error

    def fields(self) -> list[LogField]:
        """List every tensor, in the order of the file's columns."""
        schema = self.dataset
        return [
            *_leaf_fields("observation", schema.observation_space),
            *_leaf_fields("action", schema.action_space),
            *([_field("reward", "", schema.reward_dtype, ())] if schema.reward_dtype else []),
            *_leaf_fields("next_observation", schema.observation_space),
            *(_field("info", name, info.dtype, info.shape) for name, info in self.infos.items()),
        ]


def _leaf_fields(role: str, space: Space | None) -> list[LogField]:
    members = leaves(space) if space else {}
    return [_field(role, path, leaf.dtype, leaf.shape) for path, leaf in members.items()]


def _field(role: str, name: str, dtype: str, shape: tuple[int, ...]) -> LogField:
    title = label(role.replace("next_", "final_"), quote(name, safe="/%"))
    if prod(shape) > MAX_COLUMNS:
        raise DataError(f"{title} has {prod(shape):,} values a step, and a CSV file at most {MAX_COLUMNS:,}.")
    columns = tuple(f"{title}.{at}" for at in range(prod(shape))) if shape else (title,)
    return LogField(role, name, columns, dtype, shape)
