"""LeRobot datasets, v2 and v3: Parquet tables with a row per frame. Videos are not read."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...core.episodes import EpisodeBatch
from ..arrays import decode_images
from ..base import Notes, Request, Source
from ..containers import arrow
from ..errors import MalformedError, errors_at
from ..named_arrays import NamedArrays, to_batches

_OUTCOMES = ("next.reward", "next.done", "next.truncated")
_NOT_INFOS = {"episode_index", "frame_index", "index", *_OUTCOMES}


def detect(source: Source) -> bool:
    info = source.path / "meta" / "info.json"
    return info.is_file() and b'"codebase_version"' in info.read_bytes()


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    return to_batches(_episodes(source, request.notes), request)


def _episodes(source: Source, notes: Notes) -> Iterator[NamedArrays]:
    info = json.loads((source.path / "meta" / "info.json").read_bytes())
    if not str(version := info["codebase_version"]).startswith(("v2", "v3")):
        raise MalformedError(f"it is a LeRobot {version} dataset; v2 and v3 can be read.")
    kinds = {name: feature["dtype"] for name, feature in info["features"].items()}
    if videos := [name for name, kind in kinds.items() if kind == "video"]:
        notes.say(f"Videos are not imported, so these were left out: {', '.join(videos)}.")
    tasks, frames = _tasks(source.path / "meta"), 0
    for table in _episode_tables(source):
        number = table["episode_index"][0].as_py()
        with errors_at(f"{source.name}, episode {number}"):
            task = tasks.get(table["task_index"][0].as_py()) if "task_index" in table.column_names else None
            arrays = _arrays(table, kinds)
        yield NamedArrays(arrays, source, number, task)
        frames += len(table)
    if frames != info.get("total_frames", frames):
        notes.say(f"{source.name} has {frames:,} frames, but its info.json says {info['total_frames']}.")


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


def _arrays(table: pa.Table, kinds: dict[str, str]) -> dict[str, Any]:
    names = table.column_names
    observed = [name for name in names if _is_observation(name, kinds.get(name))]
    acted = [name for name in names if name in ("action", "actions")][:1]
    acted = acted or [name for name in names if name.startswith("action.")]
    if not observed or not acted:
        raise MalformedError(f"its table needs observation and action columns, and has {', '.join(names)}.")
    actions = [_feature(table[name], name, kinds.get(name)) for name in acted]
    return {
        "observations": {name: _feature(table[name], name, kinds.get(name)) for name in observed},
        "actions": dict(zip(acted, actions, strict=True)) if len(acted) > 1 else actions[0],
        "infos": arrow.usable_values(table, sorted({*names} - {*observed, *acted} - _NOT_INFOS)),
        "truncated": False,
        **{
            name.removeprefix("next."): arrow.values(table[name], name) for name in _OUTCOMES if name in names
        },
    }


def _is_observation(name: str, kind: str | None) -> bool:
    return kind == "image" or (kind not in ("video", "string") and name.startswith(("observation", "state")))


def _feature(column: pa.ChunkedArray, name: str, kind: str | None) -> Any:
    if kind != "image":
        return arrow.values(column, name)
    frames = column.combine_chunks().field("bytes")
    if frames.null_count:
        raise MalformedError(f"{name} holds the paths of images, and paths inside files are never followed.")
    return decode_images(frames.to_pylist(), name)
