"""Demonstrations and scores. The simulator is most of the cost, so nothing is played twice."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.workers import ROOT
from replaylake.core.schema import EnvSpec, Schema
from replaylake.core.spaces import Box
from replaylake.core.transitions import Transitions
from replaylake.envs.factory import make_env
from replaylake.envs.lockstep import episode_seeds
from replaylake.policy import Policy

from .tasks import TEN

HOME = ROOT / ".replaylake" / "continual-world"
TIME_LIMIT, AFTER_SUCCESS = 200, 10  # steps
NOISE, POOR_NOISE = 0.1, 1.0  # on the scripted expert's actions
SCHEMA = Schema(observation_space=Box.of([39], "float64"), action_space=Box.of([4], "float32", -1, 1))

Episode = dict[str, np.ndarray]


@lru_cache(len(TEN))
def env_of(task: str) -> gymnasium.Env:
    return make_env(EnvSpec(id=f"Meta-World/{task}-v3", time_limit=TIME_LIMIT))


# Meta-World has SciPy check each of MuJoCo's rotation matrices, which takes a fifth of a step.
@patch.object(Rotation, "from_matrix", partial(Rotation.from_matrix, assume_valid=True))
def play(task: str, act: Callable[[np.ndarray, float], np.ndarray], seed: int, after: int = 0) -> Episode:
    """Play until `after` steps past the first success, since success at any step counts."""
    env = env_of(task)
    observations, actions, rewards, successes = [env.reset(seed=seed)[0]], [], [0.0], 0
    while len(actions) < TIME_LIMIT and successes <= after:
        actions.append(act(observations[-1], rewards[-1]))
        observation, reward, _, _, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(float(reward))
        successes += info["success"]
    played = {"observations": observations, "actions": actions, "rewards": rewards[1:], "success": successes}
    return {name: np.array(values) for name, values in played.items()}


def scripted_episode(task: str, seed: int, number: int, noise: float) -> Episode:
    from replaylake.envs.suites.meta_world import Expert

    path = HOME / "episodes" / f"{task}-{seed}-{noise}-{number}.npz"
    if not path.exists():
        (reset,) = episode_seeds(seed, f"collect {task} {noise}", [number])
        expert, stream = Expert(env_of(task)), np.random.default_rng([reset, 1])
        expert.reset(stream)

        def act(observation: np.ndarray, reward: float) -> np.ndarray:
            return (
                (expert.act(observation, reward) + stream.normal(0, noise, 4)).clip(-1, 1).astype("float32")
            )

        np.savez(draft := _draft(path), **play(task, act, reset, AFTER_SUCCESS))
        draft.rename(path)
    return dict(np.load(path))


def demonstrations(task: str, good: int, seed: int, poor: int = 0) -> Transitions:
    """The expert's first `good` successes in twice as many tries and five more, and `poor` noisy episodes."""
    episodes: list[Episode] = []
    for number in count():
        if len(episodes) == good or number == 2 * good + 5:
            break
        if (episode := scripted_episode(task, seed, number, NOISE))["success"]:
            episodes.append(episode)
    episodes += [scripted_episode(task, seed, number, POOR_NOISE) for number in range(poor)]
    seen = [episode["observations"] for episode in episodes]
    return Transitions(
        schema=SCHEMA,
        lengths=np.array([len(each) - 1 for each in seen]),
        observations={"": np.concatenate([each[:-1] for each in seen] + [each[-1:] for each in seen])},
        actions={"": np.concatenate([episode["actions"] for episode in episodes])},
        rewards=np.concatenate([episode["rewards"] for episode in episodes]),
        terminated=np.zeros(len(seen), bool),
        has_final_observation=np.ones(len(seen), bool),
        name=task,
        version=f"{good}-{poor}-{seed}",
    )


def success(policy: Policy, index: int, task: str, seed: int, episodes: int) -> float:
    """The share of a seed's `episodes` of `task` that the policy solves, acting for its task `index`."""
    path = HOME / "scores" / f"{task}-{seed}-{_behaviour(policy, index)}.json"
    solved = json.loads(path.read_text()) if path.exists() else []
    with nullcontext() if policy.reads_history else _without_shaped_rewards(task):
        for reset in episode_seeds(seed, f"evaluate {task}", range(len(solved), episodes)):
            policy.reset(index)
            solved.append(bool(play(task, policy.act, reset)["success"]))
    (draft := _draft(path)).write_text(json.dumps(solved))
    draft.rename(path)
    return float(np.mean(solved[:episodes]))


@contextmanager
def _without_shaped_rewards(task: str) -> Iterator[None]:
    """They take up to half of a step. The physics and the test of success do not read them."""
    from metaworld.utils import reward_utils

    env = env_of(task).unwrapped
    with ExitStack() as stack:
        for owner, name in (
            (reward_utils, "tolerance"),
            (env, "touching_object"),
            (env, "_gripper_caging_reward"),
        ):
            stack.enter_context(patch.object(owner, name, lambda *_, **__: 0.0))
        yield


def _behaviour(policy: Policy, index: int) -> str:
    """A hash of every number that decides the actions for one task."""
    plain = policy.actor.plain_network(policy.initial_state(1, index).memory)
    if plain is None:
        return f"{index}-{policy.fingerprint[:24]}"
    *hidden, head = plain[0].mlp.layers
    scaler = policy.scalers[index].observations
    weights = [*(each for layer in hidden for each in layer), *(each[..., plain[1]] for each in head)]
    arrays = [scaler.mean, scaler.deviation, *(each.detach().numpy() for each in weights)]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:24]


def _draft(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"draft-{path.name}")
