"""An episode's images as PNG files."""

from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from ..core.errors import ConfigError
from ..core.files import publishing
from ..core.spaces import describe
from ..engine.layout import Layout
from ..lake import Dataset

_IN_OVERVIEW = 8


def write_frames(dataset: Dataset, episode: str, folder: Path) -> tuple[int, list[Path]]:
    """Write the frames. Return their number, and for each image a strip of evenly spaced ones."""
    space = dataset.schema.observation_space
    layout = Layout.of(space)
    if not layout.images:
        raise ConfigError(f"{dataset.name!r} has no images: its observations are {describe(space)}.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not an empty folder, so it was left alone. Name another.")
    (batch,) = dataset.batches([episode])
    finals = int(batch.has_final_observation[0])
    columns = {
        at: np.concatenate([batch.observations[at], batch.final_observations[at][:finals]])
        for at in layout.images
    }
    names = [quote(path, safe="") or "image" for path in layout.images]
    with publishing(folder) as draft:
        draft.mkdir()
        for name, pixels in zip(names, layout.pixels(columns), strict=True):
            frames = [_viewable(frame) for frame in pixels]
            for step, frame in enumerate(frames):
                Image.fromarray(frame).save(draft / f"{name}-{step:05}.png", compress_level=1)
            spaced = np.unique(np.linspace(0, len(frames) - 1, _IN_OVERVIEW).round().astype(int))
            Image.fromarray(np.hstack([frames[step] for step in spaced])).save(draft / f"{name}-overview.png")
    return sum(map(len, columns.values())), [folder / f"{name}-overview.png" for name in names]


def _viewable(frame: np.ndarray) -> np.ndarray:
    """Three channels are a colour image. Any other number may be a stack, so they go below one another."""
    return frame if frame.shape[2] == 3 else np.vstack(list(np.moveaxis(frame, 2, 0)))
