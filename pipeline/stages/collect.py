"""The collect stage: episodes from a simulator."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..collect.collection import check, code_of, collect
from ..collect.config import BEHAVIOURS, CollectConfig
from ..collect.parts import check_policy
from ..core.errors import ConfigError, suggest
from ..lake import Lake
from ..lake.versions.history import check_name
from ..project import Project
from ..registry.loading import open_policy
from ..runner.stage import Job, Stage
from . import DatasetResult

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.runs import Run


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
            known = suggest(name, BEHAVIOURS)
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
