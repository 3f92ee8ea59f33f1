"""NeoRL-2's logs and scores. Its files are not part of this project: name their folder in NEORL2."""

import os
from pathlib import Path

import numpy as np

from replaylake.core.schema import EnvSpec, Schema
from replaylake.core.spaces import Box
from replaylake.core.transitions import Transitions
from replaylake.evaluation.rollout import rollout_returns
from replaylake.policy import Policy

FOLDER = Path(os.environ.get("NEORL2", "shared/data/neorl2"))
# The steps of an episode, the returns that score 0 and 100, and the episodes that a policy is scored on.
TASKS = {"DMSD": (100, 30.60, 849.51, 200), "SafetyHalfCheetah": (1000, -283.0, 2507.0, 20)}


def logs(task: str, part: str = "train") -> Transitions:
    """Return a file's episodes, which all have the full length."""
    arrays, length = dict(np.load(FOLDER / f"{task}-{part}.npz")), TASKS[task][0]
    episodes = len(arrays["obs"]) // length
    return Transitions(
        schema=Schema(
            observation_space=Box.of(arrays["obs"].shape[1:]),
            action_space=Box.of(arrays["action"].shape[1:], low=-1, high=1),
        ),
        lengths=np.full(episodes, length),
        observations={"": np.concatenate([arrays["obs"], arrays["next_obs"][length - 1 :: length]])},
        actions={"": arrays["action"]},
        rewards=arrays["reward"].ravel(),
        terminated=np.zeros(episodes, bool),
        has_final_observation=np.ones(episodes, bool),
        name=task.lower(),
    )


def score(task: str, policy: Policy, seed: int = 1000) -> float:
    """Return the normalised score in the simulator."""
    length, lowest, highest, episodes = TASKS[task]
    returns = rollout_returns(
        policy, EnvSpec(id=f"{task}-v0", time_limit=length), episodes=episodes, seed=seed
    )
    return 100 * float((returns.mean() - lowest) / (highest - lowest))
