"""Strategies that hold the trunk's weights near their old values, each by its importance.

Elastic weight consolidation (Kirkpatrick et al. 2017) measures that by the Fisher information, and synaptic
intelligence (Zenke et al. 2017) by how much a weight lowered the loss.
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ...core.settings import Settings
from ...engine.objective import Noise
from ...learners.base import Learner
from ...policy.folder import Tensors
from ..context import TaskContext
from ..hooks import Hooks
from ..state import ContinualState
from .base import Strategy, trained_network


class EWCConfig(Settings):
    penalty: NonNegativeFloat = 100.0  # how firmly earlier tasks are protected; with td3bc, try 3
    fisher_samples: PositiveInt = 256  # the steps that measure each weight's importance


class EWCPenalty(Hooks):
    """Adds the gradient of penalty / 2 * sum(importance * (weight - its value before this task)^2)."""

    def __init__(self, learner: Learner, importance: Tensors, penalty: float) -> None:
        super().__init__(learner)
        self.importance, self.penalty, self.anchor = (
            self.flat(importance),
            penalty,
            self.actor.weights.clone(),
        )

    def edit_gradient(self, noise: Noise) -> None:
        self.actor.gradient.addcmul_(self.importance, self.actor.weights - self.anchor, value=self.penalty)


class EWC(Strategy):
    Config = EWCConfig
    needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        penalty = EWCPenalty(context.continuing_learner(state.network), state.extras, self.config.penalty)
        context.train(penalty.learner, penalty)
        importance = penalty.importance + fisher_information(context, self.config.fisher_samples)
        return ContinualState(trained_network(context), extras=penalty.of_trunk(importance))


def fisher_information(context: TaskContext, samples: int) -> Tensor:
    """Estimate the diagonal of the Fisher information, for a unit Gaussian around the actor's outputs."""
    assert context.learner
    actor, data, size = context.learner.actor, context.data, context.action_size
    streams = context.pack.streams("fisher")
    rows = data.tensor(
        np.stack([stream.integers(data.transitions.steps, size=(samples, 1)) for stream in streams], 1)
    )
    noise = data.tensor(
        np.stack([stream.standard_normal((samples, 1, size), np.float32) for stream in streams], 1)
    )
    total = torch.zeros_like(actor.weights)
    actor.track_gradient(True)
    for row, direction in zip(rows, noise, strict=True):
        (actor(data.observations(row))[..., :size] * direction).sum().backward()
        total.addcmul_(actor.gradient, actor.gradient)
        actor.gradient.zero_()
    actor.track_gradient(False)
    return total / samples


class SIConfig(Settings):
    penalty: NonNegativeFloat = 100.0  # how firmly earlier tasks are protected; with td3bc, try 3
    damping: PositiveFloat = 0.1  # keeps the importance of a weight that hardly moved finite


class PathIntegral(EWCPenalty):
    def __init__(self, learner: Learner, importance: Tensors, penalty: float) -> None:
        super().__init__(learner, importance, penalty)
        self.credit, self._gradient, self._before = (torch.zeros_like(self.anchor) for _ in range(3))

    def state(self) -> Tensors:
        return {"credit": self.credit}

    def edit_gradient(self, noise: Noise) -> None:
        self._gradient.copy_(self.actor.gradient)  # without the penalty
        self._before.copy_(self.actor.weights)
        super().edit_gradient(noise)

    def after_step(self) -> None:
        self.credit.addcmul_(self._gradient, self._before - self.actor.weights)

    def with_earned(self, damping: float) -> Tensor:
        """Return the importance of each weight, with what it earned on this task."""
        return self.importance + self.credit.relu() / ((self.actor.weights - self.anchor).square() + damping)


class SI(Strategy):
    Config = SIConfig
    needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        path = PathIntegral(context.continuing_learner(state.network), state.extras, self.config.penalty)
        context.train(path.learner, path)
        return ContinualState(
            trained_network(context), extras=path.of_trunk(path.with_earned(self.config.damping))
        )
