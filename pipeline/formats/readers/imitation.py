"""The rollouts of the `imitation` library: a Hugging Face folder with a row per episode, or flat npz."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...core.episodes import EpisodeBatch
from ..base import Request, Source
from ..containers import arrow, npy
from ..layouts import find_runs
from ..named_arrays import to_batches

_READ = ("obs", "acts", "rews", "terminal")
_NO_TIME_OUTS = {"truncated": False}  # an episode that is not `terminal` is incomplete, not timed out


def detect(source: Source) -> bool:
    for path in sorted(source.path.glob("data-*.arrow"))[:1] if source.is_folder else ():
        with pa.OSFile(str(path)) as file:
            return {"obs", "acts"} <= set(pa.ipc.open_stream(file).schema.names)
    return npy.npz_names(source) >= {"obs", "acts", "indices"}


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    if source.is_folder:
        yield from to_batches(find_runs(_rows(source, request), source, request), request)
        return
    with npy.open_npz(source.path) as stored:
        if "infos" in stored:
            request.notes.say("`infos` was left out, as it holds pickled objects.")
        arrays = {name: stored[name] for name in _READ if name in stored} | _NO_TIME_OUTS
        arrays["episode_starts"] = [0, *stored["indices"][:]]
        yield from to_batches(find_runs(arrays, source, request), request)


def _rows(source: Source, request: Request) -> Iterator[dict[str, Any]]:
    for path in sorted(source.path.glob("data-*.arrow")):
        with pa.OSFile(str(path)) as file:
            for piece in pa.ipc.open_stream(file):
                piece.validate(full=True)
                if "infos" in piece.schema.names:
                    request.notes.say("`infos` was left out, as it holds pickled objects.")
                names = [name for name in _READ if name in piece.schema.names]
                for row in range(len(piece)):
                    yield {name: arrow.cell(piece[name], row, name) for name in names} | _NO_TIME_OUTS
