"""A figure from period to period, and how it differs where a policy is in control."""

from typing import Literal

import numpy as np
import polars as pl

from ...core.settings import Settings
from ..ope.estimates import ValueEstimate

Method = Literal["other units", "earlier periods"]
_CONFIDENCE = 0.95


class Trend(Settings):
    name: str
    unit: str
    before: float | None  # without the policy
    after: float | None  # with it, in the recent periods
    change: ValueEstimate | None  # that is put down to the policy
    compared_with: Method | None
    in_control: dict[int, float]  # by period
    otherwise: dict[int, float]

    @property
    def latest(self) -> float | None:
        return self.before if self.after is None else self.after


def mean_of(cells: pl.DataFrame, figure: str) -> float | None:
    """Return a figure's mean over all the steps of these rows of a timeline's totals."""
    count = cells[f"count:{figure}"].sum()
    return float(cells[f"sum:{figure}"].sum()) / float(count) if count else None


def by_period(cells: pl.DataFrame, figure: str) -> dict[int, float]:
    """Return a figure's mean in each period that has it, oldest first."""
    total, count = pl.col(f"sum:{figure}").sum(), pl.col(f"count:{figure}").sum()
    means = cells.group_by("period").agg((total / count).alias("mean")).drop_nans("mean").sort("period")
    return dict(means.iter_rows())


def last_periods(cells: pl.DataFrame, count: int) -> pl.DataFrame:
    return cells.filter(pl.col("period").is_in(cells["period"].unique().sort().tail(count).implode()))


def trend_of(cells: pl.DataFrame, figure: str, name: str, unit: str, scale: float, recent: int) -> Trend:
    """Compare the last periods under the policy's control with what it is best compared with.

    Units that ran without it at the same time share its weather and its orders, so they are preferred. What
    set them apart before is subtracted (difference in differences). Each period counts as one sample.
    """
    cells = cells.with_columns(pl.col(f"sum:{figure}") * scale)
    ours, others = cells.filter("in_control"), cells.filter(~pl.col("in_control"))
    after, first = last_periods(ours, recent), ours["period"].min()
    earlier = last_periods(others if first is None else others.filter(pl.col("period") < first), recent)
    its_units = pl.col("unit").is_in(after["unit"].unique().implode())
    before = earlier.filter(its_units) if len(earlier.filter(its_units)) else earlier

    def gaps(treated: pl.DataFrame, control: pl.DataFrame) -> np.ndarray:
        left, right = by_period(treated, figure), by_period(control.filter(~its_units), figure)
        return np.array([value - right[period] for period, value in left.items() if period in right])

    method: Method = "other units"
    now, then = gaps(after, others), gaps(earlier.filter(its_units), earlier)
    if len(now) < 2:
        method = "earlier periods"
        now, then = (np.array(list(by_period(part, figure).values())) for part in (after, before))
    change = None
    if min(len(now), len(then)) >= 2:
        change = ValueEstimate.of_difference(now, then, _CONFIDENCE)
    elif method == "other units":
        change = ValueEstimate.of_episodes(now, _CONFIDENCE)
    return Trend(
        name=name,
        unit=unit,
        before=mean_of(before, figure),
        after=mean_of(after, figure),
        change=change,
        compared_with=method if change else None,
        in_control=by_period(ours, figure),
        otherwise=by_period(others, figure),
    )
