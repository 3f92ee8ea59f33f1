"""Cloning people's demonstrations of Push-T, from states.

It needs the extra `pusht`, and Diffusion Policy's data as pusht/pusht_state.npz under $REPLAYLAKE_SAMPLES.
An interrupted run keeps its finished seeds.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.measuring import EVALUATION_SEED, Figures, kept, shown, trained
from benchmarks.recording import record
from benchmarks.score_data import HOME
from replaylake.core.schema import EnvSpec
from replaylake.core.transitions import Transitions
from replaylake.envs.factory import env_maker
from replaylake.envs.lockstep import Lockstep, episode_seeds
from replaylake.evaluation.rollout import play
from replaylake.lake import Lake
from replaylake.policy import Policy

ENV = EnvSpec(id="gym_pusht/PushT-v0", time_limit=300)
_AT_ONCE, _TIMED_CHUNKS = 50, 200
_CAP_SECONDS = 3600  # for one seed
_SCENE = 512  # its width and height
# The block's angle without its jump, and the agent as seen from the block.
_DERIVED = {
    "sine": "sin(obs[4])",
    "cosine": "cos(obs[4])",
    "dx": "obs[0] - obs[2]",
    "dy": "obs[1] - obs[3]",
    "along": "dx * cosine + dy * sine",
    "across": "dy * cosine - dx * sine",
}
INPUTS = {"history": 1, "derived": _DERIVED}
# These two were chosen on the training seed 100 and on other episodes.
FLOW = INPUTS | {"width": 128, "weight_decay": 0.2}
ACTING = {"replan_every": 6, "sampling_noise": 0.3}
# By row: the learner, its settings, and whether each demonstration's mirror image is added.
ROWS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "flow": ("flow", FLOW, False),
    "flow-mirrored": ("flow", FLOW, True),
    "bc-chunks-mirrored": ("bc", INPUTS | {"chunk": 16}, True),
    "bc-mirrored": ("bc", INPUTS, True),
}


def demonstrations(mirrored: bool) -> Transitions:
    lake, name = Lake(HOME / "lake"), "pusht-mirrored" if mirrored else "pusht"
    if name not in lake:
        with np.load(Path(os.environ.get("REPLAYLAKE_SAMPLES", ""), "pusht/pusht_state.npz")) as stored:
            states, actions = stored["state"], stored["action"]
            ends = np.isin(np.arange(1, len(states) + 1), stored["episode_ends"])
        if mirrored:
            states, actions = with_mirror_images(states, actions)
            ends = np.tile(ends, 2)
        lake.from_arrays(name, observations=states, actions=actions, truncations=ends, env=ENV.id)
    return lake.open(name).transitions()


def with_mirror_images(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Append each step's reflection in the diagonal that is the target's axis of symmetry."""
    positions, angles = _SCENE - states[:, [1, 0, 3, 2]], (np.pi / 2 - states[:, 4:]) % (2 * np.pi)
    return np.vstack([states, np.hstack([positions, angles])]), np.vstack(
        [actions, _SCENE - actions[:, ::-1]]
    )


class PaysForRecords(gymnasium.Wrapper):
    """Pays what a reward adds to the episode's best, so that the return is the best reward."""

    def reset(self, **options: Any) -> Any:
        self._best = 0.0
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, *rest = super().step(action)
        gain, self._best = max(0.0, float(reward) - self._best), max(self._best, float(reward))
        return observation, gain, *rest


def scores(policy: Policy, episodes: int, seed: int = EVALUATION_SEED) -> Figures:
    seeds, make = episode_seeds(seed, "evaluate", range(episodes)), env_maker(ENV, False)
    with Lockstep(lambda: PaysForRecords(make()), min(episodes, _AT_ONCE)) as envs:
        played = [play(policy, envs, seeds[at : at + _AT_ONCE], 0) for at in range(0, episodes, _AT_ONCE)]
    best, _, _, succeeded = map(np.concatenate, zip(*played, strict=True))
    return {"best": float(best.mean()), "success": float(succeeded.mean())}


def chunk_milliseconds(policy: Policy, observation: np.ndarray) -> float:
    """The median CPU time of an `act` that makes a plan."""
    times = []
    for _ in range(_TIMED_CHUNKS):
        policy.reset()
        began = time.thread_time()
        policy.act(observation)
        times.append(time.thread_time() - began)
    return 1000 * float(np.median(times))


def measure(row: str, seed: int, steps: int, episodes: int) -> Figures:
    learner, settings, mirrored = ROWS[row]
    data, began = demonstrations(mirrored), time.process_time()
    policy = trained(data, learner, steps, seed, **settings)
    seconds = time.process_time() - began
    policy = policy.adjusted(**ACTING) if learner == "flow" else policy
    act = chunk_milliseconds(policy, data.observations[""][0])
    return scores(policy, episodes) | {"seconds": seconds, "act": act}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=30_000, help="updates")
    parser.add_argument("--episodes", type=int, default=200)
    asked, tables = parser.parse_args(), {}
    for row in asked.rows:
        entries = tables.setdefault("pusht" if ROWS[row][0] == "flow" else "pusht-bc", {})
        cells = [(row, seed, asked.steps, asked.episodes) for seed in asked.seeds]
        runs = [
            kept(f"pusht-{row}", (cell, ROWS[row], ACTING), partial(measure, *cell), _CAP_SECONDS)
            for cell in cells
        ]
        by_seed = {name: np.array([run[name] for run in runs]) for name in runs[0]}
        entries[row, "Mean best reward"] = shown(by_seed["best"].tolist())
        entries[row, "Success, %"] = shown((100 * by_seed["success"]).tolist())
        entries[row, "Success by seed"] = ", ".join(f"{100 * each:.1f}" for each in by_seed["success"])
        entries[row, "Training, CPU seconds"] = f"{by_seed['seconds'].mean():,.0f}"
        entries[row, "`act` with a plan, ms"] = f"{by_seed['act'].mean():.2f}"
    for name, entries in tables.items():
        record(name, f"{asked.steps:,} updates, {asked.episodes} episodes", entries)


if __name__ == "__main__":
    main()
