"""The import formats by name, one module each. A module is imported only when it is asked for.

It has `detect(source)`, which says whether a file is in its format, and `read_file(source, request)`, which
yields the file's batches. It may add `declared_schema(source, notes)`. Where episodes span files, it has
`read(request)` in place of `read_file`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from ...core.episodes import EpisodeBatch
from ...core.errors import ConfigError, suggest
from ..base import Reading, Request, Source
from ..errors import errors_at

LOG = "log"

# In the order of detection. A log comes last, as almost any table could be one.
READERS = {
    "minari": "minari",
    "lerobot": "lerobot",
    "d3rlpy": "d3rlpy",
    "d4rl": "d4rl",
    "robomimic": "robomimic",
    "stable-baselines": "stable_baselines",
    "imitation": "imitation",
    "pickle": "pickles",
    "flat-parquet": "parquet",
    "rllib": "rllib",
    LOG: "log",
}

# Kinds of file, and the formats that come in them.
FILE_KINDS = {
    "hdf5": ("minari", "d3rlpy", "d4rl", "robomimic"),
    "npz": ("d4rl", "stable-baselines", "imitation"),
    "parquet": ("flat-parquet", "rllib", LOG),
    "jsonl": ("rllib", LOG),
    "csv": (LOG,),
    "xlsx": (LOG,),
}


def _module(name: str) -> ModuleType:
    return import_module(f".{READERS[name]}", __name__)


def candidates(name: str | None) -> Sequence[str]:
    """Return the formats that the user's choice of a format or kind of file leaves."""
    if name is None:
        return list(READERS)
    if name not in READERS and name not in FILE_KINDS:
        raise ConfigError(f"Unknown format {name!r}. {suggest(name, [*READERS, *FILE_KINDS])}")
    return FILE_KINDS.get(name, (name,))


def detect(source: Source, among: Sequence[str]) -> str | None:
    with errors_at(source.name):
        return next((name for name in among if _module(name).detect(source)), None)


def read(name: str, request: Request, normalised_actions: bool = False) -> Reading:
    """Read the request's files. A fault in them raises a `DataError`, here or while the batches are read."""
    from ..assembly import assemble_files, conform  # it imports the lake, which takes a while

    reader, (first, *others) = _module(name), request.sources
    place = f"{first.name} or one of the {len(others)} files after it" if others else first.name
    with errors_at(place):
        reading = reader.read(request) if hasattr(reader, "read") else assemble_files(request, reader)
        reading = conform(reading, request, normalised_actions)

    def batches() -> Iterator[EpisodeBatch]:
        with errors_at(place):
            yield from reading.batches

    return replace(reading, batches=batches())
