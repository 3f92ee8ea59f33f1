"""The HDF5 files of ALOHA and ACT, which hold one episode each: joint positions, cameras and actions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.episodes import EpisodeBatch
from ..arrays import Leaves, members
from ..base import Request, Source
from ..containers import hdf5
from ..images import decode_images
from ..named_arrays import NamedArrays, to_batches


def detect(source: Source) -> bool:
    if not hdf5.has(source, "observations", "action"):
        return False
    with hdf5.open_file(source.path) as root:
        return isinstance(group := root["observations"], hdf5.Hdf5Group) and "qpos" in group


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        arrays = {name: root[name] for name in root if name != "compress_len"}
        observed = members(arrays["observations"], "observations")
        arrays["observations"] = Leaves(
            {path: _pixels(column, path, request) for path, column in observed.items()}
        )
        if "base_action" in arrays and not request.spec.action:  # Mobile ALOHA trains on both as one vector
            arrays["action"] = np.hstack([arrays["action"][:], arrays.pop("base_action")[:]])
        yield from to_batches([NamedArrays(arrays, source, 0)], request)


def _pixels(column: Any, path: str, request: Request) -> Any:
    """A compressed camera has a row of JPEG bytes for each step, padded with zeros."""
    if not path.startswith("images/") or len(column.shape) > 2:
        return column
    # OpenCV encoded the frames, and took their channels to be in the opposite order.
    return decode_images(column[:], path, request.spec.image_size)[..., ::-1]
