"""A version as a PyTorch dataset of transitions or of windows, which gathers a whole batch at once."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # where `default_collate`'s docs point

from ...core.episodes import offsets_of
from ...core.errors import ConfigError, DataError
from ...core.spaces import nest
from ..storage.blocks import row_bytes, step_layout
from ..versions.contents import Contents
from .decoding import decode

MAX_WINDOW_BYTES = 2**30

Fields = dict[str, Any]


@dataclass(frozen=True)
class _ArrayFile:
    """Rows read from a file on demand. Unlike a mapping, it pickles small and keeps no page resident."""

    path: str
    dtype: np.dtype
    shape: tuple[int, ...]

    def runs(self, starts: np.ndarray, length: int) -> np.ndarray:
        row = self.dtype.itemsize * math.prod(self.shape[1:])
        size, descriptor = row * length, os.open(self.path, os.O_RDONLY)
        try:
            runs = [os.pread(descriptor, size, offset) for offset in (starts * row).tolist()]
        finally:
            os.close(descriptor)
        if starts.max() + length > self.shape[0]:
            runs = [run.ljust(size, b"\0") for run in runs]
        return np.ndarray((len(starts), length, *self.shape[1:]), self.dtype, bytearray().join(runs))


class TorchDataset(Dataset[Fields]):
    """What `Dataset.torch` returns. An item is a dict of tensors; floats are float32."""

    def __init__(
        self, contents: Contents, window: int | None, pad: bool, data_budget: float, cache_dir: Path | None
    ) -> None:
        schema, members = contents.schema, contents.ordered
        most = MAX_WINDOW_BYTES // row_bytes(step_layout(schema))
        if window is not None and not 1 <= window <= most:
            raise ConfigError(f"A window of {contents.name!r} has from 1 to {most:,} steps, got {window:,}.")
        if cache_dir is None:
            cache_dir = Path(tempfile.mkdtemp(prefix="replaylake-"))
            weakref.finalize(self, _remove_if_owner, cache_dir, os.getpid())
        data = decode(contents, data_budget, cache_dir)
        self.window, self._schema = window, schema
        self._offsets, self._steps = data.offsets, data.steps
        self._terminated, self._truncated = data.terminated, members["truncated"].to_numpy(writable=True)
        if window is None:
            items = data.lengths - ~(data.terminated | data.has_final_observation)
        else:
            items = data.lengths if pad else np.maximum(data.lengths - window + 1, 1)
        self._item_offsets = offsets_of(items)
        if not len(self):
            raise DataError(
                f"No step of {contents.name!r} has a next observation. Use window=1 to get them all."
            )
        self._scalars = {} if data.rewards is None else {"rewards": data.rewards.astype(np.float32)}
        if window and self._scalars:
            self._scalars["returns_to_go"] = data.returns_to_go().astype(np.float32)
        arrays = {("observations", path): rows for path, rows in data.observations.items()}
        arrays |= {("actions", path): rows for path, rows in (data.actions or {}).items()}
        self._arrays = _within(arrays, data_budget - sum(rows.nbytes for rows in self._scalars.values()))

    def __len__(self) -> int:
        return int(self._item_offsets[-1])

    def __getitem__(self, index: int) -> Fields:
        return dict(self.__getitems__([index])[0])

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Fields]:
        """Gather the items of one batch. A DataLoader calls this in place of `__getitem__`."""
        items = np.asarray(indices, np.int64)
        if min(indices) < -(size := len(self)) or max(indices) >= size:
            raise IndexError(f"The dataset has {size:,} items.")
        items = items % size
        episodes = self._item_offsets[1:].searchsorted(items, "right")
        steps = items - self._item_offsets[episodes]
        return _Gathered(
            self._windows(episodes, steps) if self.window else self._rows(episodes, steps), len(items)
        )

    def _rows(self, episodes: np.ndarray, steps: np.ndarray) -> Fields:
        rows = self._offsets[episodes] + steps
        is_last = rows + 1 == self._offsets[episodes + 1]
        following = np.where(is_last, self._steps + episodes, rows + 1)
        fields = self._nested({key: _runs(array, rows, 1)[:, 0] for key, array in self._arrays.items()})
        later = {
            key: _runs(array, following, 1)[:, 0]
            for key, array in self._arrays.items()
            if key[0] != "actions"
        }
        fields["next_observations"] = self._nested(later)["observations"]
        scalars = {name: values[rows] for name, values in self._scalars.items()}
        return fields | _tensors(scalars | self._ends(is_last, episodes))

    def _windows(self, episodes: np.ndarray, steps: np.ndarray) -> Fields:
        assert self.window
        starts, ends, within = (
            self._offsets[episodes] + steps,
            self._offsets[episodes + 1],
            np.arange(self.window),
        )
        rows = starts[:, None] + within
        mask = rows < ends[:, None]
        arrays = {key: _runs(array, starts, self.window) for key, array in self._arrays.items()}
        scalars = {name: values.take(rows, mode="clip") for name, values in self._scalars.items()}
        scalars["timesteps"] = steps[:, None] + within
        if not mask.all():
            for values in (*arrays.values(), *scalars.values()):
                values[~mask] = 0
        scalars |= self._ends(rows + 1 == ends[:, None], episodes[:, None]) | {"mask": mask}
        return self._nested(arrays) | _tensors(scalars)

    def _ends(self, is_last: np.ndarray, episodes: np.ndarray) -> dict[str, np.ndarray]:
        flags = {"terminations": self._terminated, "truncations": self._truncated}
        return {name: is_last & values[episodes] for name, values in flags.items()}

    def _nested(self, arrays: dict[tuple[str, str], np.ndarray]) -> Fields:
        spaces = {"observations": self._schema.observation_space, "actions": self._schema.action_space}
        fields = {}
        for field, space in spaces.items():
            if space and (own := {path: rows for (name, path), rows in arrays.items() if name == field}):
                fields[field] = nest(space, _tensors(own))
        return fields


def _within(arrays: dict[Any, np.ndarray], budget: float) -> dict[Any, np.ndarray | _ArrayFile]:
    """Of the arrays that were decoded to files, hold the smallest in memory, as far as the budget goes."""
    held: dict[Any, np.ndarray | _ArrayFile] = {}
    for key, rows in sorted(arrays.items(), key=lambda pair: pair[1].nbytes):
        budget -= rows.nbytes
        if not isinstance(rows, np.memmap):
            held[key] = rows
        elif budget >= 0:
            held[key] = np.fromfile(str(rows.filename), rows.dtype).reshape(rows.shape)
        else:
            held[key] = _ArrayFile(str(rows.filename), rows.dtype, rows.shape)
    return held


def _runs(array: np.ndarray | _ArrayFile, starts: np.ndarray, length: int) -> np.ndarray:
    if isinstance(array, _ArrayFile):
        return array.runs(starts, length)
    return array.take(starts[:, None] + np.arange(length), axis=0, mode="clip")


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {
        name: torch.from_numpy(rows.astype(np.float32, copy=False) if rows.dtype.kind == "f" else rows)
        for name, rows in arrays.items()
    }


def _remove_if_owner(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


class _Item(dict[str, Any]):
    """One item of a gathered batch. Its type tells `default_collate` that the stacking is done."""


@dataclass(frozen=True)
class _Gathered(Sequence[Fields]):
    """A batch that is already stacked, and looks like a list of items to a user's own `collate_fn`."""

    fields: Fields
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(self.size)[index]]
        return _Item(_pick(self.fields, index))


def _pick(value: Any, index: int) -> Any:
    if isinstance(value, dict):
        return {key: _pick(member, index) for key, member in value.items()}
    return tuple(_pick(member, index) for member in value) if isinstance(value, tuple) else value[index]


def _collate(items: Sequence[Fields], **_: object) -> Fields:
    return items.fields if isinstance(items, _Gathered) else default_collate([dict(item) for item in items])


default_collate_fn_map[_Item] = _collate
