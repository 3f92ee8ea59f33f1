"""Rollouts as mp4. They are played in a process of their own, which a graphics driver may crash."""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from ..core.errors import ReplaylakeError
from ..core.events import note
from ..core.files import publishing
from ..core.schema import EnvSpec
from ..core.settings import Settings
from ..envs.factory import EnvMaker, env_maker
from ..envs.lockstep import Lockstep, episode_seeds
from .rollout import play

if TYPE_CHECKING:
    from ..policy import Policy

_HIGHEST_RATE = 30  # frames a second; a faster env has steps left out, and still plays in real time


class Video(Settings):
    """A video's file, or the reason why there is none."""

    path: Path | None = None
    skipped: str | None = None


def record_video(
    policy: "Policy", env: EnvSpec, path: Path, *, episodes: int, seed: int, trusted: bool, **told: Any
) -> Video:
    """Play the first episodes that `rollouts` scores for `seed` into `path`. `told` goes to `play`."""
    reason = "Writing mp4 needs PyAV: pip install 'replaylake[video]'."
    if find_spec("av"):
        drawn = env.model_copy(update={"kwargs": env.kwargs | {"render_mode": "rgb_array"}})
        seeds = episode_seeds(seed, "evaluate", range(episodes))
        reason = _apart(partial(_write, policy, env_maker(drawn, trusted), seeds, path, told))
    if reason:
        note(f"No video of {env}. {reason}")
    return Video(skipped=reason) if reason else Video(path=path)


def _apart(work: Callable[[], str]) -> str:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    # MuJoCo chooses its OpenGL backend on import, and its default needs a display.
    is_headless = sys.platform == "linux" and not os.environ.get("DISPLAY")
    backend = {"MUJOCO_GL": os.environ.get("MUJOCO_GL") or "egl"} if is_headless else {}
    pool = ProcessPoolExecutor(1, env=backend)
    try:
        return str(pool.submit(work).result())
    except BrokenProcessPool:
        return _cannot_render("the process that draws it stopped")
    finally:
        pool.shutdown(kill_workers=True)


def _cannot_render(cause: object) -> str:
    return (
        f"It cannot be drawn: {str(cause).rstrip('.')}. An env must take render_mode='rgb_array', "
        "and MuJoCo needs a display, EGL (libegl1), or OSMesa with MUJOCO_GL=osmesa."
    )


def _write(policy: "Policy", make: EnvMaker, seeds: list[int], path: Path, told: dict[str, Any]) -> str:
    """Return why there is no video, or "" once it is written."""
    import av

    try:
        with (
            publishing(path) as draft,
            av.open(str(draft), "w", "mp4", options={"movflags": "faststart"}) as file,
            Lockstep(lambda: _Encoding(make(), file), 1) as envs,
        ):
            for seed in seeds:
                play(policy, envs, [seed], **told)
    except Exception as error:  # each graphics library has errors of its own
        is_storage = isinstance(error, ReplaylakeError) and isinstance(error, OSError)
        return str(error) if is_storage else _cannot_render(str(error) or type(error).__name__)
    return ""


class _Encoding(gymnasium.Wrapper):
    """Encodes each frame as it is drawn, so that none is held."""

    def __init__(self, env: gymnasium.Env, file: Any) -> None:
        super().__init__(env)
        rate = env.metadata.get("render_fps") or _HIGHEST_RATE
        self._stride = math.ceil(rate / _HIGHEST_RATE)
        self._file, self._frames = file, 0
        self._stream = file.add_stream("libx264", max(round(rate / self._stride), 1), {"preset": "veryfast"})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start, self._steps = self.env.reset(seed=seed, options=options), 0
        self._encode()
        return start

    def step(self, action: Any) -> Any:
        step = self.env.step(action)
        self._steps += 1
        if self._steps % self._stride == 0 or any(step[2:4]):
            self._encode()
        return step

    def close(self) -> None:
        if self._frames:
            self._file.mux(self._stream.encode())
        super().close()

    def _encode(self) -> None:
        from av import VideoFrame

        image: Any = self.env.render()
        if np.ndim(image) != 3:
            raise ValueError("its render() returns no image")
        if not self._frames:  # H.264 takes even sizes
            self._stream.height, self._stream.width = (size + size % 2 for size in np.shape(image)[:2])
        self._frames += 1
        frame = VideoFrame.from_ndarray(np.ascontiguousarray(image, np.uint8), "rgb24")
        self._file.mux(self._stream.encode(frame))
