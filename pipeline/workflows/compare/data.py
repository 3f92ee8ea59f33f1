"""A comparison's datasets: collected, imported or in the lake, and split if there is no simulator."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ...config import ProjectConfig
from ...core.errors import ConfigError, blaming, suggest
from ...core.files import publishing
from ...evaluation.held_out import real_episodes, unseen_episodes
from ...lake import Dataset, Lake
from ...lake.query.provenance import FITTED_ON, has_provenance
from ...project import Project
from ...runner.tasks import PinnedTask, pin_task
from ..datasets import Datasets


@dataclass(frozen=True)
class JudgedTask:
    """A task, and what its policies are judged on if it has no simulator."""

    task: PinnedTask
    held_out: Dataset | None = None


@dataclass(frozen=True)
class StudyData:
    project: Project
    config: ProjectConfig

    def needed(self, tasks: Iterable[str]) -> list[str]:
        """Return the datasets that these tasks read or are judged on, each after its inputs."""
        return self.config.upstream(self._with_held_out(tasks))

    def check(self, tasks: Sequence[str]) -> None:
        """Refuse an unknown name before anything is collected."""
        if unknown := [name for name in self.config.compare.held_out if name not in tasks]:
            raise ConfigError(f"compare.held_out: {unknown[0]!r} is no task. {suggest(unknown[0], tasks)}")
        Datasets(self.project, self.config).check(())
        declared = self.config.datasets
        for name in (name for name in self.needed(tasks) if name not in declared):
            try:
                self.project.lake.open(name)
            except ConfigError as error:
                more = f" It is not under collect or imports either. {suggest(name, declared)}"
                raise ConfigError(f"{error}{more if declared else ''}") from None

    def is_made(self, name: str) -> bool:
        """Tell whether a dataset can be opened, as one of the lake always can."""
        return (folder := self.snapshot(name)) is None or folder.exists()

    def task(self, name: str) -> JudgedTask | None:
        """Open a task and its held-out episodes. Return None if they have yet to be brought in."""
        if not all(map(self.is_made, self._with_held_out([name]))):
            return None
        task = pin_task(self.project, self._ref(name), self.config.envs, **self.config.evaluation.measure)
        held_out = self.config.compare.held_out.get(name)
        if held_out and task.about.env:
            raise ConfigError(f"compare.held_out: {name!r} is scored in its simulator, {task.about.env}.")
        if task.about.env is not None or task.dataset.schema.reward_dtype is None:
            return JudgedTask(task)
        if held_out:
            dataset = self.project.lake.open(self._ref(held_out))
            self._check_unseen(name, dataset)
            return JudgedTask(task, dataset)
        if has_provenance(task.dataset.table(), FITTED_ON).any():
            raise ConfigError(
                f"A model made a part of {name!r}, so none of it can be held out, and it has no simulator. "
                "Name logged episodes that the model has not seen under compare.held_out."
            )
        folder = self._split(task.dataset)
        rest = pin_task(self.project, str(folder / "rest"), self.config.envs)
        return JudgedTask(rest, self.project.lake.open(folder / "held-out"))

    def _check_unseen(self, task: str, held_out: Dataset) -> None:
        lake = self.project.lake
        inputs = [lake.open(self._ref(name)) for name in self.config.upstream([task])]
        if seen := len(real_episodes(held_out)) - len(
            unseen_episodes(lake, held_out, [inputs[-1].ref], inputs)
        ):
            more = " or were read to make it" if len(inputs) > 1 else ""
            raise ConfigError(
                f"compare.held_out: {seen:,} episodes of {held_out.name!r} are also in {task!r}{more}."
            )

    def _split(self, dataset: Dataset) -> Path:
        """Split a dataset into snapshots that keep its name. The project's lake is not touched."""
        share = self.config.compare.holdout
        folder = self._folder(dataset.name, f"{dataset.version} {share}")
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as scratch, publishing(folder) as draft:
                lake = Lake(Path(scratch) / "lake")
                with blaming(f"compare.holdout, for {dataset.name!r}, which has no simulator"):
                    sides = lake.split(lake.adopt("whole", dataset), into=("rest", "held-out"), holdout=share)
                for side in sides:
                    lake.adopt(dataset.name, side).snapshot(draft / side.name)
        return folder

    def _with_held_out(self, tasks: Iterable[str]) -> list[str]:
        held_out = self.config.compare.held_out
        return list(dict.fromkeys(name for task in tasks for name in (task, held_out.get(task, task))))

    def _ref(self, name: str) -> str:
        return str(self.snapshot(name) or name)

    def snapshot(self, name: str) -> Path | None:
        """Return a declared dataset's folder. Two files may give one name to different data."""
        if entry := self.config.transforms.get(name):
            inputs = [Path(self._ref(each)).name for each in entry.inputs]
            return self._folder(name, f"{entry.model_dump_json(exclude_defaults=True)} {inputs}")
        recipe = self.config.collect.get(name) or self.config.imports.get(name)
        return self._folder(name, recipe.model_dump_json(exclude_defaults=True)) if recipe else None

    def _folder(self, name: str, recipe: str) -> Path:
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        return self.project.state / "compare" / "data" / f"{name}-{digest}"
