"""`replaylake schedule`: the nightly flow on a cron schedule, served by this process."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID
from zoneinfo import available_timezones

from filelock import FileLock

from ..config import read_config
from ..core.errors import ConfigError, ReplaylakeError, suggest
from ..core.events import note
from ..core.secrets import redact
from ..project import Project
from ..workflows.nightly import Night
from .server import check_connection, named_server, prefect_server

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.runner import Runner

_SCHEDULER_SECONDS = 150  # Prefect's scheduler looks at new deployments every 5 s, and at all every 60 s
_SCHEDULER_REACH = timedelta(days=90)  # it plans no run that is much further off


@dataclass(frozen=True, kw_only=True)
class Timetable:
    """When the nightly, maintenance and monitor flows run."""

    cron: str
    timezone: str
    maintenance_cron: str | None = None
    monitor_cron: str | None = None

    def __post_init__(self) -> None:
        if self.timezone not in (zones := available_timezones()):
            raise ConfigError(f"Unknown time zone {self.timezone!r}. {suggest(self.timezone, zones)}")

    def next_run(self, cron: str) -> datetime:
        """Return the next time that `cron` fires, as Prefect's scheduler will work it out."""
        from prefect.server.schemas.schedules import CronSchedule

        with suppress(ValueError, IndexError):
            return asyncio.run(CronSchedule(cron=cron, timezone=self.timezone).get_dates(n=1))[0]
        raise ConfigError(
            f"{cron!r} is no cron schedule that ever fires. It takes minute, hour, day, month and weekday, "
            "as in '0 2 * * *'."
        )


def serve(
    project: Project, config: Path, timetable: Timetable, workers: int | None, port: int | None
) -> Iterator[dict[str, Any]]:
    """Deploy the flows, yield their description once, and run them until stopped. A stop pauses them."""
    night = Night(project, read_config(config), workers)
    night.check()
    name = night.config.model.replace(".", "-")  # Prefect may take what follows a dot for a file's suffix
    if port is not None and named_server():
        raise ConfigError("--port is for a server of the project's own, but Prefect's settings name another.")
    os.environ["REPLAYLAKE_HOME"] = str(project.root)  # for the runs, each a process of its own
    note("Starting Prefect")
    with prefect_server(project, lasting=True, port=port) as wait_for_server:
        from prefect.runner import Runner

        from .monitor import monitor_flow
        from .nightly import maintenance_flow, nightly_flow

        jobs: list[tuple[Any, str, dict[str, Any]]] = [(nightly_flow, timetable.cron, {"workers": workers})]
        if timetable.maintenance_cron:
            jobs.append((maintenance_flow, timetable.maintenance_cron, {}))
        if timetable.monitor_cron:
            jobs.append((monitor_flow, timetable.monitor_cron, {}))
        first_runs = [timetable.next_run(cron) for _, cron, _ in jobs]
        wait_for_server()
        check_connection()
        runner = Runner(name=name, limit=1, pause_on_shutdown=False)
        ids = [
            _deploy(runner, flow, name, cron, timetable.timezone, {"config": str(config.resolve())} | more)
            for flow, cron, more in jobs
        ]
        if first_runs[0] < datetime.now(UTC) + _SCHEDULER_REACH:
            _await_scheduler(ids[0])
        yield {
            "api_url": named_server(),
            "deployments": [
                {"name": f"{flow.name}/{name}", "id": str(id_), "cron": cron, "next_run": first.isoformat()}
                for (flow, cron, _), id_, first in zip(jobs, ids, first_runs, strict=True)
            ],
            "timezone": timetable.timezone,
        }
        _run_when_due(project, runner, {id_: flow.name for (flow, _, _), id_ in zip(jobs, ids, strict=True)})


