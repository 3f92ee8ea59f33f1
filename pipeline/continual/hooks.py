"""Hooks by which a strategy changes a learner's updates of its actor."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..engine.objective import Noise, Objective, Phase
from ..learners.base import Learner
from ..policy.folder import Tensors


class Guard:
    """Three hooks around each update of the actor. Like a loss, they read no tensor's value on the host."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.actor, self.network = learner, learner.actor, learner.mlp_actor

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {}

    def state(self) -> Tensors:
        """The tensors that the hooks change, which a checkpoint has to hold."""
        return {}

    def extra_loss(self, noise: Noise) -> Tensor | float:
        return 0.0

    def edit_gradient(self, noise: Noise) -> None:
        """May change `actor.gradient` in place."""

    def after_step(self) -> None:
        pass

    def flat(self, named: Tensors) -> Tensor:
        """Tensors named and shaped as parameters, laid out like `actor.weights`, with zeros elsewhere."""
        flat = torch.zeros_like(self.actor.weights)
        for name, values in named.items():
            self.actor.view_in(flat, self.network.get_parameter(name)).copy_(values)
        return flat

    def of_trunk(self, flat: Tensor) -> Tensors:
        """The inverse of `flat`, for the trunk."""
        return {name: self.actor.view_in(flat, parameter) for name, parameter in self.network.trunk().items()}


class Guarded(Objective):
    def __init__(self, guard: Guard) -> None:
        self._guard, self._learner = guard, guard.learner

    def phases(self) -> list[Phase]:
        guard = self._guard
        return [
            replace(
                phase,
                loss=partial(self._loss, phase),
                before_step=guard.edit_gradient,
                after_step=guard.after_step,
            )
            if guard.actor in phase.groups
            else phase
            for phase in self._learner.phases()
        ]

    def noise(self) -> dict[str, tuple[int, ...]]:
        return self._learner.noise() | self._guard.noise()

    def diagnostics(self, batch: Any) -> Tensors:
        return self._learner.diagnostics(batch)

    def state(self) -> Tensors:
        return self._learner.state() | {
            f"guard.{name}": values for name, values in self._guard.state().items()
        }

    def _loss(self, phase: Phase, batch: Any, noise: Noise) -> Tensor:
        return phase.loss(batch, noise) + self._guard.extra_loss(noise)
