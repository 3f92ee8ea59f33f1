"""AWAC (Nair et al. 2020): an actor-critic whose actor clones logged actions by their advantage."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.groups import Group, Target
from ..engine.losses import LOG_STD_RANGE, advantage_weights, squared_td_loss, tanh_mean_nll
from ..engine.nets.networks import Vector
from ..engine.objective import Noise, Phase
from .base import Problem, ValueConfig, ValueLearner


class AWACConfig(ValueConfig):
    temperature: PositiveFloat = 0.3  # lower keeps only the best actions
    disagreement_temperature: NonNegativeFloat = 4.0  # times the critics' disagreement, added to temperature


class AWAC(ValueLearner):
    Config = AWACConfig

    def __init__(self, config: AWACConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)
        self.log_std = Group(
            Vector(len(problem.pack), problem.actions.size), problem.pack, config.learning_rate
        )
        self.critic = self.twin_critics()
        self.critic_target = Target(self.critic, config.target_rate)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(["next_action", "action"], (self.config.batch_size, self.problem.actions.size))

    def phases(self) -> list[Phase]:
        return [
            Phase("critic", [self.critic], self.critic_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor, self.log_std], self.actor_loss),
        ]

    def critic_loss(self, batch: Batch, noise: Noise) -> Tensor:
        next_actions = self._sample(self.actor(batch.next_observations), noise["next_action"])
        next_value = self.q(self.critic_target, batch.next_observations, next_actions).amin(1)
        values = self.q(self.critic, batch.observations, batch.actions)
        return squared_td_loss(self.bellman_error(batch, values, next_value))

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        outputs = self.actor(batch.observations)
        both = torch.stack([batch.actions, self._sample(outputs, noise["action"])], dim=1)
        values = self.q(self.critic, batch.observations, both)
        logged, own = values.amin(1).unbind(1)
        # An advantage that the critics do not agree on is their error. On narrow data, that is most of it.
        first, second = (values[:, :, 0] - values[:, :, 1]).unbind(1)
        disagreement = (first - second).square().mean(1, keepdim=True).sqrt()
        temperature = self.config.temperature + self.config.disagreement_temperature * disagreement
        weights = advantage_weights((logged - own) / temperature, 1)
        return (weights * tanh_mean_nll(outputs, self.log_std(), batch.actions)).mean(1)

    @torch.no_grad()
    def _sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (outputs.tanh() + self.log_std().clamp(*LOG_STD_RANGE).exp() * noise).clamp_(-1, 1)
