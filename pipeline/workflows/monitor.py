"""Monitoring a registered model on its plant's logs, and writing the page for a manager."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import ProjectConfig
from ..core.errors import ConfigError
from ..evaluation.gate.verdict import TaskComparison
from ..evaluation.monitor.config import MonitorConfig
from ..evaluation.ope.estimates import ValueEstimate
from ..lake import Dataset
from ..project import Project
from ..registry.loading import open_policy, reading
from ..registry.register import stored_decision
from . import StepRunner, run_directly
from .datasets import Datasets

if TYPE_CHECKING:
    from ..evaluation.monitor.findings import Findings
    from ..policy import Policy
    from ..tracking.registry import RegisteredVersion


@dataclass(frozen=True)
class Monitored:
    """One version on one dataset."""

    version: "RegisteredVersion"
    findings: "Findings"
    page: Path

    @property
    def alerts(self) -> list[str]:
        return [f"Version {self.version.version}: {check.finding}" for check in self.findings.failed]

    def record(self) -> dict[str, Any]:
        about = {"version": self.version.version, "aliases": self.version.aliases, "report": str(self.page)}
        return about | self.findings.model_dump(mode="json")


def monitor(project: Project, model: str, config: ProjectConfig, data: Sequence[str] = ()) -> list[Monitored]:
    """Monitor a `models:/` URI, or by a model's name its champion and any roll-out, or else its challenger.

    Without `data`, each task is monitored on the present state of the dataset that it came from.
    """
    from ..tracking import registry

    with reading(project) as store:
        if model.startswith("models:/"):
            versions = [registry.resolve(store, model)]
        else:
            known = registry.known_versions(store, model)
            versions = _in_service(known) or [registry.with_alias(known, registry.CHALLENGER) or known[-1]]
    return _monitor_all(project, versions, config, data)


def monitor_in_service(project: Project, config: ProjectConfig) -> list[Monitored]:
    """Monitor the champion and any roll-out of the config's model, if it has either."""
    from ..tracking.registry import list_versions

    with reading(project) as store:
        versions = _in_service(list_versions(store, config.model))
    return _monitor_all(project, versions, config, ())


def import_new_logs(project: Project, config: ProjectConfig, step: StepRunner = run_directly) -> None:
    """Import the files that are new to the config's `imports`."""
    Datasets(project, config, step=step).gather(config.imports)


def summary(monitored: Sequence[Monitored]) -> dict[str, Any]:
    """Return the first result, with any others under `also`, and the alerts of all."""
    alerts = [alert for each in monitored for alert in each.alerts]
    first, *others = (each.record() for each in monitored)
    return (
        {"model": monitored[0].version.model, "ok": not alerts, "alerts": alerts} | first | {"also": others}
    )


def gain_per_step(task: TaskComparison) -> ValueEstimate | None:
    """Return the gate's estimate of a gain, for one step."""
    return task.gain.times(1 / task.horizon) if task.gain and task.horizon and not task.doubts else None


def _in_service(versions: Sequence["RegisteredVersion"]) -> list["RegisteredVersion"]:
    from ..tracking.registry import CHAMPION, ROLLOUT, with_alias

    return [found for alias in (CHAMPION, ROLLOUT) if (found := with_alias(versions, alias))]


def _monitor_all(
    project: Project, versions: Sequence["RegisteredVersion"], config: ProjectConfig, data: Sequence[str]
) -> list[Monitored]:
    from ..evaluation.monitor.findings import Monitor
    from ..report.monitor import write_monitor_page
    from ..tracking.registry import CHAMPION, ROLLOUT

    monitored = []
    for version in versions:
        policy = open_policy(project, version.uri)
        with reading(project) as store:
            decision = stored_decision(store, version)
        for name, dataset in _datasets(project, config, policy, data):
            task = policy.task_index(name)
            findings = Monitor(
                lake=project.lake,
                dataset=dataset,
                policy=policy,
                task=task,
                config=config.monitor or MonitorConfig(),
                kpis=config.kpis,
                promised=_promised(decision or {}, name),
                units=version.units if ROLLOUT in version.aliases else (),
            ).findings()
            stem = "index" if CHAMPION in version.aliases else f"version-{version.version}"
            file = f"{stem}-task-{task}.html" if task else f"{stem}.html"
            page = project.root / "outputs" / "monitor" / version.model / file
            write_monitor_page(page, version, findings)
            monitored.append(Monitored(version, findings, page))
    return monitored


def _promised(decision: Mapping[str, Any], task: str) -> ValueEstimate | None:
    judged = (TaskComparison.model_validate(each) for each in decision.get("tasks", ()))
    return next((gain_per_step(each) for each in judged if each.task == task), None)


def _datasets(
    project: Project, config: ProjectConfig, policy: "Policy", data: Sequence[str]
) -> list[tuple[str, Dataset]]:
    from ..evaluation.held_out import datasets_by_task

    tasks = [task.name for task in policy.spec.tasks]
    if data:
        return datasets_by_task(project.lake, data, tasks)
    return [(task, _source(project, config.root_of(task))) for task in tasks]


def _source(project: Project, name: str) -> Dataset:
    """A split or a selection does not grow, so the logs are the dataset that it was taken from."""
    lake, seen = project.lake, set()
    while name in lake and name not in seen:
        seen.add(name)
        if (head := lake.log(name)[-1]).operation not in ("split", "select") or not head.parents:
            return lake.open(name)
        name = head.parents[0].partition("@")[0]
    raise ConfigError(f"The lake has no logs called {name!r}. Name the new logs with --data.")
