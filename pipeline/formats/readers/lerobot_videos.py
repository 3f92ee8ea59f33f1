"""Where a LeRobot dataset keeps each camera's frames: an MP4 for each episode in v2, for many in v3."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...core.spaces import leaves
from ..base import Request, Source
from ..containers import arrow
from ..errors import MalformedError, errors_at
from ..roles import match


class Videos:
    """The files are listed, not built from `video_path`: that template can be wrong, or lead elsewhere."""

    def __init__(self, source: Source, features: Mapping[str, Any], request: Request) -> None:
        self._source, self._size = source, request.spec.image_size
        self._files = {
            (path.parent.parent.name, path.parent.name, path.stem): path
            for path in sorted((source.path / "videos").glob("*/*/[!.]*.mp4"))
        }
        self._by_episode = {(camera, stem): path for (_, camera, stem), path in self._files.items()}
        self.cameras = self._chosen(features, request)
        self._episodes: dict[int, dict[str, Any]] = {}
        for path in sorted((source.path / "meta/episodes").rglob("[!.]*.parquet")) if self.cameras else ():
            for piece in arrow.parquet_pieces(path):
                wanted = [
                    "episode_index",
                    *(name for name in piece.column_names if name.startswith("videos/")),
                ]
                self._episodes |= {row["episode_index"]: row for row in piece.select(wanted).to_pylist()}

    def _chosen(self, features: Mapping[str, Any], request: Request) -> list[str]:
        cameras = [name for name, feature in features.items() if feature["dtype"] == "video"]
        if named := request.spec.observation:
            cameras = [camera for camera in cameras if any(match(name, [camera]) for name in named)]
        stored = {name for key in self._files for name in key[:2]}
        known = request.env or (request.head and request.head.schema)
        reasons = {
            "their files are missing": lambda camera: camera not in stored,
            "they hold depth, which is not read": lambda camera: _is_depth(features[camera]),
            "the dataset or env has no such observation": (
                lambda camera: known and camera not in leaves(known.observation_space)
            ),
            "they need PyAV (pip install 'replaylake[video]')": lambda camera: not find_spec("av"),
        }
        for reason, applies in reasons.items():
            if left_out := ", ".join(filter(applies, cameras)):
                request.notes.say(f"These videos were left out, as {reason}: {left_out}.")
                cameras = [camera for camera in cameras if not applies(camera)]
        if not self._size and any(
            np.prod(features[camera].get("shape", 0)) > 3 * 256**2 for camera in cameras
        ):
            request.notes.say(
                "Frames were kept at full size. A spec with `image_size: [96, 128]` shrinks them."
            )
        return cameras

    def frames(self, camera: str, episode: int, times: np.ndarray) -> np.ndarray:
        """Return a camera's frames at these times, which count from the episode's start."""
        from ..containers.video import read_frames  # it needs PyAV

        path, start = self._locate(camera, episode)
        if path is None:
            raise MalformedError(f"the video of {camera} is missing.")
        with errors_at(f"{self._source.name}/{path.relative_to(self._source.path)}, episode {episode}"):
            return read_frames(path, start + times.astype(float), self._size)

    def _locate(self, camera: str, episode: int) -> tuple[Path | None, float]:
        if (row := self._episodes.get(episode)) is None:
            return self._by_episode.get((camera, f"episode_{episode:06d}")), 0
        chunk, file, start = (row[f"videos/{camera}/{key}"] for key in _PLACE)
        return self._files.get((camera, f"chunk-{chunk:03d}", f"file-{file:03d}")), start


_PLACE: Sequence[str] = ("chunk_index", "file_index", "from_timestamp")


def _is_depth(feature: Mapping[str, Any]) -> bool:
    info = feature.get("info") or feature.get("video_info") or {}
    return bool(info.get("video.is_depth_map") or info.get("is_depth_map"))
