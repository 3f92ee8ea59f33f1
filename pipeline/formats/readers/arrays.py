"""Named arrays in any container and layout, as NeoRL, Tianshou, DI-engine and people's scripts save them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from ...core.episodes import EpisodeBatch
from ..base import Request, Source
from ..containers import npy
from ..containers.nested import first_records, holds_arrays, open_nested
from ..errors import ExpansionLimit, MalformedError
from ..layouts import are_steps, find_runs, groups, named
from ..logs.spec import LogSpec
from ..named_arrays import to_batches
from ..roles import array_roles


def detect(source: Source) -> bool:
    """Say whether the usual names are there. JSON or Parquet with a record for each step is a log."""
    if source.is_folder:
        return _has_steps(npy.NpyFolder(source.path, drop_prefix=True))
    if _has_steps(dict.fromkeys(npy.npz_names(source))):
        return True
    if holds_arrays(source):
        with suppress(MalformedError), open_nested(source) as content:  # it may be a model's checkpoint
            return any(_has_steps(arrays) for arrays, _ in groups(content, LogSpec(), ExpansionLimit()))
        return False
    if (records := first_records(source)) is None:
        return True
    found = [arrays for each in records for arrays, _ in islice(groups(each, LogSpec(), ExpansionLimit()), 1)]
    if not (found and _has_steps(found[0])):
        return False
    with suppress(MalformedError):
        return not are_steps(found, LogSpec())
    return len(records) == 1  # it has ragged episodes. Among several, the log's reader skips a bad record.


def _has_steps(arrays: Mapping[str, object]) -> bool:
    return {"observation", "action"} <= array_roles(tuple(map(str, arrays))).keys()


def draft_spec(request: Request) -> str:
    from ..logs.draft import suggest_for_arrays  # it imports Polars

    with open_nested(source := request.sources[0]) as content:
        found = next(groups(content, request.spec, ExpansionLimit(source.size)), None)
        return suggest_for_arrays(found[0] if found else named(content), source.name)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with open_nested(source) as content:
        yield from to_batches(find_runs(content, source, request), request)
