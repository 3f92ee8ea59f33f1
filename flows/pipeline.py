"""The whole pipeline as one flow, with a task per wave of the plan."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE, read_config
from ..runner.run import worker_count
from ..workflows.pipeline import Pipeline
from ..workflows.plan import plan
from .cluster import PrefectRayCluster
from .tasks import in_project, publish_table, stage_task


@flow(name="replaylake-pipeline")
def pipeline_flow(
    config: str = CONFIG_FILE, workers: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Import, collect, transform, train, evaluate, report and register, as the config file says."""
    outcomes = []
    with in_project() as project:
        settings = read_config(project.root / Path(config))
        with settings.running(project, PrefectRayCluster):
            pipeline = Pipeline(project, settings, worker_count(workers), force)
            pipeline.check()
            for wave in plan(settings):
                outcomes += stage_task(pipeline.run, wave.step.kind)(wave.step.kind, wave.names)
    stages = [outcome.record() for outcome in outcomes]
    methods = {
        summary.name: summary.metrics() for summary in (method.summary() for method in pipeline.methods)
    }
    publish_table("stages", stages)
    publish_table("methods", [{"method": name} | metrics for name, metrics in methods.items()])
    create_link_artifact(pipeline.report.as_uri(), "Report", key="report")
    registered = outcomes[-1].result.model_dump()
    return {"report": str(pipeline.report), **registered, "methods": methods, "stages": stages}
