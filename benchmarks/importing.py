"""The CPU time and peak memory of `replaylake import`, by container and size.

    python -m benchmarks.importing [--steps 1000000 10000000] [--only hdf5 csv] [--baseline COMMAND]

`--baseline` is another installation's `replaylake`, which imports the smaller file of each kind in turn with
ours. Each time is the least of `--repeats` runs of the whole command, start-up included.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from benchmarks.isolated import isolated
from benchmarks.recording import Entries, record

LENGTH = 1000
KINDS = ("hdf5", "npz", "pkl", "csv", "parquet")


def write(path: Path, steps: int) -> None:
    """Write noise in Hopper's shapes."""
    random = np.random.default_rng(0)
    arrays = {
        "observations": random.standard_normal((steps, 11), np.float32),
        "actions": random.random((steps, 3), np.float32),
        "rewards": random.random(steps, np.float32),
        "terminals": np.zeros(steps, bool),
        "timeouts": np.arange(steps) % LENGTH == LENGTH - 1,
    }
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **arrays)
    elif path.suffix == ".pkl":
        starts = range(0, steps, LENGTH)
        path.write_bytes(
            pickle.dumps([{name: arrays[name][at : at + LENGTH] for name in arrays} for at in starts])
        )
    else:
        columns = {
            "episode": np.arange(steps) // LENGTH,
            "reward": arrays["rewards"],
            "truncated": arrays["timeouts"],
        }
        for name, rows in (("obs", arrays["observations"]), ("action", arrays["actions"])):
            columns |= {f"{name}_{at}": values for at, values in enumerate(rows.T)}
        table = pl.DataFrame(columns)
        table.write_csv(path) if path.suffix == ".csv" else table.write_parquet(path)


def measure(command: str, path: Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of one import."""
    with tempfile.TemporaryDirectory() as home:
        line = [command, "import", str(path), "--into", "noise", "--json"]
        with subprocess.Popen(line, cwd=home, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} could not import {path.name}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--baseline")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    ours = shutil.which("replaylake") or "replaylake"
    entries: Entries = {}
    for kind in options.only:
        first = None
        for steps in options.steps:
            commands = [ours, *([options.baseline] if options.baseline and first is None else [])]
            with tempfile.TemporaryDirectory() as folder:
                isolated(write, path := Path(folder, f"noise.{kind}"), steps)
                runs = [
                    [measure(each, path) for each in commands] for _ in range(1 if first else options.repeats)
                ]
            (took, peak), *others = np.min(runs, axis=0)
            first = first or took
            cells = {
                "CPU seconds": f"{took:.2f}",
                "Peak MB": f"{peak:.0f}",
                "Time against the smaller": f"{took / first:.1f}",
                "Time against the baseline": f"{took / others[0][0]:.2f}" if others else "",
            }
            entries |= {(f"{kind}, {steps:,} steps", column): cell for column, cell in cells.items()}
    record("importing", "File", entries)


if __name__ == "__main__":
    main()
