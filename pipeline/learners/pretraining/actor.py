"""Acting with a base: any learner's network, which reads the task as a one-hot code after the observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.spaces import Box
from ...engine.data import Scalers
from ...engine.data.scalers import ObservationScaler
from ...engine.layout import Layout
from ...engine.nets.networks import Network
from ...policy.actors import Actor, MLPActor, build_actor
from ...policy.folder import ActorSpec

KIND = "multi-task"
TASK_CODE = 4.0  # in place of a one-hot 1, so that the task weighs about as much as the sensors do


class MultiTaskActor(Actor):
    takes_every_task = True

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        self.settings, self.scalers = ActorSpec.model_validate(settings), scalers
        self.inner = build_actor(self.settings, [with_task_codes(scalers[0], len(scalers))])
        self.network, self.samples, self.chunk = self.inner.network, self.inner.samples, self.inner.chunk
        self.reads_history = self.inner.reads_history or self.inner.packs_memory

    def initial_memory(self, batch: int, task: int, target: float | None) -> tuple[Tensor, Any]:
        return TASK_CODE * torch.eye(len(self.scalers))[task], self.inner.initial_memory(batch, 0, target)

    def step(self, features: Tensor, rewards: Tensor, memory: Any) -> tuple[Tensor, Any]:
        code, inner = memory
        actions, inner = self.inner.step(
            torch.cat([features, code.expand(features.shape[0], -1)], 1), rewards, inner
        )
        return actions, (code, inner)

    def seeded(self, memory: Any, seeds: Tensor) -> Any:
        return memory[0], self.inner.seeded(memory[1], seeds)

    def applied(self, memory: Any, actions: Tensor) -> Any:
        return memory[0], self.inner.applied(memory[1], actions)

    def mlp_for(self, task_weights: Tensor, members: int = 1) -> Network:
        """Return a plain network that acts as the base does when told this mixture of its tasks."""
        assert isinstance(self.inner, MLPActor)
        scalers, source = self.scalers[0], self.inner.network
        (first, bias), *later = source.mlp.layers
        size = scalers.observations.layout.vector_size
        streams = [np.random.default_rng(0)] * members
        network = Network(streams, scalers.observations.layout, source.hidden, source.outputs)
        network.mlp.set_layers([(first[:, :size], bias + TASK_CODE * task_weights @ first[0, size:]), *later])
        return network.requires_grad_(False)


def with_task_codes(scalers: Scalers, tasks: int) -> Scalers:
    """Return the scalers of the flat vector that the network reads: the observation's, and then the code."""
    own = scalers.observations
    mean, deviation = np.append(own.mean, np.zeros(tasks)), np.append(own.deviation, [1 / TASK_CODE] * tasks)
    return Scalers(ObservationScaler(Layout.of(Box.of([len(mean)])), mean, deviation), scalers.actions)
