"""D4RL's names in HDF5 or npz, and our own export under them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core.episodes import EpisodeBatch
from ...core.schema import Schema
from .. import exports
from ..arrays import flags, members, required, unescaped, vector
from ..base import Notes, Request, Source
from ..containers import hdf5, npy
from ..episodes import FlatSteps, cut
from ..named_arrays import NamedArrays, flat_steps
from . import arrays

TAGS_OF_STEP = "mark_of_step"


def detect(source: Source) -> bool:
    in_hdf5 = hdf5.has(source, "observations", "actions") and not hdf5.has(source, "episode_terminals")
    return in_hdf5 or npy.npz_names(source) >= {"observations", "actions"}


def declared_schema(source: Source, notes: Notes) -> Schema | None:
    if not hdf5.has(source, exports.KEY):
        return None
    with hdf5.open_file(source.path) as root:
        return exports.decode_schema(required(root[exports.KEY], "schema").item(), source)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    if not (schema := declared_schema(source, request.notes)):
        yield from arrays.read_file(source, request)
        return
    with hdf5.open_file(source.path) as root:
        steps = flat_steps(NamedArrays(root, source), request)
        yield from cut(_as_exported(steps, root[exports.KEY], schema), source, request.notes)


def _as_exported(steps: FlatSteps, extras: Mapping[str, Any], schema: Schema) -> FlatSteps:
    """Take back what our export had to make up."""
    rows = len(steps.ends)
    if kinds := exports.decode_tags(extras):
        kind_of_row = vector(required(extras, TAGS_OF_STEP), TAGS_OF_STEP, rows)
        steps = replace(steps, tags=lambda last_rows: [dict(kinds[int(at)]) for at in kind_of_row[last_rows]])
    return replace(
        steps,
        observations=unescaped(steps.observations),  # their names were escaped when written
        next_observations=steps.next_observations and unescaped(steps.next_observations),
        actions=unescaped(steps.actions or {}),
        rewards=steps.rewards if schema.reward_dtype else None,
        truncated=steps.truncated & ~flags(extras["unmarked_ends"], "unmarked_ends", rows),
        unknown_next=flags(extras["unknown_next"], "unknown_next", rows),
        info_presence=unescaped(members(extras.get("has_info", {}), "has_info")),
    )
