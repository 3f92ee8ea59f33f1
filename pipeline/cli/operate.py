"""The commands for unattended running."""

from collections.abc import Iterator
from pathlib import Path

from ..project import Project
from .options import Switch, Workers
from .output import Output, fields, short, showing_events
from .tables import verdict_figures


def nightly(
    config: Path | None = None,
    /,
    *,
    workers: Workers = None,
    force: Switch = False,
    no_prefect: Switch = False,
) -> Output:
    """Run the nightly job once: take in what is new, update the policy, and promote it if it is better.

    Args:
        config: By default, the project's params.yaml.
        force: Make a model even if no data is new.
        no_prefect: Run the steps directly, as under cron or a systemd timer.
    """
    from ..flows.server import run_flow
    from ..stages.nightly.checking import checked_night

    project = Project.current()
    with showing_events():
        config = _config(project, config)
        night = checked_night(project, config, workers, force)
        if no_prefect:
            with night.config.running(project):
                result = night.play()
        else:  # MLflow is not opened first, so that its outage fails the flow and is recorded
            result = run_flow(project, "nightly", str(config.resolve()), workers, force)
    version = f" (version {result['version']})" if result["version"] else ""
    headline = f"{result['model']}: {result['outcome'].replace('-', ' ')}{version}"
    figures = verdict_figures((result["decision"] or {}).get("tasks", ()))
    return Output(result, headline, *result["reasons"], *figures, f"Report: {short(result['report'])}")


def schedule(
    config: Path | None = None,
    /,
    *,
    cron: str,
    timezone: str = "UTC",
    maintenance_cron: str | None = None,
    port: int | None = None,
    workers: Workers = None,
) -> Iterator[Output]:
    """Run the nightly job on a schedule, until Ctrl-C.

    It uses the Prefect server that PREFECT_API_URL names, or else starts one on loopback.

    Args:
        config: By default, the project's params.yaml. Each run reads it afresh.
        cron: Minute, hour, day, month and weekday, such as '0 2 * * *'.
        timezone: The IANA zone of those times, such as Europe/Berlin.
        maintenance_cron: When to run `maintain` as well.
        port: For the server that it starts. By default 4200, or any if that is taken.
    """
    from ..flows.schedule import Timetable, serve

    project = Project.current()
    timetable = Timetable(cron=cron, timezone=timezone, maintenance_cron=maintenance_cron)
    with showing_events():
        for served in serve(project, _config(project, config), timetable, workers, port):
            lines = (f"{each['name']} next runs at {each['next_run']}" for each in served["deployments"])
            yield Output(served, *lines, f"Prefect: {served['api_url'].removesuffix('/api')}")


def maintain(
    config: Path | None = None,
    /,
    *,
    budget: str | None = None,
    grace: str | None = None,
    dry_run: Switch = False,
) -> Output:
    """Hold caches and checkpoints to a budget; verify, compact and gc the lake. Damage exits with 1.

    Args:
        config: Its section `maintenance` is read. By default, the project's params.yaml, if there is one.
        budget: For caches and unfinished work together, such as 20GB.
        grace: gc keeps all that was written or current this recently, such as 12h or 7d.
        dry_run: Only say what would go.
    """
    from ..config import read_maintenance_config
    from ..stages.unattended_config import MaintenanceConfig
    from ..workflows.maintenance import Maintenance

    project = Project.current()
    path = _config(project, config)
    stored = read_maintenance_config(path).model_dump() if config or path.exists() else {}
    given = {key: value for key, value in (("budget", budget), ("grace", grace)) if value is not None}
    with showing_events():
        done = Maintenance(project, MaintenanceConfig.parse(stored | given, "maintain"), dry_run).perform()
    verb = "would drop" if dry_run else "dropped"
    shown = {
        "caches": f"{verb} {_size(done['dropped_bytes'])}, leaving {_size(done['cache_bytes'])}",
        "verify": f"{done['files']:,} files, {len(done['problems']):,} damaged or missing",
    }
    if done["ok"]:
        shown["compact"] = f"{done['episodes_moved']:,} episodes moved"
        shown["gc"] = f"{verb} {done['gc_files']:,} files, {_size(done['gc_bytes'])}"
    damage = (f"{fault['problem']}: {fault['file']}" for fault in done["problems"])
    return Output(done, fields(shown), *damage, exit_code=int(not done["ok"]))


def _config(project: Project, given: Path | None) -> Path:
    from ..config import CONFIG_FILE

    return given or project.root / CONFIG_FILE


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
