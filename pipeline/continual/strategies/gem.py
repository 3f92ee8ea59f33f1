"""Gradient episodic memory (Lopez-Paz and Ranzato 2017) and its averaged form (Chaudhry et al. 2019).

The trunk's gradient is turned as little as possible until it no longer raises the error on the memory.
"""

from functools import cached_property

import torch
from torch import Tensor

from ...core.settings import Settings
from ...engine.objective import Noise
from ..memory import ReplayBatch
from .replay import Replay, ReplayHooks

_SWEEPS = 10


def project(gradient: Tensor, references: Tensor) -> Tensor:
    """Return the vector nearest to `gradient` `[S, P]` that opposes none of `references` `[S, T, P]`.

    It solves the dual by coordinate descent, which is exact for one reference and needs no host.
    """
    gram, alignment = references @ references.mT, (references @ gradient[..., None]).squeeze(-1)
    multipliers, count = torch.zeros_like(alignment), references.shape[1]
    for task in list(range(count)) * (_SWEEPS if count > 1 else 1):
        shortfall = alignment[:, task] + (gram[:, task] * multipliers).sum(1)
        multipliers[:, task] = (
            multipliers[:, task] - shortfall / gram[:, task, task].clamp(min=1e-20)
        ).relu()
    return gradient + (multipliers[:, None] @ references).squeeze(1)


class ProjectOnAverage(ReplayHooks):
    def edit_gradient(self, noise: Noise) -> None:
        gradient = self.actor.gradient.clone()
        references = torch.stack(
            [self._gradient_on(rows, noise) for rows in self.batches(noise["replayed"])], dim=1
        )
        self.actor.gradient.copy_(project(gradient, references))

    def batches(self, noise: Tensor) -> list[ReplayBatch]:
        return [self.replay.draw(noise)]

    def _gradient_on(self, rows: ReplayBatch, noise: Noise) -> Tensor:
        self.actor.gradient.zero_()
        self.errors(rows, noise).mean(1).sum().backward()
        return self.actor.gradient * self._in_trunk

    @cached_property
    def _in_trunk(self) -> Tensor:
        return self.flat({name: torch.ones_like(weights) for name, weights in self.network.trunk().items()})


class ProjectOnEachTask(ProjectOnAverage):
    def batches(self, noise: Tensor) -> list[ReplayBatch]:
        return [self.replay.draw(noise, task) for task in self.replay.spans]


class AGEM(Replay):
    Config = Settings
    hooks = ProjectOnAverage


class GEM(AGEM):
    hooks = ProjectOnEachTask
