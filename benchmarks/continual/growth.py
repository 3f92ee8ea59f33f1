"""How a continual run's cost grows with its tasks, and how long MBES takes on a million steps.

    python -m benchmarks.continual.growth

Each runs on one core, on a random linear system with HalfCheetah's spaces.
"""

import time
from functools import partial
from statistics import median

import numpy as np

from benchmarks.isolated import isolated, peak_megabytes
from benchmarks.recording import Entries, record
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.core.transitions import Transitions
from replaylake.engine.logs import Log

SENSORS, MOTORS, TASKS = 17, 6, 50
SETTINGS = {"hidden": [128, 128], "batch_size": 128, "threads": 1}
SCHEMA = Schema(observation_space=Box.of((SENSORS,)), action_space=Box.of((MOTORS,), low=-1, high=1))


def system(number: int, episodes: int, length: int) -> Transitions:
    stream = np.random.default_rng(number)
    drift = 0.95 * np.linalg.qr(stream.standard_normal((SENSORS, SENSORS)))[0]
    push = stream.standard_normal((MOTORS, SENSORS))
    actions = stream.uniform(-1, 1, (episodes, length, MOTORS)).astype(np.float32)
    states = np.zeros((episodes, length + 1, SENSORS), np.float32)
    for step in range(length):
        states[:, step + 1] = states[:, step] @ drift + actions[:, step] @ push
    return Transitions(
        schema=SCHEMA,
        lengths=np.full(episodes, length),
        observations={"": np.concatenate([states[:, :-1].reshape(-1, SENSORS), states[:, -1]])},
        actions={"": actions.reshape(-1, MOTORS)},
        rewards=states[:, 1:, 0].ravel().astype(np.float64),
        terminated=np.zeros(episodes, bool),
        has_final_observation=np.ones(episodes, bool),
        name=f"system-{number}",
        version=str(number),
    )


def growth(strategy: str) -> Entries:
    """Tasks 3 to 7 against the last five, in one run."""
    starts, peaks = [], []

    def load(number: int) -> Transitions:
        starts.append(time.process_time())
        peaks.append(peak_megabytes())
        return system(number, 50, 200)

    config = ContinualConfig(strategy=strategy, selector="random", steps=300, settings=SETTINGS)
    learn_sequence([partial(load, number) for number in range(TASKS)], config, [0])
    seconds = np.diff([*starts, time.process_time()])
    early, late = median(seconds[2:7]), median(seconds[-5:])
    return {
        (f"`{strategy}`", f"Time of task {TASKS} over task 5"): f"{late / early:.2f}x",
        (f"`{strategy}`", "Peak memory"): f"{peak_megabytes() / peaks[5]:.2f}x",
    }


def selection() -> str:
    moments: dict[str, tuple[float, Log]] = {}
    config = ContinualConfig(strategy="oer", steps=100, settings=SETTINGS | {"dynamics_steps": 500})
    learn_sequence(
        [partial(system, 0, 1000, 1000)],
        config,
        [0],
        on_log=lambda log: moments.update({log.phase: (time.perf_counter(), log)}),
    )
    (fitted, _), (selected, log) = moments["dynamics"], moments["selection"]
    return (
        f"MBES picks 1,000 of 1,000,000 rows in {selected - fitted:.0f} s, "
        f"searching the data at {1 - log.values['fallback_rate'][0]:.0%} of its moves."
    )


def main() -> None:
    entries: Entries = {}
    for strategy in ("graft", "oer", "finetune"):
        entries |= isolated(growth, strategy, cap=600) or {(f"`{strategy}`", "Peak memory"): "out of time"}
    record("continual-growth", "Strategy", entries)
    print(isolated(selection, cap=600))


if __name__ == "__main__":
    main()
