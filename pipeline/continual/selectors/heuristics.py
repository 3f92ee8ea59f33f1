"""Selectors that rank steps by one simple measure: those of Isele and Cosgun (2018), and a reservoir."""

from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ConfigError, DataError
from ...core.schema import Schema
from ...learners.base import ValueLearner
from ..memory import ReplayMemory
from ..settings import BudgetConfig, ContinualSettings
from .base import SeedContext, Selector, VectorSelector

_LANDMARKS, _NEIGHBOURS = 1024, 8


class RandomRows(Selector):
    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        return np.zeros(self.data.transitions.steps)  # ties are broken at random


class HighestReward(Selector):
    @classmethod
    def check(cls, schema: Schema, name: str, config: ContinualSettings) -> None:
        if schema.reward_dtype is None:
            raise DataError(f"{name!r} has no rewards to select by.")

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        return self.data.transitions.logged_rewards()


class Match(Selector):
    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        def agreement(rows: Tensor) -> Tensor:
            return -(seed.act(self.data.observations(rows)) - self.data.actions(rows)).square().sum(-1)

        return self.for_each_step(agreement)


class Coverage(VectorSelector):
    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        """Rate a step by the radius that holds a few random observations, which needs no scale."""
        steps = self.data.transitions.steps
        landmarks = self.data.vectors(
            self.data.tensor(seed.stream.choice(steps, min(steps, _LANDMARKS), replace=False))
        )

        def radius(rows: Tensor) -> Tensor:
            distances = torch.cdist(self.data.vectors(rows), landmarks)
            return distances.topk(min(_NEIGHBOURS, steps), largest=False).values[:, -1]

        return self.for_each_step(radius)


class TDError(Selector):
    @classmethod
    def check(cls, schema: Schema, name: str, config: ContinualSettings) -> None:
        if not issubclass(config.learner_class, ValueLearner):
            raise ConfigError(f"The selector surprise needs a critic, and {config.learner} has none.")
        if not config.learner_class.needs.rewards:
            raise ConfigError(f"The selector surprise needs a critic of rewards, unlike {config.learner}'s.")

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        return self._errors[seed.index] * self.data.transitions.complete_rows()

    @cached_property
    def _errors(self) -> np.ndarray:
        learner, teacher = self.context.learner, self.context.teacher()
        assert isinstance(learner, ValueLearner)
        sampler = learner.sampler(self.data, self.context.config.engine)

        def error(rows: Tensor) -> Tensor:
            batch = sampler.gather({"rows": rows.expand(len(self.context.pack), -1)})
            next_value = learner.value_of(
                batch.next_observations, self.context.actions_of(teacher, batch.next_observations)
            )
            values = learner.value_of(batch.observations, batch.actions)
            return learner.bellman_error(batch, values[:, None], next_value).squeeze(1).abs()

        return self.for_each_step(error)


class ReservoirConfig(BudgetConfig):
    replay_scope: Literal["total"] = "total"  # what the memory's budget is for
    replay_unit: Literal["rows"] = "rows"  # what is kept or dropped whole


def hashed_uniform(*identity: np.ndarray | int) -> np.ndarray:
    """Hash a row's identity to a number in [0, 1) by SplitMix64, so the sample needs no stored keys."""
    state = np.zeros(1, np.uint64)
    for part in identity:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2**53


class Reservoir(Selector):
    """WMAR's two stores: half the budget for the newest rows, half for a uniform sample of all ever seen.

    It ignores where one task ends, so its budget is always a total.
    """

    Config = ReservoirConfig

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        transitions = self.data.transitions
        keys = hashed_uniform(
            self.context.pack.seeds[seed.index],
            self.context.index,
            transitions.episode_of_row(),
            transitions.step_of_row(),
        )
        newest = np.arange(transitions.steps) >= transitions.steps - budget // 2
        return np.where(newest, 1 + np.arange(transitions.steps), keys)

    def retain(self, memory: ReplayMemory, seed: SeedContext, budget: int) -> ReplayMemory:
        tasks, episodes, steps = (
            values.cpu().numpy() for values in (memory.tasks, memory.episodes, memory.steps)
        )
        task_order = np.cumsum(np.diff(tasks, prepend=tasks[0]) != 0)
        priority = hashed_uniform(self.context.pack.seeds[seed.index], tasks, episodes, steps)
        priority[np.lexsort((steps, episodes, task_order))[::-1][: budget // 2]] = 1
        return memory[self.data.tensor(np.sort(np.argsort(-priority, kind="stable")[:budget]))]
