"""The time and memory of each transform at its default settings, on random play of a pendulum.

    python -m benchmarks.transforms.scale [KIND...] [--steps 100000 1000000]

Each run has a process of its own. Its time leaves out imports, and its memory does not.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.isolated import isolated, peak_megabytes
from benchmarks.recording import Entries, record
from benchmarks.transforms.scripted_labels import write_pairs, write_scores
from replaylake.core.episodes import EpisodeBatch
from replaylake.core.errors import ReplaylakeError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.lake import Lake
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.config import TRANSFORMS, TransformConfig

LENGTH, SECONDS_PER_STEP = 200, 180 / 100_000  # the cap is the target
SCHEMA = Schema(observation_space=Box(shape=(3,)), action_space=Box(shape=(1,), low=-2, high=2))


def random_play(episodes: int) -> EpisodeBatch:
    """Pendulum-v1's equations, for all episodes at once."""
    stream = np.random.default_rng(0)
    angle, speed = stream.uniform(-np.pi, np.pi, episodes), stream.uniform(-1, 1, episodes)
    torques = stream.uniform(-2, 2, (episodes, LENGTH + 1)).astype(np.float32)
    seen, rewards = np.empty((episodes, LENGTH + 1, 3), np.float32), np.empty((episodes, LENGTH + 1))
    for step, torque in enumerate(torques.T):
        seen[:, step] = np.stack([np.cos(angle), np.sin(angle), speed], 1)
        rewards[:, step] = -(np.arccos(np.cos(angle)) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
        angle = angle + 0.05 * speed
    return EpisodeBatch(
        lengths=np.full(episodes, LENGTH),
        observations={"": seen[:, :-1].reshape(-1, 3)},
        actions={"": torques[:, :-1].reshape(-1, 1)},
        rewards=rewards[:, :-1].ravel(),
        terminated=np.zeros(episodes, bool),
        truncated=np.ones(episodes, bool),
        final_observations={"": seen[:, -1]},
        has_final_observation=np.ones(episodes, bool),
        origins=[f"swing {number}" for number in range(episodes)],
    )


def prepared(folder: Path, steps: int) -> dict[str, dict[str, Any]]:
    """Stores the data, and gives each kind's required settings. Labels and samples grow with the data."""
    lake, batch = Lake(folder / "lake"), random_play(steps // LENGTH)
    logged = lake.append("logged", SCHEMA, [batch]).dataset
    lake.append(
        "action-free", SCHEMA.model_copy(update={"action_space": None}), [replace(batch, actions=None)]
    )
    lake.select(logged, into="tenth", top=0.1)
    lake.select(logged, into="three", top=3 / len(logged))
    return {
        "inverse-dynamics": {"labelled": "tenth"},
        "otr": {"demonstrations": "three"},
        "preferences": {"labels": write_pairs(logged, folder / "pairs.csv", steps // 100, 25, seed=0)},
        "relabel": {"reward": "-ABS(observation_2 - COALESCE(LAG(observation_2), 0))"},
        "stitch": {"rivals": 5},  # random play seldom beats the best of all episodes
        "synther": {"samples": steps},
        "trajectory-labels": {"labels": write_scores(logged, folder / "scores.csv")},
    }


def cost(folder: Path, kind: str, settings: dict[str, Any]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    TransformConfig(kind=kind).transform_class  # noqa: B018
    source = "action-free" if kind == "inverse-dynamics" else "logged"
    wall, cpu = time.perf_counter(), time.process_time()
    apply_transform(Lake(folder / "lake"), kind, source, f"by-{kind}", **settings)
    return time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(TRANSFORMS), help="by default all")
    parser.add_argument("--steps", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    entries: Entries = {}
    for steps in sorted(arguments.steps):
        with TemporaryDirectory() as folder:
            settings, cap = isolated(prepared, Path(folder), steps), max(180, steps * SECONDS_PER_STEP)
            for kind in arguments.kinds:
                try:
                    found = isolated(cost, Path(folder), kind, settings.get(kind, {}), cap=cap)
                    cell = f"over {cap:.0f} s"
                except ReplaylakeError as error:
                    found, cell = None, f"refused: {error}"
                if found:
                    wall, cpu, peak = found
                    cell = f"{wall:.1f} s ({cpu:.1f} s of CPU), {peak:,.0f} MB"
                entries[f"`{kind}`", f"{steps:,} steps"] = cell
    record("transforms-scale", "Kind", entries)


if __name__ == "__main__":
    main()
