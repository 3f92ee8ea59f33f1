"""OTA on the maze's logs. One run learns both values, from the same batches with equal networks.

A value orders two states rightly if it is higher at the one that is two cells nearer to the goal. Far goals
lie 10 cells away or more. HIQL is the same learner with jumps of one step, and gets as many updates.
"""

import numpy as np
import torch

from benchmarks.measuring import score, trained
from benchmarks.score_data import dataset
from benchmarks.sequences.settings import ENTRIES
from replaylake.core.transitions import Transitions
from replaylake.engine.data import Scalers
from replaylake.envs.maze import Maze
from replaylake.learners.config import TrainConfig
from replaylake.learners.ota import OTA
from replaylake.learners.training import build_learner, make_trainer, prepare
from replaylake.policy import Policy
from replaylake.policy.actors import weights_of_seed

STEPS, EPISODES, FAR, APART = 2000, 96, 10, 2
SETTINGS = ENTRIES["ota"]["maze"]


def far_triples() -> np.ndarray:
    """`[3, N, 2]`: states, states nearer to the goal, and goals. The corridor has no forks."""
    maze, cells = Maze(), []
    for goal in maze.cells:
        distances = maze.distances_to(goal)
        for start in (cell for cell in maze.cells if distances[cell] >= FAR):
            nearer = start
            for _ in range(APART):
                nearer = min(maze.neighbours(nearer), key=distances.__getitem__)
            cells += [(start, nearer, goal)] * 10
    points = np.array(cells).swapaxes(0, 1)
    return points + np.random.default_rng(0).uniform(0.3, 0.7, points.shape)


def fitted(data: Transitions, seed: int) -> tuple[OTA, Policy]:
    """A policy keeps no values, so this holds on to the learner."""
    config = TrainConfig(learner="ota", steps=STEPS, settings=SETTINGS | {"threads": 1})
    trainer = make_trainer(config, [seed], None, [])
    prepared = prepare(data, Scalers.fit(data), trainer)
    learner = build_learner(config, prepared, trainer.pack)
    assert isinstance(learner, OTA)
    trainer.fit(learner, learner.sampler(prepared, config.engine), STEPS, "learner")
    spec = trained(data, "ota", 1, seed, **SETTINGS).spec
    return learner, Policy(spec, weights_of_seed(learner.levels, 0), [prepared.scalers])


def measure(seed: int) -> dict[str, float]:
    data = dataset("maze").transitions()
    learner, policy = fitted(data, seed)
    points = torch.from_numpy(policy.scalers[0].observations.standardise(far_triples()))[:, None]
    points = points.to(learner.problem.pack.device)
    values = {"one-step value": learner.low_value, "abstracted value": learner.high_value}
    figures = {
        f"{name}: far states in the right order": float((value.gain(*points) > 0).float().mean())
        for name, value in values.items()
        if value
    }
    hiql = trained(data, "ota", STEPS, seed, **SETTINGS | {"option_steps": 1})
    return figures | {
        "ota: goals reached": score(policy, episodes=EPISODES),
        "hiql: goals reached": score(hiql, episodes=EPISODES),
    }
