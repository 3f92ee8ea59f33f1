"""D4RL: flat arrays in HDF5, or under the same names in an npz file."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import h5py

from ...core.episodes import EpisodeBatch
from ...core.schema import Schema
from .. import d4rl_catalogue, exports
from ..arrays import (
    flags,
    members,
    next_tensors,
    optional,
    required,
    row_count,
    step_infos,
    tensors,
    unescaped,
    vector,
)
from ..base import Notes, Request, Source
from ..containers import archives, hdf5
from ..episodes import FlatSteps, cut

_TERMINALS = ("terminals", "terminations", "dones")
_TIMEOUTS = ("timeouts", "truncations")
TAGS_OF_STEP = "mark_of_step"


def detect(source: Source) -> bool:
    in_hdf5 = hdf5.has(source, "observations", "actions") and not hdf5.has(source, "episode_terminals")
    return in_hdf5 or archives.npz_has(source, "observations", "actions")


def _open(source: Source) -> AbstractContextManager[Mapping[str, Any]]:
    return hdf5.open_file(source.path) if h5py.is_hdf5(source.path) else archives.open_npz(source.path)


def declared_schema(source: Source, notes: Notes) -> Schema | None:
    if not hdf5.has(source, exports.KEY):
        return None
    with hdf5.open_file(source.path) as root:
        return exports.decode_schema(required(root[exports.KEY], "schema").item(), source)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with _open(source) as arrays:
        steps = flat_steps(arrays, source, request)
        if schema := declared_schema(source, request.notes):
            steps = _as_exported(steps, arrays[exports.KEY], schema)
        yield from cut(steps, source, request.notes)


def flat_steps(arrays: Mapping[str, Any], source: Source, request: Request) -> FlatSteps:
    observations = tensors(required(arrays, "observations"), "observations")
    rows = row_count(observations)
    terminals = flags(required(arrays, *_TERMINALS), "terminals", rows)
    timeouts = optional(arrays, *_TIMEOUTS)
    truncated = flags(timeouts, "timeouts", rows)
    infos = step_infos(arrays.get("infos", {}), rows, request.notes)
    return FlatSteps(
        observations=observations,
        actions=tensors(required(arrays, "actions"), "actions", rows),
        rewards=vector(required(arrays, "rewards"), "rewards", rows),
        ends=terminals | truncated,
        terminated=terminals,
        truncated=truncated,
        next_observations=next_tensors(arrays.get("next_observations"), observations),
        infos=infos,
        time_limit=_time_limit(source, request) if timeouts is None else None,
    )


def _time_limit(source: Source, request: Request) -> int | None:
    known = d4rl_catalogue.recognise([source])
    limit = request.usual_time_limit or (known.time_limit if known else None)
    if limit is None:
        request.notes.say(
            "There is no `timeouts` array. If episodes also end at a time limit, give it with --env or "
            "--time-limit; otherwise they run into each other."
        )
    return limit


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
        actions=unescaped(steps.actions),
        rewards=steps.rewards if schema.reward_dtype else None,
        truncated=steps.truncated & ~flags(extras["unmarked_ends"], "unmarked_ends", rows),
        unknown_next=flags(extras["unknown_next"], "unknown_next", rows),
        info_presence=unescaped(members(extras.get("has_info", {}), "has_info")),
    )
