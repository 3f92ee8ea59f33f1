"""A comparison from its config: what is stored, and training what is not."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import chdir
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from ...config import ProjectConfig
from ...core.errors import ConfigError, blaming, suggest
from ...core.events import note
from ...project import Project
from ...report.notebook import page_html
from ...report.ranking import Comparison, Entry
from ...report.records import CSV_FILES, as_json
from ...report.results_page import PAGE
from ...runner.run import run_stage, worker_count
from ...stages.compare import ReportComparison, TrainCell
from .. import StepRunner, run_directly, run_each
from ..datasets import Datasets
from .data import StudyData
from .grid import Cell, cells_of, read_comparison
from .search import UnfinishedSearch, check_search, tune

_CELLS_AT_ONCE = 128  # each holds a lock, and so an open file


def stored_results(
    config: str | os.PathLike[str], project: Project | None = None, keep_outdated: bool = False
) -> list[Entry]:
    """Return an entry per cell of a config file, with its finished seeds. Nothing is collected or trained."""
    return Study(project or Project.current(), read_comparison(Path(config)), keep_outdated).entries()


@dataclass(frozen=True)
class ComparisonResult:
    """A finished comparison: the rankings, and where the report lies."""

    comparison: Comparison
    report: Path
    files: list[str]
    run_id: str  # in MLflow
    trained: int  # how many seeds this call set out to train
    trials: Sequence[dict[str, Any]] = ()  # of the search, if there was one

    @property
    def failed(self) -> bool:
        """Whether a cell failed, or no seed at all is healthy."""
        entries = self.comparison.entries
        return any(entry.failures for entry in entries) or not any(entry.healthy for entry in entries)

    def table(self, name: str = "cells") -> pl.DataFrame:
        """Return one of the report's tables: overall, cells, seeds or scores."""
        if (read := CSV_FILES.get(f"{name}.csv")) is None:
            raise ConfigError(
                f"Unknown table {name!r}. {suggest(str(name), [Path(f).stem for f in CSV_FILES])}"
            )
        return pl.DataFrame(list(read(self.comparison)), infer_schema_length=None, strict=False)

    def _repr_html_(self) -> str:
        return page_html(self.report)

    def record(self) -> dict[str, Any]:
        """Return what `replaylake compare --json` prints."""
        about = {"report": str(self.report), "files": self.files, "run_id": self.run_id}
        return (
            about
            | {"trained": self.trained}
            | ({"trials": self.trials} if self.trials else {})
            | as_json(self.comparison)
        )


