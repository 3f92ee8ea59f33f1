"""How a space's leaves lie in one vector and in images. Collectors use this too, so it imports no torch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Self

import numpy as np

from ..core.errors import ConfigError
from ..core.spaces import Box, Columns, Discrete, Leaf, MultiDiscrete, Space, join, label, leaves
from .mapped import take

if TYPE_CHECKING:
    from .vision import Vision

_MOST_CHANNELS = 16
_VALUES_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Layout:
    """Which leaves of a space are images (uint8 boxes of rank 2 or 3), and which make up the vector."""

    vectors: dict[str, Leaf]
    images: dict[str, Box]
    encoder: str | None = None  # the user's `module:Class`, through which every network then reads them
    vision: "Vision | None" = None  # a pre-trained encoder for the images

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
        return sum(map(leaf_width, self.vectors.values()))

    @property
    def image_shapes(self) -> list[tuple[int, int, int]]:
        empty = {path: np.empty((0, *box.shape), np.uint8) for path, box in self.images.items()}
        return [(image.shape[1], image.shape[2], image.shape[3]) for image in self.pixels(empty)]

    @property
    def frozen_vision(self) -> "Vision | None":
        """The encoder whose features reach a network in place of the pixels, if any."""
        return self.vision if self.vision and self.vision.frozen else None

    @cached_property
    def image_widths(self) -> list[int]:
        """How many of the features each image takes."""
        frozen = self.frozen_vision
        return [frozen.size if frozen else math.prod(box.shape) for box in self.images.values()]

    @property
    def feature_size(self) -> int:
        """The width of an observation as a network gets it: the vector, and then the images."""
        return self.vector_size + sum(self.image_widths)

    def boxes(self) -> Iterator[tuple[str, Box, range]]:
        """Yield each Box of the vector with its path and its columns."""
        first = 0
        for path, leaf in self.vectors.items():
            own = range(first, first := first + leaf_width(leaf))
            if isinstance(leaf, Box):
                yield path, leaf, own

    def columns_by_name(self) -> dict[str, list[int]]:
        """Map members and sensors to their columns. A bare name will do, unless two members have it."""
        names: dict[str, list[int]] = {}
        bare: dict[str, list[int]] = {}
        for path, box, own in self.boxes():
            names |= {path: list(own)} if path else {}
            for sensor, column in zip(box.names or (), own, strict=False):
                names[join(path, sensor) if path else sensor] = [column]
                bare.setdefault(sensor, []).append(column)
        return {sensor: own for sensor, own in bare.items() if len(own) == 1} | names

    def vector(self, columns: Columns, rows: int) -> np.ndarray:
        """Return `[rows, vector_size]` in raw units, with choices one-hot."""
        parts = [_flat(leaf, columns[path]) for path, leaf in self.vectors.items()]
        return np.concatenate([np.empty((rows, 0)), *parts], axis=1)

    def pixels(self, columns: Columns) -> list[np.ndarray]:
        """Return each image as `[rows, H, W, C]`."""
        return [channels_last(box, columns[path]) for path, box in self.images.items()]

    def with_pixels(self, vector: np.ndarray, columns: Columns) -> np.ndarray:
        """Return a standardised vector, then each image's pixels from 0 to 1, or its frozen features."""
        if not self.images:
            return vector
        if frozen := self.frozen_vision:
            return np.concatenate([vector, *starmap(frozen.encode, enumerate(self.pixels(columns)))], axis=1)
        images = [image.reshape(len(vector), -1).astype(np.float32) / 255 for image in self.pixels(columns)]
        return np.concatenate([vector, *images], axis=1)

    def vector_chunks(self, columns: Columns, rows: int) -> Iterator[np.ndarray]:
        """Yield the first `rows` vectors, a few megabytes at a time."""
        size = max(1, _VALUES_PER_CHUNK // max(1, self.vector_size))
        for start in range(0, rows, size):
            chunk = np.arange(start, min(start + size, rows))
            yield self.vector({path: take(columns[path], chunk) for path in self.vectors}, len(chunk))


def leaf_width(leaf: Leaf) -> int:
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


def channels_last(box: Box, images: np.ndarray) -> np.ndarray:
    if len(box.shape) == 2:
        return images[..., None]
    return np.moveaxis(images, 1, -1) if box.channels == "first" else images
