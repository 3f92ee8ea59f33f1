"""A table of labels that name episodes, in any form that a log may have."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ..core.errors import ConfigError, DataError, suggest
from ..formats.base import Notes, Source
from ..formats.logs.cells import as_names, as_numbers, as_text, find_decimal
from ..formats.logs.loading import open_table
from ..formats.logs.spec import LogSpec
from ..formats.logs.table import FAULT, LINE
from ..formats.roles import normal_name
from ..lake.query.provenance import DERIVED_FROM

UNKNOWN = -1
_SHORTEST_PREFIX = 6  # a shorter one is more likely a row number
_ABOUT_IDS = f"Give {_SHORTEST_PREFIX} digits or more, or name episodes by another column with by=COLUMN. "


class LabelFile:
    """The rows that are not blank. Every method gives one value per row, or names the first bad line."""

    def __init__(
        self, path: Path, columns: Mapping[str, tuple[str, ...]], decimal: Literal[".", ","] | None = None
    ) -> None:
        """`columns` has each name with its other spellings."""
        self.name, self._decimal = str(path), decimal
        spellings = {spelling: name for name, others in columns.items() for spelling in (name, *others)}
        table = open_table(Source(path, self.name), LogSpec(observation=tuple(spellings)), Notes())
        rows = pl.concat(table.chunks(), how="diagonal_relaxed")
        self._header = table.columns
        self._rows = pl.DataFrame([rows[LINE], rows[FAULT], *(as_text(rows[name]) for name in self._header)])
        self._rows = self._rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
        if self._rows.is_empty():
            raise DataError(f"{self.name} has no rows of data.")
        self._found: dict[str, str] = {}
        for column in self._header:
            name = spellings.get(normal_name(re.sub(r" #\d+$", "", column)))
            if name and self._found.setdefault(name, column) != column:
                raise DataError(f"{self.name} has two columns for {name}: {self._found[name]!r}, {column!r}.")
        self.other_columns = [column for column in self._header if column not in self._found.values()]
        self.refuse(self._rows[FAULT].is_not_null(), lambda row: f"it has {self._rows[FAULT][row]}")

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, column: str) -> bool:
        return column in self._found

    def refuse(self, wrong: np.ndarray | pl.Series, cause: Callable[[int], str]) -> None:
        """Raise if any row is wrong. `cause` describes the row at a position."""
        if len(rows := np.flatnonzero(np.asarray(wrong))):
            more = f" The same holds for {len(rows) - 1:,} more of its {len(self):,} rows." * (len(rows) > 1)
            raise DataError(
                f"{self.name}, line {self._rows[LINE][int(rows[0])]}: {cause(int(rows[0]))}.{more}"
            )

    def refuse_repeats(self, keys: np.ndarray, among: np.ndarray, what: str) -> None:
        _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        first = firsts[groups.ravel()]
        self.refuse(
            among & (first != np.arange(len(self))),
            lambda row: f"{what} is on line {self._rows[LINE][int(first[row])]} already",
        )

    def text(self, column: str, *, required: bool = True) -> pl.Series:
        if column not in self:
            raise DataError(f"{self.name} has no column {column!r}, only {', '.join(self._header):.300}.")
        cells = self._rows[self._found[column]]
        if required:
            self.refuse(cells.is_null(), lambda _: f"{column} is empty")
        return cells

    def numbers(self, column: str, *, required: bool = True) -> np.ndarray:
        """Read a column of numbers, with NaN where a cell is empty."""
        cells = self.text(column, required=required)
        remedy = 'Give the decimal mark as the setting decimal: "," or ".".'
        decimal = self._decimal or find_decimal(self._rows, [cells.name], self.name, remedy) or "."
        numbers = as_numbers(cells, decimal).fill_null(np.nan).to_numpy()
        self.refuse(
            cells.is_not_null().to_numpy() & ~np.isfinite(numbers),
            lambda row: f"{column} is {cells[row]!r:.60}, which is not a finite number",
        )
        return numbers

    def episodes(self, column: str, table: pl.DataFrame, by: str, *, skip_unknown: bool) -> np.ndarray:
        """Find the cells in the column `by` of the episode `table`. A skipped one gives UNKNOWN."""
        if by not in table.columns:
            raise ConfigError(f"by: the episodes have no column {by!r}. {suggest(by, table.columns)}")
        names = as_names(self.text(column))
        if by == "id":
            found, count = _search_ids(table, names.str.to_lowercase())
        else:
            found, count = _search_names(as_names(table[by]), names)
        self.refuse(count > 1, lambda row: f"{count[row]:,} episodes have the {by} {names[row]!r:.60}")
        if not skip_unknown:
            hint = _ABOUT_IDS * (by == "id") + "The setting skip_unknown=true leaves such rows out"
            self.refuse(count == 0, lambda row: f"no episode has the {by} {names[row]!r:.60}. {hint}")
        return np.where(count == 1, found, UNKNOWN)


def _search_ids(table: pl.DataFrame, names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Labels outlive transforms: an id that no episode has may be the one that it was derived from."""
    found, count = _search(table["id"], names, as_prefixes=True)
    if DERIVED_FROM in table.columns:
        earlier = _search(table[DERIVED_FROM].cast(pl.String), names, as_prefixes=True)
        found, count = np.where(count > 0, (found, count), earlier)
    return found, count * (names.str.len_chars() >= _SHORTEST_PREFIX).to_numpy()


def _search_names(known: pl.Series, names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """`dataset episodes` puts an apostrophe before a name that a spreadsheet would run, and it may stay."""
    exact, bare = (_search(known, each, as_prefixes=False) for each in (names, names.str.strip_prefix("'")))
    found, count = np.where(exact[1] > 0, exact, bare)
    return found, count


def _search(known: pl.Series, names: pl.Series, *, as_prefixes: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each name, the position of a match and the number of matches."""
    order = known.fill_null("").arg_sort()
    ordered = known.fill_null("").gather(order)
    first = ordered.search_sorted(names, "left").to_numpy().astype(np.int64)
    stop = ordered.search_sorted(names + "\U0010ffff" if as_prefixes else names, "right").to_numpy()
    return order.to_numpy().astype(np.int64).take(first, mode="clip"), stop - first
