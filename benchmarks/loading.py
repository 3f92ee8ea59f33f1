"""Batches a second from `Dataset.torch` through a DataLoader, beside d3rlpy's sampler on the same arrays.

    python -m benchmarks.loading

The data has HalfCheetah's sizes and is over six times the budget; d3rlpy holds all of it in memory. The
sides take turns, on one thread each, and are timed in CPU seconds.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.recording import Entries, record
from benchmarks.workers import Worker, d3rlpy_worker, serve

STEPS, LENGTH, BUDGET = 2_000_000, 1000, 30 * 2**20
ROUNDS = 5
ROWS = [(16, 64), (64, 64), (16, 256), (None, 256)]  # the window, or None for transitions; the batch size


class Loader:
    def open(self, lake: str, window: int | None, batch_size: int, budget: int) -> None:
        from torch.utils.data import DataLoader, RandomSampler

        from replaylake import Lake

        items = Lake(lake).open("data").torch(window, data_budget=budget, cache_dir=Path(lake) / "cache")
        sampler = RandomSampler(items, replacement=True, num_samples=2**62)  # as d3rlpy draws
        self.batches = iter(DataLoader(items, batch_size, sampler=sampler))

    def rate(self, batches: int) -> float:
        started = time.process_time()
        for _ in range(batches):
            next(self.batches)
        return batches / (time.process_time() - started)

    def peak(self) -> float:
        """Return MiB. Unlike `getrusage`, this does not count what the parent held."""
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def write_data(folder: Path) -> None:
    from replaylake import Lake

    draws, ends = np.random.default_rng(0), np.arange(STEPS) % LENGTH == LENGTH - 1
    arrays = {
        "observations": draws.standard_normal((STEPS, 17), np.float32),
        "actions": draws.uniform(-1, 1, (STEPS, 6)).astype(np.float32),
        "rewards": draws.standard_normal(STEPS, np.float32),
    }
    np.savez(folder / "data.npz", **arrays, terminals=np.zeros(STEPS, bool), timeouts=ends)
    dataset = Lake(folder / "lake").from_arrays("data", **arrays, truncations=ends)
    dataset.transitions(0, folder / "lake" / "cache")  # so that decoding is not part of the peak memory


def main() -> None:
    os.environ["LOADING_WORKER"] = "1"  # for the processes that this one starts
    with tempfile.TemporaryDirectory() as folder, d3rlpy_worker(1) as theirs:
        write_data(Path(folder))
        theirs.ask("load", path=f"{folder}/data.npz")
        entries: Entries = {}
        for window, size in ROWS:
            with Worker("benchmarks.loading", 1) as on_disk, Worker("benchmarks.loading", 1) as in_memory:
                for ours, budget in ((on_disk, BUDGET), (in_memory, 2**40)):
                    ours.ask("open", lake=f"{folder}/lake", window=window, batch_size=size, budget=budget)
                rounds = [
                    [
                        theirs.ask("draw", window=window, batch_size=size, batches=30),
                        *(ours.ask("rate", batches=300) for ours in (on_disk, in_memory)),
                    ]
                    for _ in range(ROUNDS)
                ]
                saved = in_memory.ask("peak") - on_disk.ask("peak")
            peer, *own = map(statistics.median, zip(*rounds, strict=True))
            name = f"{size} windows of {window}" if window else f"{size} transitions"
            entries[name, "d3rlpy"] = f"{peer:,.0f}"
            for column, rate in zip(("From files", "In memory"), own, strict=True):
                entries[name, column] = f"{rate:,.0f} ({rate / peer:.1f}x)"
            entries[name, "Memory saved"] = f"{saved:,.0f} MiB"
    record("loading", "Batch", entries)


if __name__ == "__main__":
    serve(Loader) if "LOADING_WORKER" in os.environ else main()
