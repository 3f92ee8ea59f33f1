"""TD3+BC (Fujimoto and Gu 2021): maximise the critic's value while staying near the logged action."""

from pydantic import NonNegativeFloat
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.losses import normalised
from ..engine.objective import Noise
from .td3 import TD3, TD3Config


class TD3BCConfig(TD3Config):
    alpha: NonNegativeFloat = 2.5  # the weight of the value against cloning; raise it for poor data


class TD3BC(TD3):
    Config = TD3BCConfig

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        actions = self.actor(batch.observations).tanh()
        values = self.q(self.critic, batch.observations, actions, first_only=True).squeeze(1)
        return (actions - batch.actions).square().mean((1, 2)) - self.config.alpha * normalised(values)
