"""The task loop, which also scores each policy as it goes. Strategies see none of the scores."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch

from ..core.files import publishing, remove
from ..core.transitions import Transitions
from ..engine.data import Scalers
from ..engine.logs import Log
from ..engine.nets.dynamics import GaussianDynamics, stored_member
from ..engine.trainer import Probe, Trainer
from ..learners.cameras import with_image_encoder
from ..learners.training import (
    Trained,
    chained_task,
    find_divergence,
    make_trainer,
    prepare,
    usable_episodes,
    without_isolated_steps,
)
from ..learners.validation import Validate, validation_probe
from ..policy import Policy
from ..policy.folder import TaskSpec, Tensors
from .base import starting_network
from .config import ContinualConfig
from .context import Explore, TaskContext
from .settings import TaskInferenceConfig
from .shared_fits import SharedFits
from .state import ContinualState, kept_bytes, missing_state
from .strategies.base import Strategy, policy_of

Score = Callable[[Policy, int], float | None]  # the mean return on the policy's task, if that has an env
Scored = Literal["matrix", "final"]
Scores = dict[str, float | None]  # by task name

_FOLDER, _RECORD = "finished", "progress.json"


@dataclass(frozen=True)
class Learned(Trained):
    """Stages and tasks are in the order of last learning. A start policy fills its own tasks' stages."""

    tasks: list[str]
    scores: list[list[list[float | None]]]  # [seed][stage][task]; None for a task not learned yet
    learner_scores: list[list[float | None]]  # [seed][task]: what the task's own learner reached
    zero_shot_scores: list[list[float | None]]  # [seed][task]: just before it was learned

    @property
    def kept_bytes(self) -> int:
        """Per seed: all that the next task would start from."""
        return max(map(kept_bytes, self.policies))


@dataclass(frozen=True)
class Scorer:
    score: Score | None
    scored: Scored

    def of_task(self, policy: Policy | None, index: int) -> float | None:
        return self.score(policy, index) if self.score and policy and not policy.spec.divergence else None

    def of_stage(self, policy: Policy, is_last: bool) -> Scores:
        wanted = is_last or self.scored == "matrix"
        return {
            task.name: self.of_task(policy, index) if wanted else None
            for index, task in enumerate(policy.spec.tasks)
        }

    def zero_shot(self, policy: Policy, task: TaskSpec) -> float | None:
        """Score the policy on a task that it has not learned, acting as for the one it learned last."""
        latest = policy.task_index(policy.spec.trained_on[-1].rpartition("@")[0])
        if self.scored != "matrix" or policy.spec.tasks[latest].spaces_differ(task):
            return None
        return self.of_task(_with_task_replaced(policy, latest, task), latest)


@dataclass
class SequenceProgress:
    """One entry per seed. `scores` has a row for each task, in the order in which they were last learned."""

    policies: list[Policy]
    scores: list[dict[str, Scores]]
    learner_scores: list[Scores]
    zero_shot_scores: list[Scores]
    finished: int = 0

    @classmethod
    def beginning(cls, start: Policy | None, seeds: int, known: Scores) -> Self:
        rows = [dict.fromkeys(known, known) for _ in range(seeds)]
        return cls([start] * seeds if start else [], rows, [{} for _ in rows], [{} for _ in rows])

    def save(self, trainer: Trainer) -> None:
        if trainer.checkpoints is None:
            return
        record = {name: value for name, value in vars(self).items() if name != "policies"}
        with publishing(trainer.checkpoints / _FOLDER) as draft:
            for position, policy in enumerate(self.policies):
                policy.save(draft / str(position))
            (draft / _RECORD).write_text(json.dumps(record | {"logs": [asdict(log) for log in trainer.logs]}))
        for finished_fit in trainer.checkpoints.glob("*.safetensors"):
            remove(finished_fit)

    @classmethod
    def restore(cls, trainer: Trainer) -> Self | None:
        folder = trainer.checkpoints and trainer.checkpoints / _FOLDER
        if not (folder and folder.exists()):
            return None
        record = json.loads((folder / _RECORD).read_text())
        record.setdefault("zero_shot_scores", [{} for _ in trainer.pack.seeds])
        for log in record.pop("logs"):
            trainer.report(Log(**log))
        return cls([Policy.load(folder / str(position)) for position in range(len(trainer.pack))], **record)


