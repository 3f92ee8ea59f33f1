"""Values on top of a flow, against cloning and IQL, with small networks and the same number of updates.

On `stitch`, no logged episode leads from the start to the goal. `pendulum-random` holds only random actions.
"""

import argparse
import time
from functools import partial
from typing import Any

from benchmarks.measuring import FROM_THE_START, SMALL_MLP, Figures, kept, score, shown, trained
from benchmarks.recording import record
from benchmarks.score_data import dataset

_FLOW = {"width": 64, "blocks": 1, "sampling_steps": 4, "batch_size": 128}
_VALUES = SMALL_MLP | {"target_rate": 0.05, "learning_rate": 2e-3}
_BEST_OF_N = _FLOW | _VALUES | {"target_candidates": 4}
LEARNERS: dict[str, dict[str, Any]] = {
    "flow": _FLOW,
    "iql": _VALUES,
    "fql": _FLOW | _VALUES | {"cloning_weight": 0.1},
    "qc": _BEST_OF_N,
    "ldcq": _BEST_OF_N | {"skill_size": 4},
}
DISCOUNTS = {"stitch": 0.95, "pendulum-random": 0.95}


def measure(task: str, learner: str, steps: int, seed: int, settings: dict[str, Any]) -> Figures:
    data, began = dataset(task).transitions(), time.process_time()
    policy = trained(data, learner, steps, seed, **settings)
    seconds = time.process_time() - began
    return {"return": score(policy, FROM_THE_START if task == "stitch" else None), "seconds": seconds}


def settings_of(task: str, learner: str) -> dict[str, Any]:
    return LEARNERS[learner] | ({} if learner == "flow" else {"discount": DISCOUNTS[task]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=1500)
    options, entries = parser.parse_args(), {}
    for task in DISCOUNTS:
        for learner in LEARNERS:
            cells = [
                (task, learner, options.steps, seed, settings_of(task, learner)) for seed in options.seeds
            ]
            runs = [kept(f"chunks-{task}-{learner}", cell, partial(measure, *cell)) for cell in cells]
            entries[learner, f"{task}: return"] = shown([run["return"] for run in runs])
            entries[learner, f"{task}: CPU seconds"] = (
                f"{sum(run['seconds'] for run in runs) / len(runs):.0f}"
            )
    record("chunk-values", f"{options.steps:,} updates", entries)


if __name__ == "__main__":
    main()
