"""ReCOIL (Sikchi et al. 2023): imitate a few demonstrations, and learn the way to them from other data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.batches import Batch, TransitionSampler
from ..engine.data.weighting import RowDistribution, rows_of_best_episodes
from ..engine.objective import Sampler
from .base import Fraction, LearnerNeeds
from .iql import IQL, IQLConfig


class ReCOILConfig(IQLConfig):
    demonstrations: str | None = None  # a SQL condition on the episodes, as in `dataset select`
    top_fraction: Fraction | None = None  # or else this share of them, best return first
    batch_size: int = Field(256, ge=2)  # the samples in each update
    discount: float = Field(0.98, ge=0, lt=1)  # what a reward one step later counts for
    inverse_temperature: NonNegativeFloat = 10.0


@dataclass(kw_only=True)
class HalfDemonstrated(TransitionSampler):
    """The first half of each batch is demonstrated, and the rest comes from `distribution`."""

    demonstrated: RowDistribution

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        half = self.batch_size // 2
        first = self.demonstrated.draw(stream, (updates, half))
        rest = self.distribution.draw(stream, (updates, self.batch_size - half))
        return self.data.with_shifts(np.hstack([first, rest]), stream, self.image_shift, 2)


class ReCOIL(IQL):
    """Only demonstrated steps pay, so values rise with the share of demonstrations among the steps ahead."""

    Config = ReCOILConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, isolated_steps_allowed=True)

    @classmethod
    def check_schema(cls, config: Any, schema: Schema, name: str) -> None:
        if (config.demonstrations is None) == (config.top_fraction is None):
            raise ConfigError(
                "recoil needs to know which episodes are demonstrations. Give one of two settings: "
                "demonstrations, a SQL condition such as \"source = 'demos.csv'\", or top_fraction."
            )
        if config.top_fraction and schema.reward_dtype is None:
            raise DataError(f"{name!r} has no rewards, which top_fraction needs. Set demonstrations instead.")

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        shown = self.demonstrated_rows(data.transitions)
        usable = self.usable_rows(data.transitions)
        demonstrated, others = (RowDistribution.over(data, rows & usable, engine) for rows in (shown, ~shown))
        return HalfDemonstrated(
            data, others, self.config.batch_size, engine.image_shift, demonstrated=demonstrated
        )

    def demonstrated_rows(self, data: Transitions) -> np.ndarray:
        if (condition := self.config.demonstrations) is None:
            rows = rows_of_best_episodes(data, self.config.top_fraction)
        else:
            rows = np.repeat(data.episodes_where(condition, "demonstrations"), data.lengths)
        if not rows.any():
            raise DataError(f"demonstrations: no episode of {data.name!r} has {condition}.")
        if rows.all():
            raise DataError(
                f"Every episode of {data.name!r} is a demonstration. Merge in other episodes, or use bc."
            )
        return rows

    def value_bound(self, data: Transitions) -> float:
        return self._highest_value

    def bellman_error(self, batch: Batch, values: Tensor, next_value: Tensor) -> Tensor:
        """Treat a demonstration that terminates as going on for ever, so that finishing costs nothing."""
        highest, discount, size = self._highest_value, self.config.discount, next_value.shape[1]
        if_shown = highest * (torch.arange(size, device=next_value.device) < size // 2)
        later = torch.where(batch.continues > 0, next_value.clamp(0, highest), if_shown)
        return values - ((1 - discount) * if_shown + discount * later)[:, None]

    def cloning_weights(self, advantages: Tensor) -> Tensor:
        """Weight the steps so that other data cannot outweigh demonstrations, which have no advantage."""
        half = advantages.shape[1] // 2
        others = self.weights(advantages)[:, half:]
        others = others / others.mean(1, keepdim=True).clamp(min=1)
        return torch.cat([torch.ones_like(advantages[:, :half]), others], 1)

    def actor_loss(self, batch: Batch, advantages: Tensor) -> Tensor:
        errors = self.problem.actions.cloning_loss(self.actor(batch.observations), batch.actions)
        return (self.cloning_weights(advantages) * errors).mean(1)

    @property
    def _highest_value(self) -> float:
        """That of a reward at every step for ever."""
        return (self._reward_scale or 1.0) / (1 - self.config.discount)
