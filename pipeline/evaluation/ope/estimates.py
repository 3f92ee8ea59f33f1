"""The records of an off-policy estimate. Importing this does not import torch."""

import math
from typing import Literal, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from ...core.schema import ReferenceScores
from ...core.settings import Settings
from ..statistics import Interval, mean_interval


class ValueEstimate(Settings):
    estimate: float
    interval: Interval | None

    @classmethod
    def of_refits(cls, values: np.ndarray, confidence: float, bias: float = 0.0) -> Self:
        """Their spread is that of one estimate, so the interval does not shrink as refits are added.

        `bias` is the standard deviation of an error that all refits share, and that their spread cannot show.
        """
        count, mean, level = len(values), values.mean(), (1 + confidence) / 2
        half = stdtrit(count - 1, level) * values.std(ddof=1) * math.sqrt(1 + 1 / count)
        half = math.hypot(half, ndtri(level) * bias)
        return cls(estimate=mean, interval=(mean - half, mean + half))

    @classmethod
    def of_episodes(cls, returns: np.ndarray, confidence: float) -> Self:
        return cls(estimate=returns.mean(), interval=mean_interval(returns, confidence))

    @classmethod
    def of_difference(cls, ours: np.ndarray, theirs: np.ndarray, confidence: float) -> Self:
        """Welch's interval for two separate samples, with the smaller one's degrees of freedom."""
        gain, error = (
            ours.mean() - theirs.mean(),
            np.sqrt(sum(x.var(ddof=1) / len(x) for x in (ours, theirs))),
        )
        half = stdtrit(min(len(ours), len(theirs)) - 1, (1 + confidence) / 2) * error
        return cls(estimate=gain, interval=(gain - half, gain + half))

    def times(self, factor: float) -> Self:
        """Return it in another unit. `factor` is positive."""
        interval = self.interval and (factor * self.interval[0], factor * self.interval[1])
        return type(self)(estimate=factor * self.estimate, interval=interval)

    def __str__(self) -> str:
        return number(self.estimate) + (
            " ({} to {})".format(*map(number, self.interval)) if self.interval else ""
        )


class Drift(Settings):
    """The input whose mean has moved furthest from the training data's."""

    input: str
    shift: float  # in the training data's standard deviations
    spread: float  # its standard deviation now, in the same unit


class Estimate(Settings):
    """A policy's mean return from the logged starts, in the user's reward units."""

    estimate: float
    interval: Interval
    method: Literal["fqe", "importance-sampling", "model"]
    logged: ValueEstimate  # the logged policy's own
    importance_sampling: ValueEstimate | None = None
    doubly_robust: ValueEstimate | None = None
    effective_episodes: float | None = None
    support: float
    drift: Drift | None
    doubts: list[str]  # why the estimate must not be acted on
    notes: list[str]
    episodes: int
    horizon: int
    mean_steps: float | None = None  # that a return counts
    discount: float
    scale: float  # the span of returns that margins are a share of
    refits: list[float]
    logged_refits: list[float]  # the logged return over the same resamples
    bias: float = 0.0  # the standard deviation of the error that the refits share
    bias_share: float = 0.0  # that of a difference between two estimates, as a share of the difference
    incumbent: ValueEstimate | None = None  # in the model, where `logged_refits` are then its values
    runs_away: bool = False  # it leaves the logs and loses, so `refits` are only upper bounds
    breaches: dict[str, float] = {}  # the share of steps that break each constraint, in the model
    logged_breaches: dict[str, float] = {}


def return_scale(returns: np.ndarray, references: ReferenceScores | None) -> float:
    """From random to expert where that is known, or else the span of the middle 90% of `returns`."""
    if references:
        return abs(references.expert - references.random)
    low, high = np.quantile(returns, [0.05, 0.95])
    size = float(np.abs(returns).max())
    return next((float(span) for span in (high - low, np.ptp(returns)) if span > 1e-9 * size), size or 1.0)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"
