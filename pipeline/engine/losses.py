"""Formulas that learners, dynamics models and behaviours share, as pure functions of tensors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .data.scalers import Actions

LARGEST_WEIGHT = 100.0
LOG_STD_RANGE = (-5.0, 2.0)


def squared_td_loss(errors: Tensor) -> Tensor:
    """Average the squares of errors `[S, K, B]` over the batch, and sum over the critics."""
    return errors.square().sum((1, 2)) / errors.shape[2]


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Return each seed's expectile loss, for targets minus predictions `[S, B]`."""
    return (torch.where(errors < 0, 1 - expectile, expectile) * errors.square()).mean(1)


def normalised(values: Tensor) -> Tensor:
    """Divide each seed's mean of `[S, B]` by its mean size, which passes no gradient."""
    return values.mean(1) / values.detach().abs().mean(1).clamp_(min=1e-8)


def advantage_weights(advantages: Tensor, inverse_temperature: float) -> Tensor:
    return (advantages.detach() * inverse_temperature).clamp_(max=math.log(LARGEST_WEIGHT)).exp_()


def gaussian_nll(mean: Tensor, log_std: Tensor, values: Tensor) -> Tensor:
    """Return the Gaussian negative log-likelihood, summed over the last axis and without the constant."""
    return (0.5 * ((values - mean) * (-log_std).exp()).square() + log_std).sum(-1)


def elementwise_nll(mean: Tensor, log_std: Tensor, values: Tensor) -> Tensor:
    """Return the Gaussian negative log-likelihood of each number alone."""
    return gaussian_nll(mean[..., None], log_std[..., None], values[..., None])


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return a tanh-Gaussian sample and its log density. `outputs` holds the means, then the log stds."""
    mean, log_std = outputs.chunk(2, dim=-1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return raw.tanh(), log_density.sum(-1)


def tanh_mean_nll(outputs: Tensor, log_std: Tensor, actions: Tensor) -> Tensor:
    """Return the negative log-likelihood under a Gaussian actor whose mean alone is squashed."""
    return gaussian_nll(outputs.tanh(), log_std.clamp(*LOG_STD_RANGE), actions)


def soft_actions(actions: Actions, outputs: Tensor) -> Tensor:
    """Return a continuous action itself, or the probability of each discrete one."""
    return actions.choose(outputs) if actions.continuous else outputs.softmax(-1)
