"""The transform stage: a pinned dataset in, a new version out, and the fit's report in MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from ..core.events import Metrics, Progress, emit, listening
from ..engine.logs import Log
from ..engine.runtime import explaining_device_memory
from ..lake import Dataset, Lake
from ..project import Project
from ..runner.run import run_stage
from ..runner.stage import Job, Outcome, Stage
from ..transforms.apply import commit, prepare
from ..transforms.config import TransformConfig
from . import DatasetResult

if TYPE_CHECKING:
    from ..tracking.runs import Run

REPORT_FILE = "transform.json"


class TransformedDataset(DatasetResult):
    parents: list[str]
    details: dict[str, JsonValue]  # those of its commit
    report: dict[str, float]


@dataclass(kw_only=True)
class TransformStage(Stage[TransformedDataset]):
    """Writes into the project's lake or, given a `snapshot` folder, into that alone."""

    kind = "transform"
    result_type = TransformedDataset

    project: Project
    name: str
    config: TransformConfig
    source: str | Dataset
    snapshot: Path | None = None
    refs: Mapping[str, str] = field(default_factory=dict)  # what stands for the datasets that it names

    def __post_init__(self) -> None:
        self.job = prepare(self.project.lake, self.config, self.source, self.name, refs=self.refs).job

    def datasets(self) -> list[str]:
        return [dataset.ref for dataset in self.job.inputs]

    def inputs(self) -> dict[str, Any]:
        return {"job": self.job.key, "snapshot": self.snapshot is not None}

    def output(self, key: str) -> Path:
        return self.snapshot or self.project.cache / "transforms" / key

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        return [partial(self._transform, pending, draft)]

    def finish(self, done: list[TransformedDataset], draft: Path, run: "Run") -> TransformedDataset:
        made = done[0].logged(run)
        run.log_params({"resolved": made.details["settings"]})
        run.log_metrics({f"report/{name}": value for name, value in made.report.items()})
        (draft / REPORT_FILE).write_text(made.model_dump_json(indent=2), "utf-8")
        run.log_file(draft / REPORT_FILE)
        return made

    def _transform(self, pending: Path, draft: Path) -> TransformedDataset:
        job = self.job.running(pending / "checkpoints" / self.job.key, self.project.cache)
        lake = Lake(pending / "lake") if self.snapshot else self.project.lake
        with listening(self._on_log, Log), explaining_device_memory():
            result = commit(lake, self.config.build(job), self.name, self._on_steps)
        if self.snapshot:
            result.dataset.snapshot(draft)
        about = dict(DatasetResult.of(result.dataset))
        return TransformedDataset(
            **about, parents=self.datasets(), details=result.details, report=result.report
        )

    def _on_log(self, log: Log) -> None:
        if log.steps > 1:
            emit(Progress(self.name, log.phase, log.step, log.steps))
        emit(Metrics({f"{log.phase}/{name}": values[0] for name, values in log.values.items()}, log.step))

    def _on_steps(self, steps: int) -> None:
        emit(Progress(self.name, "writing steps", steps, None))


def run_transform(stage: TransformStage, force: bool = False) -> Outcome[TransformedDataset]:
    """A finished key is skipped only while its version is still the dataset's head."""
    outcome, lake = run_stage(stage.project, stage, force=force), stage.project.lake
    if outcome.skipped and (
        stage.name not in lake or lake.open(stage.name).version != outcome.result.version
    ):
        return run_stage(stage.project, stage, force=True)
    return outcome
