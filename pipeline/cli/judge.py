"""The commands that judge a policy."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from rich.console import RenderableType

from ..core.errors import ConfigError
from ..project import Project
from .options import EnvArguments, Sets, Switch, parse_pairs
from .output import Output, fields, short, showing_events, table
from .tables import verdict_figures

if TYPE_CHECKING:
    from ..stages.estimate import TaskEstimate
    from ..stages.evaluate import Scores

Data = Annotated[
    list[str] | None,
    Parameter(
        negative=(), help="Logs to judge from, with no simulator: REF, or TASK=REF. Repeat it for more."
    ),
]


def evaluate(
    policy: str,
    /,
    *,
    data: Data = None,
    env: str | None = None,
    env_args: EnvArguments = None,
    task: str | None = None,
    target: float | None = None,
    goal: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    episodes: int = 10,
    seed: int = 1,
    frequency_averaged: Switch = False,
    periods: str | None = None,
    video: Path | None = None,
    sets: Sets = None,
) -> Output:
    """Score a policy in a simulator, or with --data estimate its return from logs.

    Args:
        policy: Its folder, or a models:/ URI.
        env: A Gymnasium id or module:Class. By default, the env that the policy's data came from.
        task: Of a continual policy: an index or a dataset name. By default, each in turn; auto plays each
            without telling the policy which it is.
        target: The return to ask of a return-conditioned policy.
        goal: For a goal-conditioned policy, as numbers such as 1.5,3 or as JSON. By default, the env's own.
        episodes: Per task.
        seed: Fixes how the episodes start, or how logs are resampled.
        frequency_averaged: Also score it deciding only every 2, 4, ... 30 steps, with its action held in
            between, and average over those periods.
        periods: Steps per decision in place of those, such as 1,2,4.
        video: An mp4 file for the first three episodes. With several tasks, each gets a file of its own.
        sets: KEY=VALUE for how the policy acts, such as guidance=3, or with --data for the estimate.
    """
    if data:
        if env or env_args or target is not None:
            raise ConfigError(
                "--env, --env-arg and --target are for a simulator, so they do not go with --data."
            )
        if goal is not None or frequency_averaged or periods is not None:
            raise ConfigError("--goal, --frequency-averaged and --periods need a simulator, not --data.")
        if video:
            raise ConfigError("--video needs a simulator, not --data.")
        return _estimate(policy, data, task, {"seed": seed} | parse_pairs(sets, "--set"))
    from ..evaluation.rollout import PERIODS
    from ..runner.run import run_stage
    from ..stages.evaluate import EvaluateConfig, EvaluatePolicy

    values: dict[str, Any] = {"policy": policy, "env": env, "env_args": parse_pairs(env_args, "--env-arg")}
    values |= {"task": task, "target": target, "episodes": episodes, "seed": seed, "video": video}
    values["settings"] = parse_pairs(sets, "--set")
    if goal is not None:
        values["goal"] = _parse_goal(goal)
    if frequency_averaged or periods is not None:
        values["periods"] = PERIODS if periods is None else periods.strip("[] ").split(",")
    config = EvaluateConfig.parse(values, "evaluate")
    project = Project.current()
    with showing_events():
        scores = run_stage(project, EvaluatePolicy(project, config)).result
    return Output(scores.model_dump(), *_scored(scores))


def _parse_goal(text: str) -> Any:
    from ..core.settings import parse_yaml

    is_bare_list = "," in text and not text.lstrip().startswith(("[", "{"))
    if (goal := parse_yaml(f"[{text}]" if is_bare_list else text, "--goal")) is None or isinstance(goal, str):
        raise ConfigError(f"--goal takes numbers such as 1.5,3, or JSON, got {text!r}.")
    return goal


def _scored(scores: "Scores") -> Iterator[RenderableType]:
    columns = ["task", "env", "mean return", "95% interval", "normalised"]
    rows = [[t.task, t.env, t.mean_return, _span(t.interval), t.score] for t in scores.tasks]
    if scores.success_rate is not None:
        columns.append("success")
        for row, task in zip(rows, scores.tasks, strict=True):
            row.append(None if task.success_rate is None else f"{task.success_rate:.0%}")
    yield table(columns, rows)
    yield from (f"Video: {short(task.video.path)}" for task in scores.tasks if task.video and task.video.path)
    if averaged := {t.task: t.frequency_averaged for t in scores.tasks if t.frequency_averaged}:
        found = list(averaged.values())
        by_period = zip(found[0].periods, *(each.returns for each in found), strict=True)
        summary: list[list[object]] = [
            ["average", *(each.mean_return for each in found)],
            ["95% interval", *(_span(each.interval) for each in found)],
            ["normalised", *(each.score for each in found)],
        ]
        yield from ("", table(["steps per decision", *averaged], [*map(list, by_period), *summary]))


def _span(interval: tuple[float, float] | None) -> str | None:
    return None if interval is None else "{:.1f} to {:.1f}".format(*interval)


def _estimate(source: str, data: list[str], task: str | None, settings: dict) -> Output:
    from ..registry.loading import open_policy
    from ..runner.run import run_stage
    from ..stages.estimate import EstimateConfig, EstimatePolicy
    from ..stages.evaluate import named_task

    project, config = Project.current(), EstimateConfig.parse(settings, "evaluate")
    policy = open_policy(project, source)
    if task == "auto" and all(known.name != task for known in policy.spec.tasks):
        raise ConfigError("Inferring the task reads the episode so far, so --task auto needs a simulator.")
    index = None if task is None else named_task(policy, task)
    stage = EstimatePolicy(project=project, name=source, config=config, policy=policy, data=data, task=index)
    with showing_events():
        found = run_stage(project, stage).result
    text = [part for each in found.tasks for part in _described(each)]
    hidden = {"tasks": {"__all__": {"refits", "logged_refits"}}}
    return Output(
        found.model_dump(exclude=hidden) | {"reliable": not any(t.doubts for t in found.tasks)}, *text
    )


def _described(found: "TaskEstimate") -> Iterator[RenderableType]:
    from ..evaluation.ope.estimates import ValueEstimate

    drift = found.drift
    figures = {
        "task": found.task,
        "data": f"{found.data}: {found.episodes:,} episodes of up to {found.horizon:,} steps",
        "estimate": f"{ValueEstimate(estimate=found.estimate, interval=found.interval)}, by {found.method}",
        "logged policy": found.logged,
        "importance sampling": found.importance_sampling,
        "doubly robust": found.doubly_robust,
        "effective episodes": found.effective_episodes,
        "action support": f"{found.support:.0%}",
        "largest drift": drift and f"{drift.input}: {drift.shift:+.2f} standard deviations",
    }
    yield fields({name: value for name, value in figures.items() if value is not None})
    yield from (f"Do not rely on this estimate. The policy {doubt}." for doubt in found.doubts)
    yield from found.notes


def gate(
    model: str,
    /,
    *,
    data: Data = None,
    approval: Switch = False,
    trust: Annotated[list[str] | None, Parameter(negative=())] = None,
    sets: Sets = None,
) -> Output:
    """Judge a model's challenger against its champion, and promote it if it is shown to be better.

    Args:
        model: The registered model's name.
        approval: Record the verdict, and leave promoting to `replaylake model promote`.
        trust: A module:Class env that the policy's data came from, and that may be imported.
    """
    from ..stages.gate import GateConfig
    from ..workflows.promotion import Promotion

    config = GateConfig.parse({"approval": approval} | parse_pairs(sets, "--set"), "gate")
    with showing_events():
        attempt, outcome = Promotion(Project.current(), model, config, data or (), trust or ()).challenge()
    decision, version, promoted = attempt.decision, attempt.version, outcome == "promoted"
    assert decision is not None
    text: list[RenderableType] = [f"Version {version}: {decision.verdict}", *decision.reasons]
    text += verdict_figures(decision.model_dump()["tasks"])
    if promoted:
        text.append(f"Version {version} is now the champion.")
    elif outcome == "awaiting-approval":
        text.append(f"To approve: replaylake model promote {model} {version}")
    champion = version if promoted else attempt.champion
    record = {"model": model, "version": version, "promoted": promoted, "champion": champion}
    return Output(record | decision.model_dump(), *text)
