"""Two tasks of the NeoRL-2 benchmark (Gao et al. 2025), whose logs come from one narrow controller each."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

_MASS, _STIFFNESS, _DAMPING, _FORCE, _SECONDS = 20.0, 2.0, 4.0, 30.0, 0.2
_COUPLING = np.array([[-2.0, 1.0], [1.0, -2.0]])  # each mass is tied to a wall and to the other
_REDRAW_STEP, _FARTHEST_TARGET = 50, 1.5
SPEED_LIMIT = 3.2096


def move_masses(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return DMSD's next observations, with the targets unchanged. Leading axes are a batch."""
    positions, velocities, targets = np.split(observations, 3, axis=-1)
    forces = _FORCE * np.clip(actions, -1, 1) + (_STIFFNESS * positions + _DAMPING * velocities) @ _COUPLING
    return np.concatenate(
        [positions + _SECONDS * velocities, velocities + _SECONDS * forces / _MASS, targets], axis=-1
    )


def closeness(observations: np.ndarray) -> np.ndarray:
    """Return DMSD's reward for arriving at these observations."""
    return -np.log(np.abs(observations[..., :2] - observations[..., 4:]) + 0.01).sum(-1)


class DMSD(gymnasium.Env):
    """Two masses between springs and dampers, each pushed towards a target that may move half-way."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, 6) * np.repeat([0.25, 0.1, _FARTHEST_TARGET], 2)
        self._steps = 0
        return self._state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._state = move_masses(self._state, action)
        self._steps += 1
        if self._steps == _REDRAW_STEP:
            redrawn = self.np_random.random(2) < 0.5
            targets = self.np_random.uniform(-_FARTHEST_TARGET, _FARTHEST_TARGET, 2)
            self._state[4:] = np.where(redrawn, targets, self._state[4:])
        return self._state.astype(np.float32), float(closeness(self._state)), False, False, {}


class SafetyHalfCheetah(HalfCheetahEnv):
    """HalfCheetah with its x position observed, and a reward of -100 on any step that is too fast."""

    def __init__(self, **options: Any) -> None:
        super().__init__(exclude_current_positions_from_observation=False, **options)
        gymnasium.utils.EzPickle.__init__(self, **options)

    def step(self, action: np.ndarray) -> Any:
        observation, reward, terminated, truncated, info = super().step(action)
        return (
            observation,
            -100.0 if info["x_velocity"] > SPEED_LIMIT else reward,
            terminated,
            truncated,
            info,
        )
