"""Selectors that rank steps by one simple measure, after Isele and Cosgun (2018)."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ConfigError, DataError
from ...core.schema import Schema
from ...learners.base import ValueLearner
from ..settings import ContinualSettings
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
