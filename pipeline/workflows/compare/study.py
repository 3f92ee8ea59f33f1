"""A comparison from its config: what is stored, and training what is not."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import chdir
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from ...continual.config import ContinualConfig
from ...core.errors import ConfigError, suggest
from ...core.events import note
from ...core.files import remove
from ...project import Project
from ...report.ranking import Entry
from ...runner.run import run_stages, worker_count
from ...stages.collect import Collect
from .cells import CellStage
from .config import CompareConfig, read_comparison
from .data import Data
from .grid import Cell, blaming, cells_of

_CELLS_AT_ONCE = 128  # each holds a lock, and so an open file


def stored_results(
    config: str | os.PathLike[str], project: Project | None = None, keep_outdated: bool = False
) -> list[Entry]:
    """An entry per cell of a config file, with its finished seeds. Nothing is collected or trained."""
    return Study(project or Project.current(), read_comparison(Path(config)), keep_outdated).entries()


class Study:
    """Paths in its config start at the project's folder.

    `keep_outdated` counts results as finished even if the library or a plug-in has changed since.
    """

    def __init__(self, project: Project, config: CompareConfig, keep_outdated: bool = False) -> None:
        self.project, self.config, self.keep_outdated = project, config, keep_outdated
        self.data = Data(project, config)
        self.trained = 0  # seeds that `run` set out to train
        project.root.mkdir(parents=True, exist_ok=True)
        with chdir(project.root):
            self.cells = cells_of(config)
            self.tasks = list(dict.fromkeys(task for cell in self.cells for task in cell.tasks))
            self.data.check(self.tasks)
        methods = list(dict.fromkeys(cell.method for cell in self.cells))
        self.baseline = config.compare.baseline or methods[0]
        if self.baseline not in methods:
            hint = suggest(self.baseline, methods)
            raise ConfigError(f"compare.baseline: no method is named {self.baseline!r}. {hint}")

    def entries(self) -> list[Entry]:
        with chdir(self.project.root):
            return self._entries(self._stages(), {})

    def run(self, workers: int | None = None, force: bool = False) -> list[Entry]:
        with chdir(self.project.root), self.config.running(self.project):
            workers = worker_count(workers)
            gathering = self.data.stages(self.tasks, workers, again=not self.keep_outdated)
            self._check_before(gathering)
            run_stages(self.project, gathering, workers)
            self.data.transform(self.tasks, again=not self.keep_outdated)
            stages = self._stages()
            failures = self._train(self._due([stage for stage in stages if stage], force), workers, force)
            return self._entries(stages, failures)

    def _check_before(self, gathering: Sequence[object]) -> None:
        """Refuse a cell that cannot learn from a simulator's spaces before any time goes into collecting."""
        schemas = {stage.name: stage.schema for stage in gathering if isinstance(stage, Collect)}
        for cell in self.cells:
            known = {task: schemas[task] for task in cell.tasks if task in schemas}
            with blaming(cell):
                if known and isinstance(cell.config, ContinualConfig):
                    cell.config.check_tasks(known)
                elif known:
                    cell.config.check(known[cell.tasks[0]], cell.tasks[0])

    def _stages(self) -> list[CellStage | None]:
        """None for a cell whose data has yet to be brought in."""
        sources = {task: self.data.source(task) for task in self.tasks}

        def stage(cell: Cell) -> CellStage | None:
            own = [source for task in cell.tasks if (source := sources[task])]
            if len(own) < len(cell.tasks):
                return None
            with blaming(cell):
                return CellStage(
                    project=self.project,
                    cell=cell,
                    sources=own,
                    trusted=self.config.envs,
                    estimating=self.config.compare.estimate,
                )

        return [stage(cell) for cell in self.cells]

    def _due(self, stages: Sequence[CellStage], force: bool) -> list[CellStage]:
        """One stage for all cells with the same recipe, whatever their names."""
        distinct: dict[Path, CellStage] = {}
        for stage in stages:
            seeds = stage.cell.seeds if force else stage.entry(stage.cell.seeds, self.keep_outdated).missing
            first = distinct.setdefault(stage.folder, stage)
            first.due = list(dict.fromkeys([*first.due, *seeds]))
        return [stage for stage in distinct.values() if stage.due]

    def _train(self, due: Sequence[CellStage], workers: int, force: bool) -> dict[Path, Mapping[int, str]]:
        shelf = self.project.cache / "shelf"
        if force:
            remove(shelf)
        for stage in due:
            stage.shelf = shelf
            for seed in stage.due if force else ():
                remove(stage.folder / f"seed-{seed}")
        self.trained = sum(len(stage.due) for stage in due)
        if due:
            note(f"Seeds to train: {self.trained}, in {len(due)} of {len(self.cells)} cells.")
        ordered = schedule(due, workers)
        failures: dict[Path, Mapping[int, str]] = {}
        for turn, stage in enumerate(ordered, 1):
            stage.turn = f"{turn} of {len(ordered)}"
        for first in range(0, len(ordered), _CELLS_AT_ONCE):
            failures |= self._wave(ordered[first : first + _CELLS_AT_ONCE], workers, force)
        return failures

    def _wave(self, stages: Sequence[CellStage], workers: int, force: bool) -> dict[Path, Mapping[int, str]]:
        try:
            outcomes = run_stages(self.project, stages, workers, force)
        except BrokenExecutor:
            cause = "A worker process died before this was finished, perhaps for lack of memory."
            return {stage.folder: dict.fromkeys(stage.due, cause) for stage in stages}
        for outcome in outcomes:
            if outcome.result.by_seed:
                self.project.tracking().client.set_terminated(outcome.run_id, "FAILED")
        return {stage.folder: done.result.by_seed for stage, done in zip(stages, outcomes, strict=True)}

    def _entries(
        self, stages: Sequence[CellStage | None], failures: Mapping[Path, Mapping[int, str]]
    ) -> list[Entry]:
        entries, references = [], {}
        for cell, stage in zip(self.cells, stages, strict=True):
            if stage is None:
                entries.append(Entry(cell.method, cell.sequence, cell.axes, cell.seeds, {}))
                continue
            entry, failed = stage.entry(cell.seeds, self.keep_outdated), failures.get(stage.folder, {})
            entries.append(replace(entry, failures={s: failed[s] for s in entry.missing if s in failed}))
            if getattr(cell.config, "strategy", None) == "separate":
                references[cell.sequence, learner_of(stage)] = entry
        return [
            replace(entry, reference=references.get((entry.sequence, learner_of(stage)))) if stage else entry
            for entry, stage in zip(entries, stages, strict=True)
        ]


def learner_of(stage: CellStage) -> tuple[str, ...]:
    """Equal for cells whose single-task learners are the same."""
    config = stage.cell.config
    settings = (part.model_dump_json() for part in (config.learner_config, config.engine))
    return (stage.datasets()[0], config.learner, str(config.steps), *settings)


def schedule(stages: Sequence[CellStage], workers: int) -> list[CellStage]:
    """Cells that share learners take turns with those that do not.

    Where that cannot fill the workers, they split the seeds of each cell that may have something to shelve.
    """
    lanes: dict[tuple[str, ...], list[CellStage]] = defaultdict(list)
    for stage in stages:
        lanes[learner_of(stage)].append(stage)
    for lane in lanes.values():
        seen = set()
        for stage in lane:
            kind = tuple(getattr(stage.cell.config, key, None) for key in ("strategy", "selector"))
            if kind not in seen or len(stages) < workers:
                stage.packs = -(-workers // len(lanes))
            seen.add(kind)
    return [stage for turn in zip_longest(*lanes.values()) for stage in turn if stage]
