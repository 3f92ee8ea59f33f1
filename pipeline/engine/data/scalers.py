"""Between raw units and a network's.

Observations become one standardised vector, then each image's pixels. Actions become [-1, 1] for a Box, and
one-hot for a Discrete space.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.errors import DataError
from ...core.schema import Schema
from ...core.spaces import Box, Columns, Discrete, Leaf, MultiDiscrete, Space, describe
from ...core.transitions import Transitions
from ..layout import Layout, leaf_width
from ..mapped import take
from ..vision import Vision

LARGEST_FEATURE = 10.0  # in standard deviations: a sensor that hardly varied must not swamp the others
# A glitch is among the rarest values at either end, and lies many times the range of the rest beyond them.
_ROWS_PER_GLITCH, _FEWEST_ROWS, _GLITCH_DISTANCE = 400, 100, 10
_SUSPECT = 8  # standard deviations; any glitch lies further out, even though it inflates them


@dataclass(frozen=True)
class ObservationScaler:
    """Standardises in float64, so that a small signal on a large offset survives."""

    layout: Layout
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, space: Space, columns: Columns, rows: int) -> Self:
        """Measure each sensor's mean and standard deviation, without its glitches."""
        layout = Layout.of(space)
        mean = np.asarray(sum(chunk.sum(0) for chunk in layout.vector_chunks(columns, rows))) / rows
        square, furthest = np.zeros_like(mean), np.zeros_like(mean)
        for chunk in layout.vector_chunks(columns, rows):
            squares = np.square(chunk - mean)
            square, furthest = square + squares.sum(0), np.maximum(furthest, squares.max(0))
        deviation = np.sqrt(square / rows)
        measured = np.zeros(len(mean), bool)
        for path, _, own in layout.boxes():
            measured[own] = True
            for column in np.array(own, int)[np.sqrt(furthest[own]) > _SUSPECT * deviation[own]]:
                values = columns[path][:rows].reshape(rows, -1)[:, column - own.start].astype(np.float64)
                if len(kept := without_glitches(values)) < rows:
                    mean[column], deviation[column] = kept.mean(), kept.std()
        # Less is the rounding of a constant, or what arithmetic on ordinary numbers leaves of a zero.
        varies = deviation > np.maximum(1e-10 * np.abs(mean), 1e-15 * min(1, deviation.max(initial=0)))
        return cls(layout, np.where(measured, mean, 0.0), np.where(measured & varies, deviation, 1.0))

    @property
    def varies(self) -> np.ndarray:
        """Which numbers have a measured deviation. Constants and categories have 1 as a stand-in."""
        return self.deviation != 1

    def standardise(self, vector: np.ndarray) -> np.ndarray:
        scaled = (vector - self.mean) / self.deviation
        np.minimum(scaled, LARGEST_FEATURE, out=scaled)  # quicker than clip, for one row
        return np.maximum(scaled, -LARGEST_FEATURE, out=scaled).astype(np.float32)

    def vectors(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        """Return the standardised vectors at `rows` of columns that may be memory-mapped."""
        chosen = {path: take(columns[path], rows) for path in self.layout.vectors}
        return self.standardise(self.layout.vector(chosen, len(rows)))

    def features(self, columns: Columns, rows: int) -> np.ndarray:
        return self.layout.with_pixels(self.standardise(self.layout.vector(columns, rows)), columns)

    def columns(self, features: np.ndarray) -> Columns:
        """Undo `features`, but for rounding and clipping. Numbers past its own are ignored."""
        members = self.layout.vectors | self.layout.images
        *parts, _ = np.split(features, np.cumsum([leaf_width(leaf) for leaf in members.values()]), axis=1)
        columns, first = {}, 0
        for (path, leaf), part in zip(members.items(), parts, strict=True):
            own = slice(first, first := first + part.shape[1])
            if path in self.layout.images:
                columns[path] = _from_channels_last(self.layout.images[path], (255 * part).round())
            else:
                columns[path] = _unflat(leaf, part * self.deviation[own] + self.mean[own])
        return columns


def without_glitches(values: np.ndarray) -> np.ndarray:
    """Drop a few values that lie far from all others. A value that is otherwise constant has no glitches."""
    if len(values) < _FEWEST_ROWS:
        return values
    rare = max(1, len(values) // _ROWS_PER_GLITCH)
    low, high = np.partition(values, [rare, -rare - 1])[[rare, -rare - 1]]
    reach = _GLITCH_DISTANCE * (high - low)
    return values[(values >= low - reach) & (values <= high + reach)] if reach else values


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


@dataclass(frozen=True)
class BoxActions:
    space: Box
    low: np.ndarray
    high: np.ndarray
    continuous = True

    @classmethod
    def fit(cls, space: Box, logged: np.ndarray) -> Self:
        """Take the space's bounds, or where it has none the most extreme logged action that is no glitch."""
        low, high = (bound.ravel() for bound in space.bounds())
        logged = logged.reshape(len(logged), -1)
        for index in np.flatnonzero(~np.isfinite(low) | ~np.isfinite(high)):
            kept = without_glitches(logged[:, index].astype(np.float64))
            if len(kept) < len(logged):
                name = repr(space.names[index]) if space.names else index
                warnings.warn(
                    f"The action {name} has {len(logged) - len(kept)} logged values far from all others, so "
                    f"its range is taken as {kept.min():g} to {kept.max():g}. If they are real, declare its "
                    "bounds.",
                    stacklevel=2,
                )
            own_low, own_high = low[index], high[index]
            low[index] = own_low if np.isfinite(own_low) else min(kept.min(), own_high)
            high[index] = own_high if np.isfinite(own_high) else max(kept.max(), own_low)
        return cls(space, low, high)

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
        raw = np.minimum(np.maximum(raw, self.low), self.high)  # quicker than clip, for one row
        return raw.astype(self.space.dtype).reshape(-1, *self.space.shape)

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

    def with_encoder(self, encoder: str | None) -> Self:
        """Return them for networks that read observations through the user's `module:Class`."""
        return self._with_layout(replace(self.observations.layout, encoder=encoder))

    def with_vision(self, vision: Vision | None) -> Self:
        """Return them for networks that read images through a pre-trained encoder."""
        return self._with_layout(replace(self.observations.layout, vision=vision))

    @property
    def vision(self) -> Vision | None:
        return self.observations.layout.vision

    def _with_layout(self, layout: Layout) -> Self:
        return replace(self, observations=replace(self.observations, layout=layout))


def learnable_actions(schema: Schema, name: str) -> Box | Discrete:
    if schema.action_space is None:
        raise DataError(f"The dataset {name!r} has no actions, so no policy can be learned from it.")
    if not isinstance(schema.action_space, Box | Discrete):
        raise DataError(
            f"The actions of {name!r} are {describe(schema.action_space)}; learners need a Box or a Discrete."
        )
    return schema.action_space
