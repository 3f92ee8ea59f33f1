"""A method's metrics, per seed and over seeds, under the names that pages, tables, JSON and MLflow use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from . import metrics
from . import metrics as curves
from . import metrics as lifelong
from .metrics import difference, mean_of_all, rescaled, smoothed
from .results import Evaluation, SeedRecord, Training
from .statistics import Interval, mean_interval, ratio_interval

Matrix = list[list[float | None]]
CurveMetric = Callable[[Sequence[float], Sequence[float]], float | None]  # of a curve and its reference


@dataclass(frozen=True)
class SeedScores:
    training: Training
    seed: SeedRecord
    reference: Training | None = None

    @cached_property
    def matrix(self) -> Matrix:
        """With each task's zero-shot score in the row before its own."""
        rows = [self.training.scores(row) for row in self.seed.returns or []]
        for task, score in enumerate(self.training.scores(self.seed.zero_shot_returns)):
            if 0 < task <= len(rows) and score is not None:
                rows[task - 1][task] = score
        return rows

    @property
    def normalised(self) -> Matrix:
        """Empty for raw returns, whose ratios and untrained scores mean nothing."""
        return self.matrix if self.training.normalised else []

    @cached_property
    def positive(self) -> Matrix:
        return [[None if score is None else rescaled(score) for score in row] for row in self.normalised]

    def untrained(self, score: float = 0.0) -> list[float]:
        """Return the scores of an untrained policy, which is taken to play as the random reference does."""
        return [score] * len(self.training.tasks)

    @property
    def learners(self) -> list[float | None]:
        return self.training.scores(self.seed.learner_returns)

    @cached_property
    def curves(self) -> list[list[float]]:
        return [
            [score for value in curve if (score := self.training.score(task, value)) is not None]
            for task, curve in enumerate(self.seed.learning_returns or [])
        ]

    def against_reference(self, metric: CurveMetric, positive: bool = False) -> float | None:
        """Average a metric against the reference's curves. `positive` is l2metrics' preparation."""
        others = [other.curves for other in self._reference_runs()]
        if not self.training.normalised or not others or any(len(o) != len(self.curves) for o in others):
            return None

        def prepared(curve: list[float]) -> list[float]:
            return smoothed(list(map(rescaled, curve))) if positive else curve

        def reference(task: int) -> list[float]:
            return list(map(fmean, zip(*(curves[task] for curves in others), strict=False)))

        return mean_of_all(
            metric(prepared(curve), prepared(reference(task))) for task, curve in enumerate(self.curves)
        )

    def plasticity_loss(self) -> float | None:
        from_scratch = mean_of_all(mean_of_all(other.learners) for other in self._reference_runs())
        return difference(from_scratch, mean_of_all(self.learners))

    def units(self, diagnostic: str, task: int = -1) -> float | None:
        """Return the last value logged on a task."""
        name = self.training.tasks[task].name
        logged = [c.values[diagnostic] for c in self.seed.curves if c.task == name and diagnostic in c.values]
        return logged[-1][-1] if logged else None

    def _reference_runs(self) -> list["SeedScores"]:
        """The one with this seed, so that a shared learner differs from it by nothing; or else all."""
        if self.reference is None:
            return []
        paired = [seed for seed in self.reference.healthy if seed.seed == self.seed.seed]
        return [SeedScores(self.reference, seed) for seed in paired or self.reference.healthy]


class Metric(NamedTuple):
    meaning: str
    of: Callable[[SeedScores], float | None]


def _learning_area(run: SeedScores) -> float | None:
    return metrics.mean_of_all(map(curves.learning_area, run.curves))


def _forward(change: lifelong.Change) -> Callable[[SeedScores], float | None]:
    return lambda run: lifelong.forward_change(run.positive, run.untrained(lifelong.rescaled(0)), change)


