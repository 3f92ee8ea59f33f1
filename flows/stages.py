"""Single stages as flows, for use in deployments and in flows of your own."""

from typing import Any

from prefect import flow

from ..api import TrainingResult, TransformResult, continual_train, pretrain, train, transform
from ..collect.config import CollectConfig
from ..runner.run import run_stage, worker_count
from ..stages import DatasetResult
from ..stages.collect import Collect
from .tasks import in_project, publish_table, stage_task


@flow(name="replaylake-collect")
def collect_flow(into: str, config: dict[str, Any], workers: int | None = None) -> DatasetResult:
    """`config` has the keys of an entry under `collect` in `params.yaml`."""
    with in_project() as project:
        stage = Collect(project, into, CollectConfig.parse(config, "collect"), worker_count(workers))
        gathered: DatasetResult = stage_task(lambda: run_stage(project, stage).result, "collect")()
    publish_table("collected", [gathered.model_dump()])
    return gathered


@flow(name="replaylake-transform")
def transform_flow(
    kind: str, dataset: str, into: str, options: dict[str, Any] | None = None
) -> TransformResult:
    """`options` holds the other arguments of `replaylake.transform`."""
    with in_project():
        result: TransformResult = stage_task(transform, "transform")(
            kind, dataset, into=into, **(options or {})
        )
    publish_table("transformed", [{"dataset": result.ref} | result.report])
    return result


@flow(name="replaylake-train")
def train_flow(dataset: str, steps: int, options: dict[str, Any] | None = None) -> TrainingResult:
    """`options` holds the other arguments of `replaylake.train`."""
    with in_project():
        return _published(stage_task(train, "train")(dataset, steps=steps, **(options or {})))


@flow(name="replaylake-pretrain")
def pretrain_flow(datasets: list[str], steps: int, options: dict[str, Any] | None = None) -> TrainingResult:
    """`options` holds the other arguments of `replaylake.pretrain`."""
    with in_project():
        return _published(stage_task(pretrain, "pretrain")(datasets, steps=steps, **(options or {})))


@flow(name="replaylake-continual")
def continual_flow(datasets: list[str], steps: int, options: dict[str, Any] | None = None) -> TrainingResult:
    """`options` holds the other arguments of `replaylake.continual_train`."""
    with in_project():
        return _published(stage_task(continual_train, "continual")(datasets, steps=steps, **(options or {})))


def _published(result: TrainingResult) -> TrainingResult:
    trained = [{"policy": str(folder), "divergence": None} for folder in result.policies]
    diverged = [{"policy": f"seed {seed}", "divergence": cause} for seed, cause in result.diverged.items()]
    publish_table("policies", [*trained, *diverged])
    return result
