"""The npz rollouts of the `imitation` library: flat arrays with a final observation after each episode."""

from collections.abc import Iterator

import numpy as np

from ...core.episodes import EpisodeBatch
from ..arrays import flags, required, row_count, take, tensors, vector
from ..base import Request, Source
from ..containers import archives
from ..episodes import FileEpisode, batched
from ..errors import MalformedError


def detect(source: Source) -> bool:
    return archives.npz_has(source, "obs", "acts", "indices")


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with archives.open_npz(source.path) as arrays:
        if "infos" in arrays:
            request.notes.say("`infos` was left out, as it holds pickled objects.")
        yield from batched(_episodes(arrays, source), request.notes)


def _episodes(arrays: dict[str, np.ndarray], source: Source) -> Iterator[FileEpisode]:
    actions = tensors(arrays["acts"], "acts")
    rows = row_count(actions)
    offsets = np.concatenate([[0], vector(arrays["indices"], "indices"), [rows]]).astype(np.int64)
    if (np.diff(offsets) < 0).any():
        raise MalformedError(f"`indices` must rise from 0 to the {rows} steps.")
    count = len(offsets) - 1
    observations = tensors(arrays["obs"], "obs", rows + count)
    rewards = vector(arrays["rews"], "rews", rows) if "rews" in arrays else None
    complete = flags(required(arrays, "terminal"), "terminal", count)
    for index in range(count):
        start, stop = offsets[index : index + 2]
        # Each earlier episode's final observation shifts `obs` by a row.
        yield FileEpisode(
            source=source,
            position=index,
            observations=take(observations, slice(start + index, stop + index)),
            final_observation=take(observations, slice(stop + index, stop + index + 1)),
            actions=take(actions, slice(start, stop)),
            rewards=None if rewards is None else rewards[start:stop],
            terminated=complete[index],
        )
