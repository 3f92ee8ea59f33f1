"""Implicit Q-learning (Kostrikov et al. 2021): values from logged actions only, then weighted cloning."""

from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ..engine.data.batches import Batch
from ..engine.groups import Group, Target, cosine_decay
from ..engine.losses import advantage_weights, expectile_loss, squared_td_loss, tanh_mean_nll
from ..engine.nets.networks import Vector
from ..engine.objective import Noise, Phase
from .base import LearnerNeeds, Problem, ValueConfig, ValueLearner


class WeightedCloningConfig(ValueConfig):
    inverse_temperature: NonNegativeFloat = 3.0  # 0 clones everything; higher keeps only the best actions
    disagreement_temperature: NonNegativeFloat = 0.0  # times the critics' disagreement, added to temperature


class IQLConfig(WeightedCloningConfig):
    expectile: float = Field(0.7, ge=0.5, lt=1)  # 0.5 values the logged policy, and near 1 the best one


class IQL(ValueLearner):
    Config: ClassVar[type[WeightedCloningConfig]] = IQLConfig
    needs = LearnerNeeds(rewards=True, discrete_actions_allowed=True, isolated_steps_allowed=True)
    layer_norm = False

    def __init__(self, config: WeightedCloningConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        size, decay = problem.actions.size, cosine_decay(problem.steps)
        self.actor = self.network("actor", size, schedule=decay)
        self.log_std = Group(Vector(len(problem.pack), size), problem.pack, config.learning_rate)
        self.value = self.network("value", 1)
        self.critic = self.twin_critics(self.layer_norm)
        self.critic_target = Target(self.critic, config.target_rate)

    def phases(self) -> list[Phase]:
        # No term passes a gradient to another's group, so one backward pass serves all three.
        groups = [self.value, self.critic, self.actor, self.log_std]
        return [Phase("total", groups, self.total_loss, targets=[self.critic_target])]

    def value_networks(self) -> dict[str, Group]:
        return {"critic": self.critic, "value": self.value}

    def total_loss(self, batch: Batch, noise: Noise) -> Tensor:
        advantages, tempered = self.plain_and_tempered_advantages(batch)
        return self.value_loss(advantages) + self.critic_loss(batch) + self.actor_loss(batch, tempered)

    def advantages(self, batch: Batch) -> Tensor:
        return self.plain_and_tempered_advantages(batch)[0]

    def plain_and_tempered_advantages(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The actor learns from the tempered ones, which count for less while the critics disagree."""
        values = self.q(self.critic_target, batch.observations, batch.actions)
        advantages = values.amin(1) - self.value(batch.observations).squeeze(-1)
        if not (tempering := self.config.disagreement_temperature):
            return advantages, advantages
        disagreement = (values[:, 0] - values[:, 1]).square().mean(1, keepdim=True).sqrt()
        return advantages, advantages / (1 + self.config.inverse_temperature * tempering * disagreement)

    def value_loss(self, advantages: Tensor) -> Tensor:
        return expectile_loss(advantages, self.config.expectile)

    def critic_loss(self, batch: Batch) -> Tensor:
        return squared_td_loss(self.critic_errors(batch))

    def critic_errors(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            next_value = self.value(batch.next_observations).squeeze(-1)
        return self.bellman_error(batch, self.q(self.critic, batch.observations, batch.actions), next_value)

    def actor_loss(self, batch: Batch, advantages: Tensor) -> Tensor:
        outputs = self.actor(batch.observations)
        if self.problem.discrete:
            nll = self.problem.actions.cloning_loss(outputs, batch.actions)
        else:
            nll = tanh_mean_nll(outputs, self.log_std(), batch.actions)
        return (self.weights(advantages) * nll).mean(1)

    def weights(self, advantages: Tensor) -> Tensor:
        return advantage_weights(advantages, self.config.inverse_temperature)

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        advantages, tempered = self.plain_and_tempered_advantages(batch)
        weights = self.weights(tempered) + 1e-12
        return super().diagnostics(batch) | {
            "value_loss": self.value_loss(advantages),
            "critic_loss": self.critic_loss(batch),
            "actor_loss": self.actor_loss(batch, tempered),
            "effective_batch_share": weights.mean(1).square() / weights.square().mean(1),
        }
