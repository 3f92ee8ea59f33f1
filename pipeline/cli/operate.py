"""The commands for unattended running."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ..project import Project
from .options import Sets, Switch, Workers, parse_pairs, parse_seeds
from .output import Output, fields, short, showing_events, table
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

    An alert, such as a champion that is worse than the incumbent, exits with 1.

    Args:
        config: By default, the project's params.yaml.
        force: Make a model even if no data is new.
        no_prefect: Run the steps directly, as under cron or a systemd timer.
    """
    from ..config import read_config
    from ..flows.server import run_flow
    from ..workflows.nightly import Night

    project = Project.current()
    with showing_events():
        config = _config(project, config)
        night = Night(project, read_config(config), workers, force)
        night.check()
        if no_prefect:
            with night.config.running(project):
                result = night.run()
        else:  # MLflow is not opened first, so that its outage fails the flow and is recorded
            result = run_flow(project, "nightly", str(config.resolve()), workers, force)
    version = f" (version {result['version']})" if result["version"] else ""
    headline = f"{result['model']}: {result['outcome'].replace('-', ' ')}{version}"
    figures = verdict_figures((result["decision"] or {}).get("tasks", ()))
    alerts, report = [f"Alert: {alert}" for alert in result["alerts"]], f"Report: {short(result['report'])}"
    return Output(
        result, headline, *result["reasons"], *figures, *alerts, report, exit_code=int(bool(alerts))
    )


def monitor(
    model: str,
    /,
    *,
    data: Annotated[list[str] | None, Parameter(negative=())] = None,
    config: Path | None = None,
    sets: Sets = None,
) -> Output:
    """Check a model on new logs, and write a page for a manager. A failing check exits with 1.

    Args:
        model: A model's name, for its champion and any roll-out; NAME@ALIAS; NAME/VERSION; or a URI.
        data: The logs. By default those that the model came from, after importing the config's new files.
        config: Its `kpis` and `monitor` are read. By default, the project's params.yaml, if there is one.
        sets: KEY=VALUE for the section `monitor`, such as period=hour. Repeat it for more.
    """
    from ..config import ProjectConfig, read_config
    from ..core.trust import trusting
    from ..evaluation.monitor.config import MonitorConfig
    from ..workflows import monitor as monitoring
    from .tables import monitor_lines

    project = Project.current()
    path = _config(project, config)
    stored = read_config(path) if config or path.exists() else ProjectConfig()
    settings = MonitorConfig.parse(dict(stored.monitor or ()) | parse_pairs(sets, "--set"), "monitor")
    source = f"models:/{model.removeprefix('models:/')}" if {"/", "@"} & set(model) else model
    with showing_events(), trusting(stored.encoders):
        if not data:
            monitoring.import_new_logs(project, stored)
        monitored = monitoring.monitor(
            project, source, stored.model_copy(update={"monitor": settings}), data or ()
        )
    result = monitoring.summary(monitored)
    return Output(
        result, *(line for each in monitored for line in monitor_lines(each)), exit_code=int(not result["ok"])
    )


def serve(model: str, /, *, port: int = 5001, host: str = "127.0.0.1", poll: float = 5.0) -> Iterator[Output]:
    """Serve a model's champion until Ctrl-C, and follow its promotions, roll-outs and rollbacks.

    Args:
        model: The model's name, or NAME@ALIAS to follow another alias.
        port: 0 takes any that is free.
        host: The address to listen on. The server has no login, so put a proxy before any other.
        poll: Seconds between two looks at the registry.
    """
    from ..tracking.server import FollowedModel, listen, run_server

    name, _, alias = model.removeprefix("models:/").partition("@")
    with showing_events(), listen(host, port) as listener:
        followed = FollowedModel(Project.current().tracking(), name, alias or "champion", poll)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        yield Output({"model": name, "url": url}, f"Serving {name} at {url}/invocations")
        run_server(followed, listener)


