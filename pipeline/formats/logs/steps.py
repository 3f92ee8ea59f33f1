"""From rows to steps: ordering them, pairing each with its action and reward, and cutting episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...core.errors import DataError
from ...core.spaces import Columns
from ...lake.query import sql
from .. import resets
from .cells import MICROSECONDS
from .fields import TEXT, LogField
from .layout import MANUAL, LogLayout
from .rows import SkippedRows

PROBABILITY = "action_probability"
TIME, STEP = "time", "log_step"  # the infos that keep a row's position
VALUES = ("observation", "action", "reward")
DAY = 86_400e6
RUN = "\0run"
ended = pl.col("terminated") | pl.col("truncated")
same_stream = pl.col("stream") == pl.col("stream").shift()


def in_order(rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows) -> pl.DataFrame:
    """Sort each stream and keep one row for each time or step. `rows` come in the order of their files."""
    if layout.spec.time:
        rows = _place_timeless(_resolve_repeated_hour(rows, skips))
    rows = rows.drop("later").drop_nulls("order")  # a row without a step leaves a gap, which cuts
    if _counts_from_the_start_again(rows, layout):
        return rows.sort("stream", "line")
    rows = sort_best_last(rows, layout)
    repeats = rows.select(
        "file",
        "line",
        "broken",
        overridden=is_overridden(),
        same=equals_next(layout.keys(*VALUES, "input")),
    ).filter("overridden", ~pl.col("broken"))
    _refuse_mixed_units(repeats.filter(~pl.col("same")), len(rows) - len(repeats), skips)
    replaced = (
        pl.when("same")
        .then(pl.lit("duplicate"))
        .otherwise(pl.lit("replaced by a later row for the same moment"))
    )
    skips.record(repeats, replaced)
    return rows.filter(~is_overridden()) if rows.select(is_overridden().any()).item() else rows


def sort_best_last(rows: pl.DataFrame, layout: LogLayout) -> pl.DataFrame:
    """Sort the rows. Among those for one moment, the most complete and then the newest comes last."""
    keys = ["stream", "order", ~pl.col("broken"), layout.is_step]
    order = rows.select(pl.arg_sort_by(keys, maintain_order=True)).to_series()
    return rows if order.is_sorted() else rows[order]  # most logs are in order, and need no second copy


def is_overridden() -> pl.Expr:
    return (same_stream & (pl.col("order") == pl.col("order").shift())).shift(-1).fill_null(False)


def equals_next(keys: list[str]) -> pl.Expr:
    """Return an expression that says whether a row equals the next. An empty cell contradicts nothing."""
    values = pl.col(keys)
    return pl.all_horizontal((values == values.shift(-1)).fill_null(True))


def _counts_from_the_start_again(rows: pl.DataFrame, layout: LogLayout) -> bool:
    """Whether a log with steps but no episode id holds several episodes, which only its lines keep apart."""
    if not layout.spec.step or layout.spec.episode:
        return False
    firsts = rows.filter(pl.col("order") == pl.min("order").over("stream"))
    return firsts.select("file", "stream").is_duplicated().any()


def _refuse_mixed_units(conflicts: pl.DataFrame, kept: int, skips: SkippedRows) -> None:
    if len(conflicts) > max(2, kept / 2):
        raise DataError(
            f"{skips.place_of_first(conflicts)} and {len(conflicts) - 1:,} more rows share their time or "
            "step with a row that has other values. If they are of different machines or runs, tell these "
            "apart in a spec, with unit, episode or unit_from_file. If one file corrects another, import it "
            "after the other."
        )


def _resolve_repeated_hour(rows: pl.DataFrame, skips: SkippedRows) -> pl.DataFrame:
    """When clocks go back, the rows after the turn are the later ones. It takes a file in time order."""
    repeated = (pl.col("order") != pl.col("later")).fill_null(False)
    if not rows.select(repeated.any()).item():
        return rows
    log, night = ["file", "stream"], ["file", "stream", "night"]
    newest_first = (pl.col("order").diff().sign().sum() < 0).over(log)
    rows = rows.with_columns(night=pl.when(repeated).then(pl.col("order") // DAY))
    rows = rows.sort("file", pl.when(newest_first).then(-pl.col("line")).otherwise("line"))
    turns = (pl.col("order").diff() < 0) | ((pl.col("order").diff() == 0) & (pl.len() == 2))
    rows = rows.with_columns(turns=turns.fill_null(False).cum_sum().over(night))
    total = pl.max("turns").over(night)
    # With no turn, a log that starts in this hour and goes on past it has only the second of the two.
    starts_here = (pl.min("order").over(night) == pl.min("order").over(log)) & (
        pl.max("order").over(night) < pl.max("order").over(log)
    )
    unclear = repeated & (total > 1) & ~pl.col("broken")
    skips.record(rows.filter(unclear), "in the hour that a clock change repeats, and not in time order")
    is_later = repeated & ((pl.col("turns") > 0) | ((total == 0) & starts_here))
    return rows.with_columns(
        order=pl.when(is_later).then("later").otherwise("order"), broken=pl.col("broken") | unclear
    ).drop("night", "turns")


def _place_timeless(rows: pl.DataFrame) -> pl.DataFrame:
    """A broken row with no time goes just after the row above it, so that no transition passes over it."""
    if not rows["order"].has_nulls():
        return rows
    above = rows.select(pl.col("order").forward_fill().over("file", "stream")).to_series()
    just_after = pl.Series(np.nextafter(above.to_numpy(), np.inf)).fill_nan(None)
    return rows.with_columns(pl.col("order").fill_null(just_after))


def with_joined(rows: pl.DataFrame, layout: LogLayout) -> pl.DataFrame:
    """Add `joined`: whether a row follows on from the one above, with no gap or broken row between."""
    advance = pl.col("order").diff()
    joined = same_stream & (advance > 0) & ~pl.col("broken") & ~pl.col("broken").shift()
    if layout.spec.step:
        stride = advance.filter(same_stream & (advance > 0)).quantile(0.5, "lower")
        joined &= advance < stride * 1.5
    elif layout.spec.time and layout.spec.time.max_gap:
        joined &= advance <= round(layout.spec.time.max_gap * MICROSECONDS)
    return rows.with_columns(joined=joined.fill_null(False))


def aligned(rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows) -> pl.DataFrame:
    """Give each ordered row the action that was taken from its observation, and the reward it earned."""
    spec = layout.spec
    next_starts = _next(pl.col("start") & same_stream) & ~pl.col("terminated")
    rows = rows.with_columns(truncated=pl.col("truncated") | next_starts).drop("start")
    if spec.single_step:
        rows = rows.with_columns(terminated=~pl.col("truncated"))
    rows = _without_autoresets(_with_gaps_filled(rows, layout, skips), layout, skips)
    rows = with_joined(rows, layout).with_columns(run=_starts_run(layout).cum_sum())
    if layout.of("probability"):
        rows = rows.with_columns(_probability(layout).alias(PROBABILITY)).drop(layout.keys("probability"))
    for field in (field for field in layout.fields if not field.columns):
        formula = spec.reward.sql if field.role == "reward" and spec.reward else spec.manual
        values = _computed(rows, formula or "", field.name or "The reward", layout.of("input"), skips)
        rows = rows.with_columns(values.cast(field.polars_dtype).alias(field.keys[0]))
    early = layout.keys("reward") if spec.reward and spec.reward.belongs_to == "previous_row" else []
    if spec.action and spec.action.belongs_to == "previous_row":
        early += layout.keys("action") + [PROBABILITY] * bool(spec.action_probability)
        early += [field.keys[0] for field in layout.of("info") if spec.manual and field.name == MANUAL]
    run_goes_on = pl.col("run") == pl.col("run").shift(-1)
    rows = rows.with_columns(pl.when(run_goes_on).then(pl.col(key).shift(-1)) for key in early)
    return rows.drop("run", "joined", *layout.keys("input"))


def _with_gaps_filled(rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows) -> pl.DataFrame:
    """Hold each sensor's last reading, but not from before an end or a gap in time."""
    if not (keys := [key for field in layout.held for key in field.keys]):
        return rows
    lacking = pl.any_horizontal(pl.col(keys).is_null()) & ~pl.col("broken")
    rows = with_joined(rows, layout).with_columns(
        lacked=lacking, run=(~pl.col("joined") | ended.shift(fill_value=False)).cum_sum()
    )
    rows = rows.with_columns(pl.col(keys).forward_fill(layout.spec.fill_gaps).over("run"))
    filled = rows.select((pl.col("lacked") & ~lacking).sum()).item()
    skips.notes.count("rows in which a sensor's last good reading was held", filled)
    skips.record(rows.filter(lacking), "a sensor has no reading that fill_gaps may hold")
    return rows.with_columns(broken=pl.col("broken") | lacking).drop("lacked")


