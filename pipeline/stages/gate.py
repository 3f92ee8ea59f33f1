"""The gate stage: may one of these candidates replace the champion? It decides, and moves no alias."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import ConfigError
from ..core.events import Progress, emit
from ..core.settings import Settings
from ..evaluation.config import GateConfig
from ..evaluation.gate.verdict import TaskComparison, Verdict, decide
from ..project import Project
from ..runner.stage import Stage

if TYPE_CHECKING:
    from ..evaluation.gate.trials import Trial
    from ..policy import Policy
    from ..tracking.runs import Run

__all__ = ["Decision", "Gate", "GateConfig"]


class Decision(Settings):
    verdict: Verdict
    reasons: list[str]
    chosen: str  # the challenger's folder
    tasks: list[TaskComparison] = []
    against_incumbent: list[TaskComparison] = []  # the same challenger, where the model has an incumbent


@dataclass(kw_only=True)
class Gate(Stage[Decision]):
    kind = "gate"
    result_type = Decision
    skippable = False

    project: Project
    config: GateConfig
    candidates: Sequence[Path]  # a policy folder per seed
    champion: "Policy | None"
    data: Sequence[str] = ()  # held-out datasets; with none, each task's simulator
    barred: Collection[str] = ()  # the fingerprints of policies that were rolled back
    trusted: Collection[str] = ()  # the env ids that the user named
    name: str = ""

    def __post_init__(self) -> None:
        from ..evaluation.held_out import datasets_by_task
        from ..policy import Policy

        if not self.candidates:
            raise ConfigError("The gate needs a candidate policy.")
        if self.data and self.config.metric != "return":
            raise ConfigError(
                f"The gate can measure {self.config.metric} only in a simulator, not from logs."
            )
        self.policies = {str(folder): Policy.load(folder) for folder in self.candidates}
        self.objections = {folder: self._objection(policy) for folder, policy in self.policies.items()}
        self.eligible = [folder for folder, objection in self.objections.items() if objection is None]
        self.tasks = _task_names(self.policies[(self.eligible or list(self.policies))[0]])
        for folder in self.eligible:
            if not _same_job(names := _task_names(self.policies[folder]), self.tasks):
                raise ConfigError(
                    f"The candidates differ in their tasks: {folder} has {names}, not {self.tasks}."
                )
        self.sources = datasets_by_task(self.project.lake, self.data, self.tasks)

    def datasets(self) -> list[str]:
        return [dataset.ref for _, dataset in self.sources]

    def inputs(self) -> dict[str, Any]:
        return {
            "candidates": [policy.fingerprint for policy in self.policies.values()],
            "champion": self.champion and self.champion.fingerprint,
        }

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Decision:
        decision = self.judge()
        run.log_params(self.inputs() | {"verdict": decision.verdict})
        run.log_metrics({f"{task.task}/gain": task.gain.estimate for task in decision.tasks if task.gain})
        (draft / "decision.json").write_text(decision.model_dump_json(indent=2), "utf-8")
        run.log_file(draft / "decision.json")
        return decision

    def judge(self) -> Decision:
        if not self.eligible:
            reasons = dict.fromkeys(f"The challenger {objection}." for objection in self.objections.values())
            return Decision(verdict="reject", reasons=list(reasons), chosen=next(iter(self.policies)))
        trials = list(self._trials())
        chosen, picking = self._pick(trials)
        tasks: list[TaskComparison] = []
        for trial in trials:
            emit(Progress("gate", "tasks", len(tasks), len(trials)))
            tasks.append(trial.compare(self.policies[chosen], len(trials)))
        emit(Progress("gate", "tasks", len(tasks), len(trials)))
        verdict, findings = decide(tasks)
        notes = [f"{task.task}: {note}" for task in tasks for note in task.notes]
        return Decision(verdict=verdict, reasons=[*findings, *notes, *picking], chosen=chosen, tasks=tasks)

    def _objection(self, policy: "Policy") -> str | None:
        """What rules a candidate out before any scoring."""
        if policy.spec.divergence:
            return f"diverged: {policy.spec.divergence}"
        if not all(weights.isfinite().all() for weights in policy.actor.network.parameters()):
            return "diverged: its weights are not finite"
        if policy.fingerprint in self.barred:
            return "was rolled back, so only a person may promote it"
        if self.champion is None:
            return None
        if policy.fingerprint == self.champion.fingerprint:
            return "is the champion already"
        ours, theirs = _task_names(policy), _task_names(self.champion)
        if not _same_job(ours, theirs) and (lost := [task for task in theirs if task not in ours]):
            return f"lacks the champion's tasks {lost}"
        return None

    def _trials(self) -> Iterator["Trial"]:
        from ..evaluation.gate.trials import InSimulator, OnLogs

        candidates, champion = [self.policies[folder] for folder in self.eligible], self.champion
        known = _task_names(champion) if champion else []
        everyone = [*candidates, champion] if champion else candidates
        trained_on = [ref for policy in everyone for ref in policy.spec.trained_on]
        for task in candidates[0].spec.tasks:
            shared: dict[str, Any] = {
                "lake": self.project.lake,
                "config": self.config,
                "task": task.name,
                "candidates": candidates,
                "champion": champion if task.name in known or _same_job(known, self.tasks) else None,
            }
            if not self.sources:
                yield InSimulator(**shared, schema=task.dataset, trusted=self.trusted)
                continue
            datasets: list[Any] = [dataset for name, dataset in self.sources if name == task.name]
            for dataset in datasets or [None]:
                # A policy for several regimes has one task, so its findings go by each regime's dataset.
                label = {"task": dataset.name} if len(datasets) > 1 and candidates[0].experts else {}
                yield OnLogs(**shared | label, dataset=dataset, trained_on=trained_on)

    def _pick(self, trials: Sequence["Trial"]) -> tuple[str, list[str]]:
        """The candidate that can be judged on the most tasks, and then is the best on them."""
        if (count := len(self.eligible)) == 1:
            return self.eligible[0], []
        by_trial: list[list[float | None]] = []
        for trial in trials:
            emit(Progress("gate", "picking a seed", len(by_trial), len(trials)))
            by_trial.append(trial.selection_scores())
        emit(Progress("gate", "picking a seed", len(by_trial), len(trials)))
        known = [[score for score in scores if score is not None] for scores in zip(*by_trial, strict=True)]
        if not any(known):
            return self.eligible[0], [f"The {count} candidates could not be ranked, so the first was judged."]
        best = max(range(count), key=lambda index: (len(known[index]), sum(known[index])))
        return self.eligible[best], [f"The challenger was the best of {count} candidates on other episodes."]


def _task_names(policy: "Policy") -> list[str]:
    return [task.name for task in policy.spec.tasks]


def _same_job(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    return len(ours) == len(theirs) == 1 or set(ours) == set(theirs)
