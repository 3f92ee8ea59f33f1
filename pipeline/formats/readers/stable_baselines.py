"""Stable Baselines' expert npz: flat arrays with the first row of each episode marked."""

from collections.abc import Iterator

import numpy as np

from ...core.episodes import EpisodeBatch
from ..arrays import flags, required, row_count, tensors, vector
from ..base import Request, Source
from ..containers import archives
from ..episodes import FlatSteps, cut
from ..errors import MalformedError


def detect(source: Source) -> bool:
    return archives.npz_has(source, "obs", "episode_starts")


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with archives.open_npz(source.path) as arrays:
        if arrays["obs"].dtype.kind in "SU":
            raise MalformedError(
                "`obs` holds the paths of images, and paths inside files are never followed."
            )
        observations = tensors(arrays["obs"], "obs")
        rows = row_count(observations)
        starts = flags(arrays["episode_starts"], "episode_starts", rows)
        steps = FlatSteps(
            observations=observations,
            actions=tensors(required(arrays, "actions"), "actions", rows),
            rewards=vector(required(arrays, "rewards"), "rewards", rows),
            ends=np.append(starts, True)[1:],
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
        )
        yield from cut(steps, source, request.notes)
