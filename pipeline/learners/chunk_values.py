"""What the learners that value chunks share: their settings, their batches, and choosing the best of N."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.data.batches import TransitionSampler, scaled_rewards
from ..engine.data.chunks import Chunks, ChunkSampler
from ..engine.layout import Layout
from ..engine.losses import squared_td_loss
from ..engine.nets.diffusion import Flow
from ..engine.nets.networks import Network
from ..engine.objective import Sampler
from ..policy.chunks import MOST_CHUNK
from .base import Fraction, LearnerConfig
from .flow.network import FlowShape


class ChunkValueConfig(LearnerConfig, FlowShape):
    # Every update samples from the flow, so it is smaller than for cloning.
    blocks: int = Field(1, ge=1, le=64)  # the flow's residual blocks, of two layers each
    chunk: int = Field(5, ge=1, le=MOST_CHUNK)  # the steps that one choice lasts for
    hidden: tuple[PositiveInt, ...] = Field((256, 256), min_length=1)  # of each network but the flow
    discount: float = Field(0.99, ge=0, lt=1)  # what a reward one step later counts for
    target_rate: Fraction = 0.005  # how fast target networks follow, per update
    reward_scale: PositiveFloat | Literal["auto"] = "auto"  # auto gives the rewards a standard deviation of 1

    @property
    def widest_layer(self) -> int:
        return max(self.width, *self.hidden)

    @property
    def given_reward_scale(self) -> float | None:
        return None if self.reward_scale == "auto" else self.reward_scale

    def acting(self, kind: type[Settings]) -> dict[str, Any]:
        """Return an actor's settings. It carries out whole chunks, since that is what the critics value."""
        return self.model_dump(include=set(kind.model_fields)) | {"replan_every": self.chunk}

    def value_bound(self, data: Transitions) -> float:
        return float(np.abs(scaled_rewards(data, self.given_reward_scale)).max()) / (1 - self.discount)


class Candidates(Settings):
    candidates: int = Field(32, ge=1, le=4096)  # the samples that the critics choose from when acting
    hidden: tuple[PositiveInt, ...] = Field(min_length=1)


class BestOfNConfig(ChunkValueConfig):
    learning_rate: PositiveFloat = 1e-3  # the optimiser's step size, which decays to 0
    candidates: int = Field(32, ge=1, le=4096)  # the samples that the critics choose from when acting
    target_candidates: int = Field(8, ge=1, le=4096)  # as many for a target; they take most of an update


def valued_chunks(steps: Sampler, config: ChunkValueConfig) -> ChunkSampler:
    assert isinstance(steps, TransitionSampler)
    return ChunkSampler(replace(steps, reward_scale=config.given_reward_scale), config.chunk, config.discount)


def propose(flow: Flow, condition: Tensor, noise: Tensor, steps: int) -> Tensor:
    """Return samples `[S, B, N, size]` for noise `[S, B, N * size]`."""
    noise = noise.unflatten(-1, (-1, flow.size))
    each = condition[:, :, None].expand(-1, -1, noise.shape[2], -1)
    return flow.sample(each.flatten(1, 2), noise.flatten(1, 2), steps).reshape(noise.shape)


class Critics(nn.Module):
    """Twin critics of plans. They are part of the policy, and so each has just one member for a seed."""

    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, hidden: Sequence[int], size: int
    ) -> None:
        super().__init__()
        self.twins: Any = nn.ModuleList(
            Network(streams, layout, hidden, 1, extra_inputs=size, layer_norm=True) for _ in range(2)
        )

    def forward(self, observations: Tensor, plans: Tensor) -> Tensor:
        """Return the values `[S, 2, B, N]` of plans `[S, B, N, size]`."""
        values = []
        for twin in self.twins:
            features = twin.encoder.forward(observations)[:, :, None].expand(-1, -1, plans.shape[2], -1)
            values.append(
                twin.mlp.forward(torch.cat([features, plans], -1).flatten(1, 2)).reshape(plans.shape[:3])
            )
        return torch.stack(values, 1)

    def best(self, observations: Tensor, plans: Tensor) -> Tensor:
        """Return the plan `[S, B, size]` of the highest mean value."""
        values = self.forward(observations, plans).mean(1)
        chosen = plans.gather(2, values.argmax(2)[..., None, None].expand(-1, -1, 1, plans.shape[3]))[:, :, 0]
        return chosen + 0 * values[..., :1]  # which keeps a critic's NaN for the policy to report

    def loss(self, batch: Chunks, plans: Tensor, next_values: Tensor, discount: float) -> Tensor:
        """Return the Bellman error of the logged `plans` `[S, B, size]`."""
        target = torch.addcmul(batch.rewards, batch.continues, next_values, value=discount)
        return squared_td_loss(self.forward(batch.observations, plans[:, :, None])[..., 0] - target[:, None])
