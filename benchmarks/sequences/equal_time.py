"""Learners on each task that they apply to, with as many updates as fit the same time on one core."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.isolated import isolated, peak_megabytes
from benchmarks.measuring import EPISODES, FROM_THE_START, kept, score, shown
from benchmarks.recording import record
from benchmarks.score_data import dataset
from benchmarks.sequences.settings import ENTRIES
from replaylake.core.transitions import Transitions
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import Trained, train_pack
from replaylake.policy import Policy

SECONDS = {"pendulum-mixed": 20, "stitch": 10, "maze": 20, "hopper-medium": 20}
_EPISODES = {"maze": 60, "hopper-medium": 10}
_TRIAL_SECONDS, _TIMED_ACTIONS = 1.5, 30


def print_comparison(rows: list[str], seeds: list[int], workers: int) -> None:
    """A process per row, so that the peak memory is that row's."""
    logged = {task: dataset(task).summary().mean_return for task in SECONDS}
    with ThreadPoolExecutor(workers) as threads:
        results = list(threads.map(lambda row: isolated(_measure_row, row, seeds), rows))
    table = {("the data's mean", task): shown([logged[task]]) for task in SECONDS if task != "maze"}
    for row, by_task in zip(rows, results, strict=True):
        table |= {(row, task): shown([run["return"] for run in runs]) for task, runs in by_task.items()}
    for row, by_task in zip(rows, results, strict=True):
        first = next(by_task[task] for task in SECONDS if task in by_task)
        table[row, "Updates/s"] = f"{np.median([run['updates_per_second'] for run in first]):,.0f}"
        table[row, "ms/action"] = f"{1000 * np.median([run['action_seconds'] for run in first]):.2f}"
        table[row, "Peak MB"] = f"{max(run['megabytes'] for runs in by_task.values() for run in runs):,.0f}"
    record("equal-time", "Learner", table)
    shares = [
        run["seconds"] / SECONDS[task] for each in results for task, runs in each.items() for run in runs
    ]
    low, middle, high = np.quantile(shares, [0, 0.5, 1])
    print(f"\nTraining took {low:.0%} to {high:.0%} of its budget, and {middle:.0%} at the median.")


def _measure_row(row: str, seeds: list[int]) -> dict[str, list[dict[str, float]]]:
    return {task: _measure_task(row, task, seeds) for task in ENTRIES[row]}


def _measure_task(row: str, task: str, seeds: list[int]) -> list[dict[str, float]]:
    learner, settings, source = row.partition(",")[0], ENTRIES[row][task] | {"threads": 1}, dataset(task)
    data, inputs = source.transitions(), (row, settings, source.version, SECONDS[task])

    def train(steps: int, seed: int) -> Trained:
        return train_pack(data, TrainConfig(learner=learner, steps=steps, settings=settings), [seed])

    def trial() -> float:
        roughly = train(10, 0).updates_per_second
        return train(max(20, round(_TRIAL_SECONDS * roughly)), 0).updates_per_second

    def run(seed: int, rate: float) -> dict[str, float]:
        steps = round(SECONDS[task] * rate)
        result = train(steps, seed)
        (policy,) = result.policies
        env = FROM_THE_START if task == "stitch" else None
        return {
            "return": score(policy, env, _EPISODES.get(task, EPISODES)),
            "seconds": steps / result.updates_per_second,
            "updates_per_second": result.updates_per_second,
            "action_seconds": _action_seconds(policy, data),
            "megabytes": peak_megabytes(),
        }

    runs: list[dict[str, float]] = []
    for seed in seeds:  # each seed's speed sets the next one's updates
        runs.append(
            kept(
                f"{learner}-{task}-{seed}",
                inputs,
                lambda seed=seed: run(seed, runs[-1]["updates_per_second"] if runs else trial()),
            )
        )
    return runs


def _action_seconds(policy: Policy, data: Transitions) -> float:
    """The median over an episode's first steps, most of which have a full context."""
    observations, seconds = data.observations[""][:_TIMED_ACTIONS], []
    policy.reset(goal=observations[-1] if policy.needs_goal else None)
    for observation in observations:
        began = time.perf_counter()
        policy.act(observation)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))
