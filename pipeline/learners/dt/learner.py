"""The Decision Transformer (Chen et al. 2021): predict the action from the return to go and the history."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from ...engine.data import TrainingData
from ...engine.data.windows import Windows
from ...engine.objective import Noise, Phase
from ..base import LearnerConfig, Problem
from ..sequence_base import SequenceLearner, SequenceModelConfig
from .network import DecisionNetwork, TransformerSettings


class DTConfig(SequenceModelConfig):
    target_return: float | None = None  # what the policy aims for; by default the best return in the data

    def network_options(self) -> dict[str, Any]:
        """Return the fields of `TransformerShape` in which a relative of this learner differs."""
        return {}


class DecisionTransformer(SequenceLearner):
    Config: ClassVar[type[LearnerConfig]] = DTConfig
    actor_kind = "transformer"
    settings: TransformerSettings

    def __init__(self, config: DTConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = self._settings_from_data()
        self.model = DecisionNetwork(
            problem.pack.streams("actor")[0],
            problem.layout,
            problem.actions.size,
            self.settings,
            config.dropout,
        )
        self.actor = self.group(self.model, problem.steps)

    def measure(self, data: TrainingData) -> None:
        if self.settings.forecasts:
            self.model.forecast.measure(data)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Windows, noise: Noise) -> Tensor:
        return batch.mean(self.problem.actions.cloning_loss(self.actor(*batch.inputs()), batch.actions))

    def _settings_from_data(self) -> TransformerSettings:
        config, data = self.config, self.problem.data
        to_go, best, longest = data.returns_to_go(), float(data.returns().max()), int(data.lengths.max())
        return TransformerSettings(
            width=config.width, layers=config.layers, attention_heads=config.attention_heads,
            context=min(config.context, longest), longest_episode=self.fixed("longest_episode", longest),
            return_scale=self.fixed("return_scale", float(np.abs(to_go).max()) or 1.0),
            target_return=best if config.target_return is None else config.target_return,
            lowest_to_go=to_go.min(), highest_to_go=to_go.max(), **config.network_options(),
        )  # fmt: skip
