"""Starting episodes from logged states (SnapshotRL, Zhao et al. 2024), in an env that can be put there."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from ..core.errors import ConfigError
from ..core.spaces import Columns, flatten, nest
from ..core.transitions import Transitions

_TRIALS = 16
_TOLERANCE = 0.25  # of the observations' spread; it allows for dynamics that differ a little from the logs'


class LoggedStarts(gymnasium.Wrapper):
    """Starts a `share` of episodes from a logged observation. The reset's seed picks the `row`."""

    def __init__(self, env: gymnasium.Env, logs: Transitions, share: float) -> None:
        super().__init__(env)
        self._logs, self._share, self._rows = logs, share, np.flatnonzero(logs.rows_with_successor())
        self.row: int | None = None
        self._check()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        rng = np.random.default_rng([seed or 0, 1])  # the seed alone would repeat the env's own draws
        self.row = int(rng.choice(self._rows)) if rng.random() < self._share else None
        return observation if self.row is None else self._restored(self.row), info

    def _restored(self, row: int) -> Any:
        observation = nest(self._logs.schema.observation_space, _at(self._logs.observations, row))
        restore(self.env.unwrapped, observation)
        return observation

    def _check(self) -> None:
        """From a restored state, the logged action must lead near where it led in the logs."""
        logs, rng = self._logs, np.random.default_rng(0)
        assert logs.actions and logs.schema.action_space
        space, next_rows, reached, logged = logs.schema.observation_space, logs.next_rows(), [], []
        try:
            for row in rng.choice(self._rows, _TRIALS):
                self.env.reset(seed=0)
                self._restored(row)
                seen = self.env.step(nest(logs.schema.action_space, _at(logs.actions, row)))[0]
                reached.append(_vector(flatten(space, seen, "observation")))
                logged.append(_vector(_at(logs.observations, next_rows[row])))
            miss = np.median(np.linalg.norm(np.subtract(reached, logged), axis=1))
            if miss > _TOLERANCE * np.linalg.norm(np.std(logged, 0)):
                raise ValueError("its steps from restored states are unlike the logged ones")
        except ValueError as error:
            raise ConfigError(
                f"logged_starts cannot put this env in the states of {logs.name!r}: {error}. Give the env a "
                "method restore(observation), or set logged_starts=0."
            ) from None


def restore(env: Any, observation: Any) -> None:
    """Put an unwrapped env in the state that an observation shows."""
    if hasattr(env, "restore"):
        env.restore(observation)
    elif not isinstance(observation, np.ndarray) or observation.ndim != 1:
        raise ValueError("its observation is no plain vector")
    elif isinstance(env, PendulumEnv):
        env.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]], float)
    elif hasattr(env, "init_qpos") and 0 < (shown := len(observation) - env.model.nv) <= env.model.nq:
        # MuJoCo's runners show all velocities, and all positions but the first one or two.
        env.set_state(np.append(env.data.qpos[:-shown], observation[:shown]), observation[shown:])
    elif np.shape(getattr(env, "state", ())) == observation.shape:
        env.state = observation.astype(float)
    else:
        raise ValueError("its observation is not its state")


def _at(columns: Columns, row: int) -> Columns:
    return {path: np.array(values[row])[()] for path, values in columns.items()}


def _vector(columns: Columns) -> np.ndarray:
    return np.concatenate([np.ravel(columns[path]) for path in sorted(columns)]).astype(float)
