"""Hooks by which a strategy changes a learner's updates of its actor."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..engine.objective import Noise, Objective, Phase
from ..learners.base import Learner
from ..policy.folder import Tensors


class Hooks:
    """Three hooks around each update of the actor. Like a loss, they read no tensor's value on the host."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.actor = learner, learner.actor
        self.network: Any = learner.actor.network  # an MLP or a flow

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {}

    def state(self) -> Tensors:
        """Return the tensors that the hooks change, which a checkpoint has to hold."""
        return {}

    def extra_loss(self, noise: Noise) -> Tensor | float:
        return 0.0

    def edit_gradient(self, noise: Noise) -> None:
        """Change `actor.gradient` in place, before the optimiser's step."""

    def after_step(self) -> None:
        pass

    def flat(self, named: Tensors) -> Tensor:
        """Lay out tensors named as parameters like `actor.weights`, with zeros elsewhere."""
        flat = torch.zeros_like(self.actor.weights)
        for name, values in named.items():
            self.actor.view_in(flat, self.network.get_parameter(name)).copy_(values)
        return flat

    def of_trunk(self, flat: Tensor) -> Tensors:
        """Split a flat tensor into views named as the trunk's parameters."""
        return {name: self.actor.view_in(flat, parameter) for name, parameter in self.network.trunk().items()}


class HookedLearner(Objective):
    def __init__(self, hooks: Hooks) -> None:
        self._hooks, self._learner = hooks, hooks.learner

    def phases(self) -> list[Phase]:
        hooks = self._hooks
        return [
            replace(
                phase,
                loss=partial(self._loss, phase),
                before_step=hooks.edit_gradient,
                after_step=hooks.after_step,
            )
            if hooks.actor in phase.groups
            else phase
            for phase in self._learner.phases()
        ]

    def noise(self) -> dict[str, tuple[int, ...]]:
        return self._learner.noise() | self._hooks.noise()

    def diagnostics(self, batch: Any) -> Tensors:
        return self._learner.diagnostics(batch)

    def state(self) -> Tensors:
        return self._learner.state() | {
            f"hooks.{name}": values for name, values in self._hooks.state().items()
        }

    def _loss(self, phase: Phase, batch: Any, noise: Noise) -> Tensor:
        return phase.loss(batch, noise) + self._hooks.extra_loss(noise)
