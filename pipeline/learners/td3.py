"""TD3's skeleton (Fujimoto et al. 2018): twin critics, smoothed targets and a delayed actor."""

from abc import abstractmethod

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.groups import Target
from ..engine.losses import squared_td_loss
from ..engine.objective import Noise, Phase
from .base import Problem, ValueConfig, ValueLearner


class TD3Config(ValueConfig):
    target_noise: NonNegativeFloat = 0.2  # added to the target's action, to smooth the values
    target_noise_limit: NonNegativeFloat = 0.5  # the most of that noise
    actor_every: PositiveInt = 2  # critic updates for each of the actor's


class TD3(ValueLearner):
    layer_norm = False

    def __init__(self, config: TD3Config, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)
        self.critic = self.twin_critics(self.layer_norm)
        self.actor_target = Target(self.actor, config.target_rate)
        self.critic_target = Target(self.critic, config.target_rate)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"smoothing": (self.config.batch_size, self.problem.actions.size)}

    def phases(self) -> list[Phase]:
        targets = [self.actor_target, self.critic_target]
        return [
            Phase("critic", [self.critic], self.critic_loss),
            Phase("actor", [self.actor], self.actor_loss, self.config.actor_every, targets),
        ]

    def critic_loss(self, batch: Batch, noise: Noise) -> Tensor:
        limit = self.config.target_noise_limit
        jitter = (noise["smoothing"] * self.config.target_noise).clamp_(-limit, limit)
        next_actions = jitter.add_(self.actor_target(batch.next_observations).tanh()).clamp_(-1, 1)
        next_value = self.next_value(batch, next_actions)
        values = self.q(self.critic, batch.observations, batch.actions)
        return squared_td_loss(self.bellman_error(batch, values, next_value))

    def next_value(self, batch: Batch, next_actions: Tensor) -> Tensor:
        return self.q(self.critic_target, batch.next_observations, next_actions).amin(1)

    @abstractmethod
    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor: ...
