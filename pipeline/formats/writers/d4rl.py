"""A dataset as D4RL's flat arrays in one HDF5 file."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...core.errors import DataError
from ...core.spaces import label
from ...lake import Dataset
from ...lake.storage.blocks import present_rows
from .. import exports
from ..arrays import take
from ..base import Notes
from ..containers import hdf5
from ..readers.d4rl import TAGS_OF_STEP


def write(dataset: Dataset, path: Path, notes: Notes) -> None:
    if dataset.schema.action_space is None:
        raise DataError(f"D4RL's format needs actions, and {dataset.ref} has none. Export it as parquet.")
    if dataset.schema.reward_dtype is None:
        notes.say("The dataset has no rewards and D4RL's format needs them, so `rewards` is all zeros.")
    with_next = dataset.table()["has_final_observation"].any()
    with hdf5.create_file(path) as (file, check):
        file[f"{exports.KEY}/schema"] = np.bytes_(exports.encode_schema(dataset.schema).encode())
        kinds: dict[tuple[Any, ...], int] = {}
        start, kind_of_episode = 0, {}
        for window in exports.row_windows(dataset):
            for number, own in enumerate(exports.provenance_tags(window.batch), window.first_episode):
                kind_of_episode[number] = kinds.setdefault(tuple(own.items()), len(kinds))
            for name, values in _exported_arrays(window, with_next, notes).items():
                _write_rows(file, name, hdf5.storable(values), start, dataset.steps)
                check()
            start += len(window.step)
        if any(kinds):
            file[f"{exports.KEY}/{exports.PROVENANCE_KEY}"] = exports.encode_tags(list(map(dict, kinds)))
            by_step = np.repeat(list(kind_of_episode.values()), dataset.table()["length"].to_numpy())
            _write_rows(file, f"{exports.KEY}/{TAGS_OF_STEP}", by_step, 0, dataset.steps)


def _exported_arrays(window: exports.RowWindow, with_next: bool, notes: Notes) -> dict[str, np.ndarray]:
    batch, rows = window.batch, window.rows
    unmarked = window.on_last(~(batch.terminated | batch.truncated))
    unknown = window.on_last(~batch.has_final_observation)
    notes.count("unmarked ends written as time-outs", unmarked.sum())
    arrays = {
        "rewards": np.zeros(len(unknown), np.float32) if batch.rewards is None else batch.rewards[rows],
        "terminals": window.on_last(batch.terminated),
        "timeouts": window.on_last(batch.truncated) | unmarked,
        f"{exports.KEY}/unmarked_ends": unmarked,
        f"{exports.KEY}/unknown_next": unknown,
    }
    groups = {"observations": batch.observations, "actions": batch.actions or {}, "infos": batch.infos}
    groups = {name: take(group, rows) for name, group in groups.items()}
    groups[f"{exports.KEY}/has_info"] = {name: present_rows(info) for name, info in groups["infos"].items()}
    if with_next:
        notes.count(exports.REPEATED, unknown.sum())
        groups["next_observations"] = window.next_observations()
    return arrays | {
        label(name, at): values for name, group in groups.items() for at, values in group.items()
    }


def _write_rows(file: h5py.File, name: str, values: np.ndarray, start: int, steps: int) -> None:
    if name not in file:
        compression = "gzip" if name.startswith(exports.KEY) else None
        file.create_dataset(name, (steps, *values.shape[1:]), values.dtype, compression=compression)
    file[name][start : start + len(values)] = values
