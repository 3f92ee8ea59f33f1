"""All that is carried from one task to the next. A saved continual policy holds exactly this."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from ..core.errors import ConfigError, DataError
from ..core.spaces import Columns
from ..engine.pack import Pack
from ..policy import Policy
from ..policy.folder import Tensors, named_under, scaler_tensors
from .memory import ReplayMemory

MEMORY_PREFIX, _EXTRA = "memory.", "extra."
Item = TypeVar("Item")


@dataclass(frozen=True)
class ContinualState:
    network: Any = None  # what acts, with one member per seed; None before the first task
    memories: Sequence[ReplayMemory] = ()  # one per seed
    extras: Tensors = field(default_factory=dict)  # the strategy's own; each leads with the seed axis

    @classmethod
    def of_policies(cls, policies: Sequence[Policy], pack: Pack) -> Self:
        """Stack one policy per seed."""
        network: Any = copy.deepcopy(policies[0].actor.network)
        weights = _stack([policy.actor.network.state_dict() for policy in policies])
        for name, tensor in network.state_dict(keep_vars=True).items():
            tensor.data = weights[name]
        for module in network.modules():
            if hasattr(module, "members"):
                module.members = len(pack)
        memories = [_part(policy, MEMORY_PREFIX, pack) for policy in policies]
        extras = _stack([_part(policy, _EXTRA, pack) for policy in policies])
        return cls(network.to(pack.device), [ReplayMemory(**rows) for rows in memories if rows], extras)

    def carried(self, seed_index: int) -> Tensors:
        """Return one seed's share of what only training needs."""
        rows = self.memories[seed_index].tensors() if self.memories else {}
        named = {MEMORY_PREFIX + name: values for name, values in rows.items()}
        named |= {_EXTRA + name: values[seed_index, None] for name, values in self.extras.items()}
        return {
            name: values.cpu().clone(memory_format=torch.contiguous_format) for name, values in named.items()
        }


def missing_state(task: str) -> DataError:
    return DataError(
        f"This policy lacks the state/ that training left with it, and would forget the task {task!r}. "
        "An export leaves that out: start from the folder that training wrote, or from the registry."
    )


def placed(items: Iterable[Item], index: int, item: Item) -> list[Item]:
    """Return the items with `item` at `index`: at the end for a new task, in place for a known one."""
    listed = list(items)
    listed[index : index + 1] = [item]
    return listed


def kept_bytes(policy: Policy) -> int:
    """Count the bytes of a policy's weights, scalers, memory and whatever else its strategy carries."""
    scalers = (scaler_tensors(each, 0) for each in policy.scalers)
    parts = [policy.actor.network.state_dict(), policy.carried, *scalers, *policy.task_models]
    return sum(tensor.nbytes for part in parts for tensor in part.values())


def _part(policy: Policy, prefix: str, pack: Pack) -> Tensors:
    return {name: values.to(pack.device) for name, values in named_under(prefix, policy.carried).items()}


def _stack(by_seed: Sequence[Tensors]) -> Tensors:
    return {name: torch.cat([tensors[name] for tensors in by_seed]) for name in by_seed[0]}


class StoredRows(NamedTuple):
    observations: Columns
    actions: np.ndarray
    episodes: np.ndarray
    steps: np.ndarray


def stored_rows(policy: Policy, task: int | str) -> StoredRows | None:
    """Return a task's rows of the replay memory in raw units, or None if the policy keeps none."""
    index = policy.task_index(task)
    if (memory := memory_of(policy, index)) is None:
        return None
    scalers, sensors, chain = policy.scalers[index], policy.sensor_scaler(index), policy.spec.chain
    if sensors.layout.frozen_vision:
        raise ConfigError("This policy stores its image encoder's features, which give back no images.")
    features = memory.observations.numpy()
    added = slice(sensors.layout.vector_size, scalers.observations.layout.vector_size)
    actions = scalers.actions.decode(memory.actions[:, : scalers.actions.size].numpy())
    if chain and chain.action_mode != "absolute":  # the last inputs are what the output is added to
        inputs = features[:, : added.stop] * scalers.observations.deviation + scalers.observations.mean
        actions = actions + inputs[:, -scalers.actions.size :].reshape(actions.shape)
    columns = sensors.columns(np.delete(features, added, axis=1))
    return StoredRows(
        columns, actions.astype(policy.spaces(index)[1].dtype), memory.episodes.numpy(), memory.steps.numpy()
    )


def kept_steps(policy: Policy) -> int:
    """Count the rows in the replay memory, over all tasks."""
    return len(policy.carried.get(f"{MEMORY_PREFIX}tasks", ()))


def stored_observations(policy: Policy, task: int | str) -> np.ndarray | None:
    """Return the vector part `[rows, D]` of a task's stored observations."""
    layout = policy.sensor_scaler(policy.task_index(task)).layout
    rows = None if layout.frozen_vision else stored_rows(policy, task)
    return rows and layout.vector(rows.observations, len(rows.actions))


def memory_of(policy: Policy, task: int) -> ReplayMemory | None:
    named = named_under(MEMORY_PREFIX, policy.carried)
    if not named:
        return None
    memory = ReplayMemory(**named)
    return memory[memory.tasks == task] or None
