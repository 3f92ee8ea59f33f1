"""A pre-trained encoder's features of every image in a dataset, computed once and kept in the cache."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ...core.cache import ResultCache
from ...core.code import code_digest
from ...core.events import Progress, emit
from ...core.transitions import Transitions
from ..layout import Layout, channels_last
from ..mapped import take
from ..vision import Vision

_FILE = "features.npy"
_IMAGES_AT_ONCE, _FEATURES_AT_ONCE = 32, 1024


def image_features(data: Transitions, layout: Layout, device: torch.device) -> list[np.ndarray]:
    """Return for each camera the raw features `[N + E, size]` of the data's observations."""
    return [_table(data, layout, path, device) for path in layout.images]


def mean_and_std(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.sum([part.sum(0, np.float64) for part in _parts(table, _FEATURES_AT_ONCE)], 0) / len(table)
    square = np.sum([np.square(part - mean).sum(0) for part in _parts(table, _FEATURES_AT_ONCE)], 0)
    return mean, np.sqrt(square / len(table))


def _table(data: Transitions, layout: Layout, path: str, device: torch.device) -> np.ndarray:
    vision, box, images = layout.vision, layout.images[path], data.observations[path]
    assert vision
    camera, shape = list(layout.images).index(path), (len(images), vision.size)

    def fill(table: np.ndarray) -> np.ndarray:
        tensors, done = {key: values.to(device) for key, values in vision.tensors.items()}, 0
        for part in _parts(images, _IMAGES_AT_ONCE):
            pixels = torch.from_numpy(channels_last(box, part)).to(device) / 255
            table[done : done + len(part)] = vision.raw_features(tensors, camera, pixels).cpu().numpy()
            done += len(part)
            emit(Progress(data.name, f"encoding {path or 'images'}", done, len(images)))
        return table

    if data.cache_dir is None:
        return fill(np.empty(shape, np.float32))
    # The images stand for the dataset's version, which a held-out part of it would carry too.
    recipe = [_digest(_parts(images, _IMAGES_AT_ONCE)), box.model_dump_json(), _identity(vision), device.type]
    slot = ResultCache(data.cache_dir / "image-features").slot("camera", recipe, code_digest())
    with slot.lock:  # workers that start together encode once
        if slot.read() is None:
            with slot.writing({"dataset": f"{data.name}@{data.version}", "camera": path}) as draft:
                fill(np.lib.format.open_memmap(draft / _FILE, "w+", np.float32, shape))
        return np.load(slot.folder / _FILE, mmap_mode="r")


def _identity(vision: Vision) -> list[object]:
    """All that decides its raw features, for a camera of a given shape."""
    shared = (values.numpy() for key, values in sorted(vision.tensors.items()) if not key[0].isdigit())
    return [vision.spec.backbone.model_dump(), len(vision.tensors["0.down"]), vision.size, _digest(shared)]


def _parts(array: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    for start in range(0, len(array), rows):
        yield take(array, np.arange(start, min(start + rows, len(array))))


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
