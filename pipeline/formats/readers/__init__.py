"""The import formats by name, one module each. A module is imported only when it is asked for.

It has `detect(source)`, which says whether a file is in its format, and `read_file(source, request)`, which
hands the file's named arrays to `to_batches`. It may add `declared_schema(source, notes)`, and `CHANNELS` if
its images are always channels "first". Where episodes span files, it has `read(request)` for `read_file`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from ...core.episodes import EpisodeBatch
from ...core.errors import ConfigError, suggest
from ..base import Reading, Request, Source
from ..errors import errors_at

LOG, ARRAYS = "log", "arrays"
ANY_LAYOUT = (ARRAYS, "d4rl", "pickle", "stable-baselines", "zarr")  # these have no rules of their own

# In the order of detection. A log comes last, as almost any table could be one.
READERS = {
    "minari": "minari",
    "lerobot": "lerobot",
    "rlds": "rlds",
    "zarr": "zarr",
    "aloha": "aloha",
    "maniskill": "maniskill",
    "libero": "libero",
    "d3rlpy": "d3rlpy",
    "ogbench": "ogbench",
    "dreamer": "dreamer",
    "d4rl": "d4rl",
    "robomimic": "robomimic",
    "stable-baselines": "stable_baselines",
    "imitation": "imitation",
    "pickle": "pickles",
    "flat-parquet": "parquet",
    "rllib": "rllib",
    ARRAYS: "arrays",
    LOG: "log",
}

# Kinds of file and other names, with the formats that they stand for.
FILE_KINDS = {
    "hdf5": ("minari", "aloha", "maniskill", "libero", "d3rlpy", "d4rl", "robomimic", ARRAYS),
    "npz": ("ogbench", "dreamer", "d4rl", "stable-baselines", "imitation", ARRAYS),
    "parquet": ("flat-parquet", "rllib", ARRAYS, LOG),
    "jsonl": ("rllib", ARRAYS, LOG),
    "json": ("rllib", ARRAYS, LOG),
    "csv": (LOG,),
    "xlsx": (LOG,),
    "d4rl": ("d4rl", ARRAYS),
    "robomimic": ("libero", "robomimic"),
    "pt": (ARRAYS,),
    "neorl": (ARRAYS,),
    "exorl": ("dreamer",),
}


def _module(name: str) -> ModuleType:
    return import_module(f".{READERS[name]}", __name__)


def candidates(name: str | None, has_spec: bool = False) -> Sequence[str]:
    """Return the formats that the user's choice leaves. With a spec, a table of any tool is a log."""
    if name is None or name in ("parquet", "jsonl", "json"):
        found = FILE_KINDS.get(name or "", READERS)
        return [each for each in found if not (has_spec and each in ("flat-parquet", "rllib"))]
    if name not in READERS and name not in FILE_KINDS:
        raise ConfigError(f"Unknown format {name!r}. {suggest(name, [*READERS, *FILE_KINDS])}")
    return FILE_KINDS.get(name, (name,))


def detect(source: Source, among: Sequence[str]) -> str | None:
    with errors_at(source.name):
        return next((name for name in among if _module(name).detect(source)), None)


def read(name: str, request: Request, normalised_actions: bool = False) -> Reading:
    """Read the request's files. A fault in them raises a `DataError`, here or while the batches are read."""
    from ...lake.query.checks import DataChecks  # importing the lake takes a while
    from ..assembly import assemble_files, conform

    reader, (first, *others) = _module(name), request.sources
    place = f"{first.name} or one of the {len(others)} files after it" if others else first.name
    if channels := getattr(reader, "CHANNELS", None) if request.spec.image_size else None:
        request = replace(request, spec=request.spec.model_copy(update={"channels": channels}))
    with errors_at(place):
        if hasattr(reader, "read"):
            reading = reader.read(request)
        else:
            reading = assemble_files(request, reader.read_file, getattr(reader, "declared_schema", None))
        reading = conform(reading, request, normalised_actions, getattr(reader, "CHANNELS", None))

    def batches() -> Iterator[EpisodeBatch]:
        checks = DataChecks(reading.schema)
        with errors_at(place):
            yield from checks.watching(reading.batches)
        for warning in checks.warnings():
            request.notes.say(warning)

    return replace(reading, batches=batches())