METRICS = {
    "final_score": Metric(
        "The mean over tasks of the score after the last one.", lambda run: metrics.final_score(run.matrix)
    ),
    "learner_score": Metric(
        "The mean over tasks of what the task's learner reached.",
        lambda run: metrics.mean_of_all(run.learners),
    ),
    "forgetting": Metric(
        "The mean drop of the earlier tasks since each was learned. The OER paper calls it BWT.",
        lambda run: metrics.forgetting(run.matrix),
    ),
    "forgetting_over_all": Metric(
        "The same drop, averaged over all tasks (Continual World).",
        lambda run: metrics.forgetting_over_all(run.matrix),
    ),
    "forgetting_from_peak": Metric(
        "The mean drop of the earlier tasks since each was at its best.",
        lambda run: metrics.forgetting_from_peak(run.matrix),
    ),
    "backward_transfer": Metric("Minus forgetting (GEM).", lambda run: metrics.backward_transfer(run.matrix)),
    "forward_transfer": Metric(
        "The mean score on each later task just before learning it, less random play's (GEM).",
        lambda run: metrics.forward_transfer(run.normalised, run.untrained()),
    ),
    "curve_transfer": Metric(
        "The area gained on learning from scratch, as a share of what could be (Continual World).",
        lambda run: run.against_reference(curves.curve_transfer),
    ),
    "learning_area": Metric(
        "The mean of each learning curve, held flat from its best point on (LIBERO's FWT).", _learning_area
    ),
    "area_under_curve": Metric(
        "The mean of each task's learning area and all its later scores (LIBERO's AUC).",
        lambda run: curves.area_under_curve(run.curves, run.matrix),
    ),
    "performance_maintenance": Metric(
        "The mean change of the earlier tasks, over all later stages (l2metrics; minus LIBERO's NBT).",
        lambda run: lifelong.performance_maintenance(run.matrix),
    ),
    "backward_ratio": Metric(
        "An earlier task's score after a later task, over that before it (l2metrics).",
        lambda run: lifelong.backward_change(run.positive, lifelong.ratio),
    ),
    "backward_contrast": Metric(
        "The same two scores' difference, over their sum (l2metrics).",
        lambda run: lifelong.backward_change(run.positive, lifelong.contrast),
    ),
    "forward_ratio": Metric(
        "A later task's score after an earlier task, over that before it (l2metrics).",
        _forward(lifelong.ratio),
    ),
    "forward_contrast": Metric(
        "The same two scores' difference, over their sum (l2metrics).", _forward(lifelong.contrast)
    ),
    "relative_performance": Metric(
        "The area under each learning curve, over that from scratch (l2metrics).",
        lambda run: run.against_reference(lifelong.relative_performance, positive=True),
    ),
    "sample_efficiency": Metric(
        "Each curve's peak over that from scratch, times how much sooner it came (l2metrics).",
        lambda run: run.against_reference(lifelong.sample_efficiency, positive=True),
    ),
    "plasticity_loss": Metric("The learner score from scratch, less this one.", SeedScores.plasticity_loss),
    "actor_active": Metric(
        "The share of the actor's hidden outputs above 0, at the end of the last task.",
        lambda run: run.units("actor_active"),
    ),
    "actor_dormant": Metric(
        "The share of the actor's units that are dormant, at the end of the last task.",
        lambda run: run.units("actor_dormant"),
    ),
    "inference_accuracy": Metric(
        "How often the final policy infers the task rightly when it is not told.",
        lambda run: metrics.mean_of_all(run.seed.inference_accuracy or []),
    ),
}


@dataclass(frozen=True)
class SeedValues:
    by_seed: dict[int, float]

    @property
    def mean(self) -> float | None:
        return fmean(self.by_seed.values()) if self.by_seed else None

    @property
    def interval(self) -> Interval | None:
        """None for one seed, and for seeds that agree exactly, as a few success rates often do."""
        values = list(self.by_seed.values())
        return mean_interval(values) if len(set(values)) > 1 else None

    def less(self, other: "SeedValues") -> "SeedValues":
        """Subtract seed by seed, so that what a seed adds to both cancels."""
        theirs = other.by_seed
        return SeedValues(
            {seed: value - theirs[seed] for seed, value in self.by_seed.items() if seed in theirs}
        )


