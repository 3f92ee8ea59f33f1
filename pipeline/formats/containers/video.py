"""Frames of a video by their timestamps, decoded with PyAV."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from ..errors import MalformedError, check_size


def read_frames(path: Path, times: np.ndarray, size: Sequence[int] | None = None) -> np.ndarray:
    """Return the RGB frame at each of the rising `times`, in seconds. `size` is a height and a width.

    A frame is at a time if it is within half a frame of it. No other frame ever stands in for a missing one.
    """
    # With the format named, the library never takes the file for a playlist that leads to other files.
    with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        height, width = size or (stream.height, stream.width)
        check_size("the video of an episode", (len(times), height, width), 3)
        pixels = np.empty((len(times), height, width, 3), np.uint8)
        tolerance, filled = 0.5 / float(stream.guessed_rate or 30), 0
        container.seek(int(max(0, times[0] - tolerance) / float(stream.time_base or 1)), stream=stream)
        for frame in container.decode(stream):
            if filled == len(times) or frame.time > times[filled] + tolerance:
                break
            if (stop := int(np.searchsorted(times, frame.time + tolerance))) > filled:
                rgb = frame.reformat(width, height, "rgb24", interpolation="AREA" if size else None)
                pixels[filled:stop], filled = rgb.to_ndarray(), stop
    if filled < len(times):
        raise MalformedError(f"it has no frame at {times[filled]:.3f} s.")
    return pixels
