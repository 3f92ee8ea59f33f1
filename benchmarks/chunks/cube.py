"""OGBench's cube-single-play with the rewards of its default task. It needs the extra `ogbench`.

The data is made by the benchmark's recipe, which takes about an hour of one core at full size.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import EVALUATION_SEED, kept, shown
from benchmarks.recording import record
from benchmarks.score_data import HOME
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.schema import EnvSpec
from replaylake.core.transitions import Transitions
from replaylake.envs.factory import env_maker
from replaylake.evaluation.rollout import rollouts
from replaylake.lake import Lake
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack

DEFAULT_TASK = 2
_CUBE, _CENTRE, _SCALE = slice(19, 22), (0.425, 0.0, 0.0), 10  # how an observation holds the cube's position
_TOLERANCE = 0.04  # metres
_CAP_SECONDS = 3600  # for all seeds of a row
# The settings were chosen on task 1, with the training seed 100 and other episodes.
_SHARED = {
    "hidden": [128, 128], "batch_size": 128, "learning_rate": 3e-3, "target_rate": 0.01, "reward_scale": 1,
    "threads": 1,
}  # fmt: skip
_IQL = {"expectile": 0.9, "inverse_temperature": 0.5}
_LONGER = 4  # times the updates, which gives iql the CPU time of qc
_FLOW = {"width": 128, "sampling_steps": 3}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "iql": ("iql", _IQL),
    "iql-longer": ("iql", _IQL),
    "fql": ("fql", _FLOW | {"cloning_weight": 10, "sampling_noise": 0}),
    "qc": ("qc", _FLOW | {"target_candidates": 4}),
}


def play_data(episodes: int, task: EnvSpec) -> Transitions:
    """A step pays -1, or else starts with the cube at the goal, pays 0 and ends the episode."""
    lake, name = Lake(HOME / "lake"), f"cube-single-play-{episodes}"
    if name not in lake:
        config = {"env": "cube-single-v0", "behaviour": "scripted", "episodes": episodes, "time_limit": 1000}
        collect(lake, name, CollectConfig.model_validate(config), cache_dir=HOME / "cache")
    data = lake.open(name).transitions()
    with env_maker(task, False)() as env:
        env.reset(seed=0)
        (goal,) = env.get_wrapper_attr("cur_task_info")["goal_xyzs"]
    cube = data.observations[""][: data.steps, _CUBE] / _SCALE + _CENTRE
    solved = np.linalg.norm(cube - goal, axis=1) <= _TOLERANCE
    print(f"The cube is at the goal in {solved.sum():,} of {data.steps:,} steps.", flush=True)
    return replace(data, rewards=solved - 1.0).terminated_at(solved)


def measure(config: TrainConfig, asked: argparse.Namespace) -> dict[str, Any]:
    task = EnvSpec(id=f"cube-single-singletask-task{asked.task}-v0")
    data, began = play_data(asked.data_episodes, task), time.process_time()
    policies = train_pack(data, config, asked.seeds).policies
    seconds = (time.process_time() - began) / len(policies)
    played = [rollouts(each, task, episodes=asked.episodes, seed=EVALUATION_SEED) for each in policies]
    return {"success": [100 * (each.success_rate or 0.0) for each in played], "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=20_000, help="updates")
    parser.add_argument("--data-episodes", type=int, default=1000)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--task", type=int, choices=range(1, 6), default=DEFAULT_TASK)
    asked, entries = parser.parse_args(), {}
    for row in asked.rows:
        learner, settings = ROWS[row]
        steps = asked.steps * (_LONGER if row == "iql-longer" else 1)
        config = TrainConfig(learner=learner, steps=steps, settings=_SHARED | settings)
        inputs = config, asked.seeds, asked.data_episodes, asked.episodes, asked.task
        result = kept(f"cube-{row}", inputs, partial(measure, config, asked), _CAP_SECONDS)
        entries[row, "Success, %"] = shown(result["success"])
        entries[row, "By seed"] = ", ".join(f"{each:.0f}" for each in result["success"])
        entries[row, "CPU seconds a seed"] = f"{result['seconds']:,.0f}"
    record("cube", f"{asked.steps:,} updates, {asked.data_episodes:,} episodes of data", entries)


if __name__ == "__main__":
    main()
