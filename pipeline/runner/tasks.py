"""A dataset pinned as a task: its data for training, and the simulator, if any, that scores it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ..continual.sequence import Learned
from ..continual.state import stored_observations
from ..core.cache import ResultCache
from ..core.code import code_digest, plug_in_names
from ..core.errors import ConfigError, blaming
from ..core.events import note
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..core.spaces import Columns
from ..core.transitions import Transitions
from ..core.trust import is_trusted
from ..envs.actions import check_fit
from ..envs.factory import env_code, make_env
from ..evaluation.config import Metric
from ..evaluation.ope.episodes import action_error
from ..evaluation.results import (
    SUCCESS_REFERENCES,
    SeedRecord,
    States,
    TaskRecord,
    logged_successes,
    paid_return,
    references_for,
)
from ..evaluation.rollout import NoGoal, inference_accuracy, reports_success, rollouts, visited_observations
from ..lake import Dataset
from ..policy import Policy
from ..policy.folder import PolicySpec
from ..project import Project


@dataclass(frozen=True)
class PinnedTask:
    dataset: Dataset
    about: TaskRecord
    cache: Path

    def transitions(self, data_budget: int | None, keys: Sequence[str] | None = None) -> Transitions:
        return self.dataset.transitions(data_budget, self.cache, keys)


def pin_task(
    project: Project,
    ref: str | Dataset,
    trusted: Collection[str] = (),
    *,
    simulator: Schema | None = None,
    metric: Metric = "return",
    references: Mapping[str, ReferenceScores] | None = None,
) -> PinnedTask:
    """Open a dataset as a task. Its env is run only if it is registered, or among the `trusted` ids.

    `simulator` describes an env to score in, in place of the dataset's. `references` are the user's, by task.
    """
    dataset = project.lake.open(ref)
    env = None if simulator else _runnable_env(dataset.name, dataset.schema, trusted)
    if simulator and simulator.env and dataset.schema.action_space:
        with blaming(f"{dataset.name!r} cannot be scored in {simulator.env}"):
            check_fit(dataset.schema.observation_space, dataset.schema.action_space, simulator)
        env = simulator.env
    about = TaskRecord(
        name=dataset.name,
        ref=dataset.ref,
        episodes=len(dataset),
        steps=dataset.steps,
        mean_return=paid_return(dataset),
        env=env,
        references=env and ((references or {}).get(dataset.name) or references_for(dataset.schema, env)),
    )
    return PinnedTask(dataset, _by_success(about, dataset, metric, trusted), project.cache)


def _by_success(task: TaskRecord, dataset: Dataset, metric: Metric, trusted: Collection[str]) -> TaskRecord:
    if metric == "return":
        return task
    logged = logged_successes(dataset)
    if task.env is None or (
        logged is None and not reports_success(task.env, is_trusted(task.env.id, trusted))
    ):
        cause = (
            f"{task.env} sets neither `success` nor `is_success` in its info" if task.env else "it has none"
        )
        raise ConfigError(
            f"evaluation.metric is {metric}, which the simulator of {task.name!r} must report, but {cause}. "
            "Use `metric: return`."
        )
    rate = None if logged is None else float(logged.mean())
    return task.model_copy(update={"metric": metric, "references": SUCCESS_REFERENCES, "mean_return": rate})


def earlier_task(
    policy: PolicySpec, name: str, trusted: Collection[str], metric: Metric = "return"
) -> TaskRecord:
    """Return what a policy knows of a task whose dataset may be gone."""
    schema = next(task.dataset for task in policy.tasks if task.name == name)
    env = _runnable_env(name, schema, trusted)
    return TaskRecord(
        name=name,
        ref=next((ref for ref in reversed(policy.trained_on) if ref.partition("@")[0] == name), name),
        episodes=None,
        steps=None,
        mean_return=None,
        env=env,
        references=env and (references_for(schema, env) if metric == "return" else SUCCESS_REFERENCES),
        metric=metric,
    )


def mean_return(
    policy: Policy, task: TaskRecord, episodes: int, seed: int, trusted: Collection[str]
) -> float | None:
    """Return a policy's mean on a task's metric, or None if the task has no simulator that can."""
    if task.env is None:
        return None
    try:
        played = rollouts(
            policy,
            task.env,
            task=task.name,
            episodes=episodes,
            seed=seed,
            trusted=is_trusted(task.env.id, trusted),
        )
    except NoGoal as error:
        note(f"{task.name} will not be scored. {error}")
        return None
    return float(played.measured(task.metric).mean())


def envs_code(tasks: Sequence[TaskRecord]) -> list[object]:
    """Return what stands for the tasks' simulators in a digest of code."""
    return [env_code(task.env.id) for task in tasks if task.env]


