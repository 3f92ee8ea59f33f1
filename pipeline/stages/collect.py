"""The stages that bring in data: collect and import."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..collect.collection import check, code_of, collect
from ..collect.config import TRAINER_SETTINGS, CollectConfig
from ..collect.parts import check_policy
from ..core.errors import ConfigError, suggest
from ..core.events import note, progress_of
from ..core.files import remove
from ..core.settings import Settings
from ..lake import Dataset, Lake
from ..lake.versions.history import check_name
from ..project import Project
from ..registry.loading import open_policy
from ..runner.stage import Job, Stage
from .import_ import FilesConfig, ImportConfig, import_files

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.runs import Run


class DatasetResult(Settings):
    """The dataset version that a stage collected or imported."""

    dataset: str
    version: str
    episodes: int
    steps: int
    mean_return: float | None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(
            dataset=dataset.name,
            version=dataset.version,
            episodes=len(dataset),
            steps=dataset.steps,
            mean_return=dataset.summary().mean_return,
        )

    def logged(self, run: "Run") -> Self:
        run.log_datasets([f"{self.dataset}@{self.version}"], context="output")
        run.log_metrics({"episodes": self.episodes, "steps": self.steps, "mean_return": self.mean_return})
        return self


class Collect(Stage[DatasetResult]):
    """Adds episodes to the project's lake.

    Given a `snapshot` folder, it collects into a lake of its own and publishes that. The result then
    depends on the config alone, not on what the project's dataset held before.
    """

    kind = "collect"
    result_type = DatasetResult
    config: CollectConfig

    def __init__(
        self, project: Project, name: str, config: CollectConfig, workers: int, snapshot: Path | None = None
    ) -> None:
        self.project, self.name, self.config = project, check_name(name), config
        self.workers, self.snapshot = workers, snapshot
        self.schema = check(config)
        self.policy = self._saved_policy(config.saved_policy) if config.saved_policy else None

    def _saved_policy(self, name: str) -> "Policy":
        if self.config.names_policy and not name.startswith("models:") and not Path(name).exists():
            known = suggest(name, ["random", *TRAINER_SETTINGS])
            raise ConfigError(f"{name!r} is not a behaviour, module:Class or saved policy. {known}")
        policy = open_policy(self.project, name)
        check_policy(self.config, policy, self.schema)
        return policy

    def inputs(self) -> dict[str, Any]:
        return {"policy": self.policy and self.policy.fingerprint}

    def code(self) -> list[object]:
        return code_of(self.config)

    def output(self, key: str) -> Path | None:
        return self.snapshot

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        return [partial(self._collect, pending, draft)]

    def finish(self, done: list[DatasetResult], draft: Path, run: "Run") -> DatasetResult:
        return done[0].logged(run)

    def _collect(self, pending: Path, draft: Path) -> DatasetResult:
        dataset = collect(
            Lake(pending / "lake") if self.snapshot else self.project.lake,
            self.name,
            self.config,
            workers=self.workers,
            cache_dir=self.project.cache,
            policy=self.policy,
        )
        if self.snapshot:
            dataset.snapshot(draft)
        return DatasetResult.of(dataset)


class Import(Stage[DatasetResult]):
    """Reads a pipeline task's files into a lake of its own, and publishes that as a snapshot."""

    kind = "import"
    result_type = DatasetResult
    skippable = False  # the files may have changed; if not, the snapshot's bytes repeat
    config: ImportConfig

    def __init__(self, project: Project, name: str, files: FilesConfig, snapshot: Path) -> None:
        self.project, self.name, self.snapshot = project, name, snapshot
        self.config = ImportConfig(into=name, **dict(files))

    def output(self, key: str) -> Path:
        return self.snapshot

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        return [partial(self._import, pending / "lake", draft)]

    def finish(self, done: list[DatasetResult], draft: Path, run: "Run") -> DatasetResult:
        return done[0].logged(run)

    def _import(self, scratch: Path, draft: Path) -> DatasetResult:
        remove(scratch)
        imported = import_files(
            Lake(scratch), self.config, cache_dir=self.project.cache, on_progress=progress_of(self.name)
        )
        counts = (f"{number:,} {what}." for what, number in imported.notes.counts.items())
        for line in (*counts, *imported.notes.remarks):
            note(f"{self.name}: {line}")
        dataset = imported.dataset
        dataset.snapshot(draft)
        return DatasetResult.of(dataset)
