"""LeRobot datasets, v2 and v3: Parquet tables with a row per frame, and videos beside them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.episodes import EpisodeBatch
from ...core.errors import suggest
from ...core.schema import Schema
from ...core.spaces import Box, Leaf, leaves
from .. import exports, spaces
from ..arrays import Leaves, flags
from ..assembly import assemble_files
from ..base import Notes, Reading, Request, Source
from ..containers import arrow
from ..errors import MalformedError, errors_at
from ..images import decode_images
from ..named_arrays import NamedArrays, to_batches
from ..roles import match
from .lerobot_videos import Videos

EXTRAS_FILE = f"{exports.KEY}.json"  # in the `meta` of our own export
_NOT_INFOS = {"episode_index", "frame_index", "index", "next.reward", "next.done", "next.truncated"}


def detect(source: Source) -> bool:
    info = source.path / "meta" / "info.json"
    return info.is_file() and b'"codebase_version"' in info.read_bytes()


def read(request: Request) -> Reading:
    reading = assemble_files(request, read_file, declared_schema)
    if request.head or request.env or _meta(request.sources[0], EXTRAS_FILE):
        return reading
    features, named = _meta(request.sources[0], "info.json")["features"], {}
    for field, lone in (("observation_space", "observation.state"), ("action_space", "action")):
        named[field] = spaces.mapped(
            getattr(reading.schema, field), partial(_with_joint_names, features, lone)
        )
    return replace(reading, schema=reading.schema.model_copy(update=named))


def _with_joint_names(features: dict[str, Any], lone: str, leaf: Leaf, path: str) -> Leaf:
    names = features.get(path or lone, features.get(f"{lone}s", {})).get("names") or ()
    if isinstance(names, dict):  # as {"motors": [...]}, or a position for each name
        names = next(iter(names.values())) if len(names) == 1 else sorted(names, key=names.__getitem__)
    fits = isinstance(names, list) and len(leaf.shape) == 1 and len(names) == prod(leaf.shape)
    return (
        leaf.model_copy(update={"names": tuple(map(str, names))}) if fits and isinstance(leaf, Box) else leaf
    )


def declared_schema(source: Source, notes: Notes) -> Schema | None:
    extras = _meta(source, EXTRAS_FILE)
    return exports.decode_schema(extras["schema"], source) if extras else None


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    # The spec's names are those of features, and are applied before any video is decoded.
    spec = type(request.spec)(**request.spec.model_dump(include={"image_size", "channels"}))
    return to_batches(_episodes(source, request), replace(request, spec=spec))


def _meta(source: Source, name: str) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if (path := source.path / "meta" / name).is_file() else {}


def _episodes(source: Source, request: Request) -> Iterator[NamedArrays]:
    info, extras = _meta(source, "info.json"), _meta(source, EXTRAS_FILE)
    if not str(version := info["codebase_version"]).startswith(("v2", "v3")):
        raise MalformedError(f"it is a LeRobot {version} dataset; v2 and v3 can be read.")
    kinds = {name: feature["dtype"] for name, feature in info["features"].items()}
    videos, tasks, frames = Videos(source, info["features"], request), _tasks(source.path / "meta"), 0
    exported = declared_schema(source, request.notes)
    for table in _episode_tables(source):
        number = table["episode_index"][0].as_py()
        with errors_at(f"{source.name}, episode {number}"):
            task = tasks.get(table["task_index"][0].as_py()) if "task_index" in table.column_names else None
            if exported:
                arrays = _as_exported(table, kinds, extras["members"], exported)
            else:
                arrays = _arrays(table, kinds, videos.cameras, request)
            for camera in videos.cameras:
                times = arrow.values(table["timestamp"], "timestamp").ravel()
                arrays["observations"][camera] = videos.frames(camera, number, times)
        marks = extras.get(exports.PROVENANCE_KEY, {}).get(str(number), {})
        yield NamedArrays(arrays, source, number, task or None, tags=marks)
        frames += len(table)
    if frames != info.get("total_frames", frames):
        request.notes.say(
            f"{source.name} has {frames:,} frames, but its info.json says {info['total_frames']}."
        )


def _episode_tables(source: Source) -> Iterator[pa.Table]:
    # The files are listed, not built from `data_path`: that template can be wrong, or lead elsewhere.
    for path in sorted((source.path / "data").rglob("[!.]*.parquet")):
        with errors_at(f"{source.name}/{path.relative_to(source.path).as_posix()}"):
            for table, offsets in arrow.whole_runs(arrow.parquet_pieces(path), "episode_index"):
                for start, stop in pairwise(offsets):
                    rows = table.slice(start, stop - start)
                    yield rows.sort_by("frame_index") if "frame_index" in rows.column_names else rows


def _tasks(meta: Path) -> dict[int, str]:
    if (meta / "tasks.parquet").is_file():
        rows = [row for piece in arrow.parquet_pieces(meta / "tasks.parquet") for row in piece.to_pylist()]
    elif (meta / "tasks.jsonl").is_file():
        rows = [json.loads(line) for line in (meta / "tasks.jsonl").read_bytes().splitlines() if line.strip()]
    else:
        return {}
    return {row["task_index"]: str(row.get("task", row.get("__index_level_0__", ""))) for row in rows}


def _arrays(table: pa.Table, kinds: dict[str, str], cameras: list[str], request: Request) -> dict[str, Any]:
    names, spec = table.column_names, request.spec
    observed = [name for name in names if _is_observation(name, kinds.get(name))]
    acted = [name for name in names if name in ("action", "actions")][:1]
    acted = acted or [name for name in names if name.startswith("action.")]
    if spec.observation:
        observed = [name for name in _named(spec.observation, [*kinds]) if kinds[name] != "video"]
    if spec.action and spec.action.columns:
        acted = _named(spec.action.columns, names)
    if not (observed or cameras) or not acted:
        raise MalformedError(f"its table needs observation and action columns, and has {', '.join(names)}.")
    found = {
        name: _feature(table[name], name, kinds.get(name), spec.image_size) for name in (*observed, *acted)
    }
    done, truncated = _last_flags(table)
    return _rewards(table) | {
        "observations": {name: found[name] for name in observed},
        "actions": {name: found[name] for name in acted} if len(acted) > 1 else found[acted[0]],
        "infos": arrow.usable_values(table, sorted({*names} - {*found} - _NOT_INFOS)),
        "terminated": done and not truncated,  # `next.done` may be set at either kind of end
        "truncated": truncated,
    }


def _named(wanted: Sequence[str], names: list[str]) -> list[str]:
    for name in (name for name in wanted if not match(name, names)):
        raise MalformedError(f"it has no feature {name!r}. {suggest(name, names)}")
    return [found for name in wanted for found in match(name, names)]


def _as_exported(
    table: pa.Table, kinds: dict[str, str], members: dict[str, Any], schema: Schema
) -> dict[str, Any]:
    arrays: dict[str, Any] = {"observation": Leaves(), "action": Leaves()}
    for name, (role, path) in members.items():
        values, leaf = (
            _feature(table[name], name, kinds[name]),
            leaves(getattr(schema, f"{role}_space"))[path],
        )
        is_turned = kinds[name] == "image" and getattr(leaf, "channels", None) == "first"
        arrays[role][path] = np.moveaxis(values, 3, 1) if is_turned else values
    return arrays | _rewards(table) | dict(zip(("terminated", "truncated"), _last_flags(table), strict=True))


def _rewards(table: pa.Table) -> dict[str, Any]:
    is_paid = "next.reward" in table.column_names
    return {"reward": arrow.values(table["next.reward"], "next.reward")} if is_paid else {}


def _last_flags(table: pa.Table) -> list[bool]:
    return [
        name in table.column_names and flags(arrow.values(table[name], name), name, len(table))[-1]
        for name in ("next.done", "next.truncated")
    ]


def _is_observation(name: str, kind: str | None) -> bool:
    return kind == "image" or (kind not in ("video", "string") and name.startswith(("observation", "state")))


def _feature(column: pa.ChunkedArray, name: str, kind: str | None, size: Sequence[int] | None = None) -> Any:
    if kind != "image":
        return arrow.values(column, name)
    frames = column.combine_chunks().field("bytes")
    if frames.null_count:
        raise MalformedError(f"{name} holds the paths of images, and paths inside files are never followed.")
    return decode_images(frames.to_pylist(), name, size)
