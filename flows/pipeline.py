"""The whole pipeline as one flow, with a task per dataset and method."""

from typing import Any

from prefect import flow
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE, read_config
from ..runner.run import worker_count
from ..workflows.pipeline import Pipeline
from .tasks import PrefectRayCluster, in_project, publish_table, run_as_task


@flow(name="replaylake-pipeline")
def pipeline_flow(
    config: str = CONFIG_FILE, workers: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Import, collect, transform, train, evaluate, report and register, as the config file says."""
    with in_project() as project:
        settings = read_config(project.root / config)
        with settings.running(project, PrefectRayCluster):
            pipeline = Pipeline(project, settings, worker_count(workers), force, run_as_task)
            outcomes = pipeline.run_all()
    stages = [outcome.record() for outcome in outcomes]
    summaries = (method.summary() for method in pipeline.methods)
    methods = {summary.name: summary.metrics() for summary in summaries}
    publish_table("stages", stages)
    publish_table("methods", [{"method": name} | metrics for name, metrics in methods.items()])
    create_link_artifact(pipeline.report.as_uri(), "Report", key="report")
    registered = outcomes[-1].result.model_dump()
    return {"report": str(pipeline.report), **registered, "methods": methods, "stages": stages}
