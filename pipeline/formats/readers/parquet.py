"""Our own flat Parquet export, which imports as the same episodes."""

import json
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from ...core.episodes import EpisodeBatch
from ...core.schema import Schema
from ...core.spaces import Columns, Space, label, leaves
from .. import exports
from ..arrays import mask_absent
from ..base import Notes, Request, Source
from ..containers import arrow
from ..errors import MalformedError

INFO = "info/"


def detect(source: Source) -> bool:
    schema = arrow.parquet_schema(source)
    return exports.KEY.encode() in (schema.metadata or {}) and "has_next_observation" in schema.names


def declared_schema(source: Source, notes: Notes) -> Schema:
    return exports.decode_schema(arrow.parquet_schema(source).metadata[exports.KEY.encode()], source)


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    schema = declared_schema(source, request.notes)
    for table, offsets in arrow.whole_runs(arrow.parquet_pieces(source.path), "episode"):
        _check_steps(table, offsets)
        labels = table.select(["task", "behaviour"]).take(offsets[:-1]).to_pylist()
        for _, run in groupby(range(len(labels)), labels.__getitem__):
            episodes = list(run)
            bounds = offsets[episodes[0] : episodes[-1] + 2]
            yield _batch(table.slice(bounds[0], bounds[-1] - bounds[0]), bounds - bounds[0], schema, source)


def _check_steps(table: pa.Table, offsets: np.ndarray) -> None:
    expected = np.arange(len(table)) - np.repeat(offsets[:-1], np.diff(offsets))
    if (wrong := np.flatnonzero(table["step"].to_numpy() != expected)).size:
        episode = table["episode"][int(wrong[0])]
        raise MalformedError(f"the steps of episode {episode} are out of order, or some are missing.")


def _batch(table: pa.Table, offsets: np.ndarray, schema: Schema, source: Source) -> EpisodeBatch:
    last = table.take(offsets[1:] - 1)
    return EpisodeBatch(
        lengths=np.diff(offsets),
        observations=_tensors(table, "observation", schema.observation_space),
        actions=_tensors(table, "action", schema.action_space) if schema.action_space else None,
        rewards=arrow.values(table["reward"], "reward") if schema.reward_dtype else None,
        terminated=arrow.values(last["terminated"], "terminated"),
        truncated=arrow.values(last["truncated"], "truncated"),
        final_observations=_tensors(last, "next_observation", schema.observation_space),
        has_final_observation=arrow.values(last["has_next_observation"], "has_next_observation"),
        origins=[str(origin) for origin in last["origin"].to_pylist()],
        infos=_infos(table),
        seeds=last["seed"].to_pylist(),
        tags=[dict(json.loads(tags)) for tags in last["tags"].to_pylist()],
        task=last["task"][0].as_py(),
        behaviour=last["behaviour"][0].as_py(),
        source=source.file_name,
    )


def _tensors(table: pa.Table, field: str, space: Space) -> Columns:
    names = {path: label(field, path) for path in leaves(space)}
    return {
        path: arrow.values(table[names[path]], names[path]).reshape(len(table), *leaf.shape)
        for path, leaf in leaves(space).items()
    }


def _infos(table: pa.Table) -> Columns:
    infos, presence = {}, {}
    for field in table.schema:
        name, column = field.name.removeprefix(INFO), table[field.name]
        if field.name.startswith(INFO) and column.null_count < len(column):
            given = arrow.values(column.drop_null(), field.name)
            shape = json.loads(field.metadata[b"shape"]) if field.metadata else given.shape[1:]
            presence[name] = column.is_valid().to_numpy()
            infos[name] = np.zeros((len(table), *shape), given.dtype)
            infos[name][presence[name]] = given.reshape(len(given), *shape)
    return mask_absent(infos, presence)
