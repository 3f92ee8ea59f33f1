"""d3rlpy's HDF5 files: flat arrays in 1.x, arrays per episode in 2.x. Neither keeps final observations."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from ...core.episodes import EpisodeBatch
from ..arrays import flags, required, row_count, take, tensors, vector
from ..base import Request, Source
from ..containers import hdf5
from ..containers.hdf5 import Hdf5Group
from ..episodes import FileEpisode, FlatSteps, batched, cut
from ..errors import errors_at


def detect(source: Source) -> bool:
    marks = (["episode_terminals"], ["discrete_action"], ["columns", "num_episodes"])
    return any(hdf5.has(source, *names) for names in marks)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        if "num_episodes" in root:
            episodes = (_episode(root, source, index) for index in range(root["num_episodes"].item()))
            yield from batched(episodes, request.notes)
            return
        if "version" not in root:
            request.notes.say(
                "The file has no version, so d3rlpy before 1.0 wrote it. Those releases expected a step's "
                "reward on the following row; the rewards were not shifted."
            )
        yield from cut(_flat_steps(root), source, request.notes)


def _flat_steps(root: Hdf5Group) -> FlatSteps:
    observations = tensors(required(root, "observations"), "observations")
    rows = row_count(observations)
    terminals = flags(required(root, "terminals"), "terminals", rows)
    # Only these ends count: `terminals` can be set on the row before an end as well.
    ends = flags(required(root, "episode_terminals", "terminals"), "episode_terminals", rows)
    return FlatSteps(
        observations=observations,
        actions=tensors(required(root, "actions"), "actions", rows),
        rewards=vector(required(root, "rewards"), "rewards", rows),
        ends=ends,
        terminated=terminals,
        truncated=ends & ~terminals,
    )


def _episode(root: Hdf5Group, source: Source, index: int) -> FileEpisode:
    with errors_at(f"{source.name}, episode {index}"):
        observations = tensors(_field(root, f"observations_{index}"), "observations")
        rows = row_count(observations)
        terminated = bool(required(root, f"terminated_{index}").item())
        return FileEpisode(
            source=source,
            position=index,
            observations=take(observations, slice(None)),
            actions=take(tensors(_field(root, f"actions_{index}"), "actions", rows), slice(None)),
            rewards=vector(required(root, f"rewards_{index}"), "rewards", rows),
            terminated=terminated,
            truncated=not terminated,
        )


def _field(root: Hdf5Group, name: str) -> Any:
    """A tuple is split into `name_0`, `name_1` and so on."""
    parts = takewhile(root.__contains__, (f"{name}_{index}" for index in count()))
    return tuple(root[part] for part in parts) or required(root, name)
