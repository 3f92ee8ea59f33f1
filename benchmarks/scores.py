"""Last-checkpoint returns on locomotion, beside d3rlpy's on the same data, networks and updates.

    REPLAYLAKE_SAMPLES=FOLDER python -m benchmarks.scores [--data NAME...] [--steps N] [--small]

The data is played by the actors in FOLDER/sb3-zoo. d3rlpy trains on the first dataset only.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.cells import Cell, entry, result_of
from benchmarks.measuring import SMALL_MLP
from benchmarks.recording import Entries, record
from benchmarks.score_data import dataset
from replaylake.core.parallel import cores, parallel_map

DATA = ["zoo-walker2d", "zoo-hopper", "zoo-halfcheetah"]
TABLES = {"locomotion": ["bc", "td3bc", "iql", "auto"], "locomotion-others": ["rebrac", "fql", "dt"]}
LEARNERS = {learner: table for table, learners in TABLES.items() for learner in learners}
SHARED = ["td3bc", "iql"]  # with d3rlpy
_DEFAULT_MLP = {"hidden": [256, 256], "batch_size": 256}
_SMALL_DT = {"width": 32, "layers": 1, "context": 2, "batch_size": 128, "learning_rate": 3e-3, "dropout": 0.0}


def cells(arguments: argparse.Namespace) -> Iterator[Cell]:
    def cell(table: str, data: str, learner: str, steps: int, peer: bool = False) -> Cell:
        settings: dict[str, Any] = _DEFAULT_MLP if learner in SHARED else {}
        if arguments.small:
            settings = {"dt": _SMALL_DT, "fql": SMALL_MLP | {"width": 64}}.get(learner, SMALL_MLP)
        if learner == "fql":
            settings = settings | {"sampling_noise": 0}  # the other learners act without noise too
        row = f"{learner}{', d3rlpy' * peer}, {steps:,} updates"
        return Cell(table, row, data, learner, settings, steps, peer, arguments.episodes)

    slow = arguments.slow_steps or arguments.steps
    for learner in arguments.learners:
        for data in arguments.data:
            yield cell(
                LEARNERS[learner], data, learner, slow if learner in ("fql", "dt") else arguments.steps
            )
    for learner in arguments.d3rlpy:
        for peer in (False, True):
            yield cell(f"locomotion-d3rlpy-{slow}", arguments.data[0], learner, slow, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--learners", nargs="*", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--d3rlpy", nargs="*", choices=SHARED, default=SHARED, help="its learners to train")
    parser.add_argument("--episodes", type=int, default=10, help="behind each score")
    parser.add_argument("--steps", type=int, default=100_000, help="updates")
    parser.add_argument(
        "--slow-steps", type=int, help="updates of fql and dt, and of both sides against d3rlpy"
    )
    parser.add_argument("--small", action="store_true", help="small networks in place of the defaults")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=cores())
    arguments = parser.parse_args()
    logged = {data: f"{dataset(data).summary().mean_return:,.0f}" for data in arguments.data}
    tables: dict[str, Entries] = {}
    chosen = list(cells(arguments))
    results = parallel_map(partial(result_of, arguments.seeds), chosen, arguments.workers)
    for cell, result in zip(chosen, results, strict=True):
        choice = f" ({result['learners'][0]})" if cell.learner == "auto" else ""
        entries = tables.setdefault(cell.table, {})
        entries["the data's mean", cell.data] = logged[cell.data]
        entries[cell.row, cell.data] = entry(result) + choice
    for name, entries in tables.items():
        record(name, "Learner", entries)


if __name__ == "__main__":
    main()
