"""Scoring a policy in a simulator."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import ConfigError
from ..core.schema import EnvSpec, Schema
from ..core.spaces import Columns
from ..envs.fitting import check_fit
from ..envs.lockstep import Lockstep, Outcomes
from ..envs.making import env_maker
from ..envs.seeds import episode_seeds

if TYPE_CHECKING:
    from ..policy import Policy
    from ..policy.policy import State

LARGEST_BATCH = 32  # envs alive at once


class NoGoal(ConfigError):
    """The policy cannot be scored in this env unless the user gives it a goal."""


def rollout_returns(policy: "Policy", env: EnvSpec, **options: Any) -> np.ndarray:
    """The raw return of each episode of `rollouts`."""
    return rollouts(policy, env, **options).returns


def rollouts(
    policy: "Policy",
    env: EnvSpec,
    *,
    task: int | str = 0,
    target: float | None = None,
    goal: Any = None,
    episodes: int,
    seed: int,
    trusted: bool = False,
) -> Outcomes:
    """For one `seed`, episode i starts alike for every policy.

    `target` is the return asked of a return-conditioned policy, and `goal` replaces the env's own.
    `trusted` says that the user named `env`.
    """
    if episodes < 1 or seed < 0:
        raise ConfigError(f"Scoring needs 1 episode or more and a seed of 0 or more, got {episodes}, {seed}.")
    seeds = episode_seeds(seed, "evaluate", range(episodes))
    with Lockstep(env_maker(env, trusted), min(episodes, LARGEST_BATCH)) as envs:
        schema = Schema(observation_space=envs.observation_space, action_space=envs.action_space, env=env)
        check_fit(*policy.spaces(task), schema)
        batches = [seeds[first : first + LARGEST_BATCH] for first in range(0, episodes, LARGEST_BATCH)]
        played = [play(policy, envs, batch, task, target, goal=goal) for batch in batches]
    return Outcomes(*map(np.concatenate, zip(*played, strict=True)))


def play(
    policy: "Policy",
    envs: Lockstep,
    seeds: list[int],
    task: int | str | None,
    target: float | None = None,
    watch: Callable[[Columns, np.ndarray, "State"], None] | None = None,
    goal: Any = None,
) -> Outcomes:
    """`watch` gets each step's observations, which episodes still run, and the policy's new state.

    The env is offered a given `goal` as an option of `reset`, so that it can pay for reaching that one.
    """
    is_told_by_env = goal is None and getattr(policy, "needs_goal", False)  # other tools' policies lack it
    start = partial(policy.initial_state, len(seeds), task=task, target=target)
    state: Any = None if is_told_by_env else start(goal=goal)

    def take_goals(infos: list[dict[str, Any]]) -> None:
        nonlocal state
        if is_told_by_env:
            state = start(goal=_goals_in(infos))
        elif goal is not None and _keeps_its_own_goal(policy, infos[0], goal):
            warnings.warn(
                "The env keeps a goal of its own, so the return and success are for that.", stacklevel=2
            )

    def act(observations: Columns, rewards: np.ndarray, running: np.ndarray) -> np.ndarray:
        nonlocal state
        actions, state = policy.step(observations, rewards, state)
        if watch:
            watch(observations, running, state)
        return actions

    options = None if goal is None else {"goal": goal}
    return envs.play(seeds, act, options=options, on_reset=take_goals)


def _keeps_its_own_goal(policy: "Policy", info: dict[str, Any], goal: Any) -> bool:
    if info.get("goal") is None:
        return not policy.needs_goal  # its observations hold one
    its_own, given = (policy.goal_reader.read(each, 1) for each in (info["goal"], goal))
    return not np.allclose(its_own, given, atol=1e-4)


def _goals_in(infos: list[dict[str, Any]]) -> Any:
    from ..policy.inputs import PerEpisode

    if any(info.get("goal") is None for info in infos):
        raise NoGoal(
            'This policy needs a goal, and the env sets none in info["goal"] at reset. '
            "Give one, as in evaluate --goal."
        )
    return PerEpisode(info["goal"] for info in infos)