def schedule(
    config: Path | None = None,
    /,
    *,
    cron: str,
    timezone: str = "UTC",
    maintenance_cron: str | None = None,
    monitor_cron: str | None = None,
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
        monitor_cron: When to run `monitor` on its own as well, such as every hour.
        port: For the server that it starts. By default 4200, or any if that is taken.
    """
    from ..flows.schedule import Timetable, serve

    project = Project.current()
    timetable = Timetable(
        cron=cron, timezone=timezone, maintenance_cron=maintenance_cron, monitor_cron=monitor_cron
    )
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
    from ..config import MaintenanceSection, all_but, read_config
    from ..workflows import maintenance

    project = Project.current()
    path = _config(project, config)
    # Its section alone is read, so that a mistake elsewhere in the file does not let the disk fill.
    stored = read_config(path, skip=all_but("maintenance")).maintenance if config or path.exists() else None
    given = {key: value for key, value in (("budget", budget), ("grace", grace)) if value is not None}
    with showing_events():
        done = maintenance.maintain(
            project, MaintenanceSection.parse(dict(stored or ()) | given, "maintain"), dry_run
        )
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


_COLUMNS = {
    "round": "round",
    "episodes": "episodes",
    "collected_return": "collected",
    "challenger_return": "challenger",
    "return_to_beat": "to beat",
    "outcome": "outcome",
    "champion": "champion",
}


def flywheel(
    config: Path | None = None,
    /,
    *,
    data: str | None = None,
    model: str | None = None,
    into: str | None = None,
    rounds: int | None = None,
    episodes: int | None = None,
    noise: float | None = None,
    seed: int | None = None,
    learner: str | None = None,
    steps: int | None = None,
    seeds: str | None = None,
    sets: Sets = None,
    warm_start: Annotated[bool | None, Parameter(show_default=False)] = None,
    gate: Annotated[list[str] | None, Parameter(negative=())] = None,
    trust: Annotated[list[str] | None, Parameter(negative=())] = None,
    workers: Workers = None,
    no_prefect: Switch = False,
) -> Output:
    """Round after round: collect with the champion, append, retrain, and promote what the gate passes.

    Args:
        config: Its section `flywheel` gives whatever no flag does. By default, the project's params.yaml.
        data: The dataset to start from. It must name a simulator.
        model: The registered model's name.
        into: The dataset that grows. By default MODEL-flywheel.
        rounds: In all, with those that the model has had. By default 3.
        episodes: Collected per round. By default 20.
        noise: Added to the champion's actions. By default 0.2.
        seed: Fixes the collected episodes.
        learner: By default td3bc.
        steps: Updates per round.
        seeds: Of training, such as 0,1,2. The gate picks the best.
        warm_start: Train from the champion's weights.
        gate: KEY=VALUE for the gate, such as episodes=100. Repeat it for more.
        trust: A module:Class env that the data names, and that may be imported.
        no_prefect: Run the steps directly.
    """
    from ..flows.server import run_flow
    from ..workflows.flywheel import Flywheel, read_flywheel_config

    flags: dict[str, Any] = {"data": data, "model": model, "into": into, "rounds": rounds, "trust": trust}
    flags |= {"episodes": episodes, "noise": noise, "seed": seed, "learner": learner, "steps": steps}
    flags |= {"seeds": None if seeds is None else parse_seeds(seeds), "warm_start": warm_start}
    flags |= {"settings": parse_pairs(sets, "--set") or None, "gate": parse_pairs(gate, "--gate") or None}
    given = {key: value for key, value in flags.items() if value is not None}
    project = Project.current()
    with showing_events():
        checked = Flywheel(project, read_flywheel_config(project, config, given), workers)
        if no_prefect:
            with checked.config.running(project):
                result = checked.run()
        else:
            checked.check()
            path = str(config.resolve()) if config else None
            result = run_flow(project, "flywheel", path, given, workers, meanwhile=project.tracking)
    worded = (
        row | {"outcome": (row["outcome"] or "unfinished").replace("-", " ")} for row in result["rounds"]
    )
    rows = [[row[key] for key in _COLUMNS] for row in worded]
    champion = f"version {result['champion']}" if result["champion"] else "none yet"
    last = f"Champion of {result['model']}: {champion}. Data: {result['data']}"
    return Output(result, table(list(_COLUMNS.values()), rows), last)
