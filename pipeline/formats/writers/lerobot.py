"""A dataset as a LeRobot v3.0 folder. Frames are PNG in the tables, so that no value changes."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from ...core.errors import DataError
from ...core.spaces import Leaf, leaves
from ...lake import Dataset
from .. import exports
from ..base import Notes
from ..readers.lerobot import EXTRAS_FILE

FILES_IN_A_CHUNK, FILE_MEGABYTES, USUAL_FPS = 1000, 100, 30
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_ROWS = 100_000


def write(dataset: Dataset, path: Path, notes: Notes) -> None:
    schema, table = dataset.schema, dataset.table()
    if schema.action_space is None:
        raise DataError(f"LeRobot's format needs actions, and {dataset.ref} has none. Export it as parquet.")
    spaces = {"observation": leaves(schema.observation_space), "action": leaves(schema.action_space)}
    members = {
        _feature_name(role, at, leaf): (role, at) for role in spaces for at, leaf in spaces[role].items()
    }
    if len(members) < sum(map(len, spaces.values())):
        raise DataError(f"Two members of {dataset.ref} would have the same name in LeRobot's format.")
    notes.count(
        "final observations left out, as the format has no row for them",
        int(table["has_final_observation"].sum()),
    )
    tasks = {
        task: index for index, task in enumerate(table["task"].fill_null("").unique(maintain_order=True))
    }
    fps, statistics, episodes, marks = _fps(dataset, notes), _Statistics(dataset.steps), [], {}
    features = {name: _feature(spaces[role][at]) for name, (role, at) in members.items()}
    files, steps = _DataFiles(path), 0
    for window in exports.row_windows(dataset):
        batch, rows = window.batch, window.rows
        parts = {"observation": batch.observations, "action": batch.actions or {}}
        columns = {
            name: _laid_out(parts[role][at][rows], spaces[role][at]) for name, (role, at) in members.items()
        }
        columns |= {} if batch.rewards is None else {"next.reward": batch.rewards[rows]}
        columns |= {
            "next.done": window.on_last(batch.terminated),
            "next.truncated": window.on_last(batch.truncated),
            "timestamp": (window.step / fps).astype(np.float32),
            "frame_index": window.step,
            "episode_index": window.first_episode + window.episode,
            "index": steps + np.arange(len(window.step)),
            "task_index": np.full(len(window.step), tasks[batch.task or ""]),
        }
        for name in columns.keys() - features.keys():
            features[name] = {"dtype": columns[name].dtype.name, "shape": [1], "names": None}
        statistics.add(columns, features)
        arrow_table = pa.table({name: _column(values, features[name]) for name, values in columns.items()})
        place = files.write(arrow_table, starts_episode=window.step[0] == 0)
        own_marks = list(exports.provenance_tags(batch))
        for row in np.flatnonzero(window.step == 0):
            number, length = int(columns["episode_index"][row]), int(batch.lengths[window.episode[row]])
            if tags := own_marks[window.episode[row]]:
                marks[number] = tags
            episodes.append(
                {"episode_index": number, "tasks": [batch.task or ""], "length": length, **place}
                | {"dataset_from_index": steps + row, "dataset_to_index": steps + row + length}
                | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
            )
        steps += len(window.step)
        if left_out := sorted(batch.infos.keys() - {"timestamp", "task_index"}):
            notes.say(f"These infos were left out: {', '.join(left_out):.300}.")
    files.close()
    (path / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(episodes), path / "meta/episodes/chunk-000/file-000.parquet")
    pd.DataFrame({"task_index": tasks.values()}, pd.Index(tasks, name="task")).to_parquet(
        path / "meta/tasks.parquet"
    )
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(episodes),
        "total_frames": steps,
        "total_tasks": len(tasks),
        "chunks_size": FILES_IN_A_CHUNK,
        "data_files_size_in_mb": FILE_MEGABYTES,
        "fps": fps,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": DATA_PATH,
        "video_path": None,
        "features": {name: features[name] for name in columns},
    }
    extras = {"schema": exports.encode_schema(schema), "members": members, exports.PROVENANCE_KEY: marks}
    for name, content in (("info.json", info), ("stats.json", dict(statistics)), (EXTRAS_FILE, extras)):
        (path / "meta" / name).write_text(json.dumps(content, indent=2))


def is_export(folder: Path) -> bool:
    """Say whether `write` made this folder, and nothing was added since."""
    if not (extras := folder / "meta" / EXTRAS_FILE).is_file():
        return False
    ours = ("meta/*.json", "meta/tasks.parquet", "meta/episodes/*/file-000.parquet", "data/*/file-*.parquet")
    files = [path for path in folder.rglob("*") if path.is_file()]
    return all(
        any(map(path.match, ours)) and path.stat().st_mtime <= extras.stat().st_mtime for path in files
    )


def _is_image(leaf: Leaf) -> bool:
    axis = 0 if getattr(leaf, "channels", None) == "first" else 2
    return leaf.dtype == "uint8" and len(leaf.shape) == 3 and leaf.shape[axis] == 3


def _feature_name(role: str, path: str, leaf: Leaf) -> str:
    """LeRobot's policies find their inputs by these prefixes."""
    name = path.replace("/", ".")
    if name.startswith(f"{role}."):
        return name
    if role == "action":
        return f"action.{name}".rstrip(".")
    if _is_image(leaf):
        return f"observation.images.{name.removeprefix('images.') or 'camera'}"
    return f"observation.{name or 'state'}"


