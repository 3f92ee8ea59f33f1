"""Writing a Minari dataset in its HDF5 form, with images uncompressed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...core.schema import EnvSpec
from ...core.spaces import Columns, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, nest
from ...lake import Dataset
from ...lake.storage.blocks import present_rows
from .. import exports
from ..arrays import stack, take
from ..base import Notes
from ..containers import hdf5
from ..exports import final_observations
from ..readers.minari import HDF5_FILE, METADATA_FILE

_MINARI_VERSION = "0.5.4"  # the layout that is written


def write(dataset: Dataset, path: Path, notes: Notes) -> None:
    schema, action_space = dataset.schema, dataset.schema.action_space
    if action_space is None:
        raise DataError(f"Minari needs actions, and {dataset.ref} has none. Export it as parquet.")
    if schema.reward_dtype is None:
        notes.say("The dataset has no rewards and Minari needs them, so `rewards` is all zeros.")
    (path / "data").mkdir(parents=True)
    episodes = 0
    with hdf5.create_file(path / "data" / HDF5_FILE, track_order=True) as (file, check):
        for batch in dataset.batches():
            notes.count("unmarked ends written as truncations", (~batch.terminated & ~batch.truncated).sum())
            notes.count(exports.REPEATED, (~batch.has_final_observation).sum())
            for index, arrays in enumerate(_episode_arrays(batch, schema.observation_space, action_space)):
                seed = batch.seeds[index] if batch.seeds is not None else None
                _write_episode(file, episodes + index, arrays, seed)
                check()
            episodes += len(batch)
    (path / "data" / METADATA_FILE).write_text(json.dumps(_metadata(dataset, action_space)), "utf-8")


def is_export(folder: Path) -> bool:
    """Say whether `write` made this folder, and nothing was added since."""
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    if names != {"data", f"data/{HDF5_FILE}", f"data/{METADATA_FILE}"}:
        return False
    return f'"{exports.KEY}":'.encode() in (folder / "data" / METADATA_FILE).read_bytes()


def _episode_arrays(batch: EpisodeBatch, observed: Space, acted: Space) -> Iterator[dict[str, np.ndarray]]:
    finals = final_observations(batch)
    for index, (length, own) in enumerate(zip(batch.lengths, exports.provenance_tags(batch), strict=True)):
        rows, is_last = slice(*batch.offsets[index : index + 2]), np.arange(length) == length - 1
        seen = stack([take(batch.observations, rows), take(finals, slice(index, index + 1))])
        arrays = {
            **_named("observations", observed, nest(observed, seen)),
            **_named("actions", acted, nest(acted, take(batch.actions or {}, rows))),
            "rewards": np.zeros(length) if batch.rewards is None else batch.rewards[rows],
            "terminations": is_last & batch.terminated[index],
            "truncations": is_last & (batch.truncated[index] or not batch.terminated[index]),
            **_infos(take(batch.infos, rows)),
        }
        if not batch.has_final_observation[index]:
            arrays[f"{exports.KEY}/unknown_final"] = np.array(True)
        if not (batch.terminated[index] or batch.truncated[index]):
            arrays[f"{exports.KEY}/unmarked_end"] = np.array(True)
        if own:
            arrays[f"{exports.KEY}/{exports.PROVENANCE_KEY}"] = exports.encode_tags(own)
        yield arrays


def _named(name: str, space: Space, value: Any) -> dict[str, np.ndarray]:
    if isinstance(space, Dict):
        if unusable := [key for key in space.members if "/" in key or key in ("", ".")]:
            raise DataError(f"Minari cannot store the key {unusable[0]!r}. Export as parquet instead.")
        parts = [_named(f"{name}/{key}", member, value[key]) for key, member in space.members.items()]
    elif isinstance(space, Tuple):
        parts = [_named(f"{name}/_index_{at}", member, value[at]) for at, member in enumerate(space.members)]
    else:
        return {name: value}
    return {path: array for part in parts for path, array in part.items()}


def _infos(infos: Columns) -> dict[str, np.ndarray]:
    """Minari's first row is the reset's info, which the lake does not keep; the first step's stands in."""
    arrays = {}
    for name, info in infos.items():
        if (present := present_rows(info)).any():
            filled = hdf5.storable(info)
            arrays[f"infos/{name}"] = filled[np.r_[0, : len(filled)]]
            if not present.all():
                arrays[f"{exports.KEY}/has_info/{name}"] = present
    return arrays


def _write_episode(file: h5py.File, number: int, arrays: dict[str, np.ndarray], seed: int | None) -> None:
    group = file.create_group(f"episode_{number}")
    group.attrs.update(id=number, total_steps=len(arrays["rewards"]))
    if seed is not None:
        group.attrs["seed"] = seed
    for name, values in arrays.items():
        group.create_dataset(name, data=values)


def _metadata(dataset: Dataset, action_space: Space) -> dict[str, Any]:
    schema = dataset.schema
    name = re.sub(r"[^-\w]", "_", dataset.name)
    metadata: dict[str, Any] = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "description": f"Exported from {dataset.ref}.",
        "total_episodes": len(dataset),
        "total_steps": dataset.steps,
        "minari_version": _MINARI_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": json.dumps(_serialised(schema.observation_space)),
        "action_space": json.dumps(_serialised(action_space)),
        exports.KEY: exports.encode_schema(schema),
    }
    if schema.env is not None:
        metadata["env_spec"] = json.dumps(_env_spec(schema.env))
    if schema.references is not None:
        metadata |= {"ref_min_score": schema.references.random, "ref_max_score": schema.references.expert}
    return metadata


def _env_spec(env: EnvSpec) -> dict[str, Any]:
    registered = gymnasium.registry.get(env.id)
    importable = registered if registered and isinstance(registered.entry_point, str) else None
    return {
        "id": env.id,
        "entry_point": importable and importable.entry_point,
        "kwargs": env.kwargs,
        "max_episode_steps": env.time_limit,
        "additional_wrappers": [],
    }


def _serialised(space: Space) -> dict[str, Any]:
    match space:
        case Dict():
            members = {key: _serialised(member) for key, member in space.members.items()}
            return {"type": "Dict", "subspaces": members}
        case Tuple():
            return {"type": "Tuple", "subspaces": [_serialised(member) for member in space.members]}
        case Discrete():
            return {"type": "Discrete", "dtype": "int64", "n": space.n, "start": space.start}
        case MultiBinary():
            return {"type": "MultiBinary", "n": space.shape[0] if len(space.shape) == 1 else space.shape}
        case MultiDiscrete():
            nvec, start = (np.reshape(values, space.shape).tolist() for values in (space.nvec, space.start))
            return {"type": "MultiDiscrete", "dtype": space.dtype, "nvec": nvec, "start": start}
    low, high = (_in_dtype(bound, np.dtype(space.dtype)) for bound in space.bounds())
    return {"type": "Box", "dtype": space.dtype, "shape": space.shape, "low": low, "high": high}


def _in_dtype(bound: np.ndarray, dtype: np.dtype) -> Any:
    """Minari casts bounds to the Box's dtype, and an integer cannot be infinite."""
    if dtype.kind == "f":
        return bound.tolist()
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    whole = [int(min(max(value, least), most)) for value in bound.ravel().tolist()]
    return np.array(whole, dtype).reshape(bound.shape).tolist()
