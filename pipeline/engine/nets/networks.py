"""The MLP networks that learners are built from: on observations, on actions and on goals."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data.goals import GoalSpace
from ..layout import Layout
from .cnn import Encoder
from .mlp import StackedMLP


class Network(nn.Module):
    """Maps observations `[S, B, D]` to `[S, B, outputs]`, with one member per stream."""

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        layout: Layout,
        hidden: Sequence[int],
        outputs: int,
        *,
        extra_inputs: int = 0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.hidden, self.outputs = len(streams), tuple(hidden), outputs
        self.encoder = Encoder(streams, layout)
        self.mlp = StackedMLP(streams, (self.encoder.size + extra_inputs, *hidden, outputs), layer_norm)

    def forward(self, observations: Tensor) -> Tensor:
        return self.mlp.forward(self.encoder.forward(observations))

    def trunk(self) -> dict[str, nn.Parameter]:
        """Return all parameters but the last layer's."""
        last_layer = set(self.mlp.layers[-1])
        return {name: weights for name, weights in self.named_parameters() if weights not in last_layer}

    def copy_weights(self, source: "Network", columns: range) -> None:
        """Copy the source's trunk, and its output `columns` as the first outputs."""
        for name, weights in source.trunk().items():
            self.get_parameter(name).data.copy_(weights)
        for old, new in zip(source.mlp.layers[-1], self.mlp.layers[-1], strict=True):
            new.data[..., : len(columns)] = old.data[..., columns.start : columns.stop]

    def plasticity(self, name: str, observations: Tensor) -> dict[str, Tensor]:
        return plasticity(name, self.mlp.activations(self.encoder(observations)))


class Ensemble(nn.Module):
    """K networks per seed on observations and actions, such as twin critics. Gives `[S, K, ..., outputs]`."""

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        layout: Layout,
        hidden: Sequence[int],
        outputs: int,
        *,
        action_size: int,
        copies: int,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.copies = len(streams) * copies, copies
        members = [member for stream in streams for member in stream.spawn(copies)]
        self.encoder = Encoder(members, layout)
        self.mlp = StackedMLP(members, (self.encoder.size + action_size, *hidden, outputs), layer_norm)
        self._encodes = bool(layout.images or layout.encoder)

    def forward(
        self, observations: Tensor, actions: Tensor | None = None, first_only: bool = False
    ) -> Tensor:
        """Score `actions` `[S, B, A]`, or `[S, N, B, A]` for N of them at each observation."""
        copies, every = (1, self.copies) if first_only else (self.copies, 1)
        inputs = self._inputs(observations, actions, copies, every)
        outputs = self.mlp.forward(inputs.flatten(1, -2), every)
        return outputs.view(len(observations), copies, *inputs.shape[1:-1], -1)

    def plasticity(self, name: str, observations: Tensor, actions: Tensor | None) -> dict[str, Tensor]:
        activations = self.mlp.activations(self._inputs(observations, actions, self.copies, 1))
        by_member = plasticity(name, activations)
        return {key: shares.view(-1, self.copies).mean(1) for key, shares in by_member.items()}

    def _inputs(self, observations: Tensor, actions: Tensor | None, copies: int, every: int) -> Tensor:
        if not self._encodes:
            return _repeat(_join(observations, actions), copies)
        features = self.encoder.forward(_repeat(observations, copies), every)
        return _join(features, None if actions is None else _repeat(actions, copies))


class Vector(nn.Module):
    """Free parameters `[S, 1, size]`, such as a log standard deviation."""

    def __init__(self, seeds: int, size: int, initial: float = 0.0) -> None:
        super().__init__()
        self.members = seeds
        self.values = nn.Parameter(torch.full((seeds, 1, size), initial))

    def forward(self) -> Tensor:
        return self.values


class GoalNetwork(nn.Module):
    """Maps observations `[S, B, D]`, goals `[S, B, G]` and any `extra` inputs to `[S, B, outputs]`."""

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        goals: GoalSpace,
        hidden: Sequence[int],
        outputs: int,
        *,
        extra_inputs: int = 0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.pair = len(streams), PairEncoder(streams, goals)
        self.mlp = StackedMLP(streams, (self.pair.size + extra_inputs, *hidden, outputs), layer_norm)

    def forward(self, observations: Tensor, goals: Tensor, *extra: Tensor) -> Tensor:
        return self.mlp.forward(torch.cat([*self.pair.forward(observations, goals), *extra], -1))


class SubgoalNetwork(GoalNetwork):
    """Names a goal `[S, B, G]` on the way to another, as a move from what the observation has reached."""

    def __init__(
        self, streams: Sequence[np.random.Generator], goals: GoalSpace, hidden: Sequence[int]
    ) -> None:
        super().__init__(streams, goals, hidden, goals.size)

    def forward(self, observations: Tensor, goals: Tensor, *extra: Tensor) -> Tensor:
        return self.pair.goals.of(observations) + super().forward(observations, goals)


class PairEncoder(nn.Module):
    """An observation and a goal as vectors. The images of both pass through one CNN."""

    def __init__(self, streams: Sequence[np.random.Generator], goals: GoalSpace) -> None:
        super().__init__()
        self.goals, self.encoder = goals, Encoder(streams, goals.layout)
        self.goal_size = self.encoder.size if goals.columns is None else goals.size
        self.size = self.encoder.size + self.goal_size

    def forward(self, observations: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        return self.observed(observations), self.wanted(goals)

    def observed(self, observations: Tensor) -> Tensor:
        return self.encoder.forward(self.goals.blind(observations))

    def wanted(self, goals: Tensor) -> Tensor:
        return self.encoder.forward(goals) if self.goals.columns is None else goals


Stacked = TypeVar("Stacked", Network, Ensemble)


def one_seed(network: Stacked, index: int, seeds: int) -> Stacked:
    """Return a copy that holds only the members of one of its `seeds`."""
    single = copy.deepcopy(network)
    single.members = count = network.members // seeds
    for parameter in single.parameters():
        parameter.grad = None
        parameter.data = parameter.data[index * count : (index + 1) * count].clone()
    return single


def plasticity(name: str, activations: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return each member's share of ReLU outputs above 0, and its share of dormant units."""
    active = (torch.cat(list(activations), -1) > 0).float().mean((1, 2))
    return {f"{name}_active": active, f"{name}_dormant": dormant_share(activations)}


def dormant_share(activations: Sequence[Tensor], threshold: float = 0.025) -> Tensor:
    """Return each member's share of units whose mean activation is at most `threshold` of the layer's."""
    means = [layer.abs().mean(1) for layer in activations]
    return torch.cat([mean <= threshold * mean.mean(1, keepdim=True) for mean in means], 1).float().mean(1)


def _join(features: Tensor, actions: Tensor | None) -> Tensor:
    if actions is None:
        return features
    if actions.dim() > features.dim():
        features = features[:, None].expand(-1, actions.shape[1], -1, -1)
    return torch.cat([features, actions], dim=-1)


def _repeat(values: Tensor, copies: int) -> Tensor:
    if copies == 1:
        return values
    return values[:, None].expand(-1, copies, *values.shape[1:]).flatten(0, 1)
