"""RLDS as TensorFlow Datasets stores it: `features.json`, and TFRecord shards with a record per episode."""

import json
import zlib
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np

from ...core.episodes import EpisodeBatch
from ...core.errors import ConfigError
from ..arrays import Leaves, required, scalar, vector
from ..base import Request, Source
from ..errors import MAX_ARRAY_BYTES, check_depth, errors_at
from ..images import decode_images
from ..named_arrays import NamedArrays, to_batches

_FEATURES, _STEPS = "features.json", "steps/"


def detect(source: Source) -> bool:
    features = source.path / _FEATURES
    return features.is_file() and b'"steps"' in features.read_bytes() and any(source.path.glob("*.tfrecord*"))


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    if not find_spec("tfrecord"):
        raise ConfigError("Reading RLDS needs the tfrecord library: pip install 'replaylake[rlds]'.")
    return to_batches(_episodes(source, request), request)


def _episodes(source: Source, request: Request) -> Iterator[NamedArrays]:
    from tfrecord import example_pb2, tfrecord_iterator

    features, numbers = dict(_features(json.loads((source.path / _FEATURES).read_bytes()))), count()
    for path in sorted(source.path.glob("[!.]*.tfrecord*")):
        split = path.name.partition(".tfrecord")[0].rpartition("-")[2]
        with errors_at(f"{source.name}/{path.name}"):
            for record in tfrecord_iterator(str(path)):
                stored = example_pb2.Example.FromString(bytes(record)).features.feature
                values = {
                    name: _decoded(stored[name], feature, name, request)
                    for name, feature in features.items()
                    if name in stored and stored[name].WhichOneof("kind")
                }
                yield _episode(values, source, next(numbers), split, request)


def _features(node: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the description of each tensor, image and text under its key in a record."""
    check_depth(_FEATURES, len(path))
    if "featuresDict" in node:
        for name, member in node["featuresDict"].get("features", {}).items():
            yield from _features(member, (*path, name))
    elif "sequence" in node:
        yield from _features(node["sequence"]["feature"], path)
    else:
        yield "/".join(path), node


def _decoded(stored: Any, feature: Mapping[str, Any], name: str, request: Request) -> np.ndarray:
    """A record holds a feature as one flat list, of numbers or of each step's bytes."""
    kind, tensor = stored.WhichOneof("kind"), feature.get("tensor", {})
    values = getattr(stored, kind).value
    if "image" in feature and values:
        return decode_images(values, name, request.spec.image_size)
    dtype = tensor.get("dtype", "string" if kind == "bytes_list" else "int64")
    if dtype == "string":
        return np.array([text.decode(errors="replace") for text in values], str)
    if kind == "bytes_list":
        is_packed = tensor.get("encoding") == "zlib"
        rows = (
            zlib.decompressobj().decompress(row, MAX_ARRAY_BYTES // len(values)) if is_packed else row
            for row in values
        )
        values = np.frombuffer(b"".join(rows), dtype)
    return (
        np.array(values).astype(dtype).reshape(-1, *map(int, tensor.get("shape", {}).get("dimensions", ())))
    )


def _episode(
    values: dict[str, np.ndarray], source: Source, number: int, split: str, request: Request
) -> NamedArrays:
    steps = {name.removeprefix(_STEPS): column for name, column in values.items() if name.startswith(_STEPS)}
    texts = [name for name, column in steps.items() if column.dtype.kind == "U" and len(column)]
    task = next((str(steps[name][0]) for name in sorted(texts, key=len) if "instruction" in name), None)
    arrays: dict[str, Any] = {"infos": Leaves()}
    for name, column in steps.items():
        group, _, member = name.partition("/")
        if name in texts or group not in ("observation", "action", "reward", "is_terminal"):
            arrays["infos"][name] = column
        elif member:
            arrays.setdefault(group, Leaves())[member] = column
        else:
            arrays[group] = column
    for name in ("is_first", "is_last"):
        arrays["infos"].pop(name, None)
    # By the standard, the last row only holds the final observation. Many robot sets pay their reward on it.
    is_last = vector(required(steps, "is_last"), "is_last")
    is_paid = "reward" in steps and bool(steps["reward"][-1:].any())
    request.notes.count("last rows kept as steps, as they hold a reward", is_paid)
    arrays |= {"truncated": False} | ({} if is_paid else {"is_last": is_last})
    tags = {
        name.rpartition("/")[2]: scalar(column)
        for name, column in values.items()
        if not name.startswith(_STEPS) and column.size == 1
    }
    return NamedArrays(arrays, source, number, task or None, tags=tags | {"split": split})
