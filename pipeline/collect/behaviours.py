"""What chooses the actions of a collected episode."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium
import numpy as np

from ..core.errors import ConfigError
from ..core.spaces import Columns, Space, as_space, flatten
from .config import PolicySettings
from .network import ActionHead, NumpyNetwork, Playback, vector_layout

if TYPE_CHECKING:
    from ..policy import Policy


class Behaviour(Protocol):
    """A user's own class has these methods too, and is built as `Class(env, **settings)`."""

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode. Draw only from `rng`, so that the episode can be played again."""

    def act(self, observation: Any, reward: float) -> Any:
        """Return the next action. `reward` is the previous step's, and 0 at the start."""


BehaviourMaker = Callable[[gymnasium.Env], Behaviour]


class GoalBehaviour(ABC):
    """A behaviour that may have a goal. It has a say in the env's reset, and hears the info from it."""

    reset_options: dict[str, Any] | None

    @abstractmethod
    def aim(self, info: dict[str, Any]) -> None:
        """Take the goal from the info of the env's reset. This is called after `reset`."""


class RandomBehaviour:
    def __init__(self, env: gymnasium.Env) -> None:
        self._space = env.action_space

    def reset(self, rng: np.random.Generator) -> None:
        self._space.seed(int(rng.integers(2**63)))

    def act(self, observation: Any, reward: float) -> Any:
        return self._space.sample()


class FunctionBehaviour:
    """Calls `function(observation, **settings)`, with those of `env`, `reward` and `rng` that it names."""

    def __init__(self, env: gymnasium.Env, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        self._env, self._function, self._settings = env, function, settings
        self._wanted = self.wanted_by(function)

    @staticmethod
    def wanted_by(function: Callable[..., Any]) -> list[str]:
        later = list(inspect.signature(function).parameters)[1:]
        return [name for name in later if name in ("env", "reward", "rng")]

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def act(self, observation: Any, reward: float) -> Any:
        offered = {"env": self._env, "reward": reward, "rng": self._rng}
        return self._function(observation, **{name: offered[name] for name in self._wanted} | self._settings)


class PolicyBehaviour(GoalBehaviour):
    def __init__(self, env: gymnasium.Env, policy: "Policy", settings: PolicySettings) -> None:
        self._space = as_space(env.observation_space)
        self._policy, self._settings = policy, settings
        self.reset_options = None if settings.goal is None else {"goal": settings.goal}

    def reset(self, rng: np.random.Generator) -> None:
        """Take the episode's seed. The policy starts once it knows its goal."""
        self._seed = int(rng.integers(2**31)) if self._policy.samples else 0

    def aim(self, info: dict[str, Any]) -> None:
        goal = self._settings.goal
        if goal is None and self._policy.needs_goal and (goal := info.get("goal")) is None:
            raise ConfigError(
                'This policy needs a goal, and the env sets none in info["goal"] at reset. '
                "Give one in the behaviour's settings, as in --set 'goal=[1,1]'."
            )
        self._state = self._policy.initial_state(
            1, self._settings.task, self._settings.target, goal, seed=self._seed
        )

    def act(self, observation: Any, reward: float) -> Any:
        actions, self._state = self._policy.step(_as_batch(self._space, observation), [reward], self._state)
        return actions[0]


class NetworkBehaviour:
    """Plays each episode with one of `networks`, chosen at random."""

    def __init__(self, env: gymnasium.Env, networks: Sequence[NumpyNetwork]) -> None:
        self.networks = networks
        self._space = as_space(env.observation_space)
        self._layout, self._head = vector_layout(self._space), ActionHead(as_space(env.action_space))

    def reset(self, rng: np.random.Generator) -> None:
        self._playback, self._chosen = Playback(self._head, rng), int(rng.integers(len(self.networks)))

    def act(self, observation: Any, reward: float) -> Any:
        features = self._layout.vector(_as_batch(self._space, observation), 1)
        return self._playback.act(self.networks[self._chosen], features)[0]


def _as_batch(space: Space, observation: Any) -> Columns:
    return {path: values[None] for path, values in flatten(space, observation, "observation").items()}
