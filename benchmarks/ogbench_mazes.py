"""The goal learners on OGBench's medium point maze, with data from the benchmark's own recipes.

Each of the maze's five goals is tried equally often. The defaults are the benchmark's amounts of data and of
test episodes.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import EVALUATION_SEED, kept, shown
from benchmarks.recording import record
from benchmarks.score_data import HOME
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.schema import EnvSpec
from replaylake.evaluation.rollout import rollouts
from replaylake.lake import Dataset, Lake
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy

ENV, GOALS = "pointmaze-medium-v0", range(1, 6)
EPISODE_STEPS = {"navigate": 1000, "stitch": 200}
_SIZES = {"hidden": [64, 64, 64], "batch_size": 128, "learning_rate": 4e-3, "threads": 1}
_VALUES = _SIZES | {"target_rate": 0.1, "expectile": 0.9, "goal_horizon": 25}
SETTINGS: dict[str, dict[str, Any]] = {
    "gcbc": _SIZES,
    "gciql": _VALUES | {"cloning_weight": 0.01},
    "hiql": _VALUES | {"subgoal_steps": 25},
    "ota": _VALUES | {"subgoal_steps": 25, "option_steps": 25, "discount": 0.95},
}


def maze_data(recipe: str, steps: int) -> Dataset:
    lake, name = Lake(HOME / "lake"), f"pointmaze-medium-{recipe}-{steps}"
    if name not in lake:
        config = CollectConfig(
            env=ENV, behaviour="scripted", settings={"recipe": recipe}, noise=0.5,
            episodes=steps // EPISODE_STEPS[recipe],
        )  # fmt: skip
        collect(lake, name, config, cache_dir=HOME / "cache")
    return lake.open(name)


def success_by_goal(policy: Policy, episodes: int, seed: int = EVALUATION_SEED) -> list[float]:
    """An episode pays 1 on reaching its goal, and then ends."""
    envs = (EnvSpec(id=ENV, kwargs={"task_id": goal}, time_limit=1000) for goal in GOALS)
    return [float(rollouts(policy, env, episodes=episodes, seed=seed).returns.mean()) for env in envs]


def measure(recipe: str, learner: str, asked: argparse.Namespace) -> list[list[float]]:
    config = TrainConfig(learner=learner, steps=asked.steps, settings=SETTINGS[learner])
    policies = train_pack(maze_data(recipe, asked.data_steps).transitions(), config, asked.seeds).policies
    return [success_by_goal(policy, asked.episodes) for policy in policies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-steps", type=int, default=1_000_000, help="in each dataset")
    parser.add_argument("--steps", type=int, default=30_000, help="updates")
    parser.add_argument("--episodes", type=int, default=50, help="test episodes for each goal")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    runs = [f"{recipe}/{learner}" for recipe in EPISODE_STEPS for learner in SETTINGS]
    parser.add_argument("--runs", nargs="+", choices=runs, default=runs)
    asked, entries = parser.parse_args(), {}
    for recipe, learner in (run.split("/") for run in asked.runs):
        maze_data(recipe, asked.data_steps)
        inputs = asked.data_steps, asked.steps, asked.episodes, asked.seeds, SETTINGS[learner]
        by_goal = kept(f"ogbench-{recipe}-{learner}", inputs, partial(measure, recipe, learner, asked))
        entries[f"`{learner}`", recipe] = shown(100 * np.mean(by_goal, 1))
        entries[f"`{learner}`", f"{recipe}, by goal"] = ", ".join(
            f"{100 * each:.0f}" for each in np.mean(by_goal, 0)
        )
    record("ogbench-mazes", "Goals reached in pointmaze-medium, %", entries)


if __name__ == "__main__":
    main()
