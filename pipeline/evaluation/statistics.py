"""How sure a figure over seeds or episodes is. The robust aggregates follow Agarwal et al. 2021 (rliable)."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Interval = tuple[float, float]
Strata = Sequence[Sequence[float]]  # for each task sequence, a score per run

_REDRAWS = 10_000
_FEWEST_RUNS = 5


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> Interval | None:
    """Return Student's t interval of the mean, or None for a single value."""
    sample = np.asarray(values, np.float64)
    if sample.size < 2:
        return None
    margin = stdtrit(sample.size - 1, (1 + confidence) / 2) * sample.std(ddof=1) / np.sqrt(sample.size)
    return float(sample.mean() - margin), float(sample.mean() + margin)


def ratio_interval(above: ArrayLike, below: ArrayLike, confidence: float = 0.95) -> Interval | None:
    """Return Student's t interval of mean(above) / mean(below), by the delta method.

    The values come in pairs, so what a seed adds to both cancels.
    """
    top, bottom = np.asarray(above, np.float64), np.asarray(below, np.float64)
    if bottom.size < 2 or bottom.mean() <= 0:
        return None
    ratio = top.mean() / bottom.mean()
    return mean_interval(ratio + (top - ratio * bottom) / bottom.mean(), confidence)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Average along the last axis, without the lowest and the highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def optimality_gap(scores: np.ndarray) -> np.ndarray:
    """Average the shortfall from a score of 1 along the last axis. Beating it earns nothing."""
    return 1 - np.minimum(scores, 1).mean(-1)


def bootstrap_interval(
    statistic: Callable[[np.ndarray], np.ndarray], strata: Strata, confidence: float = 0.95
) -> Interval | None:
    """Return the percentile interval of a statistic of all runs, redrawing runs within each stratum."""
    if min(map(len, strata)) < 2:
        return None
    random = np.random.default_rng(0)
    redrawn = [random.choice(np.sort(runs), (_REDRAWS, len(runs))) for runs in strata]
    return _percentiles(statistic(np.concatenate(redrawn, axis=1)), confidence)


def probability_of_improvement(ours: Strata, theirs: Strata) -> float:
    """Return the chance that a run of ours beats one of theirs in a random stratum. A tie counts half."""
    return float(np.mean([_wins(*pair).mean() for pair in zip(ours, theirs, strict=True)]))


def improvement_interval(ours: Strata, theirs: Strata, confidence: float = 0.95) -> Interval | None:
    """Return that chance's percentile interval, redrawing each side's runs within each stratum."""
    if min(map(len, [*ours, *theirs])) < 2:
        return None
    random = np.random.default_rng(0)

    def shares(count: int) -> np.ndarray:
        return random.multinomial(count, np.full(count, 1 / count), _REDRAWS) / count

    chances = [
        (shares(len(own)) @ _wins(own, other) * shares(len(other))).sum(1)
        for own, other in zip(ours, theirs, strict=True)
    ]
    return _percentiles(np.mean(chances, axis=0), confidence)


def if_informative(interval: Interval | None, *sides: Strata) -> Interval | None:
    """Drop a bootstrap interval of few runs or no width. It stays within the sample, and looks too sure."""
    has_runs = all(sum(map(len, strata)) >= _FEWEST_RUNS for strata in sides)
    return interval if interval and has_runs and interval[0] < interval[1] else None


def _wins(ours: Sequence[float], theirs: Sequence[float]) -> np.ndarray:
    return (np.sign(np.subtract.outer(np.sort(ours), np.sort(theirs))) + 1) / 2


def _percentiles(values: np.ndarray, confidence: float) -> Interval:
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)