def learn_sequence(
    tasks: Sequence[Callable[[], Transitions]],
    config: ContinualConfig,
    seeds: Sequence[int],
    *,
    start: Policy | None = None,
    base: Policy | None = None,
    score: Score | None = None,
    scored: Scored = "matrix",
    curve_points: int = 0,
    explore: Explore | None = None,
    validate: Validate | None = None,
    shared_fits: SharedFits | None = None,
    checkpoints: Path | None = None,
) -> Learned:
    """Learn the tasks in order, on top of `start` if given. Each is loaded in its turn and then dropped.

    A second call with the same tasks and `checkpoints` folder carries on where the first was stopped.
    With `curve_points`, that many of each learner's logs hold its `return`. With a `base`, every task has its
    scalers, and every new learner starts from it.
    """
    inputs = [str(len(tasks)), start.fingerprint if start else None]
    inputs += [base.fingerprint] if base else []
    trainer, scorer = make_trainer(config, seeds, checkpoints, inputs), Scorer(score, scored)
    progress = SequenceProgress.restore(trainer) or SequenceProgress.beginning(
        start, len(seeds), scorer.of_stage(start, False) if start else {}
    )
    strategy = config.strategy_class(config.part(config.strategy_class.Config))
    for load in tasks[progress.finished :]:
        earlier = progress.policies[0] if progress.policies else None
        context = _task_context(load(), config, trainer, earlier, base)
        context.shared_fits = None if strategy.learner_class or base else shared_fits
        context.explore = explore if config.needs_simulator else None
        if curve_points:
            context.watch = curve_points, partial(_learner_returns, strategy, scorer)
        if validate and config.validation.eval_every:
            context.validation = partial(_validation_probe, strategy, validate)
        _learn_task(context, strategy, progress, scorer, progress.finished + 1 == len(tasks))
        progress.save(trainer)
        del context  # and with it the data, before the next is loaded
    order = list(progress.scores[0])

    def by_task(by_seed: list[Scores]) -> list[list[float | None]]:
        return [[scores.get(task) for task in order] for scores in by_seed]

    return Learned(
        progress.policies,
        trainer.logs,
        trainer.updates_per_second,
        trainer.runtime.record(),
        tasks=order,
        scores=[
            [
                [rows[after].get(task) if index <= stage else None for index, task in enumerate(order)]
                for stage, after in enumerate(order)
            ]
            for rows in progress.scores
        ],
        learner_scores=by_task(progress.learner_scores),
        zero_shot_scores=by_task(progress.zero_shot_scores),
    )


def _task_context(
    data: Transitions, config: ContinualConfig, trainer: Trainer, earlier: Policy | None, base: Policy | None
) -> TaskContext:
    """A dataset with a known task's name updates that task, which keeps its scalers."""
    config.check_tasks({data.name: data.schema}, earlier.spec if earlier else None)
    data = usable_episodes(data, config)
    if config.selects:
        data = without_isolated_steps(data, f"The selector {config.selector}")
    others = [task.name for task in earlier.spec.tasks if task.name != data.name] if earlier else []
    if earlier and others and config.strategy_class.needs_state and not earlier.carried:
        raise missing_state(others[0])
    tasks, scalers = (list(earlier.spec.tasks), list(earlier.scalers)) if earlier else ([], [])
    trainer.begin_task(len(earlier.spec.trained_on) if earlier else 0, data.name)
    names = [task.name for task in tasks]
    index = names.index(data.name) if data.name in names else len(names)
    known = tasks[index] if index < len(names) else None
    task, data = chained_task(data, config.chain, known)
    if known:
        tasks[index] = known.model_copy(update={"ranges": task.ranges})
    else:
        tasks.append(task)
        vision = earlier.scalers[0].vision if earlier else None
        fitted = base.scalers[0] if base else Scalers.fit(data).with_vision(vision)
        scalers.append(with_image_encoder(fitted, data, config.encoders, trainer.pack.device))
    context = TaskContext(prepare(data, scalers[index], trainer), config, trainer, index, tasks, scalers)
    if base:
        context.base, context.base_network = base, starting_network(base, context.data, len(trainer.pack))
    return context