class Study:
    """Compares the methods of a config, whose paths start at the project's folder.

    `keep_outdated` counts results as finished even if the library or a plug-in has changed since.
    """

    def __init__(self, project: Project, config: ProjectConfig, keep_outdated: bool = False) -> None:
        self.project, self.config, self.keep_outdated = project, config, keep_outdated
        self.data = StudyData(project, config)
        self.trained = 0  # seeds that `run` set out to train
        self.trials: list[dict[str, Any]] = []  # of the search
        project.root.mkdir(parents=True, exist_ok=True)
        with chdir(project.root):
            self.cells = cells_of(config)
            self.tasks = list(dict.fromkeys(task for cell in self.cells for task in cell.tasks))
            self.data.check(self.tasks)
            if config.compare.search:
                check_search(config.compare.search, self.cells)
        methods = list(dict.fromkeys(cell.method for cell in self.cells))
        self.baseline = config.compare.baseline or methods[0]
        if self.baseline not in methods:
            hint = suggest(self.baseline, methods)
            raise ConfigError(f"compare.baseline: no method is named {self.baseline!r}. {hint}")

    def entries(self) -> list[Entry]:
        """Return an entry per cell, with the seeds that are finished."""
        with chdir(self.project.root):
            try:
                cells = self._tuned(lambda tried: self._entries(tried, self._stages(tried), {}))
            except UnfinishedSearch as cause:
                note(str(cause))
                return self._entries(self.cells, [None] * len(self.cells), {})
            return self._entries(cells, self._stages(cells), {})

    def run(
        self, workers: int | None = None, force: bool = False, step: StepRunner = run_directly
    ) -> list[Entry]:
        """Bring in the datasets, and train the seeds that are missing."""
        config, data, workers = self.config, self.data, worker_count(workers)
        datasets = Datasets(self.project, config, data.snapshot, workers, step=step)
        kept = {name for name in config.datasets if self.keep_outdated and data.is_made(name)}
        names = [name for name in data.needed(self.tasks) if name not in kept - config.imports.keys()]
        with chdir(self.project.root):
            schemas = datasets.check(names)
            for cell in self.cells:  # before any time goes into collecting
                with blaming(cell):
                    if known := {task: schemas[task] for task in cell.tasks if task in schemas}:
                        cell.config.check_tasks(known)
            datasets.make(names)

            def trained(cells: Sequence[Cell]) -> list[Entry]:
                stages = self._stages(cells)
                due = self._due([stage for stage in stages if stage], force)
                return self._entries(cells, stages, self._train(due, workers, force, step))

            return trained(self._tuned(trained))

    def report(
        self, name: str, entries: Sequence[Entry], out: Path | None = None, step: StepRunner = run_directly
    ) -> ComparisonResult:
        """Rank the entries, and write the report into `out` or the project's outputs."""
        comparison = Comparison(name, entries, self.baseline)
        folder = (out or self.project.root / "outputs" / "compare" / name).resolve()
        stage = ReportComparison(name=name, config=self.config.compare, comparison=comparison, folder=folder)
        outcome = step(str(stage), run_stage, self.project, stage)
        return ComparisonResult(
            comparison, folder / PAGE, outcome.result.files, outcome.run_id, self.trained, self.trials
        )

    def _tuned(self, entries_of: Callable[[Sequence[Cell]], list[Entry]]) -> list[Cell]:
        if not self.config.compare.search:
            return self.cells
        cells, self.trials = tune(self.config.compare.search, self.cells, entries_of)
        return cells

    def _stages(self, cells: Sequence[Cell]) -> list[TrainCell | None]:
        """Return a stage per cell, or None for one whose data has yet to be brought in."""
        sources = {task: self.data.task(task) for task in self.tasks}

        def stage(cell: Cell) -> TrainCell | None:
            own = [source for task in cell.tasks if (source := sources[task])]
            if len(own) < len(cell.tasks):
                return None
            with blaming(cell):
                return TrainCell(
                    self.project,
                    str(cell),
                    cell.config,
                    [source.task for source in own],
                    cell.seeds,
                    trusted=self.config.envs,
                    method=cell.method,
                    sequence=cell.sequence,
                    held_out=[source.held_out for source in own],
                    estimating=self.config.compare.estimate,
                    **dict(cell.scoring),
                )

        return [stage(cell) for cell in cells]

    def _due(self, stages: Sequence[TrainCell], force: bool) -> list[TrainCell]:
        """Return one stage for all cells with the same recipe, with the seeds that any of them lacks."""
        distinct: dict[Path, TrainCell] = {}
        for stage in stages:
            self.project.results.entry("seeds", stage.recipe(), pin=True)
            missing = stage.seeds if force else stage.stored(stage.seeds, self.keep_outdated).missing
            first = distinct.setdefault(stage.entry, stage)
            first.seeds = missing if first is stage else list(dict.fromkeys([*first.seeds, *missing]))
        return [stage for stage in distinct.values() if stage.seeds]

    def _train(
        self, due: Sequence[TrainCell], workers: int, force: bool, step: StepRunner
    ) -> dict[Path, Mapping[int, str]]:
        for kind in ("fit", "score") if force else ():
            self.project.results.clear(kind)
        self.trained += (seeds := sum(len(stage.seeds) for stage in due))
        if due:
            note(f"Seeds to train: {seeds}, in {len(due)} of {len(self.cells)} cells.")
        ordered = schedule(due, workers)
        failures: dict[Path, Mapping[int, str]] = {}
        for turn, stage in enumerate(ordered, 1):
            stage.turn = f"{turn} of {len(ordered)}"
        for first in range(0, len(ordered), _CELLS_AT_ONCE):
            stages = ordered[first : first + _CELLS_AT_ONCE]
            try:
                outcomes = run_each(step, self.project, stages, workers, force)
                failures |= {s.entry: done.result.failures for s, done in zip(stages, outcomes, strict=True)}
            except BrokenExecutor:
                cause = "A worker process died before this was finished, perhaps for lack of memory."
                failures |= {stage.entry: dict.fromkeys(stage.seeds, cause) for stage in stages}
        return failures

    def _entries(
        self,
        cells: Sequence[Cell],
        stages: Sequence[TrainCell | None],
        failures: Mapping[Path, Mapping[int, str]],
    ) -> list[Entry]:
        entries, references = [], {}
        for cell, stage in zip(cells, stages, strict=True):
            entry = Entry(cell.method, cell.sequence, cell.axes, cell.seeds, {})
            if stage:
                entry, failed = stage.stored(cell.seeds, self.keep_outdated), failures.get(stage.entry, {})
                entry = replace(
                    entry, axes=cell.axes, failures={s: failed[s] for s in entry.missing if s in failed}
                )
                if getattr(cell.config, "strategy", None) == "separate":
                    references[cell.sequence, learner_of(stage)] = entry
            entries.append(entry)
        return [
            replace(entry, reference=references.get((entry.sequence, learner_of(stage)))) if stage else entry
            for entry, stage in zip(entries, stages, strict=True)
        ]


def learner_of(stage: TrainCell) -> tuple[str, ...]:
    """Return a value that is equal for cells whose single-task learners are the same."""
    config = stage.config
    settings = (part.model_dump_json() for part in (config.learner_config, config.engine))
    return (stage.datasets()[0], config.learner, str(config.steps), *settings)


def schedule(stages: Sequence[TrainCell], workers: int) -> list[TrainCell]:
    """Order the cells so that those that share learners take turns with those that do not.

    Where that cannot fill the workers, they split the seeds of each cell that may have fits to share.
    """
    lanes: dict[tuple[str, ...], list[TrainCell]] = defaultdict(list)
    for stage in stages:
        lanes[learner_of(stage)].append(stage)
    for lane in lanes.values():
        seen = set()
        for stage in lane:
            kind = tuple(getattr(stage.config, key, None) for key in ("strategy", "selector"))
            if kind not in seen or len(stages) < workers:
                stage.workers = -(-workers // len(lanes))
            seen.add(kind)
    return [stage for turn in zip_longest(*lanes.values()) for stage in turn if stage]
