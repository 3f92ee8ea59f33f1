"""RLlib's offline data: JSON lines of sample batches or of single steps, and Parquet tables or episodes.

A line or file is only a fragment: episodes interleave and run on across them.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ...core.spaces import Columns
from .. import arrays
from ..assembly import assemble
from ..base import Notes, Reading, Request, Source
from ..containers import arrow, pickles
from ..containers.rllib_episodes import holds_episodes, sample_batches
from ..errors import MalformedError, errors_at
from ..named_arrays import NamedArrays, to_batches

_FIRST_LINE_BYTES = 64 << 20
_LINES_AT_ONCE = 4096
_PACKED = ("obs", "new_obs", "actions")
_AGENT = ("module_id", "agent_id", "agent_index")
_ENDS = ("terminateds", "dones", "truncateds")
_BOOKKEEPING = ("type", "t", "eps_id", "unroll_id", "prev_actions", "prev_rewards")
_NOT_INFOS = {*_PACKED, *_AGENT, *_ENDS, *_BOOKKEEPING, "rewards"}


def detect(source: Source) -> bool:
    if names := set((schema := arrow.parquet_schema(source)).names):
        return holds_episodes(schema) or ({"obs", "actions"} <= names and bool(names & {"eps_id", "new_obs"}))
    if source.first_bytes(1) != b"{":
        return False
    with source.path.open("rb") as file:
        line = file.readline(_FIRST_LINE_BYTES)
    return b'"obs"' in line and b'"actions"' in line and (b'"eps_id"' in line or b'"new_obs"' in line)


def read(request: Request) -> Reading:
    return assemble(request, [lambda request: to_batches(_episodes(request), request)])


@dataclass(frozen=True)
class _Rows:
    """Steps as groups of columns, so that all can be sliced and joined alike."""

    groups: dict[str, Columns]

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)({name: arrays.take(group, rows) for name, group in self.groups.items()})

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Keeps the columns that all parts have."""
        joined = {}
        for name, group in parts[0].groups.items():
            shared = [path for path in group if all(path in part.groups[name] for part in parts)]
            joined[name] = arrays.stack(
                [{path: part.groups[name][path] for path in shared} for part in parts]
            )
        return cls(joined)

    @property
    def steps(self) -> Columns:
        return self.groups["steps"]

    @property
    def done(self) -> np.ndarray:
        return self.steps["terminated"] | self.steps["truncated"]


def _episodes(request: Request) -> Iterator[NamedArrays]:
    """An episode is passed on once it is complete, so only unfinished ones stay in memory."""
    unfinished: dict[str, tuple[Source, list[_Rows]]] = {}
    positions = {source: count() for source in request.sources}

    def finish(key: str) -> Iterator[NamedArrays]:
        source, parts = unfinished.pop(key)
        with errors_at(f"{source.name}, episode {key}"):
            for rows in _unbroken_runs(_Rows.join(parts)):
                yield _episode(rows, source, next(positions[source]))

    for source in request.sources:
        for key, rows in _keyed_rows(source, request.notes):
            parts = unfinished.setdefault(key, (source, []))[1]
            parts.append(rows)
            if rows.done[-1] and _lacks_no_step(parts):
                yield from finish(key)
    for key in list(unfinished):
        yield from finish(key)


def _lacks_no_step(parts: list[_Rows]) -> bool:
    last = parts[-1].steps
    return "t" not in last or sum(len(part.done) for part in parts) > last["t"][-1]


def _unbroken_runs(rows: _Rows) -> Iterator[_Rows]:
    """In step order, and cut where steps are missing or an id was used again."""
    times = rows.steps.get("t")
    if times is not None and len(np.unique(times)) == len(times):
        rows = rows[np.argsort(times)]
    cuts = rows.done[:-1] | (np.diff(rows.steps["t"]) != 1 if times is not None else False)
    for start, stop in pairwise([0, *(np.flatnonzero(cuts) + 1), len(rows.done)]):
        yield rows[start:stop]


def _episode(rows: _Rows, source: Source, position: int) -> NamedArrays:
    named: dict[str, Any] = {name: arrays.Leaves(rows.groups[name]) for name in _PACKED if rows.groups[name]}
    named |= {name: values for name, values in rows.steps.items() if name != "t"}
    tags = {name: column[0].item() for name, column in rows.groups["agent"].items()}
    return NamedArrays(named | {"infos": rows.groups["infos"]}, source, position, tags=tags)


