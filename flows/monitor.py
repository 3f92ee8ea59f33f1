"""The flow that monitors a model, and fails if a check does."""

from typing import Any

from prefect import flow
from prefect.artifacts import create_link_artifact

from ..config import CONFIG_FILE, read_config
from ..core.errors import Alert
from ..workflows.monitor import import_new_logs, monitor, summary
from .tasks import in_project, publish_table, run_as_task


@flow(name="replaylake-monitor")
def monitor_flow(config: str = CONFIG_FILE, model: str | None = None) -> dict[str, Any]:
    """Import new logs, and check the champion and any roll-out on them."""
    with in_project() as project:
        settings = read_config(project.root / config)
        import_new_logs(project, settings, run_as_task)
        monitored = run_as_task("monitor", monitor, project, model or settings.model, settings)
    checks = [
        {"version": each.version.version} | check.model_dump()
        for each in monitored
        for check in each.findings.checks
    ]
    publish_table("monitor", checks)
    create_link_artifact(monitored[0].page.as_uri(), "Report", key="monitor-report")
    return Alert.unless_clear(summary(monitored))