def _feature(leaf: Leaf) -> dict[str, Any]:
    shape = _laid_out(np.empty((0, *leaf.shape), leaf.dtype), leaf).shape[1:]
    if _is_image(leaf):
        return {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}
    return {"dtype": leaf.dtype, "shape": shape or [1], "names": getattr(leaf, "names", None)}


def _laid_out(values: np.ndarray, leaf: Leaf) -> np.ndarray:
    if _is_image(leaf):
        return np.moveaxis(values, 1, 3) if getattr(leaf, "channels", None) == "first" else values
    return values.reshape(len(values)) if leaf.shape == (1,) else values


def _column(values: np.ndarray, feature: dict[str, Any]) -> pa.Array:
    if feature["dtype"] == "image":
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        return pa.array([{"bytes": _png(frame)} for frame in values], kind)
    array = pa.array(values.ravel())
    for side in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, side), array)
    return array


def _png(frame: np.ndarray) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _fps(dataset: Dataset, notes: Notes) -> float:
    infos = next(dataset.episodes()).infos
    times = infos.get("timestamp", infos.get("time", np.empty(0)))
    if (
        times.ndim == 1
        and len(times) > 1
        and times.dtype.kind == "f"
        and (pause := np.ma.median(np.ma.diff(times))) > 0
    ):
        return round(1 / pause) if abs(round(1 / pause) * pause - 1) < 0.01 else float(1 / pause)
    notes.say(f"The format needs a frame rate and the dataset has no times, so `fps` is {USUAL_FPS}.")
    return USUAL_FPS


class _DataFiles:
    """A new file begins with an episode, once the last has reached its size."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._number, self._size = folder, -1, 0
        self._file: pq.ParquetWriter | None = None

    def write(self, table: pa.Table, starts_episode: bool) -> dict[str, int]:
        """Append rows, and return their file's place as an episode's row names it."""
        if self._file is None or (starts_episode and self._size > FILE_MEGABYTES << 20):
            self.close()
            self._number, self._size = self._number + 1, 0
            chunk, file = divmod(self._number, FILES_IN_A_CHUNK)
            path = self._folder / DATA_PATH.format(chunk_index=chunk, file_index=file)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = pq.ParquetWriter(path, table.schema)
        self._file.write_table(table)
        self._size += table.nbytes
        return dict(
            zip(("data/chunk_index", "data/file_index"), divmod(self._number, FILES_IN_A_CHUNK), strict=True)
        )

    def close(self) -> None:
        if self._file:
            self._file.close()


class _Statistics:
    """What LeRobot normalises with. Extremes are exact, and the rest may come from a seeded sample."""

    def __init__(self, steps: int) -> None:
        self._steps, self._random = steps, np.random.default_rng(0)
        self._samples: dict[str, list[np.ndarray]] = {}
        self._extremes: dict[str, np.ndarray] = {}
        self._shapes: dict[str, Any] = {}

    def add(self, columns: dict[str, np.ndarray], features: dict[str, Any]) -> None:
        for name, values in columns.items():
            is_image = features[name]["dtype"] == "image"
            rows = values.reshape(-1, 3) if is_image else values.reshape(len(values), -1)
            wanted = min(_SAMPLE_ROWS, 100 * _SAMPLE_ROWS // rows.shape[1]) * len(values) // self._steps + 1
            chosen = self._random.choice(len(rows), min(len(rows), wanted), replace=False)
            scale = 255 if is_image else 1  # images count by channel, from 0 to 1
            self._samples.setdefault(name, []).append(rows[chosen] / scale)
            seen = np.vstack([rows.min(0) / scale, rows.max(0) / scale, *self._extremes.get(name, ())])
            self._extremes[name] = np.stack([seen.min(0), seen.max(0)])
            self._shapes[name] = (3, 1, 1) if is_image else features[name]["shape"]

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, parts in self._samples.items():
            sample, (low, high) = np.concatenate(parts, dtype=float), self._extremes[name]
            found = {"min": low, "max": high, "mean": sample.mean(0), "std": sample.std(0)}
            found |= {key: np.quantile(sample, share, axis=0) for key, share in QUANTILES.items()}
            shaped = {key: values.reshape(self._shapes[name]).tolist() for key, values in found.items()}
            yield name, shaped | {"count": [self._steps]}