def _sensors(rows: pl.DataFrame, layout: LogLayout, role: str) -> Columns | None:
    """Empty cells are NaN, which contradicts nothing."""
    keys = layout.keys(role)
    return {"": rows.select(pl.col(keys).cast(pl.Float64)).to_numpy(order="c")} if keys else None


def _without_autoresets(rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows) -> pl.DataFrame:
    """A row that only resets the env becomes the closing row of the episode before it."""
    goes_on = ended & _next(same_stream)
    if layout.exported or not layout.of("action") or not rows.select(goes_on.any()).item():
        return rows
    if (mode := layout.spec.autoreset) is None:
        sample = rows.head(resets.SAMPLE_ROWS).filter(~pl.col("broken"))
        rewards = (
            None if layout.spec.reward and layout.spec.reward.sql else _sensors(sample, layout, "reward")
        )
        mode = resets.find_autoreset(
            _sensors(sample, layout, "observation") or {},
            _sensors(sample, layout, "next_observation"),
            rewards[""][:, 0] if rewards else None,
            sample.select(ended).to_series().to_numpy(),
        )
    if mode == "none":
        return rows
    concerned, roles = (
        (goes_on.shift(fill_value=False), ("action", "reward"))
        if mode == "next_step"
        else (ended, ("next_observation",))
    )
    skips.notes.count(resets.AUTORESET[mode], rows.select(concerned.sum()).item())
    return rows.with_columns(pl.when(~concerned).then(pl.col(layout.keys(*roles))))


