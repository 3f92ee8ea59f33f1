"""Soft actor-critic (Haarnoja et al. 2018), and its form for discrete actions (Christodoulou 2019)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..engine.groups import Group, Target
from ..engine.layout import Layout
from ..engine.losses import squared_td_loss, squashed_gaussian
from ..engine.nets.networks import Ensemble, Network, Vector
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from .config import SacSettings

INITIAL_TEMPERATURE = 0.2
ACTOR_EVERY = 2
# Of the largest entropy. At the paper's 0.98, episodes sampled from the expert would be nearly random.
DISCRETE_ENTROPY_SHARE = 0.3

Layers = list[tuple[Tensor, Tensor]]


class SacBatch(NamedTuple):
    """`[S, B, ...]`. An action is in [-1, 1] or one-hot. `continues` is 0 only after a termination."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    continues: Tensor


class Sac(Objective):
    def __init__(self, settings: SacSettings, pack: Pack, layout: Layout, size: int, discrete: bool) -> None:
        self.settings, self.size, self.discrete = settings, size, discrete
        self.target_entropy = DISCRETE_ENTROPY_SHARE * math.log(size) if discrete else -size
        hidden, rate = settings.hidden, settings.learning_rate
        actor, self.actor_layers = self._actor(pack, layout, size if discrete else 2 * size)
        outputs, action_size = (size, 0) if discrete else (1, size)
        critic = Ensemble(pack.streams("critic"), layout, hidden, outputs, action_size=action_size, copies=2)
        self.actor, self.critic = Group(actor, pack, rate), Group(critic, pack, rate)
        self.critic_target = Target(self.critic, settings.target_rate)
        self.log_temperature = Group(Vector(len(pack), 1, math.log(INITIAL_TEMPERATURE)), pack, rate)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {} if self.discrete else dict.fromkeys(["now", "next"], (self.settings.batch_size, self.size))

    def phases(self) -> list[Phase]:
        return [
            Phase("critic", [self.critic], self.critic_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor, self.log_temperature], self.actor_loss, ACTOR_EVERY),
        ]

    def critic_loss(self, batch: SacBatch, noise: Noise) -> Tensor:
        after = batch.next_observations
        value, entropy = self._value_and_entropy(self.critic_target, after, self.actor(after), noise, "next")
        soft_value = torch.addcmul(value, self.log_temperature()[:, 0].exp(), entropy)
        target = torch.addcmul(batch.rewards, batch.continues, soft_value, value=self.settings.discount)
        if self.discrete:
            values = (self.critic(batch.observations) * batch.actions[:, None]).sum(-1)
        else:
            values = self.critic(batch.observations, batch.actions).squeeze(-1)
        return squared_td_loss(values - target[:, None])

    def actor_loss(self, batch: SacBatch, noise: Noise) -> Tensor:
        """Return the actor's loss plus the temperature's. No gradient passes between them."""
        observations, outputs = self._decisions(batch.observations, noise)
        value, entropy = self._value_and_entropy(self.critic, observations, outputs, noise, "now")
        log_temperature, entropy = self.log_temperature().flatten(), entropy.mean(1)
        actor = -value.mean(1) - log_temperature.detach().exp() * entropy
        return actor + log_temperature * (entropy.detach() - self.target_entropy)

    def _actor(self, pack: Pack, layout: Layout, outputs: int) -> tuple[nn.Module, Layers]:
        """The actor, and the layers that lead from an observation to its first action."""
        actor = Network(pack.streams("actor"), layout, self.settings.hidden, outputs)
        return actor, actor.mlp.layers

    def _decisions(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The observations at which the critic judges the actor, and the actor's outputs for them."""
        return observations, self.actor(observations)

    def _value_and_entropy(
        self, critic: Group | Target, observations: Tensor, outputs: Tensor, noise: Noise, draw: str
    ) -> tuple[Tensor, Tensor]:
        """Of the actor's actions, by the lower critic: exact over choices, else from one sample."""
        if self.discrete:
            log_chances = outputs.log_softmax(-1)
            chances = log_chances.exp()
            return (chances * critic(observations).amin(1)).sum(-1), -(chances * log_chances).sum(-1)
        actions, log_density = squashed_gaussian(outputs, noise[draw])
        return critic(observations, actions).squeeze(-1).amin(1), -log_density
