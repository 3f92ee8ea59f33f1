"""Ranks methods by their stored results, on each task sequence and over all sequences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.errors import ConfigError, suggest
from ..evaluation import statistics
from ..evaluation.results import POLICY_FOLDER, Evaluation, SeedResult, Training
from ..evaluation.statistics import Interval, Strata
from ..evaluation.summary import SeedValues, Summary


@dataclass(frozen=True)
class Entry:
    """A method on a task sequence."""

    method: str
    sequence: str
    axes: Mapping[str, Any]
    seeds: tuple[int, ...]  # all that were asked for
    results: Mapping[int, SeedResult]  # the finished ones
    folders: Mapping[int, Path] = field(default_factory=dict)  # by seed
    failures: Mapping[int, str] = field(default_factory=dict)
    outdated: tuple[int, ...] = ()  # finished by other code, and so not among the results
    reference: "Entry | None" = None  # the same learner from scratch on each task
    evaluation: Evaluation | None = None  # of the saved policies, on held-out episodes

    @classmethod
    def of(cls, training: Training, evaluation: Evaluation | None = None) -> Self:
        """Wrap the result of `train`, `continual` or the pipeline, whose seeds are all finished."""
        results = {
            seed.seed: SeedResult(code="", training=training.model_copy(update={"seeds": [seed]}))
            for seed in training.seeds
        }
        sequence = ", ".join(task.name for task in training.tasks)
        return cls(training.name, sequence, {}, tuple(results), results, evaluation=evaluation)

    @property
    def missing(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self.results]

    @property
    def diverged(self) -> dict[int, str]:
        causes = {seed: result.training.seeds[0].divergence for seed, result in self.results.items()}
        return {seed: cause for seed, cause in causes.items() if cause}

    @property
    def healthy(self) -> list[int]:
        return [seed for seed in self.results if seed not in self.diverged]

    @cached_property
    def summary(self) -> Summary | None:
        """None until a seed is finished."""
        parts = [result.training for result in self.results.values()]
        if not parts:
            return None
        whole = {
            "name": self.method,
            "seeds": [part.seeds[0] for part in parts],
            "kept_bytes": self.kept_bytes,
            "kept_steps": max((part.kept_steps for part in parts if part.kept_steps), default=None),
        }
        alone = self.reference and self.reference.summary
        return Summary(parts[0].model_copy(update=whole), self.evaluation, alone.training if alone else None)

    @property
    def kept_bytes(self) -> int | None:
        """The most of any seed."""
        return max(
            filter(None, (result.training.kept_bytes for result in self.results.values())), default=None
        )

    @property
    def seconds(self) -> float:
        return sum(result.seconds or 0 for result in self.results.values())

    @property
    def is_estimated(self) -> bool:
        return any(any(result.off_policy) for result in self.results.values())

    @cached_property
    def estimates(self) -> dict[str, SeedValues]:
        """The metrics that have a value per seed, for those that some seed has."""
        if not self.summary:
            return {}
        means = {seed: self.results[seed].estimated_return for seed in self.healthy}
        found = self.summary.estimates | {
            "estimated_return": SeedValues({seed: mean for seed, mean in means.items() if mean is not None}),
            "held_out_score": self.summary.held_out_score,
        }
        return {name: values for name, values in found.items() if values.by_seed}

    @property
    def score_name(self) -> str:
        """The metric that it is ranked by. A plain learner of the pipeline has only its held-out score."""
        if self.is_estimated:
            return "estimated_return"
        return next(filter(self.estimates.get, ("final_score", "held_out_score")), "final_score")

    @property
    def score(self) -> SeedValues:
        return self.estimates.get(self.score_name, SeedValues({}))

    @property
    def doubts(self) -> dict[int, str]:
        return {
            seed: f"{estimated.doubt.rstrip('.')} (task {task.name})"
            for seed, result in self.results.items()
            for task, estimated in zip(result.training.tasks, result.off_policy, strict=False)
            if estimated and estimated.doubt
        }

    @property
    def problems(self) -> list[str]:
        """A sentence for each cause, with the seeds that it hit."""
        kinds = {"failed": self.failures, "diverged": self.diverged, "has no estimate to trust": self.doubts}
        seeds: dict[tuple[str, str], list[str]] = {}
        for kind, causes in kinds.items():
            for seed, cause in causes.items():
                seeds.setdefault((kind, cause.rstrip(".")), []).append(str(seed))
        return [
            f"{self.method} on {self.sequence}, seed{'s' * (len(hit) > 1)} {', '.join(hit)}, {kind}: {cause}."
            for (kind, cause), hit in seeds.items()
        ]

    def seed_folder(self, seed: int) -> Path:
        return self.folders[seed]

    def policy(self, seed: int) -> Path:
        return self.seed_folder(seed) / POLICY_FOLDER


class MeanInterval(NamedTuple):
    mean: float | None = None
    interval: Interval | None = None


@dataclass(frozen=True, eq=False)
class Standing:
    """A method's place on one sequence."""

    entry: Entry
    rank: int | None  # None with nothing to rank it by
    values: dict[str, MeanInterval]  # the metrics that are defined

    def value(self, name: str) -> MeanInterval:
        return self.values.get(name, MeanInterval())


