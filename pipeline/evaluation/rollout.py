"""Playing a policy in a simulator: its returns, the states that it visits, and its task inference."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import ConfigError
from ..core.schema import EnvSpec, Schema
from ..core.spaces import Columns
from ..envs.actions import check_fit
from ..envs.factory import env_maker
from ..envs.lockstep import Lockstep, Outcomes, episode_seeds

if TYPE_CHECKING:
    from ..policy import Policy
    from ..policy.policy import PolicyState


LARGEST_BATCH = 32  # envs alive at once
_EPISODES_AT_ONCE = 10
PERIODS = (1, *range(2, 31, 2))  # env steps per decision


class NoGoal(ConfigError):
    """The policy cannot be scored in this env unless the user gives it a goal."""


def rollout_returns(policy: "Policy", env: EnvSpec, **options: Any) -> np.ndarray:
    """Return the raw return of each episode of `rollouts`."""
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
    purpose: str = "evaluate",
) -> Outcomes:
    """Play episodes in a simulator. For one `seed`, episode i starts alike for every policy.

    `target` is the return asked of a return-conditioned policy, and `goal` replaces the env's own.
    `trusted` says that the user named `env`. Each `purpose` has episodes of its own.
    """
    if episodes < 1 or seed < 0:
        raise ConfigError(f"Scoring needs 1 episode or more and a seed of 0 or more, got {episodes}, {seed}.")
    seeds = episode_seeds(seed, purpose, range(episodes))
    with Lockstep(env_maker(env, trusted), min(episodes, LARGEST_BATCH)) as envs:
        schema = Schema(observation_space=envs.observation_space, action_space=envs.action_space, env=env)
        check_fit(*policy.spaces(task), schema)
        envs.check_seeding(seeds[0], env, "policies are not scored on the same episodes")
        batches = [seeds[first : first + LARGEST_BATCH] for first in range(0, episodes, LARGEST_BATCH)]
        played = [play(policy, envs, batch, task, target, goal=goal) for batch in batches]
    return Outcomes(*map(np.concatenate, zip(*played, strict=True)))


def play(
    policy: "Policy",
    envs: Lockstep,
    seeds: list[int],
    task: int | str | None,
    target: float | None = None,
    watch: Callable[[Columns, np.ndarray, "PolicyState"], None] | None = None,
    goal: Any = None,
) -> Outcomes:
    """Play an episode per seed. `watch` gets each step's observations, running episodes and new state.

    The env is offered a given `goal` as an option of `reset`, so that it can pay for reaching that one.
    """
    is_told_by_env = goal is None and getattr(policy, "needs_goal", False)  # other tools' policies lack it
    seeded: dict[str, Any] = {"seed": seeds} if getattr(policy, "samples", False) else {}
    start = partial(policy.initial_state, len(seeds), task=task, target=target, **seeded)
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


def reports_success(env: EnvSpec, trusted: bool = False) -> bool:
    """Tell whether an env says anything of success in its first step."""
    with Lockstep(env_maker(env, trusted), 1) as envs:
        action = np.array([envs.envs[0].action_space.sample()])
        return envs.play([0], lambda *_: action, most_steps=1).success_rate is not None


def visited_observations(
    policy: "Policy", env: EnvSpec, task: int, steps: int, seed: int, trusted: bool = False
) -> Columns:
    """Return `steps` or more observations of whole episodes, none of which scores the policy."""
    seen: list[Columns] = []

    def watch(observations: Columns, running: np.ndarray, state: "PolicyState") -> None:
        seen.append({path: values[running] for path, values in observations.items()})

    with Lockstep(env_maker(env, trusted), _EPISODES_AT_ONCE) as envs:
        for first in count(0, _EPISODES_AT_ONCE):
            seeds = episode_seeds(seed, "visits", range(first, first + _EPISODES_AT_ONCE))
            steps -= int(play(policy, envs, seeds, task, watch=watch).lengths.sum())
            if steps <= 0:
                break
    return {path: np.concatenate([each[path] for each in seen]) for path in seen[0]}


def inference_accuracy(
    policy: "Policy", env: EnvSpec, task: int, episodes: int, seed: int, trusted: bool = False
) -> float:
    """Return the share of steps at which a policy that is told nothing acts for the right task."""
    right = 0

    def watch(observations: Columns, running: np.ndarray, state: "PolicyState") -> None:
        nonlocal right
        assert state.belief
        right += int((state.belief.tasks[running] == task).sum())

    with Lockstep(env_maker(env, trusted), episodes) as envs:
        played = play(policy, envs, episode_seeds(seed, "evaluate", range(episodes)), None, watch=watch)
    return right / int(played.lengths.sum())


def frequency_average(periods: Sequence[int], returns: ArrayLike) -> np.ndarray:
    """Return the trapezoid area under `returns` `[periods, ...]`, over the span of the rising `periods`.

    The paper divides by the longest period, so that a policy that is always at its best scores below 1.
    """
    area = np.trapezoid(np.asarray(returns, np.float64), periods, axis=0)
    return np.asarray(area / (periods[-1] - periods[0]))


class RepeatState(NamedTuple):
    state: "PolicyState"
    step: int = 0
    actions: Any = None
    rewards: Any = 0.0  # since the last decision


class ActionRepeat:
    """Stands in for a policy in a rollout. It asks the policy every `period` steps, and repeats the answer.

    The policy is told the sum of the rewards in between, so that a return to go stays right.
    """

    def __init__(self, policy: "Policy", period: int) -> None:
        self._policy, self._period = policy, period

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def initial_state(self, *arguments: Any, **options: Any) -> RepeatState:
        return RepeatState(self._policy.initial_state(*arguments, **options))

    def step(
        self, observations: Columns, rewards: np.ndarray, held: RepeatState
    ) -> tuple[np.ndarray, RepeatState]:
        if held.step % self._period:
            return held.actions, held._replace(step=held.step + 1, rewards=held.rewards + rewards)
        actions, state = self._policy.step(observations, held.rewards + rewards, held.state)
        return actions, RepeatState(state, held.step + 1, actions)
