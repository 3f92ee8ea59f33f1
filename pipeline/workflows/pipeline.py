"""The pipeline: from a config's datasets to a registered model. Prefect and DVC both come through here.

DVC starts a process for each stage, so those that need torch are imported only when their turn comes.
"""

import json
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..config import ProjectConfig, RegistrySection
from ..core.errors import ConfigError, blaming
from ..core.files import remove
from ..core.trust import trusting
from ..lake import Dataset
from ..learners.config import TrainConfig
from ..project import Project
from ..runner.stage import Outcome, Stage
from ..stages.register import Register
from ..stages.report import REPORT_FILE, MethodFolders, Report
from . import StepRunner, run_directly, run_each
from .base import Bases
from .datasets import Datasets
from .plan import DATA, DATA_KINDS, KINDS, PLAIN, POLICIES, REPORT, SCORES

_OPERATION = "pipeline"  # marks the lake's commits that came from here


@dataclass(frozen=True)
class Pipeline:
    """Paths in its config start at the project's folder."""

    project: Project
    config: ProjectConfig
    workers: int = 1
    force: bool = False
    step: StepRunner = run_directly

    @property
    def report(self) -> Path:
        return self.project.root / REPORT / REPORT_FILE

    @property
    def methods(self) -> list[MethodFolders]:
        return [self._folders(name) for name in self.config.methods or [PLAIN]]

    @property
    def plan(self) -> dict[str, list[str]]:
        """The kinds of stage in their order, each with the datasets or methods that it is run for."""
        config = self.config
        data = {kind: [name for name, its in config.datasets.items() if its == kind] for kind in DATA_KINDS}
        methods = list(config.methods or self._trainings)
        last: dict[str, list[str]] = {"pretrain": []} if config.pretrain else {}
        last |= {"train": methods, "evaluate": methods, "report": [], "register": []}
        return {kind: names for kind, names in data.items() if names} | last

    def check(self, imported: Sequence[Dataset] = ()) -> None:
        """Refuse whatever can be known to fail before anything is collected or trained."""
        _ = self.config.model
        schemas = self._data.check(self.config.datasets) | {each.name: each.schema for each in imported}
        tasks = {name: schemas[name] for name in self.config.training.tasks if name in schemas}
        with chdir(self.project.root):
            self._bases.check(self._trainings, schemas)
        for name, method in self._trainings.items():
            if tasks:  # else all are imported, and this is called again once they are read
                with (
                    chdir(self.project.root),
                    blaming(f"methods.{name}" if self.config.methods else "training"),
                ):
                    method.check_tasks(tasks)
        lake = self.project.lake
        for name in self.config.datasets:
            if name in lake and lake.log(name)[-1].operation != _OPERATION:
                raise ConfigError(
                    f"The lake's dataset {name!r} was last changed by hand or by the nightly job, and the "
                    "pipeline would replace it. Give the pipeline's dataset another name."
                )

    def run_all(self) -> list[Outcome[Any]]:
        """Check the config, and run every stage that is not up to date."""
        self.check()
        return [done for kind, names in self.plan.items() for done in self.run(kind, names)]

    def run(self, kind: str, names: Sequence[str] = ()) -> list[Outcome[Any]]:
        """Run the stages of one kind for these datasets or methods."""
        if kind == "transform":
            return [self._transform(name) for name in names]
        if kind in DATA_KINDS:
            outcomes = self._data.gather(names)
            self._file(names)
            return outcomes
        with chdir(self.project.root), trusting(self.config.encoders):
            return run_each(self.step, self.project, self._stages(kind, names), self.workers, self.force)

    def run_learner(self) -> list[Outcome[Any]]:
        """Train and evaluate the plain learner. With methods, leave the empty outputs that DVC expects."""
        if not self.config.methods:
            return [done for kind in ("train", "evaluate") for done in self.run(kind, self.plan[kind])]
        [kind] = (kind for kind in KINDS if kind.kind == "learner")
        for path in (self.project.root / output for output in (*kind.outputs, *kind.metrics)):
            remove(path)
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
            if path.suffix:
                path.write_text("{}\n" if path.suffix == ".json" else "\n", "utf-8")
        # DVC warns of a file or folder that is wholly empty, so this is written even with no limits.
        limits = json.dumps(self.config.chain.declared)
        (self.project.root / POLICIES / PLAIN / "limits.json").write_text(limits, "utf-8")
        return []

    def catch_up(self, names: Sequence[str]) -> None:
        """Make what these transforms read besides their sources, which alone DVC knows of."""
        config, dvc_file = self.config, self.project.root / "dvc.yaml"
        for section, kind in {"transforms": "transform", "pretrain": "pretrain"}.items():
            is_due = getattr(config, section) and dvc_file.exists()
            if is_due and f"stage {kind}" not in dvc_file.read_text("utf-8"):
                raise ConfigError(
                    f"dvc.yaml is from an earlier release, and has no stage for the section {section}. "
                    "Delete it, and `replaylake init .` writes a new one."
                )
        has_limits = config.methods and (config.limits or config.incumbent)
        if has_limits and dvc_file.exists() and f"- {POLICIES}/{PLAIN}\n" not in dvc_file.read_text("utf-8"):
            raise ConfigError(
                "dvc.yaml is from an earlier release, and would not train again when the limits change. "
                "Delete it, and `replaylake init .` writes a new one."
            )
        for name in names:
            source, *others = config.transforms[name].inputs
            for due in config.upstream(others):
                if due in config.datasets and due not in config.upstream([source]):
                    self.run(config.datasets[due], [due])

    @cached_property
    def _data(self) -> Datasets:
        folder = self.project.root / DATA
        return Datasets(self.project, self.config, folder.joinpath, self.workers, self.force, self.step)

    @property
    def _bases(self) -> Bases:
        return Bases(self.project, self.config)

    @cached_property
    def _trainings(self) -> dict[str, TrainConfig]:
        return self.config.trainings(self.config.methods, from_base=self._bases.with_defaults)

    def _folders(self, name: str) -> MethodFolders:
        root, folder = self.project.root, name if self.config.methods else PLAIN
        return MethodFolders(root / POLICIES / folder, root / SCORES / folder)

    def _stages(self, kind: str, names: Sequence[str]) -> Sequence[Stage[Any]]:
        project, config = self.project, self.config
        if kind == "report":
            return [
                Report(
                    methods=self.methods,
                    folder=self.report.parent,
                    config=config.evaluation,
                    trusted=config.envs,
                )
            ]
        if kind == "register":
            best = Register(project=project, config=RegistrySection(model=config.model), methods=self.methods)
            return [*self._bases.registration(), best]
        if kind == "pretrain":
            return self._bases.training(self._data.ref, self.workers)
        from ..runner.tasks import pin_task
        from ..stages.evaluate import EvaluateMethod
        from ..stages.train import Train

        if kind == "evaluate":
            return [
                EvaluateMethod(
                    name=name,
                    config=config.evaluation,
                    trained=self._folders(name).trained,
                    folder=self._folders(name).evaluated,
                    trusted=config.envs,
                )
                for name in names
            ]
        tasks = [
            pin_task(project, self._data.ref(task), config.envs, **config.evaluation.measure)
            for task in config.training.tasks
        ]
        return [
            Train(
                project=project,
                name=name,
                config=self._trainings[name],
                tasks=tasks,
                seeds=config.training.seeds,
                workers=self.workers,
                folder=self._folders(name).trained,
                score_episodes=config.training.score_episodes,
                base=self._bases.of_method(name),
                trusted=config.envs,
            )
            for name in names
        ]

    def _transform(self, name: str) -> Outcome[Any]:
        outcome = self._data.transform(name)
        self._file([name], parents=outcome.result.parents, details=outcome.result.details)
        return outcome

    def _file(self, names: Sequence[str], **commit: Any) -> None:
        """Put snapshots into the project's lake, once it is known that they can be trained on."""
        lake = self.project.lake
        datasets = [lake.open(self._data.ref(name)) for name in names]
        self.check(datasets)
        for name, dataset in zip(names, datasets, strict=True):
            lake.adopt(name, dataset, operation=_OPERATION, **commit)