def _runnable_env(name: str, schema: Schema, trusted: Collection[str]) -> EnvSpec | None:
    if schema.env is None:
        return None
    try:
        with closing(make_env(schema.env, is_trusted(schema.env.id, trusted))):
            return schema.env
    except ConfigError as error:
        note(f"{name} will not be scored. {error}")
        return None


SCORE_SEED = 0  # of the score matrix's episodes: the same for every method, seed and task


@dataclass(frozen=True)
class Validator:
    """Scores policies during training, on other episodes than any that a result reports."""

    tasks: Sequence[TaskRecord]  # those to play in their simulators
    held_out: Mapping[str, Callable[[], Transitions]]  # by task
    episodes: int
    trusted: Collection[str]

    def __call__(self, policy: Policy, index: int) -> dict[str, float]:
        name, figures = policy.spec.tasks[index].name, {}
        if name in self.held_out:
            error = action_error(policy, index, self.held_out[name]())
            figures = {"score": -error, "action_error": error}
        for task in self.tasks:
            if task.name == name and (env := task.env):
                played = rollouts(
                    policy, env, task=index, episodes=self.episodes, seed=SCORE_SEED,
                    trusted=is_trusted(env.id, self.trusted), purpose="validate",
                )  # fmt: skip
                mean = float(played.measured(task.metric).mean())
                figures |= {"score": task.references.normalise(mean) if task.references else mean}
                figures |= {"mean_return": float(played.returns.mean())}
                if played.success_rate is not None:
                    figures["success_rate"] = played.success_rate
        return figures


@dataclass(frozen=True)
class Simulators:
    """Plays a training run's policies in the simulators of its tasks."""

    tasks: Sequence[TaskRecord]
    episodes: int
    trusted: Collection[str]
    cache: ResultCache | None = None  # for the scores of single-task learners, which many runs share

    def score(self, policy: Policy, index: int) -> float | None:
        """Return the policy's mean return on one of its tasks."""
        task = self._task(policy, index)
        if self.cache is None or policy.spec.strategy or task.env is None:
            return mean_return(policy, task, self.episodes, SCORE_SEED, self.trusted)
        code = code_digest(envs_code([task]), plug_in_names([policy.spec.learner, policy.spec.network.kind]))
        slot = self.cache.slot(
            "score", [policy.fingerprint, repr(task.env), self.episodes, task.metric], code
        )
        if (values := slot.read()) is None:
            slot.write(
                values := {"return": mean_return(policy, task, self.episodes, SCORE_SEED, self.trusted)}
            )
        return values["return"]

    def states(self, policy: Policy) -> States | None:
        """Return the first task's states in the policy's replay memory, beside those that it visits."""
        env, stored = self._task(policy, 0).env, stored_observations(policy, 0)
        if env is None or stored is None or not stored.size:
            return None
        columns = self.explore(policy, 1, SCORE_SEED)
        rows = len(next(iter(columns.values())))
        return States(stored, policy.sensor_scaler(0).layout.vector(columns, rows))

    def explore(self, policy: Policy, steps: int, seed: int) -> Columns:
        """Return the observations of `steps` or more steps on the policy's first task."""
        env = self._task(policy, 0).env
        assert env  # a task without one was refused before training
        return visited_observations(policy, env, 0, steps, seed, is_trusted(env.id, self.trusted))

    def with_scores(self, seed: SeedRecord, learned: Learned, position: int) -> SeedRecord:
        """Add to a seed's record the scores that were taken as it learned."""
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
        return inference_accuracy(
            policy, env, index, self.episodes, SCORE_SEED, is_trusted(env.id, self.trusted)
        )

    def _task(self, policy: Policy, index: int) -> TaskRecord:
        return next(task for task in self.tasks if task.name == policy.spec.tasks[index].name)