def _run_when_due(project: Project, runner: "Runner", flows: dict[UUID, str]) -> None:
    """Run what falls due, one at a time, until stopped. Then pause the deployments.

    Prefect's own loop gives up after three failed polls, and takes the running flow with it. So the polling
    is done here, and Prefect's runner is started for one run at a time.
    """
    from prefect import get_client

    on_terminate, failing = signal.getsignal(signal.SIGTERM), False
    with get_client(sync_client=True) as client, _pausing(client, flows), suppress(KeyboardInterrupt):
        while not runner.stopping:
            try:
                with FileLock(project.state / "schedule.lock"):  # a project's schedules take turns
                    ran = _run_next(client, runner, flows)
                if failing:
                    _report("Prefect answers again.")
                failing = False
            except Exception as error:  # the runner wraps its client's errors in many ways
                if not failing:
                    _report(f"Prefect does not answer ({error}). Runs that fall due will wait for it.")
                ran, failing = False, True
            signal.signal(signal.SIGTERM, on_terminate)  # the runner's handler serves only while it runs
            if not (ran or runner.stopping):
                time.sleep(runner.query_seconds)


def _run_next(client: "SyncPrefectClient", runner: "Runner", flows: dict[UUID, str]) -> bool:
    """Run the earliest run that is due, and say how it ended. Return whether there was one."""
    for due in client.get_scheduled_flow_runs_for_deployments([*flows], datetime.now(UTC), limit=1):
        assert due.deployment_id is not None
        name = f"{flows[due.deployment_id]}/{runner.name}"
        _report(f"{name} starts.")
        asyncio.run(runner.start(run_once=True))
        state = client.read_flow_run(due.id).state
        assert state is not None
        _report(f"{name}: {state.name}. {state.message or _outcome(client, due.id)}")
        return not state.is_scheduled()
    return False


def _outcome(client: "SyncPrefectClient", run: UUID) -> str:
    """Say what a night decided, from the table that its flow published. Other flows have none."""
    from prefect.client.schemas.filters import ArtifactFilter

    own = ArtifactFilter.model_validate({"key": {"any_": ["night"]}, "flow_run_id": {"any_": [run]}})
    for table in client.read_artifacts(artifact_filter=own):
        (night,) = json.loads(str(table.data))
        version = f" (version {night['version']})" if night["version"] else ""
        return f"Outcome: {night['outcome'].replace('-', ' ')}{version}."
    return ""


@contextmanager
def _pausing(client: "SyncPrefectClient", deployments: Iterable[UUID]) -> Iterator[None]:
    try:
        yield
    finally:
        try:
            for deployment in deployments:
                client.pause_deployment(deployment)
        except Exception as error:
            _report(f"Prefect does not answer ({error}), so the schedule was not paused.")


def _report(text: str) -> None:
    note(f"{datetime.now():%Y-%m-%d %H:%M:%S} {redact(text).strip()}")


def _deploy(runner: "Runner", flow: Any, name: str, cron: str, zone: str, parameters: dict[str, Any]) -> UUID:
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    deployment = flow.to_deployment(
        name,
        schedule=Cron(cron, timezone=zone, active=True),
        paused=False,  # else it stays as the last stop left it
        concurrency_limit=None,  # a limit is a lease, and Prefect cancels a run that cannot renew it
        parameters=parameters,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return runner.add_deployment(deployment)  # type: ignore[return-value]


def _await_scheduler(deployment: UUID) -> None:
    """A server without a scheduler takes a schedule without complaint, and never fires it."""
    from prefect import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

    ours = DeploymentFilter.model_validate({"id": {"any_": [deployment]}})
    planned = FlowRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED"]}}})
    deadline = time.monotonic() + _SCHEDULER_SECONDS
    with get_client(sync_client=True) as client:
        while not client.read_flow_runs(deployment_filter=ours, flow_run_filter=planned, limit=1):
            if time.monotonic() > deadline:
                raise ReplaylakeError(
                    "The Prefect server plans no runs, so it has no scheduler. Start it with "
                    "`prefect server start`, or set PREFECT_API_URL to nothing."
                )
            time.sleep(1)
