"""Decision Mamba (Lv et al. 2024): a state-space backbone, and labels softened by its own earlier actions."""

from typing import Any, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from ..engine.data.windows import Windows
from ..engine.groups import Target
from ..engine.objective import Noise, Phase
from .base import Fraction, Problem
from .dt.learner import DecisionTransformer, DTConfig


class MambaConfig(DTConfig):
    state_size: PositiveInt = 16  # of each channel in a state-space layer
    refinement: float = Field(0.5, ge=0, lt=1)  # its own share of a label at the end, up from 0 at the start
    target_rate: Fraction = 0.02  # how closely the earlier self trails
    forecast_weight: float = Field(0.05, ge=0, lt=0.5)  # of the next state and of the next return

    @model_validator(mode="after")
    def _has_no_heads(self) -> Self:
        if self.attention_heads != 1:
            raise ValueError("mamba has no attention, so leave attention_heads out")
        return self

    def network_options(self) -> dict[str, Any]:
        return {"backbone": "state-space", "state_size": self.state_size, "forecasts": True}


class Mamba(DecisionTransformer):
    Config = MambaConfig

    def __init__(self, config: MambaConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.earlier = Target(self.actor, config.target_rate)
        self.earlier.network.eval()

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss, targets=[self.earlier])]

    def labels(self, batch: Windows) -> Tensor:
        if not self.config.refinement:
            return batch.actions
        with torch.no_grad():
            outputs = self.earlier(*batch.inputs())
        own = outputs.softmax(-1) if self.problem.discrete else outputs.tanh()
        progress = (self.actor.state()["count"] / self.problem.steps).clamp(max=1)
        return batch.actions.lerp(own, self.config.refinement * progress)

    def actor_loss(self, batch: Windows, noise: Noise) -> Tensor:
        model, weight = self.model, self.config.forecast_weight
        hidden = model.every_hidden_state(model.tokens(*batch.inputs()))[None]
        cloning = self.problem.actions.cloning_loss(model.read_out(hidden[..., -2, :]), self.labels(batch))
        errors = smooth_l1_loss(
            model.forecast(hidden[..., -1, :]), model.forecast.targets(batch), reduction="none"
        )
        of_state, of_return = model.forecast.means(errors, batch)
        return (1 - 2 * weight) * batch.mean(cloning) + weight * (of_state + of_return)
