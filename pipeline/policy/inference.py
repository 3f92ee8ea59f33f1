"""Telling the task from what happens: each task's model explains the latest steps more or less well."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine.data import Scalers
from ..engine.nets.dynamics import stored_gaussian
from .folder import Tensors

_MEMORY = 0.97  # per step, so that a change of task is noticed
_DEGREES_OF_FREEDOM = 4  # heavy tails: one surprising step must not rule a task out


class Belief(NamedTuple):
    evidence: Tensor  # [T, B]: discounted log likelihoods
    features: Tensor | None = None  # [T, B, D]: the last observation, in each task's units
    actions: Tensor | None = None  # [T, B, A]: the action taken there

    @property
    def tasks(self) -> np.ndarray:
        """The likeliest task of each episode."""
        return self.evidence.argmax(0).numpy()


def update_belief(belief: Belief, models: Sequence[Tensors], features: Tensor, rewards: Tensor) -> Belief:
    if belief.features is None or belief.actions is None:
        return belief
    steps = zip(models, belief.features, belief.actions, features, strict=True)
    evidence = torch.stack([_log_likelihood(*step, rewards) for step in steps])
    return Belief(_MEMORY * belief.evidence + evidence)


def record_action(
    belief: Belief, scalers: Sequence[Scalers], features: Tensor, raw_actions: np.ndarray
) -> Belief:
    actions = np.stack([each.actions.encode(raw_actions) for each in scalers])
    return Belief(belief.evidence, features, torch.from_numpy(actions))


def comparable_models(models: Sequence[Tensors], scalers: Sequence[Scalers]) -> list[Tensors]:
    """Return the models in single precision, with the term that makes their likelihoods comparable."""
    return [
        {name: tensor.float() for name, tensor in model.items()}
        | {"log_unit": torch.tensor(np.log(each.observations.deviation).mean()).float()}
        for model, each in zip(models, scalers, strict=True)
    ]


def _log_likelihood(
    model: Tensors, before: Tensor, actions: Tensor, after: Tensor, rewards: Tensor
) -> Tensor:
    """The reward weighs as much as all sensors together, as it is often all that differs."""
    mean, log_std = stored_gaussian(model, before, actions)
    scale = model["reward_scale"]  # 0 for a task without rewards
    errors = (torch.cat([after - before, scale * rewards[:, None]], -1) - mean) / log_std.exp()
    each = -log_std - (_DEGREES_OF_FREEDOM + 1) / 2 * (errors.square() / _DEGREES_OF_FREEDOM).log1p()
    of_sensors = each[:, :-1].mean(1) - model["log_unit"]
    return of_sensors + each[:, -1] + scale.log() if scale else of_sensors
