"""Checks a GPU: the GPU tests, the speed table beside JAX, and a short continual run, into one result file.

    python -m benchmarks.gpu [--only tests speed continual] [--out build/gpu-check.json]

It needs no lake or simulator. JAX is taken from the Python that JAX_PYTHON names, or else from this one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks.own_side import Replaylake
from benchmarks.workers import ROOT, Worker
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.engine.runtime import Runtime
from replaylake.engine.trainer import Probe
from tests.toys import Slider

EPISODES = 1000  # a million steps
WORK = [
    ("td3bc", 1),
    ("td3bc", 8),
    ("td3bc", 32),
    ("iql", 1),
    ("iql", 32),
    ("cql", 1),
    ("cql", 32),
    ("dt", 1),
]
MODES = {"default": {}, "bf16": {"precision": "bf16"}, "plain": {"precision": "fp32", "cuda_graph": False}}
RUNS = 3
_TESTS_CAP_SECONDS = 300
_CORES = os.cpu_count() or 1  # the package counts them with loky, which a GPU host may lack


@dataclass(frozen=True)
class Timed(Runtime):
    """Notes when the host has queued all the updates before a log, and when the GPU has done them."""

    queued: list[float] = field(default_factory=list)
    done: list[float] = field(default_factory=list)

    def synchronise(self) -> None:
        self.queued.append(time.perf_counter())
        super().synchronise()
        self.done.append(time.perf_counter())


def own_speed(engine: Replaylake, learner: str, seeds: int, settings: dict[str, Any]) -> dict[str, float]:
    """Time the stretches from one log to the next, after a first one that compiles and captures."""
    every = 480 if learner in ("td3bc", "iql") and settings.get("cuda_graph", True) else 60
    engine.build(learner, {"device": "cuda", "log_every": every, "compile": True} | settings, seeds)
    timed = engine.trainer.runtime = Timed(**asdict(engine.trainer.runtime))
    resumed: list[float] = []
    steps = range(every, (RUNS + 1) * every + 1, every)
    probe = Probe(steps, lambda: resumed.append(time.perf_counter()) or {})
    engine.trainer.fit(engine.learner, engine.sampler, steps[-1], "learner", probe)
    total, host = (
        statistics.median(end - start for start, end in zip(starts[:-1], ends[1:], strict=True)) / every
        for starts, ends in ((timed.done, timed.done), (resumed, timed.queued))
    )
    return {"updates_per_second": round(1 / total), "host_ms": round(1000 * host, 3)}


def speed() -> dict[str, Any]:
    """Measure updates per second for each seed, with sampling and logging included."""
    engine, rows, peer, peer_name = Replaylake(), [], None, None
    engine.load(EPISODES)
    with ExitStack() as stack:
        if "JAX_PYTHON" in os.environ or find_spec("jax"):
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it would take most of the card
            python = os.environ.get("JAX_PYTHON", sys.executable)
            peer = stack.enter_context(Worker("benchmarks.jax_side", _CORES, python, cap=120))
            peer_name = peer.ask("load", episodes=EPISODES)
        for learner, seeds in WORK:
            row: dict[str, Any] = {"learner": learner, "seeds": seeds}
            row |= {mode: own_speed(engine, learner, seeds, settings) for mode, settings in MODES.items()}
            if peer and learner in ("td3bc", "iql"):
                peer.ask("build", learner=learner, settings={}, seeds=seeds)
                rate = statistics.median(peer.ask("train", steps=500) for _ in range(RUNS))
                row["jax"] = {"updates_per_second": round(rate / seeds)}
            rows.append(row)
            print(row, flush=True)
    return {"peer": peer_name, "rows": rows}


def continual() -> dict[str, Any]:
    """Learn three toy tasks in turn with the default strategy. Random play scores 0, and the best 1."""
    tasks, seeds = [Slider(-0.8), Slider(0.8), Slider(0.0)], range(8)
    config = ContinualConfig(steps=3000, settings={"device": "cuda"})
    learned = learn_sequence(
        [lambda task=task: task.data(name=str(task.goal)) for task in tasks],
        config,
        seeds,
        score=lambda policy, index: tasks[index].score(policy, index),
    )
    final = [round(float(score), 3) for matrix in learned.scores for score in matrix[-1]]
    figures = {"mean_score": round(statistics.mean(final), 3), "lowest_score": min(final)}
    return {"strategy": config.strategy, "seeds": len(seeds), **figures, "passed": min(final) > 0.85}


def tests() -> dict[str, Any]:
    workers = ["--numprocesses", str(min(_CORES, 12))] if find_spec("xdist") else []
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--confcutdir=tests/gpu",
        *workers,
        "tests/gpu",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=_TESTS_CAP_SECONDS)
    print(done.stdout, done.stderr, flush=True)
    return {"summary": done.stdout.splitlines()[-1], "passed": done.returncode == 0}


def main() -> None:
    parts = {part.__name__: part for part in (tests, speed, continual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(2, "torch sees no CUDA device. Install a CUDA build of torch on a machine with a GPU.\n")
    results: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        started = time.perf_counter()
        results[name] = parts[name]() | {"seconds": round(time.perf_counter() - started)}
        arguments.out.write_text(json.dumps(results, indent=1) + "\n")
        print(name, {key: value for key, value in results[name].items() if key != "rows"}, flush=True)
    print(f"Wrote {arguments.out}.")
    sys.exit(0 if all(results[name].get("passed", True) for name in arguments.only) else 1)


if __name__ == "__main__":
    main()
