"""Conservative Q-learning (Kumar et al. 2020): push down the values of actions that the data lacks."""

import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.groups import Group, Target
from ..engine.losses import squared_td_loss, squashed_gaussian
from ..engine.nets.networks import Vector
from ..engine.objective import Noise, Phase
from .base import Learner, LearnerNeeds, Problem, ValueConfig, ValueLearner


class CQLConfig(ValueConfig):
    conservatism: NonNegativeFloat | None = None  # by default 5 for continuous actions and 1 for discrete
    action_samples: PositiveInt = 10  # from each of three sources; the cost grows with it
    actor_learning_rate: PositiveFloat = 3e-4  # the actor's step size


class CQL(ValueLearner):
    """Continuous actions: SAC without entropy in the target, and the penalty estimated by sampling."""

    Config = CQLConfig
    needs = LearnerNeeds(rewards=True, discrete_actions_allowed=True, isolated_steps_allowed=True)

    @classmethod
    def build(cls, config: CQLConfig, problem: Problem) -> Learner:
        return DiscreteCQL(config, problem) if problem.discrete else cls(config, problem)

    def __init__(self, config: CQLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", 2 * problem.actions.size, config.actor_learning_rate)
        self.log_temperature = Group(Vector(len(problem.pack), 1), problem.pack, config.actor_learning_rate)
        self.critic = self.twin_critics()
        self.critic_target = Target(self.critic, config.target_rate)
        self.conservatism = 5.0 if config.conservatism is None else config.conservatism

    def noise(self) -> dict[str, tuple[int, ...]]:
        one = (self.config.batch_size, self.problem.actions.size)
        many = dict.fromkeys(["uniform", "here", "next"], (self.config.action_samples, *one))
        return many | {"action": one}

    def phases(self) -> list[Phase]:
        return [
            Phase("critic", [self.critic], self.critic_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor, self.log_temperature], self.actor_loss),
        ]

    def critic_loss(self, batch: Batch, noise: Noise) -> Tensor:
        here, here_density = squashed_gaussian(self.actor(batch.observations)[:, None], noise["here"])
        later, later_density = squashed_gaussian(self.actor(batch.next_observations)[:, None], noise["next"])
        uniform = torch.erf(noise["uniform"] / math.sqrt(2))
        uniform_density = torch.full_like(here_density, -self.problem.actions.size * math.log(2))

        actions = torch.cat([batch.actions[:, None], uniform, here, later], dim=1)
        values = self.q(self.critic, batch.observations, actions)
        logged, sampled = values[:, :, 0], values[:, :, 1:]
        log_densities = torch.cat([uniform_density, here_density, later_density], dim=1)
        gap = (sampled - log_densities[:, None]).logsumexp(2) - logged

        next_value = self.q(self.critic_target, batch.next_observations, later[:, 0]).amin(1)
        errors = self.bellman_error(batch, logged, next_value)
        return squared_td_loss(errors) + self.conservatism * gap.mean(2).sum(1)

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        """Add SAC's actor and temperature losses. The target entropy is minus the action's size."""
        actions, log_density = squashed_gaussian(self.actor(batch.observations), noise["action"])
        log_temperature = self.log_temperature().squeeze(-1)
        values = self.q(self.critic, batch.observations, actions).amin(1)
        entropy_shortfall = log_density.detach() - self.problem.actions.size
        return (
            log_temperature.detach().exp() * log_density - values - log_temperature * entropy_shortfall
        ).mean(1)


class DiscreteCQL(ValueLearner):
    """Double DQN with the exact penalty. The Q-network is itself the actor."""

    def __init__(self, config: CQLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)
        self.actor_target = Target(self.actor, config.target_rate)
        self.conservatism = 1.0 if config.conservatism is None else config.conservatism

    def phases(self) -> list[Phase]:
        return [Phase("critic", [self.actor], self.critic_loss, targets=[self.actor_target])]

    def critic_loss(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            next_actions = self.problem.actions.choose(self.actor(batch.next_observations))
        next_value = (self.actor_target(batch.next_observations) * next_actions).sum(-1)
        values = self.actor(batch.observations)
        logged = (values * batch.actions).sum(-1)
        errors = self.bellman_error(batch, logged[:, None], next_value)
        return squared_td_loss(errors) + self.conservatism * (values.logsumexp(-1) - logged).mean(1)

    def value_networks(self) -> dict[str, Group]:
        return {"critic": self.actor}

    def value_of(self, observations: Tensor, actions: Tensor) -> Tensor:
        return (self.actor(observations) * actions).sum(-1)

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return Learner.diagnostics(self, batch) | {
            "q": self.value_of(batch.observations, batch.actions).mean(1)
        }
