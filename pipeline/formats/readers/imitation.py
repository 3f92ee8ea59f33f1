"""The npz rollouts of the `imitation` library: flat arrays with a final observation after each episode."""

from collections.abc import Iterator

from ...core.episodes import EpisodeBatch
from ..base import Request, Source
from ..containers import npy
from ..layouts import find_runs
from ..named_arrays import to_batches


def detect(source: Source) -> bool:
    return npy.npz_names(source) >= {"obs", "acts", "indices"}


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with npy.open_npz(source.path) as stored:
        if "infos" in stored:
            request.notes.say("`infos` was left out, as it holds pickled objects.")
        arrays = {name: stored[name] for name in ("obs", "acts", "rews", "terminal") if name in stored}
        # An episode that is not `terminal` is incomplete, not timed out.
        arrays |= {"episode_starts": [0, *stored["indices"][:]], "truncated": False}
        yield from to_batches(find_runs(arrays, source, request), request)