@dataclass(frozen=True)
class Overall:
    """A method's place over the pooled sequences."""

    method: str
    runs: int
    wanted_runs: int
    kept_bytes: int | None  # the most on any sequence
    values: dict[str, MeanInterval]


@dataclass(frozen=True)
class Ranking:
    """One sequence's methods, best first."""

    sequence: str
    standings: list[Standing]

    @property
    def training(self) -> Training | None:
        """Any method's, for what they share: the tasks."""
        return next((s.entry.summary.training for s in self.standings if s.entry.summary), None)

    @property
    def is_estimated(self) -> bool:
        return any(standing.entry.is_estimated for standing in self.standings)

    @property
    def score_name(self) -> str:
        if self.is_estimated:
            return "estimated_return"
        names = {standing.entry.score_name for standing in self.ranked}
        return names.pop() if len(names) == 1 else "final_score"

    @property
    def normalised(self) -> bool:
        return bool(self.training and self.training.normalised)

    @property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]

    @property
    def summaries(self) -> list[Summary]:
        """The summaries of the ranked methods, best first."""
        return [standing.entry.summary for standing in self.ranked if standing.entry.summary]


@dataclass(frozen=True)
class Comparison:
    """Methods on task sequences, from which every page and table of results is made."""

    name: str  # that of its config; empty where there is none
    entries: Sequence[Entry]
    baseline: str

    @classmethod
    def of(cls, summaries: Sequence[Summary], baseline: str | None = None) -> Self:
        """Compare finished runs on the same data. The baseline is by default the first.

        Two runs of one strategy have one name, so the later ones get a number.
        """
        runs, first = [summary.training for summary in summaries], summaries[0].training
        entries = []
        for index, (run, summary) in enumerate(zip(runs, summaries, strict=True)):
            if [task.ref for task in run.tasks] != [task.ref for task in first.tasks]:
                raise ConfigError(f"{first.name} and {run.name} were not trained on the same data.")
            number = sum(other.name == run.name for other in runs[: index + 1])
            name = run.name if number == 1 else f"{run.name} ({number})"
            alone = next((Entry.of(other) for other in runs if _is_from_scratch(other, run)), None)
            entries.append(replace(Entry.of(run, summary.evaluation), method=name, reference=alone))
        names = [entry.method for entry in entries]
        if baseline is not None and baseline not in names:
            raise ConfigError(f"--baseline: no method is named {baseline!r}. {suggest(baseline, names)}")
        return cls("", entries, baseline or names[0])

    @property
    def summaries(self) -> list[Summary]:
        """The summaries of the entries that have a finished seed, in their given order."""
        return [entry.summary for entry in self.entries if entry.summary]

    @cached_property
    def rankings(self) -> list[Ranking]:
        sequences = dict.fromkeys(entry.sequence for entry in self.entries)
        return [self._ranking(sequence) for sequence in sequences]

    @cached_property
    def pooled(self) -> list[str]:
        """The sequences of the overall ranking: those on which the most cells form a full table.

        So a sequence that only a few methods ran does not shut the others out.
        """
        ran = [list(entries) for entries in self._normalised.values()]
        return max(ran, key=lambda own: len(own) * sum(set(own) <= set(other) for other in ran), default=[])

    @cached_property
    def overall(self) -> list[Overall]:
        """By IQM, the methods that have a score on every pooled sequence."""
        complete = {
            method: [entries[sequence] for sequence in self.pooled]
            for method, entries in self._normalised.items()
            if entries.keys() >= set(self.pooled)
        }
        overall = [_overall(entries, complete.get(self.baseline)) for entries in complete.values()]
        return sorted(overall, key=lambda each: -(each.values["iqm"].mean or 0))

    @cached_property
    def _normalised(self) -> dict[str, dict[str, Entry]]:
        """By method and sequence. Raw returns cannot be pooled."""
        found: dict[str, dict[str, Entry]] = {}
        for ranking in self.rankings:
            for standing in ranking.ranked if ranking.normalised else ():
                found.setdefault(standing.entry.method, {})[ranking.sequence] = standing.entry
        return found

    def _ranking(self, sequence: str) -> Ranking:
        entries = [entry for entry in self.entries if entry.sequence == sequence]
        baseline = [entry for entry in entries if entry.method == self.baseline and entry.score.by_seed]
        scored = [entry for entry in entries if entry.score.by_seed]
        scored.sort(key=lambda entry: (bool(entry.doubts), -(entry.score.mean or 0)))
        standings = [
            Standing(entry, rank, _values(entry) | _gain(entry, baseline) | _improvement([entry], baseline))
            for rank, entry in enumerate(scored, 1)
        ]
        rest = [Standing(entry, None, _values(entry)) for entry in entries if not entry.score.by_seed]
        return Ranking(sequence, standings + rest)


