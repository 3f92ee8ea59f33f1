"""Continual-learning metrics, of a score matrix and of learning curves.

`scores[i][j]` is the score on task j after training on task i, and `curves[j]` holds task j's scores at even
points of its training. Normalise returns first, so that tasks weigh alike. An entry is None where the task
was not scored, as for tasks not yet seen. A metric is None where it is not defined, never 0.

The functions from `rescaled` on are the l2metrics set (New et al. 2022), whose ratios need positive scores.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from statistics import fmean, linear_regression, median

import numpy as np

ScoreMatrix = Sequence[Sequence[float | None]]
Curves = Sequence[Sequence[float]]
Change = Callable[[float, float], float]  # of a score before and after


def final_score(scores: ScoreMatrix) -> float | None:
    """Return the mean over all tasks of the score after the last one. The OER paper calls it PER."""
    return mean_of_all(scores[-1]) if len(scores) else None


def forgetting(scores: ScoreMatrix) -> float | None:
    """Return the mean over earlier tasks of the score just after learning it, less its final score.

    Lower is better. The OER paper calls this BWT, with the opposite sign to `backward_transfer`.
    """
    return mean_of_all(difference(scores[task][task], scores[-1][task]) for task in range(len(scores) - 1))


def forgetting_over_all(scores: ScoreMatrix) -> float | None:
    """Return Continual World's forgetting, whose mean includes the last task, which has lost nothing."""
    earlier = forgetting(scores)
    return None if earlier is None else earlier * (len(scores) - 1) / len(scores)


def forgetting_from_peak(scores: ScoreMatrix) -> float | None:
    """Return the mean over earlier tasks of the best score before the last task, less the final score."""

    def drop(task: int) -> float | None:
        before = all_known(row[task] for row in scores[task:-1])
        return difference(max(before), scores[-1][task]) if before else None

    return mean_of_all(map(drop, range(len(scores) - 1)))


def backward_transfer(scores: ScoreMatrix) -> float | None:
    """Return how much later tasks improved earlier ones, as in the GEM paper: minus `forgetting`."""
    return difference(0.0, forgetting(scores))


def forward_transfer(scores: ScoreMatrix, untrained: Sequence[float]) -> float | None:
    """Return the later tasks' mean score just before learning each, less an untrained policy's (GEM)."""
    return mean_of_all(difference(scores[task - 1][task], untrained[task]) for task in range(1, len(scores)))


def difference(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second


def all_known(values: Iterable[float | None]) -> list[float] | None:
    listed = list(values)
    known = [value for value in listed if value is not None]
    return known if len(known) == len(listed) else None


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """Return the mean, or None if any value is missing: a mean of some would pass for one of all."""
    known = all_known(values)
    return fmean(known) if known else None


def curve_transfer(curve: Sequence[float], reference: Sequence[float]) -> float | None:
    """Return Continual World's forward transfer on one task.

    It is the area gained on a run from scratch, as a share of the area that run left below a score of 1.
    """
    if not curve or len(curve) != len(reference) or fmean(reference) >= 1:
        return None
    return (fmean(curve) - fmean(reference)) / (1 - fmean(reference))


def learning_area(curve: Sequence[float]) -> float | None:
    """Return LIBERO's FWT on one task: the curve's mean, held flat from its best point on."""
    if not curve:
        return None
    best = curve.index(max(curve))
    return fmean([*curve[:best], *[curve[best]] * (len(curve) - best)])


def area_under_curve(curves: Curves, scores: ScoreMatrix) -> float | None:
    """Return LIBERO's AUC: the mean over tasks of the mean of its learning area and its later scores."""
    return mean_of_all(
        mean_of_all([learning_area(curve), *(row[task] for row in scores[task + 1 :])])
        for task, curve in enumerate(curves)
    )


def rescaled(score: float) -> float:
    """Put a normalised score on l2metrics' scale: 1 for random play or worse, and 101 for the expert."""
    return 1 + 100 * max(score, 0.0)


def smoothed(curve: Sequence[float]) -> list[float]:
    """Take a moving average over a fifth of the curve, if that is 3 points or more, and 100 at most."""
    width = min(len(curve) // 5, 100)
    if width < 3:
        return list(curve)
    padded = np.pad(curve, (width // 2, (width - 1) // 2), mode="reflect")
    return np.convolve(padded, np.full(width, 1 / width), mode="valid").tolist()


def performance_maintenance(scores: ScoreMatrix) -> float | None:
    """Average, over earlier tasks, the mean of a task's later scores less that just after learning it.

    LIBERO's negative backward transfer, without its last task, is minus this.
    """
    return mean_of_all(
        mean_of_all(difference(row[task], scores[task][task]) for row in scores[task + 1 :])
        for task in range(len(scores) - 1)
    )


def ratio(before: float, after: float) -> float:
    return after / before


def contrast(before: float, after: float) -> float:
    return (after - before) / (after + before)


def backward_change(scores: ScoreMatrix, change: Change) -> float | None:
    """Average, over pairs of tasks, how learning the later one changed the score on the earlier."""
    pairs = combinations(range(len(scores)), 2)
    return mean_of_all(
        _changed(scores[late - 1][early], scores[late][early], change) for early, late in pairs
    )


def forward_change(scores: ScoreMatrix, untrained: Sequence[float], change: Change) -> float | None:
    """Average, over pairs of tasks, how learning the earlier one changed the score on the later."""
    before, pairs = [untrained, *scores], combinations(range(len(scores)), 2)
    return mean_of_all(_changed(before[early][late], scores[early][late], change) for early, late in pairs)


def relative_performance(curve: Sequence[float], expert: Sequence[float]) -> float | None:
    """Divide the area under a task's curve by that under a single-task expert's, both cut to the shorter."""
    length = min(len(curve), len(expert))
    return sum(curve[:length]) / sum(expert[:length]) if length else None


def sample_efficiency(curve: Sequence[float], expert: Sequence[float]) -> float | None:
    """Return the peak over the expert's, times how much sooner it came, or 0 if little was learned."""
    if min(len(curve), len(expert)) < 2:
        return None
    if max(curve) < 0.2 * max(expert) or linear_regression(range(len(curve)), curve).slope < 0:
        return 0.0
    reached, expert_reached = curve.index(max(curve)), expert.index(max(expert))
    return max(curve) / max(expert) * expert_reached / reached if reached and expert_reached else None


def recovery_time(earlier_visit: Sequence[float], curve: Sequence[float]) -> int:
    """Find the first index at which a task's curve is back at the mean of its earlier visit's last tenth."""
    terminal = fmean(earlier_visit[-max(1, len(earlier_visit) // 10) :])
    return next((index for index, score in enumerate(curve) if score >= terminal), len(curve) + 1)


def performance_recovery(recovery_times: Sequence[int]) -> float | None:
    """Return how much sooner a task is recovered with each visit: minus the Theil-Sen slope of the times."""
    pairs = combinations(enumerate(recovery_times), 2)
    slopes = [(late - early) / (second - first) for (first, early), (second, late) in pairs]
    return -median(slopes) if slopes else None


def _changed(before: float | None, after: float | None, change: Change) -> float | None:
    return None if before is None or after is None else change(before, after)
