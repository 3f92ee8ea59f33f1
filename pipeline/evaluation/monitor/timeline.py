"""Logs as a table with a row for each unit and period, read in bounded memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl

from ...core.episodes import EpisodeBatch
from ...core.errors import ConfigError
from ...core.transitions import MANUAL, Transitions
from ...formats.logs.steps import TIME
from ...lake import Dataset
from ...lake.recorder import START_TIME

SECONDS = {"hour": 3600, "day": 24 * 3600}
_STEPS_AT_ONCE = 250_000
_SPAN_FOR_DAYS = 7 * SECONDS["day"]
_GROUPS = 60  # of episodes, which stand in for periods where there are no times

Infos = Mapping[str, np.ndarray]  # the numeric ones, with NaN where a step lacks one
Measure = Callable[[Transitions, Infos], Mapping[str, np.ndarray]]  # to values per step, NaN where unknown


def steps_per_hour(dataset: Dataset) -> float | None:
    """Return how often a unit is logged, or None if the steps have no times."""
    table = dataset.table()
    if START_TIME not in table.columns:
        return None
    episodes = dataset.batches(table.top_k(20, by="length")["id"])
    gaps = [np.diff(_infos([batch])[TIME]) for batch in episodes if TIME in batch.infos]
    steps = np.concatenate([[], *gaps])
    return SECONDS["hour"] / float(np.median(steps[steps > 0])) if (steps > 0).any() else None


@dataclass(frozen=True)
class Timeline:
    """How a dataset's steps fall into numbered periods. Those of time count from 1970 in UTC."""

    dataset: Dataset
    period: Literal["hour", "day", "group"]
    steps_per_period: float  # of one unit; 1 without times, so that figures are per step
    group_of: Mapping[str, int]  # by an episode's origin

    @classmethod
    def of(cls, dataset: Dataset, episodes: pl.DataFrame, period: Literal["auto", "hour", "day"]) -> Self:
        """`episodes` are rows of the dataset's table, oldest first."""
        if (rate := steps_per_hour(dataset)) is None:
            if period != "auto":
                raise ConfigError(f"The steps of {dataset.name!r} have no times, so they have no {period}s.")
            size = math.ceil(len(episodes) / _GROUPS)
            return cls(dataset, "group", 1, {name: at // size for at, name in enumerate(episodes["origin"])})
        if period == "auto":
            starts = (
                episodes[START_TIME].drop_nulls().str.to_datetime(time_zone="UTC").dt.epoch("s").to_numpy()
            )
            span = np.ptp(starts) + episodes["length"].to_numpy().max() / rate * SECONDS["hour"]
            period = "day" if span >= _SPAN_FOR_DAYS or rate < 4 else "hour"
        return cls(dataset, period, rate * SECONDS[period] / SECONDS["hour"], {})

    def totals(self, episodes: pl.DataFrame, measure: Measure) -> Iterator[pl.DataFrame]:
        """Yield each figure's `sum:NAME` and `count:NAME` by `unit` and `period`, a part at a time."""
        ordered = episodes.sort("length", "id")  # like lengths together, since they are replayed side by side
        for part in ordered.with_columns(part=pl.col("length").cum_sum() // _STEPS_AT_ONCE).partition_by(
            "part"
        ):
            batches = list(self.dataset.batches(part["id"]))
            infos = _infos(batches)
            data = self._transitions(batches, infos)
            units = [str(tags.get("unit", "")) for each in batches for tags in each.tags or [{}] * len(each)]
            if self.period == "group":
                groups = [self.group_of[origin] for each in batches for origin in each.origins]
                periods = np.repeat(groups, data.lengths).astype(float)
            else:
                periods = infos.get(TIME, np.full(data.steps, np.nan)) // SECONDS[self.period]
            values = {name: np.asarray(rows, float) for name, rows in measure(data, infos).items()}
            keys = {"unit": pl.Series(units).gather(data.episode_of_row()), "period": periods}
            frame = pl.DataFrame(
                keys | {f"sum:{at}": np.where(np.isfinite(v), v, 0) for at, v in values.items()}
            )
            frame = frame.with_columns(**{f"count:{at}": np.isfinite(v) for at, v in values.items()})
            yield frame.drop_nans("period").cast({"period": pl.Int64}).group_by("unit", "period").sum()

    def _transitions(self, batches: Sequence[EpisodeBatch], infos: Infos) -> Transitions:
        def joined(field: str) -> np.ndarray:
            return np.concatenate([getattr(batch, field) for batch in batches])

        def columns(*fields: str) -> dict[str, np.ndarray]:
            parts = [getattr(batch, field) for field in fields for batch in batches]
            return {path: np.concatenate([part[path] for part in parts]) for path in parts[0]}

        return Transitions(
            schema=self.dataset.schema,
            lengths=joined("lengths"),
            observations=columns("observations", "final_observations"),
            actions=columns("actions"),
            rewards=joined("rewards") if self.dataset.schema.reward_dtype else None,
            terminated=joined("terminated"),
            has_final_observation=joined("has_final_observation"),
            name=self.dataset.name,
            manual=infos[MANUAL] == 1 if MANUAL in infos else None,
        )


def _infos(batches: Sequence[EpisodeBatch]) -> Infos:
    numeric = (
        name for name, rows in batches[0].infos.items() if rows.ndim == 1 and rows.dtype.kind in "biuf"
    )
    return {
        name: np.ma.concatenate([batch.infos[name] for batch in batches]).astype(float).filled(np.nan)
        for name in numeric
    }
