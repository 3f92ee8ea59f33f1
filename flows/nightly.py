"""The flows for a schedule: the nightly job, and maintenance."""

from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE, all_but, read_config
from ..core.errors import Alert, DataError
from ..core.secrets import redact
from ..workflows.maintenance import maintain
from ..workflows.nightly import Night
from .tasks import PrefectRayCluster, in_project, publish_table, run_as_task


@flow(name="replaylake-nightly")
def nightly_flow(
    config: str = CONFIG_FILE, workers: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Import or collect what is new, update the policy, and promote it if the gate finds it better."""
    with in_project() as project:
        night = Night(project, read_config(project.root / config), workers, force, run_as_task)
        night.check()
        with night.config.running(project, PrefectRayCluster):
            result = night.run()
    # For Prefect's log alone, since the command prints its own result.
    get_run_logger().info("%s: %s", result["outcome"], redact(" ".join(result["reasons"])))
    publish_table(
        "night", [{key: result[key] for key in ("model", "run", "outcome", "version", "reasons", "alerts")}]
    )
    create_link_artifact(night.report.as_uri(), "Report", key="nightly-report")
    return Alert.unless_clear(result)


@flow(name="replaylake-maintenance")
def maintenance_flow(config: str = CONFIG_FILE) -> dict[str, Any]:
    """Hold caches to their budget; verify, compact and gc the lake. It fails if the lake is damaged."""
    with in_project() as project:
        settings = read_config(project.root / config, skip=all_but("maintenance")).maintenance
        result = maintain(project, settings, step=run_as_task)
    publish_table(
        "maintenance", [{key: value for key, value in result.items() if not isinstance(value, list)}]
    )
    if problems := result["problems"]:
        first = problems[0]
        raise DataError(
            f"{len(problems):,} files of the lake are lost. {first['file']} is {first['problem']}."
        )
    return result