def _starts_run(layout: LogLayout) -> pl.Expr:
    """A run is an episode with its closing row: as far as a shift or a window may reach."""
    action = layout.spec.action
    if action is None or action.belongs_to == "previous_row":
        return ~pl.col("joined") | ended.shift(fill_value=False)
    closes = pl.all_horizontal(pl.col(layout.keys("action")).is_null())
    return ~pl.col("joined") | (ended.shift(fill_value=False) & ~closes) | closes.shift(fill_value=False)


def _probability(layout: LogLayout) -> pl.Expr:
    """That of the action taken, where the log has one for each choice."""
    keys, (action, *_) = layout.keys("probability"), layout.of("action")
    if len(keys) == 1:
        return pl.col(keys[0]).fill_nan(None)
    labels = layout.spec.action.labels if layout.spec.action else None
    if action.shape or (action.dtype == TEXT and not labels):
        raise DataError(
            f"action_probability has {len(keys)} values, so the action needs as many choices or labels."
        )
    taken = pl.col(action.keys)
    return pl.coalesce(
        pl.when(taken == choice).then(pl.col(key).fill_nan(None))
        for choice, key in zip(labels or range(len(keys)), keys, strict=False)
    )


def _computed(
    rows: pl.DataFrame, expression: str, what: str, inputs: Sequence[LogField], skips: SkippedRows
) -> pl.Series:
    """Null where a cell is empty, or a window reaches past its run."""
    frame = rows.select(pl.col("run").alias(RUN), *(pl.col(field.keys).alias(field.name) for field in inputs))
    whole = ~rows["broken"]
    values = sql.evaluate(expression, frame.filter(whole), what=what, per=RUN)
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        raise DataError(f"{what} {expression!r} must be a number, but it gives {values.dtype}.")
    values = values.cast(pl.Float64)
    if len(wrong := rows.select("file", "line").filter(whole).filter(~values.is_finite())):
        raise DataError(
            f"{skips.place_of_first(wrong)}: {what.lower()} {expression!r} is NaN or infinite there."
        )
    return pl.repeat(None, len(rows), dtype=pl.Float64, eager=True).scatter(whole.arg_true(), values)


