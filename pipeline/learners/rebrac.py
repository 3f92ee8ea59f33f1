"""ReBRAC (Tarasov et al. 2023): TD3+BC with deeper, normalised critics and a penalty in their target too."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.losses import normalised
from ..engine.objective import Noise
from .td3 import TD3, TD3Config


class ReBRACConfig(TD3Config):
    hidden: tuple[PositiveInt, ...] = Field((256, 256, 256), min_length=1)  # the width of each hidden layer
    batch_size: PositiveInt = 1024  # the samples in each update
    learning_rate: PositiveFloat = 1e-3  # the optimiser's step size
    actor_penalty: NonNegativeFloat = 0.05  # tune this first: higher stays nearer the data
    critic_penalty: NonNegativeFloat = 0.01  # on the next action's distance from the logged one


class ReBRAC(TD3):
    Config = ReBRACConfig
    layer_norm = True

    def next_value(self, batch: Batch, next_actions: Tensor) -> Tensor:
        departure = (next_actions - batch.next_actions).square().sum(-1) * batch.has_next_action
        return super().next_value(batch, next_actions) - self.config.critic_penalty * departure

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        actions = self.actor(batch.observations).tanh()
        departure = (actions - batch.actions).square().sum(-1).mean(1)
        values = self.q(self.critic, batch.observations, actions).amin(1)
        return self.config.actor_penalty * departure - normalised(values)
