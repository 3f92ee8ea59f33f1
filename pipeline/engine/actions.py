"""Between raw actions and a network's: [-1, 1] for a Box, one-hot for a Discrete space."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..core.spaces import Box, Discrete


@dataclass(frozen=True)
class BoxActions:
    space: Box
    low: np.ndarray
    high: np.ndarray
    continuous = True

    @classmethod
    def fit(cls, space: Box, logged: np.ndarray) -> Self:
        """Take the space's bounds, or where it has none the most extreme logged action."""
        low, high = (bound.ravel() for bound in space.bounds())
        logged = logged.reshape(len(logged), -1)
        return cls(
            space,
            np.where(np.isfinite(low), low, np.minimum(logged.min(0), high)),
            np.where(np.isfinite(high), high, np.maximum(logged.max(0), low)),
        )

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)

    def encode(self, raw: np.ndarray) -> np.ndarray:
        span = np.where(self.high > self.low, self.high - self.low, 1.0)
        scaled = (raw.reshape(len(raw), -1) - (self.high + self.low) / 2) * (2 / span)
        return scaled.clip(-1, 1, out=scaled).astype(np.float32)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        raw = self.low + (actions.astype(np.float64) + 1) * ((self.high - self.low) / 2)
        if not self.space.dtype.startswith("float"):
            raw = raw.round()
        return raw.clip(self.low, self.high).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def choose(self, outputs: Tensor) -> Tensor:
        """Return the action for an actor's outputs. Those past the first `size` serve only its training."""
        return (outputs if outputs.shape[-1] == self.size else outputs[..., : self.size]).tanh()

    def cloning_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return (self.choose(outputs) - actions).square().mean(-1)


@dataclass(frozen=True)
class DiscreteActions:
    space: Discrete
    continuous = False

    @property
    def size(self) -> int:
        return self.space.n

    def encode(self, raw: np.ndarray) -> np.ndarray:
        return (raw.reshape(-1, 1) == self.space.start + np.arange(self.size)).astype(np.float32)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        return (actions.argmax(-1) + self.space.start).astype(self.space.dtype)

    def choose(self, outputs: Tensor) -> Tensor:
        return torch.zeros_like(outputs).scatter_(-1, outputs.argmax(-1, keepdim=True), 1.0)

    def cloning_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * actions).sum(-1)

    def never_logged(self, raw: np.ndarray) -> list[str]:
        missing = np.setdiff1d(np.arange(self.size), np.unique(raw).astype(np.int64) - self.space.start)
        return [self.space.labels[i] if self.space.labels else str(i + self.space.start) for i in missing]


Actions = BoxActions | DiscreteActions
