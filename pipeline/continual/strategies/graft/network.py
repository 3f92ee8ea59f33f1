"""One frozen backbone and a graft for each task, all in half precision.

The backbone is the matrices between the hidden layers, as the first task or a base left them. A graft is all
else that a task needs: its first and last layers, its biases, and a low-rank change to each matrix of the
backbone.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ....core.settings import Settings
from ....engine.data import Scalers
from ....engine.nets.cnn import Encoder
from ....engine.nets.mlp import initial_weights
from ....engine.nets.networks import Network
from ....policy.actors import NetworkPerTask
from ....policy.folder import ActorSpec

Streams = Sequence[np.random.Generator]


class GraftedSettings(Settings):
    hidden: tuple[PositiveInt, ...] = Field(min_length=1)
    ranks: tuple[NonNegativeInt, ...]  # of each task


class FrozenBackbone(nn.Module):
    def __init__(self, streams: Streams, hidden: Sequence[int]) -> None:
        super().__init__()
        self.members, self.hidden = len(streams), tuple(hidden)
        self.matrices = nn.ParameterList(
            initial_weights(streams, shape, shape[0]) for shape in pairwise(hidden)
        )

    def take_from(self, network: Network) -> None:
        """Become the middle of that network, rounded as it will be stored."""
        for matrix, (weight, _) in zip(self.matrices, network.mlp.layers[1:-1], strict=True):
            matrix.data = weight.detach().half().float().contiguous()
        self.requires_grad_(False)


class GraftedLayers(nn.Module):
    def __init__(self, streams: Streams, scalers: Scalers, hidden: Sequence[int], rank: int) -> None:
        super().__init__()
        self.members, self.rank = len(streams), rank
        self.encoder = Encoder(streams, scalers.observations.layout)
        sizes = (self.encoder.size, *hidden, scalers.actions.size)
        self.first = nn.Parameter(initial_weights(streams, sizes[:2], sizes[0]))
        self.last = nn.Parameter(initial_weights(streams, sizes[-2:], sizes[-2]))
        self.biases = nn.ParameterList(
            initial_weights(streams, (1, size), of) for of, size in pairwise(sizes)
        )
        between = list(pairwise(hidden)) if rank else []
        self.downs = nn.ParameterList(initial_weights(streams, (size, rank), size) for size, _ in between)
        self.ups = nn.ParameterList(torch.zeros(len(streams), rank, size) for _, size in between)

    @property
    def gain(self) -> float:
        return 4 / math.sqrt(self.rank)  # so that any rank learns at about the pace of a full matrix

    @torch.no_grad()
    def approximate(self, network: Network, backbone: FrozenBackbone) -> None:
        """Copy a network, keeping the largest singular values of its difference from the backbone."""
        weights, biases = zip(*network.mlp.layers, strict=True)
        for own, theirs in zip(
            [self.first, self.last, *self.biases], [weights[0], weights[-1], *biases], strict=True
        ):
            own.copy_(theirs)
        for down, up, frozen, learned in zip(
            self.downs, self.ups, backbone.matrices, weights[1:], strict=False
        ):
            left, values, right = torch.linalg.svd(
                (learned - frozen).nan_to_num(0, 0, 0), full_matrices=False
            )
            kept = min(self.rank, values.shape[1])
            scale = (values[:, :kept] / self.gain).sqrt()
            down[..., :kept], up[:, :kept] = (
                left[..., :kept] * scale[:, None],
                right[:, :kept] * scale[..., None],
            )

    def layers(self, backbone: FrozenBackbone) -> list[tuple[Tensor, Tensor]]:
        """Return the weights and biases of the task's plain network."""
        middle = [matrix.float() for matrix in backbone.matrices]
        for depth, (down, up) in enumerate(zip(self.downs, self.ups, strict=True)):
            middle[depth] = torch.baddbmm(middle[depth], down.float(), up.float(), alpha=self.gain)
        weights = [self.first.float(), *middle, self.last.float()]
        return list(zip(weights, (bias.float() for bias in self.biases), strict=True))

    def forward(self, observations: Tensor, backbone: FrozenBackbone) -> Tensor:
        values = self.encoder.forward(observations)
        for depth, (weight, bias) in enumerate(self.layers(backbone)):
            values = torch.baddbmm(bias, values.relu() if depth else values, weight)
        return values.float()


class GraftedNetworks(nn.Module):
    def __init__(self, backbone: FrozenBackbone, grafts: Sequence[GraftedLayers]) -> None:
        super().__init__()
        self.members, self.stock, self.grafts = backbone.members, backbone, nn.ModuleList(grafts)
        self.half()

    @property
    def backbone(self) -> FrozenBackbone:
        return self.stock  # the name of its stored weights

    def graft(self, task: int) -> GraftedLayers:
        graft = self.grafts[task]
        assert isinstance(graft, GraftedLayers)
        return graft

    def actor_spec(self, action_size: int) -> ActorSpec:
        ranks = tuple(self.graft(task).rank for task in range(len(self.grafts)))
        settings = GraftedSettings(hidden=self.backbone.hidden, ranks=ranks)
        return ActorSpec(kind="grafted", settings=settings.model_dump(mode="json"))


class GraftedActor(NetworkPerTask):
    network: GraftedNetworks

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        super().__init__(scalers)
        shape, streams = GraftedSettings.model_validate(settings), [np.random.default_rng(0)]
        grafts = [
            GraftedLayers(streams, each, shape.hidden, shape.ranks[task]) for task, each in enumerate(scalers)
        ]
        self.network = GraftedNetworks(FrozenBackbone(streams, shape.hidden), grafts)

    def network_of(self, task: int) -> Network:
        backbone, graft = self.network.backbone, self.network.graft(task)
        own = self.blank(task, backbone.hidden)
        own.encoder.load_state_dict(graft.encoder.state_dict())
        own.mlp.set_layers(graft.layers(backbone))
        return own
