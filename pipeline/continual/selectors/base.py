"""The base class of selectors, which turns their priorities into a memory within the budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ...catalogue import SELECTORS
from ...core.errors import ConfigError
from ...core.resolve import resolve_subclass
from ...core.schema import Schema
from ...engine.layout import Layout
from ...engine.nets.networks import Network, one_seed
from ..context import TaskContext
from ..memory import ReplayMemory, episodes_that_fit, shrink_to_budget
from ..settings import BudgetConfig, ContinualSettings

_VALUES_PER_CHUNK = 2**18


@dataclass(frozen=True)
class SeedContext:
    """One seed's view of a task that has just been learned."""

    index: int  # in the pack
    stream: np.random.Generator
    context: TaskContext
    actor: Network

    def act(self, observations: Tensor) -> Tensor:
        """Return the learned policy's actions `[B, A]` at observations `[B, D]`."""
        return self.context.actions_of(self.actor, observations[None])[0]

    def memory_of(self, rows: np.ndarray) -> ReplayMemory:
        data = self.context.data
        return ReplayMemory.of_rows(
            data, self.context.index, rows, self.act(data.observations(data.tensor(rows)))
        )


def seeds_of(context: TaskContext) -> Iterator[SeedContext]:
    teacher = context.teacher()
    for index, stream in enumerate(context.pack.streams("selection")):
        yield SeedContext(index, stream, context, one_seed(teacher, index, len(context.pack)))


class Selector(ABC):
    """Subclass this and name the class as `module:Class` to plug in a selector of your own."""

    Config: ClassVar[type[BudgetConfig]] = BudgetConfig
    needs_simulator: ClassVar[bool] = False  # true only of a bound, which is not offline
    seeds: Sequence[SeedContext] = ()  # by default, those of the learner's MLP

    def __init__(self, config: Any, context: TaskContext) -> None:
        self.config, self.context, self.data = config, context, context.data

    @classmethod  # noqa: B027
    def check(cls, schema: Schema, name: str, config: ContinualSettings) -> None:
        """Raise, before any training, if this selector cannot work on such a dataset."""

    @abstractmethod
    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        """Rate each step, and optionally each final observation. The highest are stored."""

    def for_each_step(self, measure: Callable[[Tensor], Tensor]) -> np.ndarray:
        """Call `measure(rows)` on all the task's steps in chunks, and join along the last axis."""
        rows = self.data.tensor(np.arange(self.data.transitions.steps))
        size = max(1, min(4096, _VALUES_PER_CHUNK * 16 // self.data.observations(rows[:1]).numel()))
        return torch.cat([measure(chunk) for chunk in rows.split(size)], -1).cpu().numpy()

    def update(self, earlier: Sequence[ReplayMemory], with_logged_actions: bool) -> list[ReplayMemory]:
        """Return each seed's memory, with this task's best rows added and the budget kept."""
        memories = []
        with self.context.trainer.runtime.active():
            for seed in self.seeds or seeds_of(self.context):
                budget = self._budget(seed, with_logged_actions)
                new = self.new_rows(seed, budget, with_logged_actions)
                memories.append(self.retain(earlier[seed.index] + new if earlier else new, seed, budget))
        return memories

    def new_rows(self, seed: SeedContext, budget: int, with_logged_actions: bool) -> ReplayMemory:
        rows = self._best_rows(seed, budget, only_steps=with_logged_actions)
        logged = self.data.actions(self.data.tensor(rows)) if with_logged_actions else None
        return replace(seed.memory_of(rows), logged_actions=logged)

    def retain(self, memory: ReplayMemory, seed: SeedContext, budget: int) -> ReplayMemory:
        if self.config.replay_scope == "per-task":
            return memory
        kept = shrink_to_budget(memory, budget, self.config.replay_unit == "episodes")
        if len(kept.tasks.unique()) < len(memory.tasks.unique()):
            raise ConfigError(
                f"A total budget of {budget} rows leaves one of {self.context.task_count} tasks none."
            )
        return kept

    def _budget(self, seed: SeedContext, with_logged_actions: bool) -> int:
        if self.config.replay_bytes is None:
            return self.context.config.replay_rows
        one = seed.memory_of(np.zeros(1, int))
        row = 4 * (one.observations.numel() + one.actions.numel() * (1 + with_logged_actions) + 3)
        if self.config.replay_bytes < row:
            raise ConfigError(f"replay_bytes is {self.config.replay_bytes}, and one row takes {row}.")
        return self.config.replay_bytes // row

    def _best_rows(self, seed: SeedContext, budget: int, only_steps: bool) -> np.ndarray:
        """Best first, with ties in random order."""
        transitions, priority = self.data.transitions, self.priority(seed, budget)
        if self.config.replay_unit == "rows":
            usable = np.append(
                np.ones(transitions.steps, bool), transitions.has_final_observation & (not only_steps)
            )
            rows = seed.stream.permutation(np.flatnonzero(usable[: len(priority)]))
            return rows[np.argsort(-priority[rows], kind="stable")[:budget]]
        means = np.add.reduceat(priority[: transitions.steps], transitions.offsets[:-1]) / transitions.lengths
        episodes = seed.stream.permutation(len(means))
        episodes = episodes[np.argsort(-means[episodes], kind="stable")]
        episodes = episodes[episodes_that_fit(transitions.lengths[episodes], budget)]
        if not len(episodes):
            raise ConfigError(
                f"No episode of {transitions.name!r} fits the budget of {budget} rows: "
                f"the shortest has {transitions.lengths.min()}."
            )
        return np.concatenate(
            [np.arange(*transitions.offsets[episode : episode + 2]) for episode in episodes]
        )


class VectorSelector(Selector):
    """One that compares the vector part of observations."""

    @classmethod
    def check(cls, schema: Schema, name: str, config: ContinualSettings) -> None:
        if not Layout.of(schema.observation_space).vector_size:
            raise ConfigError(
                f"{config.selector} compares vectors, and {name!r} has only images. Use random."
            )


def selector_named(name: str) -> type[Selector]:
    """Import the built-in selector of that name, or the user's `module:Class`."""
    return resolve_subclass(name, SELECTORS, Selector)
