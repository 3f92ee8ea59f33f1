"""Training a base: an ordinary learner on all tasks' episodes at once, each marked with its task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from ...core.errors import ConfigError, DataError
from ...core.limits import check_fits
from ...core.schema import Schema
from ...core.spaces import leaves
from ...core.transitions import Transitions
from ...engine.data import Scalers
from ...engine.layout import Layout
from ...policy import Policy
from ...policy.folder import ActorSpec, TaskSpec
from ...policy.instructions import recorded_instructions
from ..config import TrainConfig
from ..goal_base import GoalLearner
from ..training import Procedure, Trained, train_pack, usable_episodes
from ..validation import Validate
from .actor import KIND, MultiTaskActor, coded_space, with_task_codes


def adaptable_actor(base: Policy, option: str) -> MultiTaskActor:
    """Return the actor of a base that training can start from, or refuse what `option` named."""
    if not isinstance(base.actor, MultiTaskActor):
        raise ConfigError(
            f"{option} takes a policy that `pretrain` made. To add tasks to one from `continual`, use "
            "`continual --from`."
        )
    if base.scalers[0].observations.layout.images:
        raise ConfigError(f"{option} needs a base without cameras. Pre-train on all the datasets at once.")
    if not base.actor.can_be_adapted:
        raise ConfigError(
            f"{option} needs a base with an MLP actor, such as bc's or iql's, or one by dt, "
            f"not by {base.spec.learner}."
        )
    return base.actor


def check_pretraining(config: TrainConfig, tasks: Mapping[str, Schema], start: Policy | None = None) -> None:
    """Refuse, before any training, a learner or tasks that cannot make one base."""
    if issubclass(config.learner_class, Procedure | GoalLearner):
        raise ConfigError(f"{config.learner} cannot make a base. Use bc, a value learner such as iql, or dt.")
    if key := next(iter(config.chain.declared), config.encoder and "encoder"):
        raise ConfigError(f"A base cannot have the setting {key}.")
    every = [TaskSpec(name=name, dataset=schema) for name, schema in tasks.items()]
    if start:
        adaptable_actor(start, "--from")
        every.insert(0, start.spec.tasks[0])
    for task in every:
        if how := every[0].spaces_differ(task):
            raise DataError(
                f"A base's tasks share their spaces, but {every[0].name!r} and {task.name!r} differ in {how}."
            )


def pretrain_pack(
    tasks: Sequence[Transitions],
    config: TrainConfig,
    seeds: Sequence[int],
    *,
    checkpoints: Path | None = None,
    validate: Validate | None = None,
    start: Policy | None = None,
) -> Trained:
    """Train a base for each seed. All tasks share one set of scalers, and each step counts alike.

    With `start`, an earlier base gives the scalers and the first weights. The new base has only `tasks`.
    """
    check_pretraining(config, {task.name: task.schema for task in tasks}, start)
    usable = [usable_episodes(task, config) for task in tasks]
    data = _joined(usable)
    scalers = start.scalers[0] if start else Scalers.fit(data)
    coded = _with_codes(data, [len(task.lengths) for task in usable])
    refs = [*(start.spec.trained_on if start else ()), *(f"{task.name}@{task.version}" for task in tasks)]

    def as_base(policy: Policy) -> Policy:
        changes = {
            "tasks": tuple(TaskSpec(name=task.name, dataset=task.schema) for task in tasks),
            "network": ActorSpec(kind=KIND, settings=policy.spec.network.model_dump()),
            "trained_on": tuple(dict.fromkeys(refs)),
            "settings": config.recorded_settings() | recorded_instructions(tasks),
        }
        weights = policy.actor.network.state_dict()
        shared = scalers.with_vision(policy.scalers[0].vision)
        return Policy(policy.spec.model_copy(update=changes), weights, [shared] * len(tasks))

    def on_all_tasks(policy: Policy, _: int) -> dict[str, float]:
        base = as_base(policy)
        figures = [validate(base, index) for index in range(len(tasks))] if validate else [{}]
        return {name: fmean(own[name] for own in figures) for name in set.intersection(*map(set, figures))}

    # The data has only the chosen keys by now, and other names for them.
    flat = {key: value for key, value in config.settings.items() if key != "observation_keys"}
    trained = train_pack(
        coded,
        config.model_copy(update={"settings": flat}),
        seeds,
        checkpoints=checkpoints,
        warm_start=start and _for_tasks(start, [task.name for task in tasks], coded.schema),
        advise=False,
        validate=on_all_tasks,
        scalers=with_task_codes(scalers, len(tasks)),
    )
    return replace(trained, policies=list(map(as_base, trained.policies)))


def _for_tasks(base: Policy, names: Sequence[str], coded: Schema) -> Policy:
    """The base's network on the codes of other tasks. One that it does not know begins as the mean of all."""
    actor, known = adaptable_actor(base, "--from"), [task.name for task in base.spec.tasks]
    own = torch.eye(len(known))
    mixtures = torch.stack([own[known.index(name)] if name in known else own.mean(0) for name in names])
    changes = {"tasks": (TaskSpec(name="base", dataset=coded),), "network": actor.settings}
    scalers = with_task_codes(base.scalers[0], len(names))
    return Policy(base.spec.model_copy(update=changes), actor.weights_for_codes(mixtures), [scalers])


def _joined(tasks: Sequence[Transitions]) -> Transitions:
    first = tasks[0]
    layout = Layout.of(first.schema.observation_space)
    row_bytes = 16 * (layout.vector_size + len(tasks)) + 2 * sum(layout.image_widths)
    check_fits(row_bytes * sum(task.steps for task in tasks), "Pre-training on all these datasets at once")

    def joined(field: str, absent: Any = None) -> Any:
        parts = [getattr(task, field) for task in tasks]
        if absent is None or all(part is None for part in parts):
            return None if any(part is None for part in parts) else np.concatenate(parts)
        return np.concatenate(
            [
                np.zeros(absent(task), bool) if part is None else part
                for task, part in zip(tasks, parts, strict=True)
            ]
        )

    rewards = joined("rewards")
    changes = {"env": None, "references": None} | ({"reward_dtype": None} if rewards is None else {})
    return Transitions(
        schema=first.schema.model_copy(update=changes),
        lengths=joined("lengths"),
        observations={
            path: np.concatenate(
                [task.observations[path][: task.steps] for task in tasks]
                + [task.observations[path][task.steps :] for task in tasks]
            )
            for path in first.observations
        },
        actions={"": np.concatenate([task.actions[""] for task in tasks if task.actions])},
        rewards=rewards,
        terminated=joined("terminated"),
        has_final_observation=joined("has_final_observation"),
        isolated=joined("isolated", lambda task: len(task.lengths)),
        manual=joined("manual", lambda task: task.steps),
        name="base",
        version="+".join(task.version for task in tasks),
        cache_dir=first.cache_dir,
    )


def _with_codes(data: Transitions, episodes_by_task: Sequence[int]) -> Transitions:
    of_episode = np.repeat(np.arange(len(episodes_by_task)), episodes_by_task)
    of_row = np.append(np.repeat(of_episode, data.lengths), of_episode)
    layout = Layout.of(data.schema.observation_space)
    vectors, space = layout.vector(data.observations, len(of_row)), coded_space(layout, len(episodes_by_task))
    coded = np.concatenate([vectors, np.eye(len(episodes_by_task))[of_row]], 1)
    columns = zip(leaves(space), [coded, *(data.observations[path] for path in layout.images)], strict=True)
    return replace(
        data, schema=data.schema.model_copy(update={"observation_space": space}), observations=dict(columns)
    )
