"""The stages of a comparison: one trains a cell's missing seeds, and one writes the report."""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.cache import CacheSlot, recipe_digest
from ..core.errors import DataError, ReplaylakeError
from ..core.events import Metrics, listening, note
from ..core.settings import Settings
from ..evaluation.config import EstimateConfig
from ..evaluation.results import OffPolicy, SeedResult
from ..lake import Dataset
from ..policy import Policy
from ..report.ranking import Comparison, Entry
from ..report.results_page import write_report
from ..runner.stage import Stage
from .estimate import CannotEstimate, estimate
from .train import Train, TrainResult

if TYPE_CHECKING:
    from ..tracking.runs import Run

_FIRST_RELEASES_RECIPE = ("training", "tasks", "scoring")  # these keys alone named a cell's folder


@dataclass(kw_only=True, eq=False)
class TrainCell(Train):
    """Trains a method on a task sequence. Its seeds stay in the cache, and its failure stops no other."""

    shares_fits = True

    method: str
    sequence: str
    held_out: Sequence[Dataset | None]  # by task: what to estimate on, where there is no simulator
    estimating: EstimateConfig
    turn: str = ""  # such as "3 of 20"

    def recipe(self) -> dict[str, Any]:
        recipe, estimating = super().recipe(), self.estimating.model_dump(mode="json", exclude_defaults=True)
        estimating.pop("device", None)
        for task, dataset in zip(recipe["tasks"], self.held_out, strict=True):
            task |= {} if dataset is None else {"held_out": dataset.version, "estimate": estimating}
        return recipe

    def stored(self, seeds: Sequence[int], keep_outdated: bool = False) -> Entry:
        """Return those of the seeds that are finished. A damaged one counts as missing."""
        released = {key: value for key, value in self.recipe().items() if key in _FIRST_RELEASES_RECIPE}
        earlier = self.project.state / "compare" / "cells" / recipe_digest(released)[:24]
        found, folders = {}, {}
        for seed in seeds:
            for slot in (CacheSlot(earlier / f"seed-{seed}", ""), self.slot(seed)):
                with suppress(DataError):
                    if slot.read(any_code=True) is not None:
                        found[seed], folders[seed] = SeedResult.load(slot.folder), slot.folder
        results = {seed: each for seed, each in found.items() if keep_outdated or each.code == self.digest}
        outdated = tuple(seed for seed in found if seed not in results)
        return Entry(self.method, self.sequence, {}, tuple(seeds), results, folders, {}, outdated)

    def inputs(self) -> dict[str, Any]:
        return {"recipe": self.recipe()}  # without the seeds, so that an interrupted pack is found again

    def output(self, key: str) -> None:  # type: ignore[override]
        return None

    def finish(self, done: list[TrainResult], draft: Path, run: "Run") -> TrainResult:
        failures = {seed: cause for pack in done for seed, cause in pack.failures.items()}
        run.log_params({"method": self.method, "sequence": self.sequence, "seeds": list(self.seeds)})
        entry = self.stored(self.seeds)
        if summary := entry.summary:
            scores = {f"final_score/seed-{s}": score for s, score in summary.final_score.by_seed.items()}
            run.log_metrics(summary.metrics() | scores | {entry.score_name: entry.score.mean})
        score = "" if entry.score.mean is None else f", with {entry.score.mean:.4g}"
        note(f"Cell {self.turn} {'failed' if failures else 'is done'}{score}: {self.name}")
        return TrainResult(failures=failures)

    def failure(self, result: TrainResult) -> Exception | None:
        return next(map(ReplaylakeError, result.failures.values()), None)

    def _train(self, seeds: list[int], pending: Path) -> TrainResult:
        try:
            with listening(lambda event: None, Metrics):  # a grid's diagnostics would swamp MLflow
                return super()._train(seeds, pending)
        except Exception as error:  # a plug-in may raise anything, and the other cells go on
            expected = isinstance(error, ReplaylakeError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            note(f"{self.name} failed. {cause if expected else traceback.format_exc()}")
            return TrainResult(failures=dict.fromkeys(seeds, cause))

    def _judged(self, result: SeedResult, policy: Policy) -> SeedResult:
        pairs = zip(self.tasks, self.held_out, strict=True)
        found = [
            None if data is None else self._estimate(policy, task.about.name, data) for task, data in pairs
        ]
        return result.model_copy(update={"off_policy": found})

    def _estimate(self, policy: Policy, task: str, data: Dataset) -> OffPolicy:
        try:
            found = estimate(self.project, policy, data, task, self.estimating)
        except CannotEstimate as cause:
            return OffPolicy(estimate=None, doubt=str(cause))
        doubt = f"The policy {found.doubts[0]}." if found.doubts else None
        return OffPolicy(estimate=found.estimate, interval=found.interval, doubt=doubt)


class Written(Settings):
    files: list[str]


@dataclass(kw_only=True)
class ReportComparison(Stage[Written]):
    kind = "compare"
    result_type = Written

    name: str
    config: Settings
    comparison: Comparison
    folder: Path

    def inputs(self) -> dict[str, Any]:
        return {"folder": str(self.folder)}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Written:
        files = write_report(self.comparison, self.folder)
        overall = {
            f"{each.method}/{name}": value.mean
            for each in self.comparison.overall
            for name, value in each.values.items()
        }
        cells = {
            f"{ranking.sequence}/{standing.entry.method}/{name}": standing.value(name).mean
            for ranking in self.comparison.rankings
            for standing in ranking.standings
            for name in (ranking.score_name, "retention", "probability_of_improvement")
        }
        run.log_metrics(overall | cells)
        for file in files:
            run.log_file(file)
        return Written(files=list(map(str, files)))
