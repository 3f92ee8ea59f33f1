"""Updates per second beside d3rlpy and JAX: the same networks, batch, dropout and cores, sampling included.

    python -m benchmarks.speed [--only TEXT] [--runs 5] [--seconds 2]

One seed may use every core on all sides. Several seeds face one d3rlpy process per core. JAX is run both as
one process on all cores and as a process on each core, and the faster way counts.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.own_side import noise, save_for_d3rlpy
from benchmarks.recording import Entries, markdown, record
from benchmarks.workers import Worker, d3rlpy_worker, jax_worker
from replaylake.core.parallel import cores

EPISODES = 100
PEERS = {"d3rlpy": d3rlpy_worker, "jax": jax_worker}
COLUMNS = ("Precision", "replaylake", "d3rlpy", "JAX", "Share of matmul peak")


@dataclass(frozen=True)
class Work:
    title: str
    learner: str
    settings: dict[str, Any]
    seeds: int = 1
    question: str = "train"


def mlp(width: int) -> dict[str, Any]:
    return {"hidden": [width, width], "batch_size": 256, "precision": "fp32", "device": "cpu"}


def transformer(precision: str) -> dict[str, Any]:
    return {
        "width": 128,
        "layers": 3,
        "context": 20,
        "batch_size": 64,
        "precision": precision,
        "device": "cpu",
    }


WORK = [
    Work("TD3+BC 2x256, one seed", "td3bc", mlp(256)),
    Work("IQL 2x256, one seed", "iql", mlp(256)),
    Work("TD3+BC 2x256, 4 seeds", "td3bc", mlp(256), 4),
    Work("IQL 2x256, 4 seeds", "iql", mlp(256), 4),
    Work("TD3+BC 2x64, one seed", "td3bc", mlp(64)),
    Work("IQL 2x64, one seed", "iql", mlp(64)),
    Work("TD3+BC 2x64, 8 seeds", "td3bc", mlp(64), 8),
    Work("IQL 2x64, 8 seeds", "iql", mlp(64), 8),
    Work("CQL 2x256, one seed", "cql", mlp(256)),
    Work("DT 3x128, one seed", "dt", transformer("fp32")),
    Work("DT 3x128, one seed, auto", "dt", transformer("auto")),
    Work("Sampling 256 steps", "td3bc", mlp(256), question="sample"),
]


def together(workers: Sequence[Worker], question: str, **arguments: Any) -> list[Any]:
    for worker in workers:
        worker.send(question, **arguments)
    return [worker.receive() for worker in workers]


def measure(work: Work, team: Callable[[str, int], list[Worker]], runs: int, seconds: float) -> Entries:
    count = min(work.seeds, cores())
    sides = {("replaylake", count): work.seeds // count, ("d3rlpy", count): 1}  # the seeds of each process
    if work.learner in ("td3bc", "iql") and work.question == "train":
        sides |= {("jax", processes): work.seeds // processes for processes in (1, count)}
    built, steps = {}, {}
    for side, seeds in sides.items():
        packed = {} if side[0] == "d3rlpy" else {"seeds": seeds}
        built[side] = together(team(*side), "build", learner=work.learner, settings=work.settings, **packed)
        together(team(*side), work.question, steps=2)
        rate = together(team(*side), work.question, steps=20)[0] / seeds
        steps[side] = max(4, 2 * round(rate * seconds / 2))
    rounds = [
        {side: sum(together(team(*side), work.question, steps=steps[side])) for side in sides}
        for _ in range(runs)
    ]
    best: dict[str, float] = {}
    for side in sides:
        best[side[0]] = max(best.get(side[0], 0), statistics.median(each[side] for each in rounds))
    own, ours, share = best["replaylake"], team("replaylake", count), ""
    precision = built["replaylake", count][0]["precision"]
    if work.question == "train":
        peak = sum(together(ours, "matmul_peak", precision=precision))
        share = f"{own * ours[0].ask('operations_per_update') / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"
    peers = [f"{best[peer]:,.1f} ({own / best[peer]:.2f}x)" if peer in best else "" for peer in PEERS]
    cells = zip(COLUMNS, [precision, f"{own:,.1f}", *peers, share], strict=True)
    return {(work.title, column): cell for column, cell in cells}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each run")
    arguments = parser.parse_args()
    entries: Entries = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = save_for_d3rlpy(noise(EPISODES), folder / "data.npz")

        @cache
        def team(name: str, count: int) -> list[Worker]:
            start = PEERS.get(name, partial(Worker, "benchmarks.own_side"))
            workers = [stack.enter_context(start(cores() // count)) for _ in range(count)]
            for core, worker in enumerate(workers if count == cores() else ()):
                worker.pin(core)
            together(workers, "load", **{"path": path} if name == "d3rlpy" else {"episodes": EPISODES})
            return workers

        for work in (work for work in WORK if arguments.only in work.title):
            entries |= measure(work, team, arguments.runs, arguments.seconds)
    if arguments.only:
        print(markdown("Work", entries))
    else:
        record("speed", "Work", entries)


if __name__ == "__main__":
    main()
