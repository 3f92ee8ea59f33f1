"""Conditional generative models of standardised vectors, on the straight path from noise to data."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .mlp import StackedMLP

_FREQUENCIES = 4
_SAMPLING_STEPS = 32

Head = int | Tensor  # one for all rows, or one for each of `[S, B]`


class Denoiser(nn.Module):
    """Predicts data minus noise from a blend of the two."""

    def __init__(
        self, streams: Sequence[np.random.Generator], size: int, condition_size: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.members, self.size = len(streams), size
        self.mlp = StackedMLP(streams, (size + condition_size + _FREQUENCIES, *hidden, size))

    def forward(self, blend: Tensor, condition: Tensor, data_share: Tensor) -> Tensor:
        return self.mlp.forward(torch.cat([blend, condition, _clock(data_share)], -1))

    def loss(self, data: Tensor, condition: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        """Return each seed's denoising loss. `level`, `[S, B, 1]`, and `noise` are standard normal."""
        data_share = torch.special.ndtr(level)
        velocity = self(noise.lerp(data, data_share), condition, data_share)
        return (velocity - (data - noise)).square().mean((1, 2))

    @torch.no_grad()
    def sample(
        self,
        condition: Tensor,
        noise: Tensor,
        steps: int = _SAMPLING_STEPS,
        *,
        blank: Tensor | None = None,
        guidance: float | Tensor = 1.0,
    ) -> Tensor:
        """Take Euler steps from `noise` to data.

        `blank` is the condition that stood for "none" in training. `guidance` 0 samples under it, 1 under
        `condition`, and more goes on in that direction (classifier-free guidance).
        """
        blend = noise
        for step in range(steps):
            data_share = torch.full_like(blend[..., :1], (step + 0.5) / steps)
            velocity = self(blend, condition, data_share)
            if blank is not None:
                unguided = self(blend, blank, data_share)
                velocity = unguided + guidance * (velocity - unguided)
            blend = blend + velocity / steps
        return blend


class Flow(nn.Module):
    """Flow matching with residual blocks, which predict the data: the velocity points from the blend to that.

    A chunk of actions has far fewer degrees of freedom than numbers, so this is easier to learn than the
    velocity itself, which holds all the noise. Several tasks may each have a last layer, or head.
    """

    def __init__(
        self, streams: Sequence[np.random.Generator], size: int, condition_size: int, width: int, blocks: int,
        heads: int = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        self.members, self.size, self.heads = len(streams), size, heads
        self.first = StackedMLP(streams, (size + condition_size + _FREQUENCIES, width))
        self.blocks = nn.ModuleList(StackedMLP(streams, (width, width, width)) for _ in range(blocks))
        self.last = StackedMLP(streams, (width, heads * size))

    def forward(self, blend: Tensor, condition: Tensor, data_share: Tensor, head: Head = 0) -> Tensor:
        hidden = self.first.forward(torch.cat([blend, condition, _clock(data_share)], -1))
        for block in self.blocks:
            hidden = hidden + block.forward(torch.layer_norm(hidden, hidden.shape[-1:]))
        if isinstance(head, int):
            own = range(head * self.size, (head + 1) * self.size)
            return self.last.forward(hidden, outputs=own if self.heads > 1 else None)
        columns = head[..., None] * self.size + torch.arange(self.size, device=head.device)
        return self.last.forward(hidden).gather(-1, columns)

    def errors(self, data: Tensor, condition: Tensor, noise: Tensor, head: Head = 0) -> Tensor:
        """Return the squared error of each predicted number. `noise` has one number more, for the time."""
        # Near the data, copying the blend will do. What the condition means is learned near the noise.
        data_share = torch.special.ndtr(noise[..., :1]).square()
        predicted = self.forward(noise[..., 1:].lerp(data, data_share), condition, data_share, head)
        return (predicted - data).square()

    def sample(self, condition: Tensor, noise: Tensor, steps: int, head: Head = 0) -> Tensor:
        """Take Euler steps from `noise` to data."""
        blend = noise
        for step in range(steps):
            predicted = self.forward(blend, condition, torch.full_like(blend[..., :1], step / steps), head)
            blend = blend + (predicted - blend) / (steps - step)
        return blend


def _clock(data_share: Tensor) -> Tensor:
    return (data_share * math.pi * torch.arange(1, _FREQUENCIES + 1, device=data_share.device)).cos()
