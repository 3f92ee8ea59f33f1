"""A comparison as a flow, with a task per dataset and cell."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE
from ..core.errors import ReplaylakeError
from ..report.records import cell_records
from ..workflows.compare.grid import read_comparison
from ..workflows.compare.study import Study
from .tasks import PrefectRayCluster, in_project, publish_table, run_as_task


@flow(name="replaylake-compare")
def compare_flow(
    config: str = CONFIG_FILE, workers: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Train a grid of methods and rank them. If a cell failed, the flow fails once the report is written."""
    with in_project() as project:
        study = Study(project, read_comparison(project.root / config))
        with study.config.running(project, PrefectRayCluster):
            entries = study.run(workers, force, run_as_task)
        result = study.report(Path(config).stem, entries, step=run_as_task)
    publish_table("comparison", list(cell_records(result.comparison)))
    create_link_artifact(result.report.as_uri(), "Report", key="comparison-report")
    if result.failed:
        raise ReplaylakeError(" ".join(problem for entry in entries for problem in entry.problems))
    return result.record()
