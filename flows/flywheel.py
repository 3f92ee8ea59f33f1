"""The flywheel as a flow, with a task per step of each round."""

from typing import Any

from prefect import flow

from ..stages.flywheel.config import read_flywheel_config
from ..workflows.flywheel import Flywheel
from .cluster import PrefectRayCluster
from .tasks import in_project, publish_table, run_as_task


@flow(name="replaylake-flywheel")
def flywheel_flow(
    config: str | None = None, options: dict[str, Any] | None = None, workers: int | None = None
) -> dict[str, Any]:
    """Collect with the champion, append, retrain and gate. `options` go over the section `flywheel`."""
    with in_project() as project:
        settings = read_flywheel_config(project, project.root / config if config else None, options or {})
        with settings.running(project, PrefectRayCluster):
            result = Flywheel(project, settings, workers).turn(run_as_task)
    publish_table("rounds", [row | {"reasons": " ".join(row["reasons"])} for row in result["rounds"]])
    return result
