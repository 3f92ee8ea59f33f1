"""A continual policy's replay memory: in figures, or as a dataset with an episode of one step per row."""

from dataclasses import dataclass

import numpy as np

from ..continual.memory import NO_SOURCE
from ..continual.state import StoredRows, memory_of, stored_rows
from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import ConfigError
from ..core.schema import Schema
from ..lake import Dataset, Lake
from ..policy import Policy


@dataclass(frozen=True)
class Held:
    """What a memory holds of one task."""

    task: str
    steps: int
    bytes: int
    source_episodes: int
    median_step: float | None  # how far into their episodes the rows lie; None if none was logged


def memory_contents(policy: Policy) -> list[Held]:
    held = []
    for index, task in enumerate(policy.spec.tasks):
        if memory := memory_of(policy, index):
            logged = memory[memory.episodes != NO_SOURCE]
            size = sum(values.nbytes for values in memory.tensors().values())
            middle = float(np.median(logged.steps.numpy())) if logged else None
            held.append(Held(task.name, len(memory), size, len(logged.episodes.unique()), middle))
    if not held:
        raise ConfigError(f"This {policy.spec.strategy or policy.spec.learner} policy holds no stored rows.")
    return held


def export_memory(lake: Lake, policy: Policy, into: str, task: int | str | None = None) -> Dataset:
    indices = range(len(policy.spec.tasks)) if task is None else [policy.task_index(task)]
    by_task = {index: rows for index in indices if (rows := stored_rows(policy, index))}
    if not by_task:
        maker = policy.spec.strategy or policy.spec.learner
        raise ConfigError(
            f"This {maker} policy holds no stored rows{'' if task is None else ' of that task'}."
        )
    first, *others = (policy.spec.tasks[index] for index in by_task)
    for other in others:
        if how := first.spaces_differ(other):
            raise ConfigError(f"{first.name!r} and {other.name!r} differ in {how}. Choose one with --task.")
    observation_space, action_space = policy.spaces(first.name)
    schema = Schema(observation_space=observation_space, action_space=action_space, reward_dtype=None)
    batches = (_episodes(policy, index, rows) for index, rows in by_task.items())
    lake.append(into, schema, batches, operation="memory", details={"policy": policy.fingerprint})
    return lake.open(into)


def _episodes(policy: Policy, index: int, rows: StoredRows) -> EpisodeBatch:
    name, count, fingerprint = policy.spec.tasks[index].name, len(rows.actions), policy.fingerprint
    source = next(ref for ref in reversed(policy.spec.trained_on) if ref.rpartition("@")[0] == name)
    labelled: dict[str, Tag] = {"model_labelled": "actions"}
    tags = [
        labelled
        if episode == NO_SOURCE
        else labelled | {"source_dataset": source, "source_episode": episode, "source_step": step}
        for episode, step in zip(rows.episodes.tolist(), rows.steps.tolist(), strict=True)
    ]
    return EpisodeBatch(
        lengths=np.ones(count, np.int64),
        observations=rows.observations,
        actions={"": rows.actions},
        rewards=None,
        terminated=np.zeros(count, bool),
        truncated=np.ones(count, bool),
        final_observations={path: np.zeros_like(values) for path, values in rows.observations.items()},
        has_final_observation=np.zeros(count, bool),
        origins=[f"memory {fingerprint} {name} #{row}" for row in range(count)],
        tags=tags,
        task=name,
        behaviour=f"policy:{fingerprint[:12]}",
    )
