"""Synaptic intelligence (Zenke et al. 2017): hold the trunk's weights by how much each lowered the loss."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from ...core.settings import Settings
from ...engine.objective import Noise
from ...learners.base import Learner
from ...policy.folder import Tensors
from ..context import TaskContext
from ..state import ContinualState
from .base import Strategy, trained_network
from .ewc import EWCPenalty


class SIConfig(Settings):
    penalty: NonNegativeFloat = 100.0
    damping: PositiveFloat = 0.1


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


class SI(Strategy):
    Config = SIConfig
    needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        path = PathIntegral(context.continuing_learner(state.network), state.extras, self.config.penalty)
        context.train(path.learner, path)
        earned = path.credit.relu() / ((path.actor.weights - path.anchor).square() + self.config.damping)
        return ContinualState(trained_network(context), extras=path.of_trunk(path.importance + earned))
