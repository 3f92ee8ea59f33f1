"""A dataset pinned as a task: its data for training, and the simulator, if any, that scores it."""

import hashlib
import json
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..continual.sequence import Learned
from ..core.errors import ConfigError
from ..core.events import note
from ..core.files import publishing
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..core.spaces import Columns
from ..core.transitions import Transitions
from ..envs import make_env
from ..evaluation.results import SeedRecord, TaskRecord, paid_return
from ..evaluation.rollout import NoGoal, inference_accuracy, rollout_returns, visited_observations
from ..lake import Dataset
from ..policy import Policy
from ..project import Project

if TYPE_CHECKING:
    from ..policy import Policy
    from ..policy.folder import PolicySpec


@dataclass(frozen=True)
class PinnedTask:
    dataset: Dataset
    about: TaskRecord
    cache: Path

    def transitions(self, data_budget: int | None, keys: Sequence[str] | None = None) -> Transitions:
        return self.dataset.transitions(data_budget, self.cache, keys)


def pin_task(project: Project, ref: str, trusted: Collection[str] = ()) -> PinnedTask:
    """`trusted` holds the env ids that the user named; any other must be registered to be run."""
    dataset = project.lake.open(ref)
    env = _runnable_env(dataset.name, dataset.schema, trusted)
    about = TaskRecord(
        name=dataset.name,
        ref=dataset.ref,
        episodes=len(dataset),
        steps=dataset.steps,
        mean_return=paid_return(dataset),
        env=env,
        references=references_for(dataset.schema, env) if env else None,
    )
    return PinnedTask(dataset, about, project.cache)


def earlier_task(policy: "PolicySpec", name: str, trusted: Collection[str]) -> TaskRecord:
    """As much as a policy knows of a task whose dataset may be gone."""
    schema = next(task.dataset for task in policy.tasks if task.name == name)
    env = _runnable_env(name, schema, trusted)
    return TaskRecord(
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
    policy: "Policy", task: TaskRecord, episodes: int, seed: int, trusted: Collection[str]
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


SCORE_SEED = 0  # of the score matrix's episodes: the same for every method, seed and task


@dataclass(frozen=True)
class SequenceSimulators:
    tasks: Sequence[TaskRecord]
    episodes: int
    trusted: Collection[str]
    shelf: Path | None

    def score(self, policy: Policy, index: int) -> float | None:
        """The score of a one-task policy is shelved, since many runs share their learners."""
        task = self._task(policy, index)
        if self.shelf is None or policy.spec.strategy or task.env is None:
            return mean_return(policy, task, self.episodes, SCORE_SEED, self.trusted)
        key = hashlib.sha256(f"{policy.fingerprint} {task.env!r} {self.episodes}".encode()).hexdigest()
        path = self.shelf / "scores" / f"{key[:32]}.json"
        if not path.exists():
            with publishing(path) as draft:
                draft.write_text(
                    json.dumps(mean_return(policy, task, self.episodes, SCORE_SEED, self.trusted))
                )
        return json.loads(path.read_text())

    def explore(self, policy: Policy, steps: int, seed: int) -> Columns:
        env = self._task(policy, 0).env
        assert env  # a task without one was refused before training
        return visited_observations(policy, env, 0, steps, seed, env.id in self.trusted)

    def with_scores(self, seed: SeedRecord, learned: Learned, position: int) -> SeedRecord:
        policy = learned.policies[position]
        curves = {c.task: c.values["return"] for c in seed.curves if "return" in c.values}
        scores: dict[str, object] = {
            "returns": learned.scores[position],
            "learner_returns": learned.learner_scores[position],
            "zero_shot_returns": learned.zero_shot_scores[position],
        }
        if curves:
            scores["learning_returns"] = [
                [value for value in curves.get(task, ()) if value is not None] for task in learned.tasks
            ]
        if policy.task_models and not policy.spec.divergence:
            scores["inference_accuracy"] = [self._accuracy(policy, task) for task in learned.tasks]
        return seed.model_copy(update=scores)

    def _accuracy(self, policy: Policy, name: str) -> float | None:
        index = policy.task_index(name)
        env = self._task(policy, index).env
        if env is None:
            return None
        return inference_accuracy(policy, env, index, self.episodes, SCORE_SEED, env.id in self.trusted)

    def _task(self, policy: Policy, index: int) -> TaskRecord:
        return next(task for task in self.tasks if task.name == policy.spec.tasks[index].name)
