"""A conditional diffusion model of standardised vectors, on the straight path from noise to data."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .mlp import StackedMLP

_FREQUENCIES = 4
_SAMPLING_STEPS = 32


class Denoiser(nn.Module):
    """Predicts data minus noise from a blend of the two."""

    def __init__(
        self, streams: Sequence[np.random.Generator], size: int, condition_size: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.members, self.size = len(streams), size
        self.mlp = StackedMLP(streams, (size + condition_size + _FREQUENCIES, *hidden, size))

    def forward(self, blend: Tensor, condition: Tensor, data_share: Tensor) -> Tensor:
        clock = (data_share * math.pi * torch.arange(1, _FREQUENCIES + 1, device=blend.device)).cos()
        return self.mlp.forward(torch.cat([blend, condition, clock], -1))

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