def _keyed_rows(source: Source, notes: Notes) -> Iterator[tuple[str, _Rows]]:
    """The rows of each episode and agent in each fragment."""
    for place, fragment in _fragments(source):
        with errors_at(place):
            rows = _checked(fragment, notes)
            keys = np.zeros(len(rows.done), str)
            for column in (*rows.groups["id"].values(), *rows.groups["agent"].values()):
                keys = keys + column.astype(str) + "/"
            names, firsts, sizes = np.unique(keys, return_index=True, return_counts=True)
            members = np.split(np.argsort(keys, kind="stable"), np.cumsum(sizes)[:-1])
        for index in np.argsort(firsts):
            yield names[index].rstrip("/"), rows[members[index]]


def _checked(fragment: dict[str, Any], notes: Notes) -> _Rows:
    packed = {name: _unpacked(fragment[name]) for name in _PACKED if name in fragment}
    observations = arrays.tensors(arrays.required(packed, "obs"), "obs")
    rows = arrays.row_count(observations)
    truncated = arrays.flags(fragment.get("truncateds"), "truncateds", rows)
    steps = {
        "reward": arrays.vector(arrays.required(fragment, "rewards"), "rewards", rows),
        "terminated": arrays.flags(arrays.optional(fragment, "terminateds", "dones"), "dones", rows),
        "truncated": truncated,
    }
    if "t" in fragment:
        steps["t"] = arrays.vector(fragment["t"], "t", rows)
    infos = arrays.step_infos(
        {name: fragment[name] for name in fragment if name not in _NOT_INFOS}, rows, notes
    )
    groups = {
        "obs": observations,
        "new_obs": arrays.tensors(packed["new_obs"], "new_obs", rows) if "new_obs" in packed else {},
        "actions": arrays.tensors(arrays.required(packed, "actions"), "actions", rows),
        "steps": steps,
        "id": _labels(fragment, ["eps_id"], rows),
        "agent": _labels(fragment, _AGENT, rows),
        "infos": {name.removeprefix("infos/"): column for name, column in infos.items()},
    }
    return _Rows(groups)


def _labels(fragment: dict[str, Any], names: Sequence[str], rows: int) -> Columns:
    """Numbers or text. Single-agent data leaves some of these empty."""
    columns, _ = arrays.per_step({name: fragment[name] for name in names if name in fragment}, rows)
    if "eps_id" in names and "eps_id" in fragment and not columns:
        raise MalformedError("eps_id must have one value per step.")
    return columns


def _unpacked(value: Any) -> Any:
    """Compressed values are a pickle in an LZ4 frame in base64: one for a whole column, or one per cell."""
    if isinstance(value, str):
        with pa.CompressedInputStream(pa.BufferReader(base64.b64decode(value)), "lz4") as stream:
            return pickles.loads(stream.read())
    if isinstance(value, list | np.ndarray) and len(value) and isinstance(value[0], str):
        return [_unpacked(str(cell)) for cell in value]
    return value


def _fragments(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    """Columns by name, with where they are in the file."""
    with errors_at(source.name):
        if not arrow.parquet_schema(source).names:
            yield from _from_records(_json_lines(source))
            return
        for piece in arrow.parquet_pieces(source.path):
            if holds_episodes(piece.schema):
                yield from ((source.name, batch) for batch in sample_batches(piece))
            elif pa.types.is_nested(piece.schema.field("rewards").type):
                yield from _from_records((source.name, row) for row in piece.to_pylist())
            else:
                core = {
                    name: arrow.values(piece[name], name) for name in _PACKED if name in piece.schema.names
                }
                yield source.name, arrow.usable_values(piece, piece.column_names) | core


def _json_lines(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    with source.path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                with errors_at(place := f"{source.name}, line {number}"):
                    record = dict(json.loads(line))
                yield place, record


def _from_records(records: Iterator[tuple[str, dict[str, Any]]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for is_single_step, run in groupby(records, lambda pair: np.isscalar(pair[1].get("rewards"))):
        if is_single_step:
            while steps := list(islice(run, _LINES_AT_ONCE)):
                place, first = steps[0]
                yield f"{place} on", {name: [step.get(name) for _, step in steps] for name in first}
        else:
            yield from ((place, batch) for place, record in run for batch in _policy_batches(record))


def _policy_batches(record: dict[str, Any]) -> list[dict[str, Any]]:
    if record.get("type") != "MultiAgentBatch":
        return [record]
    batches = record["policy_batches"].items()
    return [batch | {"module_id": [policy] * len(batch["rewards"])} for policy, batch in batches]