@dataclass(frozen=True)
class Summary:
    """Diverged seeds count in none of the figures."""

    training: Training
    evaluation: Evaluation | None = None
    reference: Training | None = None  # the same learner from scratch on each task

    @property
    def name(self) -> str:
        return self.training.name

    @cached_property
    def estimates(self) -> dict[str, SeedValues]:
        """Every metric of the catalogue. One that is not defined has no seeds."""
        runs = [SeedScores(self.training, seed, self.reference) for seed in self.training.healthy]
        return {name: self._over_seeds(map(metric.of, runs)) for name, metric in METRICS.items()}

    @property
    def final_score(self) -> SeedValues:
        return self.estimates["final_score"]

    @property
    def forgetting(self) -> SeedValues:
        return self.estimates["forgetting"]

    @property
    def learner_score(self) -> SeedValues:
        return self.estimates["learner_score"]

    @property
    def held_out_score(self) -> SeedValues:
        returns = self.evaluation.returns if self.evaluation else {}
        scores = (self.training.scores(returns.get(seed.seed)) for seed in self.training.healthy)
        return self._over_seeds(map(mean_of_all, scores))

    @property
    def retention(self) -> float | None:
        """The final score as a share of the single-task learners'. Raw returns have no such ratio."""
        final, learners = self._paired_with_learners()
        return sum(final) / sum(learners) if sum(learners) > 0 else None

    @property
    def retention_interval(self) -> Interval | None:
        return ratio_interval(*self._paired_with_learners())

    def returns(self, after: int, task: int) -> SeedValues:
        return self._over_seeds(s.returns[after][task] if s.returns else None for s in self.training.healthy)

    def score(self, after: int, task: int) -> float | None:
        return self.training.score(task, self.returns(after, task).mean)

    def learner_returns(self, task: int) -> SeedValues:
        seeds = self.training.healthy
        return self._over_seeds(
            seed.learner_returns[task] if seed.learner_returns else None for seed in seeds
        )

    def units(self, diagnostic: str, task: int) -> SeedValues:
        """Return a share of units, such as `actor_dormant`, at the end of a task's learning."""
        return self._over_seeds(
            SeedScores(self.training, s).units(diagnostic, task) for s in self.training.healthy
        )

    def metrics(self) -> dict[str, float]:
        """Return the means that are defined."""
        values = {name: estimate.mean for name, estimate in self.estimates.items()} | {
            "retention": self.retention,
            "held_out_score": self.held_out_score.mean,
            "kept_bytes": self.training.kept_bytes,
            "kept_steps": self.training.kept_steps,
            "diverged_seeds": len(self.training.seeds) - len(self.training.healthy),
        }
        return {name: value for name, value in values.items() if value is not None}

    def _paired_with_learners(self) -> tuple[list[float], list[float]]:
        final, learners = self.final_score.by_seed, self.learner_score.by_seed
        seeds = [seed for seed in final if seed in learners and self.training.normalised]
        return [final[seed] for seed in seeds], [learners[seed] for seed in seeds]

    def _over_seeds(self, values: Iterable[float | None]) -> SeedValues:
        pairs = zip(self.training.healthy, values, strict=True)
        return SeedValues({seed.seed: value for seed, value in pairs if value is not None})


def best_method(summaries: Sequence[Summary]) -> Summary | None:
    """Pick the highest mean held-out score, or with no simulator the first method with a healthy seed."""
    usable = [summary for summary in summaries if summary.training.healthy]
    scores = {index: mean for index, s in enumerate(usable) if (mean := s.held_out_score.mean) is not None}
    return usable[max(scores, key=scores.__getitem__, default=0)] if usable else None
