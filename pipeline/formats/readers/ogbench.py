"""OGBench's npz: `terminals` marks each episode's last row, which only holds its final observation."""

import re
from collections.abc import Iterator

from ...core.episodes import EpisodeBatch
from ..base import Request, Source
from ..containers import npy
from ..named_arrays import NamedArrays, to_batches

_STEPS, _STATES = {"observations", "actions", "terminals"}, {"qpos", "qvel", "button_states"}


def detect(source: Source) -> bool:
    names = npy.npz_names(source)
    is_named_so = re.search(r"-(navigate|stitch|explore|play|noisy)-(\w+-)?v\d", source.file_name)
    return names - _STATES == _STEPS and bool(names & _STATES or is_named_so)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with npy.open_npz(source.path) as stored:
        arrays = {name: stored[name] for name in ("observations", "actions")}
        arrays |= dict.fromkeys(("is_last", "truncated"), stored["terminals"])  # no run ends by failing
        arrays["infos"] = {name: stored[name] for name in _STATES if name in stored}
        yield from to_batches([NamedArrays(arrays, source)], request)
