"""Q-chunking (Li et al. 2025): critics of whole chunks choose the best of N that a cloned flow proposes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.chunks import Chunks, ChunkSampler, complete_chunks
from ..engine.data.scalers import Actions
from ..engine.groups import Target
from ..engine.layout import Layout
from ..engine.objective import Noise, Phase
from ..policy.chunks import ChunkActor
from .base import LearnerNeeds, Problem
from .chunk_values import BestOfNConfig, Candidates, Critics, propose, valued_chunks
from .flow.learner import FlowCloning, FlowTraining
from .flow.network import SAMPLING, FlowNetwork, FlowSettings


class QCConfig(BestOfNConfig, FlowTraining):
    pass


class QCSettings(FlowSettings, Candidates):
    pass


class QCNetwork(FlowNetwork):
    """The critics read chunks in the flow's units."""

    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, actions: Actions, settings: QCSettings
    ) -> None:
        super().__init__(streams, layout, actions, settings)
        self.critics = Critics(streams, layout, settings.hidden, self.plan_size)
        self.noise_size = settings.candidates * self.plan_size

    def best_of(self, observations: Tensor, noise: Tensor) -> Tensor:
        samples = propose(self.flow, self.condition(observations, 0), noise, self.settings.sampling_steps)
        seen = observations[:, :, None]
        return self.critics.best(observations, self.standardised(seen, self.scaled(seen, samples, 0), 0))

    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor:
        return self.scaled(observations, self.best_of(observations, self.settings.sampling_noise * noise), 0)


class QCActor(ChunkActor):
    Network, Settings = QCNetwork, QCSettings
    adjustable = (*SAMPLING, "candidates")


class QC(FlowCloning):
    Config, Actor, actor_kind = QCConfig, QCActor, "qc"
    needs = LearnerNeeds(rewards=True)
    model: QCNetwork

    def __init__(self, config: Any, problem: Problem) -> None:
        super().__init__(config, problem)
        self.target = Target(self.actor, config.target_rate)

    def replan_every(self, chunk: int) -> int:
        return chunk

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return complete_chunks(data, self.config.chunk)

    def value_bound(self, data: Transitions) -> float:
        return self.config.value_bound(data)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> ChunkSampler:
        return valued_chunks(super().sampler(data, engine).steps, self.config)

    def noise(self) -> dict[str, tuple[int, ...]]:
        size = self.config.target_candidates * self.model.plan_size
        return super().noise() | {"next": (self.config.batch_size, size)}

    def phases(self) -> list[Phase]:
        return [Phase("total", [self.actor], self.total_loss, targets=[self.target])]

    def total_loss(self, batch: Chunks, noise: Noise) -> Tensor:
        return self.actor_loss(batch, noise) + self.critic_loss(batch, noise)

    def critic_loss(self, batch: Chunks, noise: Noise) -> Tensor:
        trailing: Any = self.target.network
        with torch.no_grad():
            best = self.model.best_of(batch.next_observations, noise["next"])
            next_values = trailing.critics(batch.next_observations, best[:, :, None]).mean((1, 3))
        return self.model.critics.loss(batch, self._logged(batch), next_values, self.config.discount)

    def diagnostics(self, batch: Chunks) -> dict[str, Tensor]:
        return {"q": self.model.critics(batch.observations, self._logged(batch)[:, :, None]).mean((1, 2, 3))}

    def _logged(self, batch: Chunks) -> Tensor:
        return self.model.standardised(batch.observations, batch.actions, 0)
