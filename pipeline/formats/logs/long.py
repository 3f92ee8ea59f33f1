"""A historian's long layout, with a row for each time and tag, resampled to a table with a row per step."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from ...core.errors import DataError
from ..base import Notes, Source
from ..roles import match, normal_name
from .cells import MICROSECONDS, TimeParser, as_names, as_numbers, as_text, time_cells
from .rows import not_finite
from .spec import FileSpec, LogSpec, LongSpec, TimeSpec
from .table import FAULT, LINE, LogTable, column_names, numbered

MAX_CELLS = 200_000_000
SILENCE = 10  # times the usual pause between readings: unless a spec says, a longer one is an outage
SERIAL_DAYS = 30_000, 60_000  # the years 1982 to 2064
TIME = "time"


def resampled(tables: Iterable[LogTable], spec: LogSpec, notes: Notes) -> tuple[LogTable, LogSpec]:
    """Join the files, which may hold a tag each, into one table. Return it with its own spec."""
    assert spec.long and spec.time
    period, ids = round(spec.long.period * MICROSECONDS), [*spec.unit, *spec.episode]
    parts: list[pl.DataFrame] = []
    sources: list[Source] = []
    has_dates = False
    for table in tables:
        cells = time_cells(table.first.filter(pl.col(FAULT).is_null()), table.find(spec.time.column, "time"))
        clock = TimeParser(spec.time, cells, table.source.name, notes)
        if (
            not (clock.has_dates or spec.time.format)
            and as_numbers(cells, ".").is_between(*SERIAL_DAYS).all()
        ):
            raise DataError(
                f"{table.source.name}: times such as {cells[0]} may be seconds or a spreadsheet's days. "
                "Set time.format to seconds or spreadsheet."
            )
        parts += _readings(table, spec, spec.long, spec.time, clock, notes)
        has_dates = clock.has_dates
        sources.append(table.source)
    if not parts or (readings := _latest(pl.concat(parts))).is_empty():
        raise DataError("No reading has a time, a value and one of the tags that the spec names.")
    steps = _steps(readings, period, spec.time.max_gap, notes)
    if len(steps) * readings["tag"].n_unique() > MAX_CELLS:
        raise _too_many()
    columns = {TIME: pl.col("step").cast(pl.Datetime("us", "UTC")) if has_dates else pl.col("step")}
    columns |= {name: pl.col("id").str.split("\0").list.get(at) for at, name in enumerate(ids)}
    wide = numbered(steps.select(**columns))
    for (tag,), own in readings.partition_by("tag", as_dict=True).items():
        held = steps.join_asof(own.sort("step"), on="step", by="id", check_sortedness=False)
        is_fresh = pl.col("step") - pl.col("time") <= (spec.long.max_age or 1e12) * MICROSECONDS
        wide = wide.with_columns(held.select(pl.when(is_fresh).then("value").alias(column_names([tag])[0])))
    notes.say(f"Readings were resampled to {len(steps):,} steps, which are numbered in place of lines.")
    time = {
        "column": (TIME,),
        "format": None if has_dates else "microseconds",
        "max_gap": 1.5 * spec.long.period,
    }
    spec = spec.model_copy(
        update={"time": spec.time.model_copy(update=time), "file": FileSpec(decimal=spec.file.decimal)}
    )
    name = sources[0].name + " and the other files" * (len(sources) > 1)
    return LogTable(replace(sources[0], name=name), iter([wide])), spec


def _readings(
    table: LogTable, spec: LogSpec, long: LongSpec, time: TimeSpec, clock: TimeParser, notes: Notes
) -> Iterator[pl.DataFrame]:
    """Only each period's last reading of the tags that the spec uses, so that memory follows the steps."""
    (tag,), (value,) = table.find([long.tag], "long.tag"), table.find([long.value], "long.value")
    ids, period = table.find([*spec.unit, *spec.episode], "unit"), round(long.period * MICROSECONDS)
    names = [name for names in spec.named_roles().values() for name in names] + list(spec.tags)
    formulas = normal_name(f"{spec.reward and spec.reward.sql} {spec.manual} {spec.task}")
    for chunk in table.chunks():
        earlier, later = clock.read(
            time_cells(chunk, table.find(time.column, "time")), spec.file.decimal or "."
        )
        rows = chunk.select(
            LINE,
            id=pl.concat_str(pl.lit(""), *(as_names(chunk[name]) + "\0" for name in ids)),
            tag=as_text(chunk[tag]),
            time=pl.when(pl.col(FAULT).is_null()).then(earlier.cast(pl.Int64)),
            # A reading from the hour that a clock change repeats has no one time, so its tag is unknown then.
            value=pl.when(earlier == later).then(as_text(chunk[value])),
        ).drop_nulls(["id", "tag", "time"])
        notes.count("rows skipped: no valid time or tag", len(chunk) - len(rows))
        tags = rows["tag"].unique().to_list()
        used = {each for name in names for each in match(name, tags)}
        used |= {each for each in tags if normal_name(each) in formulas or not spec.observation}
        rows = rows.filter(pl.col("tag").is_in(used))
        if spec.non_finite == "refuse" and not spec.fill_gaps:
            for line, name in rows.filter(~as_numbers(rows["value"], ".").is_finite())[
                :1, [LINE, "tag"]
            ].rows():
                raise not_finite(f"{table.source.name}, line {line}", name)
        step = -(-pl.col("time") // period) * period  # a step sees no reading from after its own time
        yield _latest(rows.drop(LINE).with_columns(step=step))


def _latest(readings: pl.DataFrame) -> pl.DataFrame:
    ordered = readings.sort("tag", "time", maintain_order=True)
    return ordered.unique(["id", "tag", "step"], keep="last", maintain_order=True)


def _steps(readings: pl.DataFrame, period: int, max_gap: float | None, notes: Notes) -> pl.DataFrame:
    """Every period from the first reading to the last, except where no tag reported for too long."""
    times = readings.select("id", "step").unique().sort("id", "step")
    times = times.with_columns(pause=pl.col("step").diff().shift(-1).over("id"))
    usual = times.select(pl.median("pause")).item() or period
    longest = max(max_gap * MICROSECONDS, period) if max_gap else SILENCE * usual
    notes.count(
        f"outages cut, in which no tag reported for over {longest / MICROSECONDS:g} s (time.max_gap)",
        int((times["pause"] > longest).sum()),
    )
    times = times.with_columns(pause=pl.when(pl.col("pause") <= longest).then("pause").otherwise(period))
    if times["pause"].sum() / period > MAX_CELLS / 10:
        raise _too_many()
    spans = pl.int_ranges("step", pl.col("step") + pl.col("pause"), period)
    return times.select("id", step=spans).explode("step")


def _too_many() -> DataError:
    return DataError(
        f"Resampled, the log has over {MAX_CELLS:,} values or {MAX_CELLS // 10:,} steps, the limit. "
        "Give a longer long.period, or import fewer files at once."
    )
