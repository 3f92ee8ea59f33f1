"""Closed-form policy improvement (Li et al. 2023).

A Gaussian mixture models the logged policy, and SARSA its value. Linearising that value gives the best action
within a likelihood bound by a formula. The formula needs a gradient, so an actor learns to copy its result.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.data.batches import Batch
from ..engine.groups import Target, cosine_decay
from ..engine.losses import LOG_STD_RANGE, gaussian_nll, squared_td_loss
from ..engine.objective import Noise, Phase
from .base import LearnerNeeds, Problem, ValueConfig, ValueLearner

_LARGEST_ACTION = 0.995  # the inverse tanh of an action at its bound is infinite
_SMALLEST_WEIGHT = 0.05


class CFPIConfig(ValueConfig):
    learning_rate: PositiveFloat = 1e-3  # the optimiser's step size
    components: PositiveInt = 2  # the Gaussians in the model of the logged policy
    likelihood_bound: NonNegativeFloat = 0.5  # how far the log density may fall below its peak
    actor_every: PositiveInt = 2  # critic updates for each of the actor's


class Mixture(NamedTuple):
    """Over actions before the tanh, with C components."""

    log_weights: Tensor  # [S, C, B]
    means: Tensor  # [S, C, B, A]
    log_stds: Tensor  # [S, C, B, A]


class CFPI(ValueLearner):
    Config = CFPIConfig
    needs = LearnerNeeds(rewards=True)  # SARSA reads the next action

    def __init__(self, config: CFPIConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        size = problem.actions.size
        self.actor = self.network(
            "actor", size, schedule=cosine_decay(problem.steps // config.actor_every + 1)
        )
        self.behaviour = self.network("behaviour", config.components * (1 + 2 * size))
        self.critic = self.twin_critics()
        self.critic_target = Target(self.critic, config.target_rate)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return data.terminal_rows() | (data.next_rows() < data.steps)

    def phases(self) -> list[Phase]:
        return [
            Phase("behaviour", [self.behaviour], self.behaviour_loss),
            Phase("critic", [self.critic], self.critic_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor], self.actor_loss, self.config.actor_every),
        ]

    def behaviour_loss(self, batch: Batch, noise: Noise) -> Tensor:
        mixture = self.mixture(batch.observations)
        logged = batch.actions.clamp(-_LARGEST_ACTION, _LARGEST_ACTION).atanh()[:, None]
        nll = gaussian_nll(mixture.means, mixture.log_stds, logged)
        return -(mixture.log_weights - nll).logsumexp(1).mean(1)

    def critic_loss(self, batch: Batch, noise: Noise) -> Tensor:
        next_value = self.q(self.critic_target, batch.next_observations, batch.next_actions).amin(1)
        values = self.q(self.critic, batch.observations, batch.actions)
        return squared_td_loss(self.bellman_error(batch, values, next_value))

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        improved = self.improved_actions(batch.observations)
        return self.problem.actions.cloning_loss(self.actor(batch.observations), improved).mean(1)

    def mixture(self, observations: Tensor) -> Mixture:
        size = self.problem.actions.size
        outputs = self.behaviour(observations).unflatten(-1, (self.config.components, -1)).transpose(1, 2)
        logits, means, log_stds = outputs.split([1, size, size], dim=-1)
        return Mixture(logits.squeeze(-1).log_softmax(1), means, log_stds.clamp(*LOG_STD_RANGE))

    def improved_actions(self, observations: Tensor) -> Tensor:
        """Step from each starting point, and keep the result that the critics value most."""
        means, variances, bounds, allowed = starting_points(
            self.mixture(observations), self.config.likelihood_bound
        )
        with torch.enable_grad():
            means = means.detach().requires_grad_()
            (slopes,) = torch.autograd.grad(
                self.q(self.critic, observations, means.tanh()).amin(1).sum(), means
            )
        candidates = (means.detach() + best_step(variances, slopes, bounds)).tanh()
        values = self.q(self.critic, observations, candidates).amin(1).masked_fill(~allowed, -torch.inf)
        return candidates.take_along_dim(values.argmax(1, keepdim=True)[..., None], dim=1).squeeze(1)


def starting_points(mixture: Mixture, bound: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the mean, variance, bound left and permission of each component and of their blend."""
    weights, variances = mixture.log_weights.exp(), (2 * mixture.log_stds).exp()
    log_peaks = mixture.log_weights - mixture.log_stds.sum(-1)
    left = bound - (log_peaks.amax(1, keepdim=True) - log_peaks)
    allowed = weights >= weights.amax(1, keepdim=True).clamp(max=_SMALLEST_WEIGHT)
    if weights.shape[1] == 1:
        return mixture.means, variances, left, allowed
    precisions = weights[..., None] / variances
    blend_variance = 1 / precisions.sum(1, keepdim=True)
    blend = blend_variance * (precisions * mixture.means).sum(1, keepdim=True)
    blend_left = bound - 0.5 * (precisions * (blend - mixture.means).square()).sum(-1).sum(1, keepdim=True)
    return (
        torch.cat([mixture.means, blend], 1),
        torch.cat([variances, blend_variance], 1),
        torch.cat([left, blend_left], 1),
        torch.cat([allowed, blend_left >= 0], 1),
    )


def best_step(variances: Tensor, slopes: Tensor, bounds: Tensor) -> Tensor:
    """Return the step that gains most on `slopes` while the log density falls by at most `bounds`."""
    length = (variances * slopes.square()).sum(-1, keepdim=True).sqrt()
    return (2 * bounds.clamp(min=0)).sqrt()[..., None] * variances * slopes / (length + 1e-7)