@dataclass(frozen=True)
class CutRows:
    """Each of `episodes` is the `length` rows from `start` to `last`, and is `terminated` or `truncated`.

    It is `flagged` if the log says so itself. The row after it is at the position `end` if that row holds
    its final observation (`next_is_final`), or is broken (`next_is_broken`).
    """

    rows: pl.DataFrame
    episodes: pl.DataFrame


def cut(
    rows: pl.DataFrame, layout: LogLayout, skips: SkippedRows, *, has_dates: bool, endless: bool
) -> CutRows:
    """Cut ordered rows into episodes. In an `endless` log, which has none of its own, every end truncates."""
    rows = with_joined(rows, layout).with_columns(step=layout.is_step, jumps=False)
    step, joined = pl.col("step"), pl.col("joined")
    if not layout.exported and (following := _sensors(rows, layout, "next_observation")):
        found = pl.Series(resets.jumps(_sensors(rows, layout, "observation") or {}, following))
        rows = rows.with_columns(jumps=found & step & ~ended & _next(joined))
        rows = rows.with_columns(joined=joined & ~pl.col("jumps").shift(fill_value=False))
        skips.notes.count(resets.JUMPS, int(rows["jumps"].sum()))
    next_is_step, next_is_joined = _next(step), _next(joined)
    closed = next_is_joined & ~next_is_step
    is_last = step & (ended | ~next_is_joined | closed | _next(_starts_period(layout, has_dates)))
    terminated, truncated = (
        pl.col(flag) | (closed & _next(pl.col(flag))) for flag in ("terminated", "truncated")
    )
    more_follow = (pl.when(step).then("stream").backward_fill().shift(-1) == pl.col("stream")).fill_null(
        False
    )
    next_is_final = closed | (next_is_joined & ~ended)
    next_is_broken = _next(same_stream & pl.col("broken"))
    marks = rows.select(
        last=pl.int_range(pl.len()),
        steps=step.cum_sum().cast(pl.Int64),
        is_last=is_last,
        terminated=terminated,
        truncated=truncated | (~terminated & ((more_follow & ~pl.col("jumps")) | endless)),
        flagged=terminated | truncated,
        next_is_final=next_is_final,
        next_is_broken=next_is_broken,
        end=pl.when(next_is_final | next_is_broken).then(pl.col("order").shift(-1)),
    )
    length = pl.col("steps") - pl.col("steps").shift(fill_value=0)
    episodes = marks.filter("is_last").with_columns(length=length, start=pl.col("last") - length + 1)
    _count_open_rows(rows, skips)
    return CutRows(rows, episodes.drop("is_last", "steps"))


def _next(flag: pl.Expr) -> pl.Expr:
    return flag.shift(-1).fill_null(False)


def _starts_period(layout: LogLayout, has_dates: bool) -> pl.Expr:
    """Periods follow the local clock, so that a day ends at midnight in summer and in winter."""
    time = layout.spec.time
    if not time or not time.split_every:
        return pl.repeat(False, pl.len())
    clock = pl.col("order").cast(pl.Int64)
    if has_dates and time.zone:
        local = clock.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(time.zone)
        clock = local.dt.replace_time_zone(None).dt.epoch("us")
    return (clock // round(time.split_every * MICROSECONDS)).diff() != 0


def _count_open_rows(rows: pl.DataFrame, skips: SkippedRows) -> None:
    """A row with an observation but no action or reward is expected at the end of an episode only."""
    is_open = ~pl.col("step") & ~pl.col("broken") & (pl.col("file") < len(skips.files))
    after_step = pl.col("joined") & pl.col("step").shift(fill_value=False)
    closes = after_step & (~_next(pl.col("joined")) | ended | ended.shift(fill_value=False))
    closing = rows.select((is_open & closes).sum()).item()
    skips.notes.count("rows without action or reward kept as an episode's final observation", closing)
    skips.record(
        rows.select("file", "line", skipped=is_open & ~closes).filter("skipped"), "no action or no reward"
    )
