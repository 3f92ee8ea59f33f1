"""Cloning people's demonstrations of Push-T, from states.

It needs the extra `pusht`, and Diffusion Policy's data as pusht/pusht_state.npz under $REPLAYLAKE_SAMPLES.
An interrupted run carries on from its checkpoints.
"""

import argparse
import hashlib
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.measuring import EVALUATION_SEED, Figures, kept
from benchmarks.recording import record
from benchmarks.score_data import HOME
from replaylake.core.schema import EnvSpec
from replaylake.core.transitions import Transitions
from replaylake.envs.factory import env_maker
from replaylake.envs.lockstep import Lockstep, episode_seeds
from replaylake.evaluation.rollout import play
from replaylake.lake import Lake
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy

ENV = EnvSpec(id="gym_pusht/PushT-v0", time_limit=300)
_AT_ONCE, _TIMED_CHUNKS = 50, 200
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
# What the row `flow` acts with. They were chosen on the training seed 100 and on other episodes.
ACTING = {"replan_every": 6, "sampling_noise": 0.3}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "flow": ("flow", INPUTS),
    "flow-defaults": ("flow", {}),
    "bc-chunks": ("bc", INPUTS | {"chunk": 16}),
    "bc": ("bc", INPUTS),
}


def demonstrations() -> Transitions:
    lake = Lake(HOME / "lake")
    if "pusht" not in lake:
        with np.load(Path(os.environ.get("REPLAYLAKE_SAMPLES", ""), "pusht/pusht_state.npz")) as stored:
            ends = np.isin(np.arange(1, len(stored["state"]) + 1), stored["episode_ends"])
            lake.from_arrays(
                "pusht", observations=stored["state"], actions=stored["action"], truncations=ends, env=ENV.id
            )
    return lake.open("pusht").transitions()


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


def policy_of(config: TrainConfig, seed: int) -> tuple[Policy, float]:
    """The last checkpoint, and the CPU seconds of its training since any interruption."""
    folder = HOME / "pusht" / f"{hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:12]}-{seed}"
    if not (folder / "seconds").exists():
        data, began = demonstrations(), time.process_time()
        train_pack(data, config, [seed], checkpoints=folder).policies[0].save(folder / "policy")
        (folder / "seconds").write_text(str(time.process_time() - began))
    return Policy.load(folder / "policy"), float((folder / "seconds").read_text())


def measure(policy: Policy, episodes: int) -> Figures:
    return scores(policy, episodes) | {
        "act": chunk_milliseconds(policy, demonstrations().observations[""][0])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--name", default="pusht", help="of the result file")
    options, entries = parser.parse_args(), {}
    for row in options.rows:
        learner, settings = ROWS[row]
        config, by_seed = (
            TrainConfig(learner=learner, steps=options.steps, settings=settings | {"threads": 1}),
            {},
        )
        for seed in options.seeds:
            policy, seconds = policy_of(config, seed)
            policy = policy.adjusted(**ACTING) if row == "flow" else policy
            inputs, scoring = (
                (policy.fingerprint, options.episodes),
                partial(measure, policy, options.episodes),
            )
            by_seed[f"{row}, seed {seed}"] = kept(f"pusht-{row}-{seed}", inputs, scoring) | {
                "seconds": seconds
            }
        if len(by_seed) > 1:
            names = next(iter(by_seed.values()))
            by_seed[f"{row}, mean"] = {
                name: np.mean([each[name] for each in by_seed.values()]) for name in names
            }
        for name, figures in by_seed.items():
            entries[name, "Mean best reward"] = f"{figures['best']:.3f}"
            entries[name, "Success"] = f"{figures['success']:.1%}"
            entries[name, "Training, CPU seconds"] = f"{figures['seconds']:,.0f}"
            entries[name, "`act` with a plan, ms"] = f"{figures['act']:.2f}"
    record(options.name, f"{options.steps:,} updates, {options.episodes} episodes", entries)


if __name__ == "__main__":
    main()
