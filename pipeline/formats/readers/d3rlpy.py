"""d3rlpy's HDF5 files: flat arrays in 1.x, arrays per episode in 2.x. Neither keeps final observations."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from ...core.episodes import EpisodeBatch
from ..arrays import flags, required
from ..base import Notes, Request, Source
from ..containers import hdf5
from ..named_arrays import NamedArrays, to_batches

CHANNELS = "first"
_STEPS = ("observations", "actions", "rewards")


def detect(source: Source) -> bool:
    marks = (["episode_terminals"], ["discrete_action"], ["columns", "num_episodes"])
    return any(hdf5.has(source, *names) for names in marks)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        yield from to_batches(_runs(root, source, request.notes), request)


def _runs(root: hdf5.Hdf5Group, source: Source, notes: Notes) -> Iterator[NamedArrays]:
    if "num_episodes" in root:
        for index in range(root["num_episodes"].item()):
            arrays = {name: _field(root, f"{name}_{index}") for name in (*_STEPS, "terminated")}
            yield NamedArrays(arrays, source, index)
        return
    if "version" not in root:
        notes.say(
            "The file has no version, so d3rlpy before 1.0 wrote it. Those releases expected a step's "
            "reward on the following row; the rewards were not shifted."
        )
    rows = required(root, "rewards").shape[0]
    terminals = flags(required(root, "terminals"), "terminals", rows)
    # Only these ends count: `terminals` can be set on the row before an end as well.
    ends = flags(required(root, "episode_terminals", "terminals"), "episode_terminals", rows)
    arrays = {name: required(root, name) for name in _STEPS}
    yield NamedArrays(arrays | {"terminated": ends & terminals, "truncated": ends & ~terminals}, source)


def _field(root: hdf5.Hdf5Group, name: str) -> Any:
    """A tuple is split into `name_0`, `name_1` and so on."""
    parts = takewhile(root.__contains__, (f"{name}_{index}" for index in count()))
    return tuple(root[part] for part in parts) or required(root, name)
