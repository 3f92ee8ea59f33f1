"""What the learners on windows of steps share: their sizes, optimiser and sampler."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import nn

from ..core.errors import DataError
from ..core.schema import Schema
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.weighting import RowDistribution
from ..engine.data.windows import WindowSampler
from ..engine.groups import Group, cosine_decay
from ..engine.objective import Sampler
from .base import LearnerConfig, LearnerNeeds, OwnActorLearner, Problem


class SequenceModelConfig(LearnerConfig):
    batch_size: PositiveInt = 64  # the samples in each update
    learning_rate: PositiveFloat = 1e-3  # the optimiser's step size
    weight_decay: NonNegativeFloat = 1e-4  # AdamW's pull of the weights towards 0
    max_gradient_norm: PositiveFloat = 0.25  # larger gradients are scaled down to this
    width: PositiveInt = 128  # the numbers in each token
    layers: PositiveInt = 3  # the blocks of the backbone
    attention_heads: PositiveInt = 1  # in each attention layer
    context: PositiveInt = 20  # the steps that the model sees at once
    dropout: float = Field(0.1, ge=0, lt=1)  # the share of activations dropped in training

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError("width must be a multiple of attention_heads")
        return self

    @property
    def widest_layer(self) -> int:
        return 4 * self.width


class SequenceLearner(OwnActorLearner):
    """A learner on windows of steps. Without rewards every return is 0, and so it clones."""

    needs = LearnerNeeds(discrete_actions_allowed=True, seeds_can_share_a_pack=False)

    def __init__(self, config: Any, problem: Problem) -> None:
        super().__init__(config, replace(problem, data=_with_rewards(problem.data)))

    @classmethod
    def check_schema(cls, config: Any, schema: Schema, name: str) -> None:
        if schema.reward_dtype is None and getattr(config, "target_return", None) is not None:
            raise DataError(
                f"{name!r} has no rewards, so there is no return to aim for. Leave target_return out."
            )

    def group(self, network: nn.Module, steps: int, learning_rate: float | None = None) -> Group:
        """Give `network` this learner's optimiser, for `steps` updates."""
        return Group(
            network, self.problem.pack, learning_rate or self.config.learning_rate,
            weight_decay=self.config.weight_decay, max_gradient_norm=self.config.max_gradient_norm,
            schedule=cosine_decay(steps, warm_up=steps // 10),
        )  # fmt: skip

    def fixed(self, setting: str, value: Any) -> Any:
        """Return `value`, unless a warm start's weights were made for another."""
        start = self.problem.start
        return start.settings.get(setting, value) if start else value

    def measure(self, data: TrainingData) -> None:
        """Give the network the units of this data. A warm start then puts its own in their place."""

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        if data.transitions.rewards is None:
            data = copy.copy(data)
            data.transitions = _with_rewards(data.transitions)
        self.measure(data)
        starts = RowDistribution.over(data, self.usable_rows(data.transitions), engine)
        return WindowSampler(data, starts, self.config.batch_size, self.settings.context, engine.image_shift)


def _with_rewards(data: Transitions) -> Transitions:
    return replace(data, rewards=np.zeros(data.steps)) if data.rewards is None else data
