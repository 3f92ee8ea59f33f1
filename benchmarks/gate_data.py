"""What the gate is measured on: Pendulum logs, and a pool of trained policies with known returns."""

import json
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

from replaylake.core.schema import EnvSpec, ReferenceScores, Schema
from replaylake.core.spaces import Columns
from replaylake.core.transitions import Transitions
from replaylake.envs.lockstep import Lockstep, episode_seeds
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy

ENV = EnvSpec(id="Pendulum-v1", time_limit=200)
REFERENCES = ReferenceScores(random=-1230, expert=-150, source="rounded from benchmarks.scores")
EPISODES, TRUE_EPISODES = 100, 4000
NETWORK = {"hidden": [64, 64], "batch_size": 64, "learning_rate": 2e-3}
CRITIC = {"discount": 0.97, "target_rate": 0.03}

Behaviour = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def swing_up(observations: np.ndarray) -> np.ndarray:
    """Pump energy until the pendulum is nearly upright, then hold it there."""
    cos, sin, speed = observations.T
    lack = 15 * (1 - cos) - speed**2 / 2
    torque = np.where(cos > 0.85, -10 * np.arctan2(sin, cos) - 2 * speed, lack * np.where(speed < 0, -1, 1))
    return torque.clip(-2, 2)


def mixed(lowest: float, highest: float) -> Behaviour:
    """Each episode swings up on its own share of the steps, and acts at random on the others."""

    def act(observations: np.ndarray, stream: np.random.Generator) -> np.ndarray:
        count = len(observations)
        skilled = stream.random(count) < np.linspace(lowest, highest, count)
        return np.where(skilled, swing_up(observations), stream.uniform(-2, 2, count))

    return act


def narrow(observations: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """One good controller with a little noise."""
    return (swing_up(observations) + stream.normal(0, 0.3, len(observations))).clip(-2, 2)


BEHAVIOURS = {"mixed": mixed(0, 0.9), "narrow": narrow}

# Each is a learner, its updates and settings, and the behaviour that it learns from.
RECIPES: list[tuple[str, int, dict, Behaviour]] = [
    *(("bc", 600, {}, mixed(skill, skill)) for skill in (0.1, 0.25, 0.35, 0.45, 0.6, 0.8)),
    *(("td3bc", steps, CRITIC | {"alpha": 20}, mixed(0, 0.6)) for steps in (600, 1000, 2000)),
    *(("iql", steps, CRITIC, mixed(0, 0.6)) for steps in (800, 1600)),
]


def play(behaviour: Behaviour, seed: int, purpose: str = "logs") -> Transitions:
    stream = np.random.default_rng(episode_seeds(seed, f"{purpose} noise", [0]))
    seen, taken, paid = [], [], []

    def act(observations: Columns, rewards: np.ndarray, _: np.ndarray) -> np.ndarray:
        seen.append(observations[""])
        paid.append(rewards)
        taken.append(behaviour(observations[""], stream).astype(np.float32)[:, None])
        return taken[-1]

    # One step past the time limit shows the final observation and the last reward.
    with Lockstep(lambda: gymnasium.make(ENV.id, max_episode_steps=201), EPISODES) as envs:
        envs.play(episode_seeds(seed, purpose, range(EPISODES)), act)
    return Transitions(
        schema=Schema(observation_space=envs.observation_space, action_space=envs.action_space),
        lengths=np.full(EPISODES, 200),
        observations={"": np.concatenate([np.stack(seen[:-1], 1).reshape(-1, 3), seen[-1]])},
        actions={"": np.stack(taken[:-1], 1).reshape(-1, 1)},
        rewards=np.stack(paid[1:], 1).ravel(),
        terminated=np.zeros(EPISODES, bool),
        has_final_observation=np.ones(EPISODES, bool),
        name="pendulum",
    )


def true_return(policy: Policy) -> float:
    """Play Pendulum-v1's equations from many starts at once, so that the truth has little noise."""
    angle, speed = np.random.default_rng(1).uniform(-1, 1, (2, TRUE_EPISODES)) * [[np.pi], [1]]
    state, rewards, total = policy.initial_state(TRUE_EPISODES), np.zeros(TRUE_EPISODES), 0.0
    for _ in range(200):
        seen = np.stack([np.cos(angle), np.sin(angle), speed], axis=1).astype(np.float32)
        actions, state = policy.step({"": seen}, rewards, state)
        torque = actions[:, 0].clip(-2, 2)
        rewards = -(((angle + np.pi) % (2 * np.pi) - np.pi) ** 2) - 0.1 * speed**2 - 0.001 * torque**2
        speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
        angle, total = angle + 0.05 * speed, total + rewards.mean()
    return float(total)


def pool(home: Path, seeds: list[int]) -> dict[str, tuple[Policy, float]]:
    """A policy for each recipe and seed, with its mean return in the simulator."""
    found = {}
    for number, (learner, steps, settings, behaviour) in enumerate(RECIPES):
        folder = home / f"{learner}-{number}-seeds-{'-'.join(map(str, seeds))}"
        if not (folder / "returns.json").exists():
            config = TrainConfig(learner=learner, steps=steps, settings=NETWORK | settings)
            returns = {}
            for policy in train_pack(play(behaviour, seeds[0], "training"), config, seeds).policies:
                policy.save(folder / str(policy.spec.seed))
                returns[policy.spec.seed] = true_return(policy)
            (folder / "returns.json").write_text(json.dumps(returns))
        for seed, value in json.loads((folder / "returns.json").read_text()).items():
            found[f"{learner}-{number}-{seed}"] = Policy.load(folder / seed), value
    return found
