"""`auto` at its defaults, from logs alone: on the plants that were held out from tuning, and on NeoRL-2.

python -m benchmarks.plants.auto [neutraliser tanks zone DMSD SafetyHalfCheetah]

Results are kept, so an interrupted run carries on.
"""

import argparse
import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import kept, shown, trained
from benchmarks.plants import neorl, tasks
from benchmarks.recording import Entries, record
from replaylake.catalogue import DEFAULT_STEPS
from replaylake.envs.plants import PID, PLANTS, Record
from replaylake.envs.plants.logs import logged_transitions

SEEDS = (0, 1, 2)


def figures(run: Record) -> dict[str, float]:
    return {"cost": -run.rewards.mean(), "beyond": run.beyond_limits.mean()}


def references(name: str) -> dict[str, dict[str, float]]:
    tuned = PID(PLANTS[name], tasks.tuned_gains(name))
    return {"incumbent": figures(tasks.scored(name)), "tuned": figures(tasks.scored(name, tuned))}


def on_plant(name: str, seed: int) -> dict[str, Any]:
    data, began = logged_transitions(PLANTS[name], seed=seed, steps=tasks.LOG_STEPS), time.process_time()
    policy = trained(data, "auto", DEFAULT_STEPS, seed)
    seconds, state = time.process_time() - began, policy.initial_state(tasks.SCORING["units"])
    run = tasks.scored(name, tasks.driven_by(policy.step, state))
    return figures(run) | {"seconds": seconds, "why": policy.spec.why}


def on_neorl(task: str, seed: int) -> dict[str, Any]:
    began = time.process_time()
    policy = trained(neorl.logs(task), "auto", DEFAULT_STEPS, seed)
    return {
        "seconds": time.process_time() - began,
        "score": neorl.score(task, policy),
        "why": policy.spec.why,
    }


def plant_row(name: str) -> Entries:
    bars = kept(f"plant-{name}", tasks.SCORING, partial(references, name))
    runs = [kept(f"auto-{name}-{seed}", seed, partial(on_plant, name, seed)) for seed in tasks.LOG_SEEDS]
    before, best = bars["incumbent"]["cost"], bars["tuned"]["cost"]
    costs = np.array([run["cost"] for run in runs])
    shares = (before - costs) / (before - best)
    cells = {
        "Cost saved: the reference": f"{1 - best / before:.0%}",
        "Cost saved: `auto`": f"{shown(100 * (1 - costs / before))}%",
        "Share of the reference's saving, by log set": ", ".join(f"{share:.0%}" for share in shares),
        "Rows beyond the limits: PID": f"{bars['incumbent']['beyond']:.3%}",
        "`auto`, at worst": f"{max(run['beyond'] for run in runs):.3%}",
        "CPU seconds": f"{np.mean([run['seconds'] for run in runs]):.0f}",
    }
    return {(f"`{name}`", column): cell for column, cell in cells.items()}


def neorl_row(task: str) -> Entries:
    runs = [kept(f"auto-{task}-{seed}", seed, partial(on_neorl, task, seed)) for seed in SEEDS]
    scores, seconds = [run["score"] for run in runs], np.mean([run["seconds"] for run in runs])
    return {
        (task, "`auto`"): shown(scores),
        (task, "By seed"): ", ".join(f"{score:.1f}" for score in scores),
        (task, "CPU seconds"): f"{seconds:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*tasks.HELD_OUT, *neorl.TASKS])
    names = parser.parse_args().tasks
    if plants := [name for name in names if name not in neorl.TASKS]:
        record("plants", "Plant", dict(cell for name in plants for cell in plant_row(name).items()))
    if outside := [name for name in names if name in neorl.TASKS]:
        record("neorl", "Task", dict(cell for task in outside for cell in neorl_row(task).items()))


if __name__ == "__main__":
    main()
