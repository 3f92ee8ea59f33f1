"""One behaviour in one env, step by step. This is all that a worker process runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError, DataError
from ..core.spaces import Box, Columns, Discrete, Space, as_space, describe, flatten, leaves, nest
from ..envs.actions import ActionFitter
from ..envs.factory import EnvMaker
from ..lake.recorder import InfoColumns
from .behaviours import Behaviour, BehaviourMaker, GoalBehaviour

CLIPPED_TAG = "clipped_actions"


class ActionNoise:
    """`level` is a standard deviation in half-ranges of a box, or the chance of a random choice."""

    def __init__(self, space: Space | None, level: float) -> None:
        if isinstance(space, Box) and np.isfinite(space.bounds()).all():
            self._low, self._high = space.bounds()
            self._deviation = level * (self._high - self._low) / 2
        elif not isinstance(space, Discrete):
            raise ConfigError(f"Noise needs Discrete or bounded Box actions, not {describe(space)}.")
        self._choices = space.start + np.arange(space.n) if isinstance(space, Discrete) else None
        self._level = level

    def __call__(self, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._choices is not None:
            return np.array(rng.choice(self._choices), action.dtype) if rng.random() < self._level else action
        moved = action + self._deviation * rng.standard_normal(action.shape)
        moved = np.minimum(np.maximum(moved, self._low), self._high)  # quicker than clip on so few numbers
        return np.asarray(moved if action.dtype.kind == "f" else moved.round(), action.dtype)


class EnvStep(NamedTuple):
    observation: Columns
    action: Columns
    clipped: bool
    reward: float
    next_observation: Columns
    terminated: bool
    truncated: bool


class Player:
    """Plays episodes in one env. `unstored_infos` gathers the info keys that no column could hold."""

    def __init__(self, env: gymnasium.Env, label: str, noise: float = 0.0) -> None:
        self.unstored_infos: set[str] = set()
        self._env, self._label = env, label
        self._info_kinds: dict[str, Any] = {}
        self._observation_space, self._action_space = map(as_space, (env.observation_space, env.action_space))
        self._fit = ActionFitter(self._action_space)
        # Many envs declare float32 and return float64. Any other mismatch is for the lake to refuse.
        self._dtypes = {
            path: leaf.dtype if leaf.dtype.startswith("float") else None
            for path, leaf in leaves(self._observation_space).items()
        }
        self._noise = ActionNoise(self._action_space, noise) if noise else None

    def play(
        self, behaviour: Behaviour, seed: int, origin: str, on_step: Callable[[EnvStep], None] | None = None
    ) -> EpisodeBatch:
        """Play one episode, which depends on `seed` alone."""
        steps: list[EnvStep] = []
        infos = InfoColumns(self._info_kinds)
        try:
            for step, info in self._steps(behaviour, seed):
                self.unstored_infos.update(infos.add(len(steps), info))
                steps.append(step)
                if on_step:
                    on_step(step)
        except DataError as error:
            raise DataError(f"Step {len(steps)} of the episode {origin}: {error}") from None
        return _episode(steps, infos.arrays(len(steps)), seed, origin, self._label)

    def _steps(self, behaviour: Behaviour, seed: int) -> Iterator[tuple[EnvStep, dict[str, Any]]]:
        behaviour_rng, noise_rng = np.random.default_rng(seed).spawn(2)
        seen, info = self._env.reset(
            seed=seed, options=behaviour.reset_options if isinstance(behaviour, GoalBehaviour) else None
        )
        behaviour.reset(behaviour_rng)
        if isinstance(behaviour, GoalBehaviour):
            behaviour.aim(info)
        observation, reward, ended = self._copy(seen), 0.0, False
        while not ended:
            action, clipped = self._fit(behaviour.act(seen, reward))
            if self._noise:
                action = {"": self._noise(action[""], noise_rng)}
            sent = nest(self._action_space, {path: values.copy()[()] for path, values in action.items()})
            seen, paid, terminated, truncated, info = self._env.step(sent)
            reward, following, ended = float(paid), self._copy(seen), terminated or truncated
            yield (
                EnvStep(observation, action, clipped, reward, following, bool(terminated), bool(truncated)),
                info,
            )
            observation = following

    def _copy(self, observation: Any) -> Columns:
        """An env may write its next observation into the same array."""
        columns = flatten(self._observation_space, observation, "observation")
        return {path: np.array(values, self._dtypes[path]) for path, values in columns.items()}


def _episode(steps: list[EnvStep], infos: Columns, seed: int, origin: str, behaviour: str) -> EpisodeBatch:
    last, clipped = steps[-1], sum(step.clipped for step in steps)
    observations = _stack([step.observation for step in steps] + [last.next_observation], origin)
    return EpisodeBatch(
        lengths=np.array([len(steps)]),
        observations={path: rows[:-1] for path, rows in observations.items()},
        final_observations={path: rows[-1:] for path, rows in observations.items()},
        has_final_observation=np.array([True]),
        actions=_stack([step.action for step in steps], origin),
        rewards=np.array([step.reward for step in steps]),
        terminated=np.array([last.terminated]),
        truncated=np.array([last.truncated]),
        infos=infos,
        origins=[origin],
        seeds=[seed],
        tags=[{CLIPPED_TAG: clipped}] if clipped else None,
        behaviour=behaviour,
    )


def _stack(rows: list[Columns], origin: str) -> Columns:
    try:
        return {path: np.array([row[path] for row in rows]) for path in rows[0]}
    except ValueError:
        raise DataError(f"The observations of the episode {origin} change their shape.") from None


@dataclass(frozen=True)
class EpisodeJob:
    """A few episodes on a fresh env and a fresh behaviour."""

    make_env: EnvMaker
    make_behaviour: BehaviourMaker
    label: str
    noise: float
    seeds: dict[str, int]  # by origin


def run_job(job: EpisodeJob) -> tuple[list[EpisodeBatch], set[str]]:
    """Play a job's episodes, and return them with the info keys that no column could hold."""
    with job.make_env() as env:
        player, behaviour = Player(env, job.label, job.noise), job.make_behaviour(env)
        episodes = [player.play(behaviour, seed, origin) for origin, seed in job.seeds.items()]
    return episodes, player.unstored_infos
