"""f-DVL (Sikchi et al. 2023): IQL with the value loss that the dual of an f-divergence gives."""

from typing import Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from ..engine.data.batches import Batch
from .iql import IQL, WeightedCloningConfig

_HUBER_DELTA = 20.0


class FDVLConfig(WeightedCloningConfig):
    f_divergence: Literal["chi-square", "total-variation"] = "chi-square"  # which shapes the value's loss
    # Under total variation, V is the quantile that Q exceeds with probability (1 - optimism) / optimism.
    optimism: float = Field(0.7, gt=0.5, lt=1)  # higher values favour better actions


class FDVL(IQL):
    Config = FDVLConfig
    layer_norm = True

    def value_loss(self, advantages: Tensor) -> Tensor:
        excess = advantages.relu()
        if self.config.f_divergence == "chi-square":
            excess = excess + excess.square() / 4
        return (self.config.optimism * excess - (1 - self.config.optimism) * advantages).mean(1)

    def critic_loss(self, batch: Batch) -> Tensor:
        errors = self.critic_errors(batch)
        losses = functional.huber_loss(errors, errors.new_zeros(errors.shape), "none", _HUBER_DELTA)
        return 2 * losses.mean(2).sum(1)  # twice, to equal IQL's loss on small errors
