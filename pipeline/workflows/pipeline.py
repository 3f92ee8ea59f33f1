"""Turns the plan's waves into stages and runs them. The Prefect flow and DVC both come through here.

DVC starts a process for each stage, so those that need torch are imported only when their turn comes.
"""

from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import PipelineConfig
from ..core.errors import ConfigError
from ..core.schema import Schema
from ..lake import Dataset
from ..project import Project
from ..runner.run import run_stage, run_stages
from ..runner.stage import Outcome, Stage
from ..stages.chains import blaming_transform, check_entries, inputs_of, upstream
from ..stages.collect import Collect, Import
from ..stages.report import REPORT_FILE, MethodFolders, Register, Report
from .plan import DATA, DATA_KINDS, REPORT, STEPS

_OPERATION = "pipeline"  # marks the lake's commits that came from here


@dataclass(frozen=True)
class Pipeline:
    """Paths in its config start at the project's folder."""

    project: Project
    config: PipelineConfig
    workers: int = 1
    force: bool = False

    @property
    def report(self) -> Path:
        return self.project.root / REPORT / REPORT_FILE

    @property
    def methods(self) -> list[MethodFolders]:
        return [MethodFolders.named(self.project, name) for name in self.config.methods]

    def check(self, imported: Sequence[Dataset] = ()) -> None:
        """Raise for whatever can be known to fail before anything is collected or trained."""
        self.config.check_runner()
        with chdir(self.project.root):
            check_entries(self.config.transforms)
            schemas: dict[str, Schema] = {dataset.name: dataset.schema for dataset in imported}
            for name in self.config.collect:
                with _blaming(f"collect.{name}"):
                    schemas[name] = self._collect(name, workers=1).schema
            tasks = {name: schemas[name] for name in self.config.training.tasks if name in schemas}
            for name in self.config.methods:
                method = self.config.method_config(name)
                if tasks:  # else all are imported, and this is called again once they are read
                    with _blaming(f"methods.{name}"):
                        method.check_tasks(tasks)
        for name in self._datasets:
            self._check_replaceable(name)

    def run(self, kind: str, names: Sequence[str] = ()) -> list[Outcome[Any]]:
        """Run one wave, or a part of it."""
        if kind == "transform":
            return [self._transform(name) for name in names]
        with chdir(self.project.root):
            stages = self._stages(kind, names)
            # Collectors are small and end at about the same time, so all start at once on a few cores.
            crowding = 2 if kind == "collect" and self.workers > 1 else 1
            outcomes = run_stages(self.project, stages, self.workers * crowding, self.force)
        if kind in DATA_KINDS:
            self._file(names)
        return outcomes

    def catch_up(self, names: Sequence[str]) -> None:
        """Make what these transforms read besides their sources, which alone DVC knows of."""
        dvc_file, entries = self.project.root / "dvc.yaml", self.config.transforms
        if entries and dvc_file.exists() and "stage transform" not in dvc_file.read_text("utf-8"):
            raise ConfigError(
                "dvc.yaml is from an earlier release, and has no stage for the section transforms. "
                "Delete it, and `replaylake init .` writes a new one."
            )
        for name in names:
            source, *others = inputs_of(entries[name])
            done = upstream(entries, [source])
            for due in upstream(entries, others):
                if due in self._datasets and due not in done:
                    self.run(self._datasets[due], [due])

    @property
    def _datasets(self) -> dict[str, str]:
        """The kind of stage that makes each."""
        sections = {step.kind: step.each for step in STEPS if step.kind in DATA_KINDS and step.each}
        return {name: kind for kind, section in sections.items() for name in getattr(self.config, section)}

    def _transform(self, name: str) -> Outcome[Any]:
        from ..stages.transform import TransformStage

        project, entry, snapshot = self.project, self.config.transforms[name], self._snapshot(name)
        refs = {each: str(self._snapshot(each)) for each in self._datasets}
        with chdir(project.root), blaming_transform(name):
            stage = TransformStage(
                project=project, name=name, config=entry, source=entry.source, snapshot=snapshot, refs=refs
            )
            outcome = run_stage(project, stage, force=self.force)
        self._file([name], parents=outcome.result.parents, details=outcome.result.details)
        return outcome

    def _stages(self, kind: str, names: Sequence[str]) -> Sequence[Stage[Any]]:
        project, config = self.project, self.config
        match kind:
            case "import":
                return [Import(project, name, config.imports[name], self._snapshot(name)) for name in names]
            case "collect":
                return [self._collect(name, self.workers if len(names) == 1 else 1) for name in names]
            case "train":
                return self._trainings(names)
            case "evaluate":
                return [self._evaluation(name) for name in names]
            case "report":
                return [Report(methods=self.methods, folder=self.report.parent)]
        return [Register(project=project, config=config.registry, methods=self.methods)]

    def _collect(self, name: str, workers: int) -> Collect:
        return Collect(self.project, name, self.config.collect[name], workers, self._snapshot(name))

    def _trainings(self, names: Sequence[str]) -> list[Stage[Any]]:
        from ..runner.tasks import pin_task
        from ..stages.train import Train

        training, trusted = self.config.training, self.config.envs
        tasks = [pin_task(self.project, str(self._snapshot(task)), trusted) for task in training.tasks]
        return [
            Train(
                self.project,
                name,
                self.config.method_config(name),
                tasks,
                training.seeds,
                self.workers,
                folder=MethodFolders.named(self.project, name).trained,
                score_episodes=training.score_episodes,
                trusted=trusted,
            )
            for name in names
        ]

    def _evaluation(self, name: str) -> Stage[Any]:
        from ..stages.evaluate import EvaluateMethod

        method = MethodFolders.named(self.project, name)
        return EvaluateMethod(
            name=name,
            config=self.config.evaluation,
            trained=method.trained,
            folder=method.evaluated,
            trusted=self.config.envs,
        )

    def _file(self, names: Sequence[str], **commit: Any) -> None:
        """Put snapshots into the project's lake, once it is known that they can be trained on."""
        lake = self.project.lake
        datasets = [lake.open(str(self._snapshot(name))) for name in names]
        self.check(datasets)
        for name, dataset in zip(names, datasets, strict=True):
            lake.adopt(name, dataset, operation=_OPERATION, **commit)

    def _check_replaceable(self, name: str) -> None:
        lake = self.project.lake
        if name in lake and lake.log(name)[-1].operation != _OPERATION:
            raise ConfigError(
                f"The lake's dataset {name!r} was last changed by hand or by the nightly job, and the "
                "pipeline would replace it. Give the pipeline's dataset another name."
            )

    def _snapshot(self, name: str) -> Path:
        return self.project.root / DATA / name


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from error
