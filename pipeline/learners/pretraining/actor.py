"""Acting with a base: any learner's network, which reads the task as a one-hot code after the sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.spaces import Box, Space, Tuple
from ...engine.data import Scalers
from ...engine.data.scalers import ObservationScaler
from ...engine.layout import Layout
from ...engine.nets.networks import Network
from ...policy.actors import Actor, MLPActor, OwnGraph, Recurrence, build_actor, recurrence_of
from ...policy.folder import ActorSpec, Tensors
from ..dt.actor import TransformerActor, blank_network
from ..dt.network import DecisionNetwork

KIND = "multi-task"
TASK_CODE = 4.0  # in place of a one-hot 1, so that the task weighs about as much as the sensors do
# By the kind of network: the weight and the bias of the layer that reads the code, and its axis of inputs.
_FIRST_LAYERS = {
    "mlp": ("mlp.weights.0", "mlp.biases.0", -2),
    "transformer": ("observation_embedding.weight", "observation_embedding.bias", -1),
}


class MultiTaskActor(Actor, OwnGraph):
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
        actions, inner = self.inner.step(self.coded(features, code), rewards, inner)
        return actions, (code, inner)

    def coded(self, features: Tensor, code: Tensor) -> Tensor:
        size = self.scalers[0].observations.layout.vector_size
        return torch.cat([features[:, :size], code.expand(features.shape[0], -1), features[:, size:]], 1)

    def seeded(self, memory: Any, seeds: Tensor) -> Any:
        return memory[0], self.inner.seeded(memory[1], seeds)

    def applied(self, memory: Any, actions: Tensor) -> Any:
        return memory[0], self.inner.applied(memory[1], actions)

    def recurrence(self, memory: Any) -> Recurrence | None:
        inner = recurrence_of(self.inner, memory[1], "pre-trained")
        return inner and _CodedRecurrence(self, memory[0], inner, inner.state_size, inner.target)

    @property
    def can_be_adapted(self) -> bool:
        """Whether the code enters through one linear layer, which the methods below rewrite."""
        return self.settings.kind in _FIRST_LAYERS and not self.settings.settings.get("forecasts")

    def weights_for_codes(self, mixtures: Tensor) -> Tensors:
        """Return the weights for other tasks, each of which begins as a row of `mixtures` of this base's."""
        (name, _, axis), (sensors, codes) = _FIRST_LAYERS[self.settings.kind], self._first_layer()
        first = torch.cat([sensors, codes @ mixtures.T], -1).movedim(-1, axis)
        return self.network.state_dict() | {name: first}

    def mlp_for(self, mixture: Tensor, members: int = 1) -> Network:
        """Return a plain network that acts as the base does when told this mixture of its tasks."""
        assert isinstance(self.inner, MLPActor)
        source, streams = self.inner.network, [np.random.default_rng(0)] * members
        network = Network(streams, self.scalers[0].observations.layout, source.hidden, source.outputs)
        for name, weights in self._without_code(mixture).items():
            network.get_parameter(name).data.copy_(weights)
        return network.requires_grad_(False)

    def transformer_for(self, mixture: Tensor) -> DecisionNetwork:
        """Do as `mlp_for` does, for a Decision Transformer."""
        assert isinstance(self.inner, TransformerActor)
        network = blank_network(self.inner.settings, self.scalers[0])
        network.take_weights(self._without_code(mixture))
        return network.requires_grad_(False).eval()

    def _without_code(self, mixture: Tensor) -> Tensors:
        """A constant input is a bias."""
        (name, bias, axis), (sensors, codes) = _FIRST_LAYERS[self.settings.kind], self._first_layer()
        weights = self.network.state_dict()
        return weights | {name: sensors.movedim(-1, axis), bias: weights[bias] + TASK_CODE * codes @ mixture}

    def _first_layer(self) -> tuple[Tensor, Tensor]:
        """The weights on the sensors and on the code, with the inputs last."""
        name, _, axis = _FIRST_LAYERS[self.settings.kind]
        first, tasks = self.network.state_dict()[name].movedim(axis, -1), len(self.scalers)
        return first[..., :-tasks], first[..., -tasks:]


@dataclass
class _CodedRecurrence:
    actor: MultiTaskActor
    code: Tensor
    inner: Recurrence
    state_size: int
    target: Any

    def step(self, features: Tensor, reward: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.step(self.actor.coded(features, self.code), reward, state)

    def applied(self, state: Tensor, actions: Tensor) -> Tensor:
        return self.inner.applied(state, actions)


def with_task_codes(scalers: Scalers, tasks: int) -> Scalers:
    """Return the scalers of what the network reads: the observation's vector, the code, and any images."""
    own = scalers.observations
    mean, deviation = np.append(own.mean, np.zeros(tasks)), np.append(own.deviation, [1 / TASK_CODE] * tasks)
    coded = ObservationScaler(Layout.of(coded_space(own.layout, tasks)), mean, deviation)
    return Scalers(coded, scalers.actions).with_vision(scalers.vision)


def coded_space(layout: Layout, tasks: int) -> Space:
    vector = Box.of([layout.vector_size + tasks], "float64")
    return Tuple(members=(vector, *layout.images.values())) if layout.images else vector
