"""Writing and loading the same steps in the lake and in both of Minari's back ends.

    python -m benchmarks.storage [--steps N] [--episodes N ...] [--cap SECONDS]

The data has HalfCheetah's shapes and is Gaussian noise, which compresses worse than real trajectories.
The lake's times include validation, hashing and syncing to disk. Loading makes one object per episode.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.isolated import isolated
from benchmarks.recording import Entries, record
from replaylake.core.episodes import EpisodeBatch
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box

SCHEMA = Schema(observation_space=Box.of([17]), action_space=Box.of([6], low=-1, high=1))


class Result(NamedTuple):
    write: float
    load: float
    megabytes: float


def noise(episodes: int, length: int, first: int = 0) -> EpisodeBatch:
    random, steps = np.random.default_rng(first), episodes * length
    return EpisodeBatch(
        lengths=np.full(episodes, length),
        observations={"": random.standard_normal((steps, 17), np.float32)},
        actions={"": np.tanh(random.standard_normal((steps, 6), np.float32))},
        rewards=random.standard_normal(steps),
        terminated=np.zeros(episodes, bool),
        truncated=np.ones(episodes, bool),
        final_observations={"": random.standard_normal((episodes, 17), np.float32)},
        has_final_observation=np.ones(episodes, bool),
        origins=[f"noise/{first + episode}" for episode in range(episodes)],
    )


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def lake(folder: Path, episodes: int, length: int) -> Result:
    from replaylake.lake import Lake

    batch = noise(episodes, length)
    write = seconds(lambda: Lake(folder).append("noise", SCHEMA, [batch]))
    load = seconds(lambda: list(Lake(folder).open("noise").episodes()))
    return Result(write, load, megabytes(folder))


def minari(data_format: str, folder: Path, episodes: int, length: int) -> Result:
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    import gymnasium
    from minari import create_dataset_from_buffers, load_dataset
    from minari.data_collector import EpisodeBuffer

    warnings.simplefilter("ignore")  # about authors and descriptions
    batch = noise(episodes, length)
    assert batch.actions and batch.rewards is not None
    buffers = [
        EpisodeBuffer(
            observations=np.concatenate([batch.observations[""][rows], final[None]]),
            actions=batch.actions[""][rows],
            rewards=batch.rewards[rows],
            terminations=np.zeros(length, bool),
            truncations=np.arange(length) == length - 1,
        )
        for rows, final in zip(
            map(slice, batch.offsets, batch.offsets[1:]), batch.final_observations[""], strict=True
        )
    ]
    spaces = {
        "observation_space": gymnasium.spaces.Box(-np.inf, np.inf, (17,)),
        "action_space": gymnasium.spaces.Box(-1, 1, (6,)),
    }
    write = seconds(
        lambda: create_dataset_from_buffers("noise-v0", buffers, data_format=data_format, **spaces)
    )
    load = seconds(lambda: list(load_dataset("noise-v0").iterate_episodes()))
    return Result(write, load, megabytes(folder))


STORES = {
    "replaylake": lake,
    "Minari, HDF5": partial(minari, "hdf5"),
    "Minari, Arrow": partial(minari, "arrow"),
}


def measure(store: str, episodes: int, length: int, cap: float, repeats: int) -> Result | None:
    """The best of some runs. A slow one is not repeated."""
    results = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            result = isolated(STORES[store], Path(folder), episodes, length, cap=cap)
        if result is None:
            break
        results.append(result)
        if result.write + result.load > 10:
            break
    return Result(*map(min, zip(*results, strict=True))) if results else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1_000, 20_000])
    parser.add_argument("--cap", type=float, default=60, help="seconds that one store may take")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    entries: Entries = {}
    for episodes in options.episodes:
        shape = episodes, options.steps // episodes
        results = {store: measure(store, *shape, options.cap, options.repeats) for store in STORES}
        for store, result in results.items():
            cells = _cells(result, results["replaylake"]) if result else [f"over {options.cap:g} s", "", ""]
            for column, cell in zip(("Write", "Load", "Size"), cells, strict=True):
                entries[f"{episodes:,} episodes, {store}", column] = cell
    record("storage", f"{options.steps:,} steps in", entries)


def _cells(result: Result, ours: Result | None) -> list[str]:
    cells = [f"{result.write:.2f} s", f"{result.load:.2f} s", f"{result.megabytes:.0f} MB"]
    if ours is None or ours is result:
        return cells
    return [f"{cell} ({theirs / own:.1f}x)" for cell, theirs, own in zip(cells, result, ours, strict=True)]


if __name__ == "__main__":
    main()
