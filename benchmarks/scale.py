"""How the lake's costs grow with episodes, commits, steps and pixels.

    python -m benchmarks.scale [--scale FRACTION] [--only PART ...]

At full scale it needs about 5 GB in the temporary folder.
"""

import argparse
import io
import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.isolated import isolated, peak_megabytes
from benchmarks.recording import Entries, record
from benchmarks.storage import SCHEMA, megabytes, noise, seconds
from replaylake.cli import main as command
from replaylake.core.spaces import Box
from replaylake.lake import Lake

Row = tuple[str, str, str]  # what is measured, the result, the target

_FRAME = (84, 84, 3)


def selection(folder: Path, scale: float) -> Iterator[Row]:
    episodes = int(1_000_000 * scale)
    isolated(_write_short_episodes, folder, episodes)
    took = isolated(_time_select, folder)
    yield f"Select half of {episodes:,} episodes into a new dataset", f"{took:.2f} s", "under 2 s"


def _write_short_episodes(folder: Path, episodes: int) -> None:
    batches = (noise(min(50_000, episodes - first), 2, first) for first in range(0, episodes, 50_000))
    Lake(folder).append("all", SCHEMA, batches)


def _time_select(folder: Path) -> float:
    return seconds(lambda: Lake(folder).select("all", into="half", where="episode_return > 0 AND length > 1"))


def commits(folder: Path, scale: float) -> Iterator[Row]:
    counts = 100, max(200, int(5_000 * scale))
    early, late = isolated(_grow, folder, counts)
    for name, unit, target in (
        ("Append", "ms", "3x"),
        ("Open", "ms", "3x"),
        ("Open and summarise", "ms", "3x"),
        ("Metadata per commit", "kB", "about 1x"),
    ):
        result = f"{early[name]:.1f} and {late[name]:.1f} {unit}: {late[name] / early[name]:.1f}x"
        yield f"{name}, at {counts[0]} and {counts[1]:,} one-episode commits", result, target


def _grow(folder: Path, counts: tuple[int, int]) -> list[dict[str, float]]:
    """Costs rise and fall as member files merge, so each figure is the mean over the last 64 commits."""
    figures = []
    for start, stop in zip((0, *counts), counts, strict=False):
        times: dict[str, list[float]] = {"Append": [], "Open": [], "Open and summarise": []}
        for number in range(start, stop):
            took = seconds(partial(Lake(folder).append, "log", SCHEMA, [noise(1, 50, number)]))
            if number >= stop - 64:
                times["Append"].append(took)
                times["Open"].append(seconds(lambda: Lake(folder).open("log")))
                times["Open and summarise"].append(seconds(lambda: Lake(folder).open("log").summary()))
        metadata = megabytes(folder) - megabytes(folder / "steps") - megabytes(folder / "finals")
        means = {name: 1e3 * statistics.mean(values) for name, values in times.items()}
        figures.append(means | {"Metadata per commit": 1e3 * metadata / stop})
    return figures


def steps(folder: Path, scale: float) -> Iterator[Row]:
    counts = [max(1, int(episodes * scale)) for episodes in (1_000, 10_000)]
    results = []
    for episodes in counts:
        source, home = folder / f"{episodes}.hdf5", folder / str(episodes)
        isolated(_write_d4rl, source, episodes)
        results.append((*isolated(_import, source, home), isolated(_read, home)))
    (small_import, _, small_read), (large_import, peak, large_read) = results
    sizes = f"{counts[0] * 1000:,} and {counts[1] * 1000:,} steps"
    for name, small, large in (("Import D4RL", small_import, large_import), ("Read", small_read, large_read)):
        yield f"{name}, {sizes}", f"{small:.2f} and {large:.2f} s: {large / small:.1f}x", "12x"
    yield f"Peak memory of importing {counts[1] * 1000:,} steps", f"{peak:.0f} MB", "under 1 GB"


def _write_d4rl(path: Path, episodes: int) -> None:
    with h5py.File(path, "w") as file:
        for first in range(0, episodes, 100):
            batch = noise(min(100, episodes - first), 1000, first)
            assert batch.actions and batch.rewards is not None
            ends = np.arange(len(batch.rewards)) % 1000 == 999
            arrays = {"observations": batch.observations[""], "actions": batch.actions[""]}
            arrays |= {"rewards": batch.rewards, "terminals": np.zeros_like(ends), "timeouts": ends}
            for name, rows in arrays.items():
                column = file.require_dataset(name, (episodes * 1000, *rows.shape[1:]), rows.dtype)
                column[first * 1000 : first * 1000 + len(rows)] = rows


def _import(source: Path, home: Path) -> tuple[float, float]:
    os.environ["REPLAYLAKE_LAKE"] = os.environ["REPLAYLAKE_HOME"] = str(home)
    with redirect_stdout(io.StringIO()):
        return seconds(lambda: command(["import", str(source), "--into", "noise"])), peak_megabytes()


def _read(home: Path) -> float:
    return seconds(lambda: sum(map(len, Lake(home).open("noise").batches())))


def frames(folder: Path, scale: float) -> Iterator[Row]:
    episodes = max(1, round(2e9 * scale / (500 * np.prod(_FRAME))))
    size = f"{episodes * 500 * np.prod(_FRAME) / 1e9:.1f} GB of frames"
    for name, function in (
        ("Write", partial(write_frames, episodes)),
        ("Decode to the cache", _decode_frames),
    ):
        took, peak = isolated(function, folder)
        yield f"{name}, {size}", f"{took:.1f} s, peak {peak:.0f} MB", "under 512 MB"


def write_frames(episodes: int, folder: Path) -> tuple[float, float]:
    schema = SCHEMA.model_copy(update={"observation_space": Box.of(_FRAME, "uint8", 0, 255)})
    pixels = (
        np.random.default_rng(n).integers(256, size=(501, *_FRAME), dtype=np.uint8) for n in range(episodes)
    )
    batches = (
        replace(noise(1, 500, number), observations={"": rows[:-1]}, final_observations={"": rows[-1:]})
        for number, rows in enumerate(pixels)
    )
    return seconds(lambda: Lake(folder).append("frames", schema, batches)), peak_megabytes()


def _decode_frames(folder: Path) -> tuple[float, float]:
    dataset = Lake(folder).open("frames")
    return seconds(lambda: dataset.transitions(data_budget=0, cache_dir=folder / "cache")), peak_megabytes()


PARTS = {part.__name__: part for part in (selection, commits, steps, frames)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    entries: Entries = {}
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            for measure, result, target in PARTS[name](Path(folder), options.scale):
                entries |= {(measure, "Result"): result, (measure, "Target"): target}
    record("lake-scale", "Measure", entries)


if __name__ == "__main__":
    main()
