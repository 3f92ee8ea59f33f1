"""Between raw units and a network's.

Observations become one standardised vector, then each image's pixels. Actions become [-1, 1] for a Box, and
one-hot for a Discrete space.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ConfigError, DataError
from ...core.schema import Schema
from ...core.spaces import Box, Columns, Discrete, Leaf, MultiDiscrete, Space, describe, label, leaves
from ...core.transitions import Transitions
from .mapped import take

_MOST_CHANNELS = 16
LARGEST_FEATURE = 10.0  # in standard deviations: a sensor that hardly varied must not swamp the others
_VALUES_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Layout:
    """Which leaves of a space are images (uint8 boxes of rank 2 or 3), and which make up the vector."""

    vectors: dict[str, Leaf]
    images: dict[str, Box]

    @classmethod
    def of(cls, space: Space) -> Self:
        members = leaves(space)
        images = {
            path: leaf
            for path, leaf in members.items()
            if isinstance(leaf, Box) and leaf.dtype == "uint8" and len(leaf.shape) in (2, 3)
        }
        for path, box in images.items():
            if len(box.shape) == 3 and box.channels is None and box.shape[2] > _MOST_CHANNELS:
                raise ConfigError(
                    f"{label('observation', path)} is an image of shape {list(box.shape)}, and its last axis "
                    "is too long for channels. Declare its Box with channels='first' or 'last'."
                )
        return cls({path: leaf for path, leaf in members.items() if path not in images}, images)

    @cached_property
    def vector_size(self) -> int:
        return sum(map(_width, self.vectors.values()))

    @property
    def image_shapes(self) -> list[tuple[int, int, int]]:
        empty = {path: np.empty((0, *box.shape), np.uint8) for path, box in self.images.items()}
        return [(image.shape[1], image.shape[2], image.shape[3]) for image in self.pixels(empty)]

    def vector(self, columns: Columns, rows: int) -> np.ndarray:
        """Return `[rows, vector_size]` in raw units, with choices one-hot."""
        parts = [_flat(leaf, columns[path]) for path, leaf in self.vectors.items()]
        return np.concatenate([np.empty((rows, 0)), *parts], axis=1)

    def pixels(self, columns: Columns) -> list[np.ndarray]:
        """Return each image as `[rows, H, W, C]`."""
        return [_channels_last(box, columns[path]) for path, box in self.images.items()]

    def vector_chunks(self, columns: Columns, rows: int) -> Iterator[np.ndarray]:
        """Yield the first `rows` vectors, a few megabytes at a time."""
        size = max(1, _VALUES_PER_CHUNK // max(1, self.vector_size))
        for start in range(0, rows, size):
            chunk = np.arange(start, min(start + size, rows))
            yield self.vector({path: take(columns[path], chunk) for path in self.vectors}, len(chunk))


@dataclass(frozen=True)
class ObservationScaler:
    """Standardises in float64, so that a small signal on a large offset survives."""

    layout: Layout
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, space: Space, columns: Columns, rows: int) -> Self:
        layout = Layout.of(space)
        mean = sum(chunk.sum(0) for chunk in layout.vector_chunks(columns, rows)) / rows
        square = sum(np.square(chunk - mean).sum(0) for chunk in layout.vector_chunks(columns, rows)) / rows
        deviation = np.sqrt(square)
        measured = np.repeat(
            np.array([isinstance(leaf, Box) for leaf in layout.vectors.values()], bool),
            np.array([_width(leaf) for leaf in layout.vectors.values()], int),
        )
        varies = deviation > 1e-10 * np.maximum(np.abs(mean), 1)
        return cls(layout, np.where(measured, mean, 0.0), np.where(measured & varies, deviation, 1.0))

    def standardise(self, vector: np.ndarray) -> np.ndarray:
        scaled = (vector - self.mean) / self.deviation
        return scaled.clip(-LARGEST_FEATURE, LARGEST_FEATURE, out=scaled).astype(np.float32)

    def vectors(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        """Return the standardised vectors at `rows` of columns that may be memory-mapped."""
        chosen = {path: take(columns[path], rows) for path in self.layout.vectors}
        return self.standardise(self.layout.vector(chosen, len(rows)))

    def features(self, columns: Columns, rows: int) -> np.ndarray:
        vector = self.standardise(self.layout.vector(columns, rows))
        if not self.layout.images:
            return vector
        images = [image.reshape(rows, -1).astype(np.float32) / 255 for image in self.layout.pixels(columns)]
        return np.concatenate([vector, *images], axis=1)

    def columns(self, features: np.ndarray) -> Columns:
        """Undo `features`, but for rounding and clipping. Numbers past its own are ignored."""
        members = self.layout.vectors | self.layout.images
        *parts, _ = np.split(features, np.cumsum([_width(leaf) for leaf in members.values()]), axis=1)
        columns, first = {}, 0
        for (path, leaf), part in zip(members.items(), parts, strict=True):
            own = slice(first, first := first + part.shape[1])
            if path in self.layout.images:
                columns[path] = _from_channels_last(self.layout.images[path], (255 * part).round())
            else:
                columns[path] = _unflat(leaf, part * self.deviation[own] + self.mean[own])
        return columns


def _width(leaf: Leaf) -> int:
    if isinstance(leaf, Discrete):
        return leaf.n
    return sum(leaf.nvec) if isinstance(leaf, MultiDiscrete) else math.prod(leaf.shape)


def _flat(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), math.prod(leaf.shape))
    if isinstance(leaf, Discrete):
        return values == leaf.start + np.arange(leaf.n)
    if isinstance(leaf, MultiDiscrete):
        choices = [start + np.arange(n) for start, n in zip(leaf.start, leaf.nvec, strict=True)]
        return np.repeat(values, leaf.nvec, axis=1) == np.concatenate(choices)
    return values


def _unflat(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    if isinstance(leaf, Discrete):
        values = values.argmax(1) + leaf.start
    elif isinstance(leaf, MultiDiscrete):
        choices = np.split(values, np.cumsum(leaf.nvec)[:-1], axis=1)
        values = np.stack([choice.argmax(1) for choice in choices], 1) + leaf.start
    elif np.dtype(leaf.dtype).kind != "f":
        values = values.round()
    return values.astype(leaf.dtype).reshape(len(values), *leaf.shape)


def _from_channels_last(box: Box, pixels: np.ndarray) -> np.ndarray:
    if len(box.shape) == 3 and box.channels == "first":
        return np.moveaxis(pixels.reshape(-1, *box.shape[1:], box.shape[0]), -1, 1).astype(np.uint8, "C")
    return pixels.reshape(-1, *box.shape).astype(np.uint8)


def _channels_last(box: Box, images: np.ndarray) -> np.ndarray:
    if len(box.shape) == 2:
        return images[..., None]
    return np.moveaxis(images, 1, -1) if box.channels == "first" else images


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


@dataclass(frozen=True)
class Scalers:
    """All that lies between a task's raw units and a network's."""

    observations: ObservationScaler
    actions: Actions

    @classmethod
    def fit(cls, data: Transitions) -> Self:
        space = learnable_actions(data.schema, data.name)
        if data.actions is None or not data.steps:
            raise DataError(f"The dataset {data.name!r} is empty, so there is nothing to learn from.")
        return cls(
            ObservationScaler.fit(data.schema.observation_space, data.observations, data.steps),
            BoxActions.fit(space, data.actions[""]) if isinstance(space, Box) else DiscreteActions(space),
        )


def learnable_actions(schema: Schema, name: str) -> Box | Discrete:
    if schema.action_space is None:
        raise DataError(f"The dataset {name!r} has no actions, so no policy can be learned from it.")
    if not isinstance(schema.action_space, Box | Discrete):
        raise DataError(
            f"The actions of {name!r} are {describe(schema.action_space)}; learners need a Box or a Discrete."
        )
    return schema.action_space
