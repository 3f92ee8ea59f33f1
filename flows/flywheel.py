"""The flywheel as a flow, with a task per step of each round."""

from typing import Any

from prefect import flow

from ..workflows.flywheel import Flywheel, read_flywheel_config
from .tasks import PrefectRayCluster, in_project, publish_table, run_as_task


@flow(name="replaylake-flywheel")
def flywheel_flow(
    config: str | None = None, options: dict[str, Any] | None = None, workers: int | None = None
) -> dict[str, Any]:
    """Collect with the champion, append, retrain and gate. `options` go over the section `flywheel`."""
    with in_project() as project:
        settings = read_flywheel_config(project, project.root / config if config else None, options or {})
        with settings.running(project, PrefectRayCluster):
            result = Flywheel(project, settings, workers, run_as_task).run()
    publish_table("rounds", [row | {"reasons": " ".join(row["reasons"])} for row in result["rounds"]])
    return result
