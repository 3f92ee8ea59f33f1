"""From a table's cells to typed rows. A row with a cell that cannot be read is skipped and marked broken.

A frame of rows has the columns file, line, unit, episode, order, later, terminated, truncated, start, broken
and the keys of the layout's fields. `later` differs from `order` in the hour that a clock change repeats.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ...core.errors import DataError
from ..base import Notes, Rejection
from .cells import TimeParser, as_names, as_numbers, as_text, find_decimal, is_filled, time_cells
from .fields import TEXT, LogField
from .layout import FLAGS, LogLayout
from .spec import ActionSpec
from .table import FAULT, LINE, LogTable

TOTALS = r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean)\W*$"
MARKERS = ("unit", "episode", "time", "step", *FLAGS)
REQUIRED = ("unit", "episode", "time", "step", "observation")
FINITE = ("step", "observation", "next_observation", "action", "reward", "input")
MAX_LISTED = 10_000
Finding = tuple[pl.Series, str]  # the rows concerned, and the reason to skip them


@dataclass(frozen=True)
class SkippedRows:
    """This counts the rows that are left out, and lists them by file, line and reason."""

    files: list[str]
    notes: Notes

    def record(self, rows: pl.DataFrame, reason: pl.Expr | str) -> None:
        """Record the rows as skipped, except those whose `reason` is null."""
        reason = pl.lit(reason) if isinstance(reason, str) else reason
        skipped = rows.select("file", "line", reason=reason).drop_nulls().sort("file", "reason", "line")
        for text, count in skipped.group_by("reason", maintain_order=True).len().iter_rows():
            self.notes.count(f"rows skipped: {text}", count)
        adjoining = pl.struct("file", "reason", offset=pl.col("line") - pl.int_range(pl.len())).rle_id()
        ranges = skipped.group_by(adjoining.alias("range")).agg(
            pl.first("file"), pl.min("line"), pl.max("line").alias("last"), pl.first("reason")
        )
        room = max(0, MAX_LISTED - len(self.notes.rejections))
        for _, file, first, last, text in ranges.sort("file", "line").head(room).iter_rows():
            self.notes.rejections.append(Rejection(self.files[file], first, last, text))
        if len(ranges) > room:
            self.notes.say(
                f"Only the first {MAX_LISTED:,} runs of skipped lines are listed; all are counted."
            )

    def place_of_first(self, rows: pl.DataFrame) -> str:
        file, line = rows.select("file", "line").sort("file", "line").row(0)
        return f"{self.files[file]}, line {line}"

    def nothing_left(self, cause: str = "") -> DataError:
        files = self.files[0] if len(self.files) == 1 else f"{self.files[0]} and the other files"
        worst = max(self.notes.rejections, key=lambda run: run.last_line - run.first_line, default=None)
        example = f" For example, {worst.file}, line {worst.first_line}: {worst.reason}." if worst else ""
        return DataError(f"No row of {files} makes a step.{example or f' {cause}'}".rstrip())


class RowReader:
    """This reads one file's cells as typed rows."""

    def __init__(self, table: LogTable, layout: LogLayout, file: int, skips: SkippedRows) -> None:
        self._table, self._layout, self._file, self._skips = table, layout, file, skips
        self._decimal: str | None = "." if layout.exported else layout.spec.file.decimal
        self._clock: TimeParser | None = None
        if time := layout.spec.time:
            cells = time_cells(table.first.filter(pl.col(FAULT).is_null()), layout.columns("time"))
            self._clock = TimeParser(time, cells, table.source.name, skips.notes)

    @property
    def has_dates(self) -> bool:
        return self._clock is not None and self._clock.has_dates

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for chunk in self._table.chunks():
            if len(chunk := self._data_rows(chunk)):
                yield self._typed(chunk)

    def _data_rows(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Leave out the rows that are no steps at all, and so interrupt no episode."""
        sensor = self._layout.columns("observation")[0]
        reason = pl.lit(None, pl.String)
        if not (has_sensor := is_filled(chunk[sensor])).all():
            filled = (is_filled(chunk[name]) for name in self._table.columns)
            blank = ~pl.any_horizontal(has_sensor, pl.col(FAULT).is_not_null(), *filled)
            reason = pl.when(blank).then(pl.lit("blank")).otherwise(reason)
        if chunk[sensor].dtype == pl.String:
            reason = (
                pl.when(as_text(chunk[sensor]) == sensor).then(pl.lit("repeated header")).otherwise(reason)
            )
        if (leading := chunk[self._table.columns[0]]).dtype == pl.String:
            at_end = pl.int_range(pl.len()) >= pl.len().cast(pl.Int64) - 5
            reason = pl.when(at_end & leading.str.contains(TOTALS)).then(pl.lit("totals")).otherwise(reason)
        reasons = chunk.select(file=self._file, line=LINE, reason=reason)
        self._skips.record(reasons, pl.col("reason"))
        return chunk.filter(reasons["reason"].is_null())

    def _typed(self, chunk: pl.DataFrame) -> pl.DataFrame:
        if self._decimal is None:
            numeric = [name for field in self._layout.fields if field.dtype != TEXT for name in field.columns]
            self._decimal = find_decimal(chunk, numeric, self._table.source.name)
        values = {
            key: self._read(field, chunk[column])
            for field in self._layout.fields
            for key, column in zip(field.keys, field.columns, strict=False)
        }
        rows = pl.DataFrame({"line": chunk[LINE], **values}).with_columns(file=pl.lit(self._file, pl.Int32))
        rows = rows.with_columns(**self._order(chunk), **self._flags())
        findings = _findings(chunk, rows, self._layout, self._skips)
        reasons = (pl.when(wrong).then(pl.lit(reason)) for wrong, reason in findings if wrong.any())
        rows = rows.with_columns(fault=pl.coalesce(chunk[FAULT], *reasons))
        self._skips.record(rows, pl.col("fault"))
        rows = rows.with_columns(
            *(
                pl.col(key).fill_nan(None)
                for key in self._layout.float_keys("action", "reward", "input", "tag")
            ),
            broken=pl.col("fault").is_not_null(),
            unit=self._identity("unit"),
            episode=self._identity("episode"),
        )
        computed = (field for field in self._layout.fields if not field.columns)  # once the rows are in order
        rows = rows.with_columns(
            pl.lit(0).cast(field.polars_dtype).alias(field.keys[0]) for field in computed
        )
        return rows.drop("fault", *self._layout.keys(*MARKERS)).drop_nulls(["unit", "episode"])

    def _read(self, field: LogField, cells: pl.Series) -> pl.Series:
        if field.labels:
            codes = _as_labels(cells, pl.Series(field.labels)).cast(pl.Enum(field.labels), strict=False)
            return codes.to_physical().cast(pl.Int64)
        if field.dtype != TEXT:
            numbers = as_numbers(cells, self._decimal or ".", field.polars_dtype)
            return numbers.set(~numbers.is_finite(), None) if field in self._layout.held else numbers
        if self._layout.exported and field.role not in MARKERS:
            return cells.cast(pl.String).str.strip_prefix("'")
        if field.role == "action" and (labels := getattr(self._layout.action_space, "labels", None)):
            return _as_labels(cells, pl.Series(labels))
        return as_names(cells) if field.role in ("unit", "episode", "action") else as_text(cells)

    def _identity(self, role: str) -> pl.Expr:
        """A row too broken to have an id is taken to interrupt the row above it."""
        parts = [pl.col(key) for key in self._layout.keys(role)]
        if role == "unit" and self._layout.spec.unit_from_file:
            parts.insert(0, pl.lit(self._table.source.path.stem))
        return pl.concat_str(parts, separator="|").forward_fill() if parts else pl.lit("")

    def _order(self, chunk: pl.DataFrame) -> dict[str, pl.Series | pl.Expr]:
        if self._clock:
            earlier, later = self._clock.read(
                time_cells(chunk, self._layout.columns("time")), self._decimal or "."
            )
            return {"order": earlier, "later": later}
        order = pl.col(self._layout.keys("step") or "line").cast(pl.Float64)
        return dict.fromkeys(("order", "later"), pl.when(order.is_finite()).then(order))

    def _flags(self) -> dict[str, pl.Expr]:
        """`done` is whichever kind of end the other flags do not claim, and above all a termination."""
        given = {flag: self._layout.keys(flag) for flag in FLAGS}
        terminated, truncated, done, end, start = (
            pl.col(keys).fill_null(False) if keys else pl.lit(False) for keys in given.values()
        )
        terminated = terminated if given["terminated"] else done & ~truncated
        return {
            "terminated": terminated,
            "truncated": truncated | ((done | end) & ~terminated),
            "start": start,
        }


def _as_labels(cells: pl.Series, labels: pl.Series) -> pl.Series:
    """A label in another case is that label, unless two labels differ in just that."""
    names, spellings = as_names(cells), as_names(labels)
    if spellings.str.to_lowercase().is_unique().all():
        return names.str.to_lowercase().replace_strict(spellings.str.to_lowercase(), labels, default=names)
    return names


def _findings(
    chunk: pl.DataFrame, rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows
) -> Iterator[Finding]:
    excused = chunk[FAULT].is_not_null()
    closing = excused | _closes_with_nan(rows, layout)
    for field in (field for field in layout.fields if field not in layout.held):
        for key, column in zip(field.keys, field.columns, strict=False):
            values = rows[key]
            if values.has_nulls() and field.role not in ("info", "tag"):
                yield from _unreadable(field, values, chunk[column])
            if field.role in FINITE and values.dtype.is_float() and not values.is_finite().all():
                wrong = ~values.is_finite() & ~(closing if field.role in ("action", "reward") else excused)
                if wrong.any() and layout.spec.non_finite == "refuse":
                    raise not_finite(skips.place_of_first(rows.filter(wrong)), column)
                yield wrong, f"{column} is not finite"
            yield from _out_of_range(field, values, column, layout.spec.action)
    if layout.spec.time:
        yield rows["order"].is_null(), f"{layout.columns('time')[0]} is not a valid time"


def not_finite(place: str, column: str) -> DataError:
    return DataError(
        f"{place}: {column} is NaN or infinite. "
        "Correct it, or have such rows skipped with non_finite: skip in a spec."
    )


def _unreadable(field: LogField, values: pl.Series, cells: pl.Series) -> Iterator[Finding]:
    expected = "a number" if field.dtype.startswith("float") else f"a value of type {field.dtype}"
    expected = "one of its labels" if field.labels else "true or false" if field.dtype == "bool" else expected
    filled = is_filled(cells)
    yield values.is_null() & filled, f"{cells.name} is not {expected}"
    if field.role in REQUIRED:
        yield ~filled, f"no value for {cells.name}"


def _closes_with_nan(rows: pl.DataFrame, layout: LogLayout) -> pl.Series:
    """NumPy writes NaN for the action that the first or last row of an episode does not have."""
    nans = [pl.col(key).is_nan() for key in layout.float_keys("action")]
    if not nans or not (all_nan := rows.select(pl.all_horizontal(nans)).to_series().fill_null(False)).any():
        return pl.repeat(False, len(rows), eager=True)
    episode = pl.struct("file", *layout.keys("unit", "episode"))
    shifted = layout.spec.action is not None and layout.spec.action.belongs_to == "previous_row"
    edge = episode.is_first_distinct() if shifted else episode.is_last_distinct()
    after_end = (pl.col("terminated") | pl.col("truncated")).shift(fill_value=False)
    return all_nan & rows.select(edge | after_end).to_series()


def _out_of_range(
    field: LogField, values: pl.Series, column: str, action: ActionSpec | None
) -> Iterator[Finding]:
    if field.role == "probability":
        yield ~values.is_between(0, 1) & values.is_not_nan(), f"{column} is not between 0 and 1"
    elif field.role == "action" and action and action.labels:
        yield ~values.is_in(action.labels), f"{column} is none of the labels"
    elif field.role == "action" and action and action.choices:
        valid = values.is_nan() | (values.is_between(0, action.choices - 1) & (values % 1 == 0))
        yield ~valid, f"{column} is not one of 0 to {action.choices - 1}"
