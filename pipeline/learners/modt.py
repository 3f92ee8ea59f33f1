"""The Multi-Objective Decision Transformer (Ghanem et al. 2023): also predict the next state and return.

The trust-region variant first names the coarse region of each action, and then the action within it.
"""

from collections.abc import Callable
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..core.errors import DataError
from ..core.schema import Schema
from ..core.spaces import Discrete
from ..engine.data.windows import Windows
from ..engine.losses import LOG_STD_RANGE, elementwise_nll
from ..engine.nets.networks import Vector
from ..engine.objective import Noise, Phase
from .base import Problem
from .dt.learner import DecisionTransformer, DTConfig


class MODTConfig(DTConfig):
    attention_heads: PositiveInt = 4  # in each attention layer
    # The action's likelihood weighs 1.
    state_weight: NonNegativeFloat = 0.1  # of the loss on the next observation
    return_weight: NonNegativeFloat = 0.1  # of the loss on the return
    region_weight: NonNegativeFloat = 1.0  # of the loss on the action's region
    trust_region: bool = False  # first choose a region of each action's range
    region_bins: int = Field(3, ge=2)  # the regions of each action

    def network_options(self) -> dict[str, Any]:
        return {"forecasts": True, "regions": self.region_bins if self.trust_region else None}


class MODT(DecisionTransformer):
    Config = MODTConfig

    def __init__(self, config: MODTConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self._sizes = [problem.actions.size, problem.layout.vector_size + 1]
        self.log_std = self.group(Vector(1, sum(self._sizes)), problem.steps)  # serves only training

    @classmethod
    def check_schema(cls, config: MODTConfig, schema: Schema, name: str) -> None:
        super().check_schema(config, schema, name)
        if config.trust_region and isinstance(schema.action_space, Discrete):
            raise DataError(
                f"trust_region cuts continuous actions into regions, and those of {name!r} are discrete. "
                "modt works without it."
            )

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor, self.log_std], self.actor_loss)]

    def actor_loss(self, batch: Windows, noise: Noise) -> Tensor:
        losses, config = self._surprises(batch, _balanced_nll), self.config
        weights = {
            "state": config.state_weight,
            "return": config.return_weight,
            "region": config.region_weight,
        }
        total = losses.pop("action_surprise")
        return sum((weights[name.removesuffix("_surprise")] * loss for name, loss in losses.items()), total)

    def diagnostics(self, batch: Windows) -> dict[str, Tensor]:
        """Return each objective's negative log-likelihood, per number predicted."""
        return self._surprises(batch, elementwise_nll)

    def _surprises(self, batch: Windows, nll: Callable[..., Tensor]) -> dict[str, Tensor]:
        model, log_stds = self.model, self.log_std().clamp(*LOG_STD_RANGE)
        of_actions, of_outcomes = log_stds.split(self._sizes, -1)
        hidden = model.every_hidden_state(model.tokens(*batch.inputs()))[None]
        before, after = hidden[..., -2, :], hidden[..., -1, :]
        outputs = model.read_out(before)
        if self.problem.discrete:
            action = self.problem.actions.cloning_loss(outputs, batch.actions)
        else:
            action = nll(outputs.tanh(), of_actions, batch.actions).mean(-1)
        outcomes = nll(model.forecast(after), of_outcomes, model.forecast.targets(batch))
        losses = {"action_surprise": batch.mean(action)}
        losses["state_surprise"], losses["return_surprise"] = model.forecast.means(outcomes, batch)
        if self.config.trust_region:
            logits, codes = model.regions(hidden[..., 1, :]), model.regions.of(batch.actions)
            errors = binary_cross_entropy_with_logits(logits, codes, reduction="none")
            losses["region_surprise"] = batch.mean(errors.mean(-1))
        return losses


def _balanced_nll(mean: Tensor, log_std: Tensor, values: Tensor) -> Tensor:
    """Scale the likelihood by its variance (Seitzer et al. 2022), so that the objectives keep their weights.

    Otherwise a forecast's gradient grows as its error shrinks, and exact dynamics drown out noisy actions.
    """
    return elementwise_nll(mean, log_std, values) * (2 * log_std.detach()).exp()
