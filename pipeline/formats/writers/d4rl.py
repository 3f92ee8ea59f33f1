"""A dataset as D4RL's flat arrays in one HDF5 file."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...core.spaces import label
from ...lake import Dataset
from ...lake.storage.blocks import present_rows
from ...lake.storage.shards import on_last_steps
from .. import exports
from ..base import Notes
from ..containers import hdf5
from ..exports import next_observations
from ..readers.d4rl import TAGS_OF_STEP


def write(dataset: "Dataset", path: Path, notes: Notes) -> None:
    if dataset.schema.action_space is None:
        raise DataError(f"D4RL's format needs actions, and {dataset.ref} has none. Export it as parquet.")
    if dataset.schema.reward_dtype is None:
        notes.say("The dataset has no rewards and D4RL's format needs them, so `rewards` is all zeros.")
    with_next = dataset.table()["has_final_observation"].any()
    with h5py.File(path, "w") as file:
        file[f"{exports.KEY}/schema"] = np.bytes_(exports.encode_schema(dataset.schema).encode())
        kinds: dict[tuple[Any, ...], int] = {}
        start, kind_of_episode = 0, []
        for batch in dataset.batches():
            kind_of_episode += [
                kinds.setdefault(tuple(own.items()), len(kinds)) for own in exports.provenance_tags(batch)
            ]
            for name, values in _exported_arrays(batch, with_next, notes).items():
                _write_rows(file, name, hdf5.storable(values), start, dataset.steps)
            start += int(batch.lengths.sum())
        if any(kinds):
            file[f"{exports.KEY}/{exports.PROVENANCE_KEY}"] = exports.encode_tags(list(map(dict, kinds)))
            by_step = np.repeat(kind_of_episode, dataset.table()["length"].to_numpy())
            _write_rows(file, f"{exports.KEY}/{TAGS_OF_STEP}", by_step, 0, dataset.steps)


def _exported_arrays(batch: EpisodeBatch, with_next: bool, notes: Notes) -> dict[str, np.ndarray]:
    unmarked, unknown = ~(batch.terminated | batch.truncated), ~batch.has_final_observation
    notes.count("unmarked ends written as time-outs", unmarked.sum())
    arrays = {
        "rewards": np.zeros(batch.offsets[-1], np.float32) if batch.rewards is None else batch.rewards,
        "terminals": on_last_steps(batch.terminated, batch.offsets),
        "timeouts": on_last_steps(batch.truncated | unmarked, batch.offsets),
        f"{exports.KEY}/unmarked_ends": on_last_steps(unmarked, batch.offsets),
        f"{exports.KEY}/unknown_next": on_last_steps(unknown, batch.offsets),
    }
    groups = {"observations": batch.observations, "actions": batch.actions or {}, "infos": batch.infos}
    groups[f"{exports.KEY}/has_info"] = {name: present_rows(info) for name, info in batch.infos.items()}
    if with_next:
        notes.count(exports.REPEATED, unknown.sum())
        groups["next_observations"] = next_observations(batch)
    return arrays | {label(name, at): rows for name, group in groups.items() for at, rows in group.items()}


def _write_rows(file: h5py.File, name: str, values: np.ndarray, start: int, steps: int) -> None:
    if name not in file:
        compression = "gzip" if name.startswith(exports.KEY) else None
        file.create_dataset(name, (steps, *values.shape[1:]), values.dtype, compression=compression)
    file[name][start : start + len(values)] = values