def _learn_task(
    context: TaskContext, strategy: Strategy, progress: SequenceProgress, scorer: Scorer, is_last: bool
) -> None:
    trainer, data, earlier = context.trainer, context.data.transitions, progress.policies
    first_log = len(trainer.logs)
    state = strategy.learn_task(
        ContinualState.of_policies(earlier, trainer.pack) if earlier else ContinualState(), context
    )
    models = _fit_task_models(context) if context.config.part(TaskInferenceConfig).infer_task else None
    signs = find_divergence(
        trainer.logs[first_log:], context.learner.value_bound(data) if context.learner else math.inf
    )
    progress.policies = []
    for position, sign in enumerate(signs):
        before = earlier[position] if earlier else None
        policy = policy_of(
            strategy, state, context, position, before, sign, models[position] if models else None
        )
        progress.policies.append(policy)
        if before and context.index == len(before.spec.tasks):
            progress.zero_shot_scores[position][data.name] = scorer.zero_shot(before, context.tasks[-1])
        progress.scores[position].pop(data.name, None)
        progress.scores[position][data.name] = scorer.of_stage(policy, is_last)
        if strategy.learner_class:  # what it learned is what acts
            score = progress.scores[position][data.name][data.name]
            score = scorer.of_task(policy, context.index) if score is None else score
            progress.learner_scores[position][data.name] = score
        elif context.learner and not policy.spec.divergence:
            own = strategy.learner_policy(context, position)
            progress.learner_scores[position][data.name] = scorer.of_task(own, 0)
    progress.finished += 1


def _learner_returns(strategy: Strategy, scorer: Scorer, context: TaskContext) -> list[float | None]:
    task = context.index if strategy.learner_class else 0
    return [scorer.of_task(strategy.learner_policy(context, at), task) for at in range(len(context.pack))]


def _validation_probe(
    strategy: Strategy, validate: Validate, context: TaskContext, steps: int
) -> Probe | None:
    def policies() -> list[Policy | None]:
        return [strategy.learner_policy(context, at) for at in range(len(context.pack))]

    task = context.index if strategy.learner_class else 0
    return validation_probe(context.config.validation, steps, validate, policies, task)


def _fit_task_models(context: TaskContext) -> list[Tensors]:
    """One per seed. It learns from all steps alike, since a policy that guesses wrong acts poorly."""
    config, data = context.config.part(TaskInferenceConfig), context.data
    rewards = data.transitions.rewards
    scale = 1 / (float(np.std(rewards)) or 1.0) if rewards is not None else 0.0
    dynamics = GaussianDynamics(context.pack, data, config.inference_hidden, 1, config.inference_steps)
    sampler = context.sampler(context.steps_with_successor(), weighted=False)
    sampler.reward_scale = scale
    context.fit(dynamics, sampler, config.inference_steps, "recognition")
    members = (stored_member(dynamics.ensemble, seed) for seed in range(len(context.pack)))
    return [{"reward_scale": torch.tensor(scale)} | member for member in members]


def _with_task_replaced(policy: Policy, index: int, task: TaskSpec) -> Policy:
    """The same policy, with what it does for task `index` put in the place of another task."""
    task = task.model_copy(update={"ranges": policy.spec.tasks[index].ranges})
    tasks = (*policy.spec.tasks[:index], task, *policy.spec.tasks[index + 1 :])
    spec = policy.spec.model_copy(update={"tasks": tasks})
    return Policy(spec, policy.actor.network.state_dict(), policy.scalers)
