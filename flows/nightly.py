"""The flows for a schedule: the nightly job, and maintenance."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE, read_maintenance_config, read_nightly_config
from ..core.secrets import redact
from ..workflows.maintenance import Maintenance
from ..workflows.nightly import Night
from .cluster import PrefectRayCluster
from .tasks import in_project, publish_table, run_as_task


@flow(name="replaylake-nightly")
def nightly_flow(
    config: str = CONFIG_FILE, workers: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Import or collect what is new, update the policy, and promote it if the gate finds it better."""
    with in_project() as project:
        night = Night(project, read_nightly_config(project.root / Path(config)), workers, force)
        with night.config.running(project, PrefectRayCluster):
            result = night.play(run_as_task)
    # For Prefect's log alone, since the command prints its own result.
    get_run_logger().info("%s: %s", result["outcome"], redact(" ".join(result["reasons"])))
    publish_table("night", [{key: result[key] for key in ("model", "run", "outcome", "version", "reasons")}])
    create_link_artifact(night.report_page.as_uri(), "Report", key="nightly-report")
    return result


@flow(name="replaylake-maintenance")
def maintenance_flow(config: str = CONFIG_FILE) -> dict[str, Any]:
    """Hold caches to their budget; verify, compact and gc the lake. It fails if the lake is damaged."""
    with in_project() as project:
        maintenance = Maintenance(project, read_maintenance_config(project.root / Path(config)))
        result = maintenance.perform(run_as_task)
    publish_table(
        "maintenance", [{key: value for key, value in result.items() if not isinstance(value, list)}]
    )
    maintenance.raise_for_damage()
    return result
