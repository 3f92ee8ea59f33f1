"""The gate's rule: from a challenger's gain on each task to a verdict, with its reasons."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...core.settings import Settings
from ..config import GateConfig
from ..ope.estimates import Drift, Estimate, ValueEstimate, number

Verdict = Literal["promote", "reject", "not-enough-evidence"]

DEFAULT_SHARE = 0.05  # of the scale of returns, for the margin and the tolerance
_MOST_CHALLENGERS = 20  # that share the risk; with no limit, an old champion could never be replaced
_MORE_BREACHES = 0.001  # the share of steps by which a challenger may break a constraint more often


class TaskComparison(Settings):
    """The challenger against its bar on one task. One with `doubts` proves nothing, and may lack figures."""

    task: str
    source: str | None = None  # a dataset version, or an env
    episodes: int = 0
    left_out: int = 0  # episodes that a policy trained on
    against: Literal["champion", "logged policy"]
    challenger: ValueEstimate | None = None
    bar: ValueEstimate | None = None
    logged: ValueEstimate | None = None
    gain: ValueEstimate | None = None
    margin: float = 0.0
    tolerance: float = 0.0
    support: float | None = None
    drift: Drift | None = None
    horizon: float | None = None  # the mean number of steps that a return from logs counts
    method: str | None = None  # of the estimates from logs
    vetoes: list[str] = []  # constraints that the challenger breaks more often
    doubts: list[str] = []
    notes: list[str] = []


def thresholds(config: GateConfig, scale: float) -> dict[str, Any]:
    return {
        "margin": DEFAULT_SHARE * scale if config.margin is None else config.margin,
        "tolerance": DEFAULT_SHARE * scale if config.tolerance is None else config.tolerance,
    }


def shared_confidence(config: GateConfig, tasks: int) -> float:
    """Each task and challenger is one more chance of a lucky gain, so they share the risk (Bonferroni)."""
    return 1 - (1 - config.confidence) / (tasks * min(1 + config.earlier_challengers, _MOST_CHALLENGERS))


def compare_estimates(
    task: str, challenger: Estimate, champion: Estimate | None, config: GateConfig, tasks: int = 1
) -> TaskComparison:
    """Both come from the same resamples, so luck in the episodes cancels in their difference."""
    gains = np.subtract(challenger.refits, champion.refits if champion else challenger.logged_refits)
    sides = {"challenger": challenger} | ({"champion": champion} if champion else {})
    values = {
        side: ValueEstimate(estimate=found.estimate, interval=found.interval) for side, found in sides.items()
    }
    usual = champion.breaches if champion else challenger.logged_breaches
    bias = challenger.bias_share * abs(gains.mean()) if champion else challenger.bias
    return TaskComparison(
        task=task,
        episodes=challenger.episodes,
        against="champion" if champion else "logged policy",
        challenger=values["challenger"],
        bar=values.get("champion", challenger.incumbent or challenger.logged),
        logged=challenger.logged,
        gain=ValueEstimate.of_refits(gains, shared_confidence(config, tasks), bias),
        horizon=challenger.mean_steps,
        method=challenger.method,
        vetoes=[
            f"In the model, {when} on {share:.1%} of the challenger's steps, against {usual[when]:.1%} now."
            for when, share in challenger.breaches.items()
            if share > usual.get(when, 1) + _MORE_BREACHES
        ],
        support=challenger.support,
        drift=challenger.drift,
        doubts=[
            f"The {side} {doubt}."
            for side, found in sides.items()
            if not found.runs_away
            for doubt in found.doubts
        ],
        notes=list(
            dict.fromkeys(
                note
                for found in sides.values()
                for note in found.notes
                if found is challenger or found.runs_away
            )
        ),
        **thresholds(config, challenger.scale),
    )


def decide(tasks: Sequence[TaskComparison]) -> tuple[Verdict, list[str]]:
    """Promote on a gain beyond the margin on some task, if every other is within the tolerance."""
    findings = [_finding(task, alone=len(tasks) == 1) for task in tasks]
    kinds = {kind for kind, _ in findings}
    reasons = [f"{task.task}: {text}" for task, (_, text) in zip(tasks, findings, strict=True)]
    if "worse" in kinds or kinds <= {"no better", "no better, maybe worse"}:
        return "reject", reasons
    if "better" in kinds and kinds <= {"better", "no better", "no worse"}:
        return "promote", reasons
    return "not-enough-evidence", reasons


def _finding(task: TaskComparison, alone: bool) -> tuple[str, str]:
    if task.vetoes:
        return "worse", " ".join(["A constraint vetoes it.", *task.vetoes])
    if task.doubts or task.gain is None or task.gain.interval is None:
        return "unknown", " ".join(task.doubts)
    low, high = task.gain.interval
    margin, tolerance = f"the margin of {number(task.margin)}", f"the tolerance of {number(task.tolerance)}"
    gain = f"The gain over the {task.against} is {task.gain}"
    if low > task.margin:
        return "better", f"{gain}, which clears {margin}."
    if high < (0 if alone else -task.tolerance):
        return "worse", f"{gain}, so the challenger is worse."
    is_safe = low >= -task.tolerance
    risk = "" if alone else f" A loss beyond {tolerance} is {'ruled out' if is_safe else 'possible'}."
    if high <= task.margin:
        return (
            "no better" if is_safe else "no better, maybe worse",
            f"{gain}, which is short of {margin}.{risk}",
        )
    return "no worse" if is_safe else "unknown", f"{gain}, which may or may not clear {margin}.{risk}"
