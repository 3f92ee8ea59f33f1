"""The estimate stage: a policy's value from logs, with no simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import ConfigError
from ..core.events import Progress, emit
from ..core.settings import Settings
from ..evaluation.config import EstimateConfig
from ..evaluation.held_out import datasets_by_task, read_logs, real_episodes, unseen_episodes
from ..evaluation.ope.episodes import CannotEstimate
from ..evaluation.ope.estimates import Estimate, ValueEstimate
from ..evaluation.ope.estimator import check_estimable, estimate_value
from ..evaluation.statistics import Interval
from ..lake import Dataset
from ..policy import Policy
from ..project import Project
from ..runner.stage import Stage

if TYPE_CHECKING:
    from ..tracking.runs import Run

__all__ = ["CannotEstimate", "EstimateConfig", "EstimatePolicy", "TaskEstimate", "estimate"]


class TaskEstimate(Estimate):
    task: str
    data: str
    trained_on_episodes: int | None  # of the dataset; None where the training data is gone


class Estimates(Settings):
    estimate: float  # the mean over tasks
    interval: Interval
    tasks: list[TaskEstimate]


def estimate(
    project: Project,
    policy: Policy,
    ref: str | Dataset,
    task: int | str | None = None,
    config: EstimateConfig | None = None,
) -> TaskEstimate:
    """From all real episodes of `ref`, seen or not. Raises `CannotEstimate`, with the cause."""
    dataset, index = project.lake.open(ref), policy.task_index(task)
    check_estimable(policy, index, dataset.schema, dataset.name)
    real = real_episodes(dataset)
    found = estimate_value(policy, index, read_logs(dataset, real, config or EstimateConfig()))
    try:
        seen = len(real) - len(unseen_episodes(project.lake, dataset, policy.spec.trained_on))
    except CannotEstimate:
        seen = None
    notes = [f"The policy trained on {seen:,} of these episodes, which may flatter it."] if seen else []
    if made_up := len(dataset) - len(real):
        notes.append(f"{made_up:,} model-labelled or synthetic episodes were left out.")
    figures = dict(found) | {"notes": found.notes + notes}
    name = policy.spec.tasks[index].name
    return TaskEstimate(**figures, task=name, data=dataset.ref, trained_on_episodes=seen)


@dataclass(kw_only=True)
class EstimatePolicy(Stage[Estimates]):
    kind = "estimate"
    result_type = Estimates

    project: Project
    name: str
    config: EstimateConfig
    policy: Policy
    data: Sequence[str]
    task: int | None = None  # by default, the one that each dataset is for

    def __post_init__(self) -> None:
        names = [task.name for task in self.policy.spec.tasks]
        if not self.data:
            raise ConfigError("An estimate needs a dataset.")
        self.sources = datasets_by_task(
            self.project.lake, self.data, names if self.task is None else [names[self.task]]
        )
        for task, dataset in self.sources:
            check_estimable(self.policy, names.index(task), dataset.schema, dataset.name)

    def datasets(self) -> list[str]:
        return [dataset.ref for _, dataset in self.sources]

    def inputs(self) -> dict[str, Any]:
        return {"policy": self.policy.fingerprint, "tasks": [task for task, _ in self.sources]}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Estimates:
        tasks: list[TaskEstimate] = []
        for task, dataset in self.sources:
            emit(Progress("estimate", "datasets", len(tasks), len(self.sources)))
            tasks.append(estimate(self.project, self.policy, dataset, task, self.config))
        emit(Progress("estimate", "datasets", len(tasks), len(self.sources)))
        overall = ValueEstimate.of_refits(
            np.mean([task.refits for task in tasks], axis=0),
            self.config.confidence,
            float(np.mean([task.bias for task in tasks])),
        )
        run.log_metrics({"estimate": overall.estimate} | {f"{t.task}/estimate": t.estimate for t in tasks})
        return Estimates(**overall.model_dump(), tasks=tasks)