def _is_from_scratch(run: Training, like: Training) -> bool:
    """Whether `run` is of the strategy `separate`, with the learner and settings of `like`."""
    shared = (like.config.get(key) == value for key, value in run.config.items() if key != "strategy")
    return run.config.get("strategy") == "separate" and all(shared)


def _values(entry: Entry) -> dict[str, MeanInterval]:
    if not (summary := entry.summary):
        return {}
    values = {
        name: MeanInterval(estimate.mean, estimate.interval) for name, estimate in entry.estimates.items()
    }
    values["retention"] = MeanInterval(summary.retention, summary.retention_interval)
    values["kept_steps"] = MeanInterval(summary.training.kept_steps)
    return {name: value for name, value in values.items() if value.mean is not None}


def _gain(entry: Entry, baseline: Sequence[Entry]) -> dict[str, MeanInterval]:
    if not baseline or entry is baseline[0]:
        return {}
    gain = entry.score.less(baseline[0].score)
    return {"gain": MeanInterval(gain.mean, gain.interval)} if gain.by_seed else {}


def _overall(entries: Sequence[Entry], baseline: Sequence[Entry] | None) -> Overall:
    strata = _strata(entries)

    def aggregate(statistic: Callable[[np.ndarray], np.ndarray]) -> MeanInterval:
        return MeanInterval(
            float(statistic(np.concatenate(strata))),
            statistics.if_informative(statistics.bootstrap_interval(statistic, strata), strata),
        )

    values = {
        "iqm": aggregate(statistics.interquartile_mean),
        "mean": aggregate(lambda scores: scores.mean(-1)),
        "optimality_gap": aggregate(statistics.optimality_gap),
    }
    return Overall(
        method=entries[0].method,
        runs=sum(map(len, strata)),
        wanted_runs=sum(len(entry.seeds) for entry in entries),
        kept_bytes=max(filter(None, (entry.kept_bytes for entry in entries)), default=None),
        values=values | _improvement(entries, baseline),
    )


def _improvement(entries: Sequence[Entry], baseline: Sequence[Entry] | None) -> dict[str, MeanInterval]:
    if not baseline or entries[0] is baseline[0]:
        return {}
    sides = _strata(entries), _strata(baseline)
    value = MeanInterval(
        statistics.probability_of_improvement(*sides),
        statistics.if_informative(statistics.improvement_interval(*sides), *sides),
    )
    return {"probability_of_improvement": value}


def _strata(entries: Sequence[Entry]) -> Strata:
    """A run's tasks share a network, so each run counts as one score."""
    return [list(entry.score.by_seed.values()) for entry in entries]
