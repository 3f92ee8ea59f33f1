"""Rewards by rule.

Pendulum's reward, written in SQL, against what the simulator paid. And the share of goals that IQL and BC
reach in the maze after hindsight relabelling of aimless wandering, against the same on the data as logged.
"""

from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measuring import SMALL_MLP, score, trained
from benchmarks.score_data import dataset
from replaylake.lake import Lake
from replaylake.transforms.apply import apply_transform

PENDULUM = (
    "-(POW(ATAN2(observation_1, observation_0), 2) + 0.1 * POW(observation_2, 2) + 0.001 * action * action)"
)
HINDSIGHT = {"goals": 16, "goal_radius": 0.5, "env_args": {"goal_observed": True}}
STEPS, EPISODES = 3500, 100
MLP = SMALL_MLP | {"learning_rate": 3e-3}
LEARNERS = {"iql": MLP | {"target_rate": 0.05, "discount": 0.95}, "bc": MLP}


def measure(seed: int) -> dict[str, float]:
    pendulum, maze = dataset("pendulum-mixed"), dataset("maze")
    with TemporaryDirectory() as folder:
        lake = Lake(folder)
        ruled = apply_transform(lake, "relabel", pendulum, "ruled", reward=PENDULUM).dataset.transitions()
        retold = apply_transform(
            lake, "relabel", maze, "retold", seed=seed, **HINDSIGHT
        ).dataset.transitions()
    error = np.abs(ruled.logged_rewards() - pendulum.transitions().logged_rewards()).max()
    runs = {"with hindsight goals": retold, "as logged": maze.transitions()}
    return {"largest error of the SQL reward, in millionths": 1e6 * error} | {
        f"goals that {learner.upper()} reaches, {name}": score(
            trained(data, learner, STEPS, seed, **settings), episodes=EPISODES
        )
        for learner, settings in LEARNERS.items()
        for name, data in runs.items()
    }
