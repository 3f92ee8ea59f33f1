"""A dataset pinned as a task: its data for training, and the simulator, if any, that scores it."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..core.transitions import Transitions
from ..envs import make_env
from ..evaluation.rollout import NoGoal, rollout_returns
from ..lake import Dataset
from ..project import Project
from ..report.data_score import paid_return
from ..report.results import Task
from .events import note

if TYPE_CHECKING:
    from ..policy import Policy
    from ..policy.folder import PolicySpec


@dataclass(frozen=True)
class PinnedTask:
    dataset: Dataset
    about: Task
    cache: Path

    def transitions(self, data_budget: int | None, keys: Sequence[str] | None = None) -> Transitions:
        return self.dataset.transitions(data_budget, self.cache, keys)


def pin_task(project: Project, ref: str, trusted: Collection[str] = ()) -> PinnedTask:
    """`trusted` holds the env ids that the user named; any other must be registered to be run."""
    dataset = project.lake.open(ref)
    env = _runnable_env(dataset.name, dataset.schema, trusted)
    about = Task(
        name=dataset.name,
        ref=dataset.ref,
        episodes=len(dataset),
        steps=dataset.steps,
        mean_return=paid_return(dataset),
        env=env,
        references=references_for(dataset.schema, env) if env else None,
    )
    return PinnedTask(dataset, about, project.cache)


def earlier_task(policy: "PolicySpec", name: str, trusted: Collection[str]) -> Task:
    """As much as a policy knows of a task whose dataset may be gone."""
    schema = next(task.dataset for task in policy.tasks if task.name == name)
    env = _runnable_env(name, schema, trusted)
    return Task(
        name=name,
        ref=next((ref for ref in reversed(policy.trained_on) if ref.partition("@")[0] == name), name),
        episodes=None,
        steps=None,
        mean_return=None,
        env=env,
        references=references_for(schema, env) if env else None,
    )


def references_for(schema: Schema, env: EnvSpec) -> ReferenceScores | None:
    """A dataset's reference scores hold only for its own env and their time limit."""
    references = schema.references
    return (
        references
        if references and env == schema.env and references.time_limit in (None, env.time_limit)
        else None
    )


def mean_return(
    policy: "Policy", task: Task, episodes: int, seed: int, trusted: Collection[str]
) -> float | None:
    if task.env is None:
        return None
    is_trusted = task.env.id in trusted
    try:
        returns = rollout_returns(
            policy, task.env, task=task.name, episodes=episodes, seed=seed, trusted=is_trusted
        )
    except NoGoal as error:
        note(f"{task.name} will not be scored. {error}")
        return None
    return float(returns.mean())


def _runnable_env(name: str, schema: Schema, trusted: Collection[str]) -> EnvSpec | None:
    if schema.env is None:
        return None
    try:
        with closing(make_env(schema.env, schema.env.id in trusted)):
            return schema.env
    except ConfigError as error:
        note(f"{name} will not be scored. {error}")
        return None
