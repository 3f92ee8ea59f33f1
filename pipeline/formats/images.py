"""Camera frames: decoding JPEG and PNG, and resizing as they are read."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from .errors import MalformedError, check_size


def decode_images(frames: Sequence[Any], what: str, size: Sequence[int] | None = None) -> np.ndarray:
    """Decode JPEG or PNG frames, each given as bytes or an array of bytes. `size` is a height and a width."""
    decoded = (_pixels(Image.open(io.BytesIO(frame), formats=("JPEG", "PNG")), size) for frame in frames)
    first = next(decoded)
    check_size(what, (len(frames), *first.shape), first.itemsize)
    pixels = np.empty((len(frames), *first.shape), first.dtype)
    pixels[0] = first
    for index, frame in enumerate(decoded, 1):
        if frame.shape != first.shape:
            raise MalformedError(f"the frames of {what} differ in size.")
        pixels[index] = frame
    return pixels


def _pixels(image: Image.Image, size: Sequence[int] | None) -> np.ndarray:
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BOX) if size else image)


def resized(column: Any, size: Sequence[int] | None, channels: str | None) -> Any:
    """Return a column of uint8 frames at another size, and any other column as it is."""
    if not size or column.dtype != np.uint8 or len(column.shape) != 4:
        return column
    return _ResizedFrames(column, size, 0 if channels == "first" else 2)


class _ResizedFrames:
    """Only a few frames are in memory at their full size."""

    def __init__(self, frames: Any, size: Sequence[int], channel_axis: int) -> None:
        self._frames, self._size, self._axis, self.dtype = frames, size, channel_axis, frames.dtype
        sides = [*size[:channel_axis], frames.shape[1 + channel_axis], *size[channel_axis:]]
        self.shape = (frames.shape[0], *sides)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if self.shape == tuple(self._frames.shape):
            return self._frames[rows]
        pixels = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for first in range(start, stop, 16):
            for at, frame in enumerate(self._frames[first : min(first + 16, stop)], first - start):
                planes = map(Image.fromarray, np.moveaxis(frame, self._axis, 0))
                pixels[at] = np.stack([_pixels(plane, self._size) for plane in planes], self._axis)
        return pixels
