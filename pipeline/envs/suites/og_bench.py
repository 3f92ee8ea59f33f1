"""OGBench's envs, made to follow their seed, and the oracles that write its datasets.

The oracles set up their own copy of the env for collecting. A dataset therefore names the env as the
benchmark scores it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator
from ogbench.manipspace.oracles.plan.button_plan import ButtonPlanOracle
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle
from ogbench.manipspace.oracles.plan.drawer_plan import DrawerPlanOracle
from ogbench.manipspace.oracles.plan.window_plan import WindowPlanOracle

from ...core.errors import ConfigError

_STITCH_CELLS, _STITCH_STEPS = 4, 200


def registrations() -> dict[str, Registration]:
    return {
        name: replace(own, entry_point=_Builder(own.entry_point))
        for name, own in gymnasium.registry.items()
        if isinstance(own.entry_point, str) and own.entry_point.startswith("ogbench.")
    }


def scripted(registration: Registration) -> type:
    family = registration.name.removeprefix("visual-").partition("-")[0]
    if family == "pointmaze":
        return MazeOracle
    if family in ("cube", "scene", "puzzle") and "singletask" not in registration.name:
        return PlanOracle
    raise ConfigError(
        f"OGBench has no scripted oracle for {registration.id}. It has them for pointmaze, and for cube, "
        "scene and puzzle other than their singletask forms."
    )


class _Builder:
    def __init__(self, entry_point: str) -> None:
        self._entry_point = entry_point

    def __call__(self, task_id: int | None = None, **arguments: Any) -> gymnasium.Env:
        with warnings.catch_warnings(action="ignore"):  # of a missing display, and of its spaces' dtypes
            env = load_env_creator(self._entry_point)(**arguments)
            if isinstance(getattr(type(env), "action_space", None), property):
                # It builds a new space at each use, which no seed would reach.
                env.__class__ = type(type(env).__name__, (type(env),), {"action_space": env.action_space})
        return Seeded(env, task_id)


@contextmanager
def _as_global(rng: np.random.Generator) -> Iterator[None]:
    """Let NumPy's global functions, which OGBench draws from, use `rng`."""
    legacy: Any = np.random  # its stubs leave these two functions out
    before = legacy.get_bit_generator()
    legacy.set_bit_generator(rng.bit_generator)
    try:
        yield
    finally:
        legacy.set_bit_generator(before)


class Seeded(gymnasium.Wrapper):
    """`task_id` fixes one of the env's five goals, of which each episode otherwise draws one.

    An oracle may set `starts`, the maze cells to begin in, and `last_step`, which truncates its episodes.
    """

    def __init__(self, env: Any, task_id: int | None) -> None:
        super().__init__(env)
        if task_id is not None and task_id not in range(1, env.num_tasks + 1):
            raise ValueError(f"task_id must be from 1 to {env.num_tasks}, got {task_id!r}")
        self._options: dict[str, Any] = {} if task_id is None else {"task_id": task_id}
        self._rng, self._steps = np.random.default_rng(), 0
        self.starts: np.ndarray | None = None
        self.last_step: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
            self.action_space.seed(seed)  # random steps settle the goal's observation
        self._steps, own = 0, self._options
        if self.starts is not None:
            own = {"task_info": dict.fromkeys(("init_ij", "goal_ij"), self._rng.choice(self.starts))}
        with _as_global(self._rng):
            return self.env.reset(seed=seed, options=own | (options or {}))

    def step(self, action: Any) -> Any:
        with _as_global(self._rng):
            observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return observation, reward, terminated, truncated or self._steps == self.last_step, info


class MazeOracle:
    """Follows the shortest path. `navigate` draws a new goal at each arrival, and `stitch` one near goal."""

    def __init__(self, env: gymnasium.Env, recipe: str = "navigate") -> None:
        if recipe not in ("navigate", "stitch"):
            raise ConfigError(f"The recipe must be 'navigate' or 'stitch', got {recipe!r}.")
        self._maze = cast(Any, env.unwrapped)
        self._stitches = recipe == "stitch"
        self._owns_goal = self._maze._reward_task_id is None  # a singletask env pays for a fixed goal
        self._maze._terminate_at_goal &= not self._owns_goal
        env.set_wrapper_attr("last_step", _STITCH_STEPS if self._stitches else None)
        free = self._maze.maze_map == 0
        up, down, left, right = (np.roll(free, shift, axis) for axis in (0, 1) for shift in (1, -1))
        hallway = (up & down & ~left & ~right) | (left & right & ~up & ~down)
        self._corners = np.argwhere(free & ~hallway)
        env.set_wrapper_attr("starts", np.argwhere(free))
        self._subgoals: dict[tuple[Any, Any], np.ndarray] = {}  # by cells: the env searches at each call

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng
        if not self._stitches:
            return self._head_for(self._corners)
        here = self._maze.get_xy()
        distances = self._maze.get_oracle_subgoal(here, here)[1]
        return self._head_for(np.argwhere(distances == min(_STITCH_CELLS, distances.max())))

    def act(self, observation: Any, reward: float) -> np.ndarray:
        here = self._maze.get_xy()
        if not self._stitches and np.linalg.norm(self._goal - here) <= self._maze._goal_tol:
            self._head_for(self._corners)
        cells = self._maze.xy_to_ij(here), self._maze.xy_to_ij(self._goal)
        if cells not in self._subgoals:
            self._subgoals[cells] = self._maze.get_oracle_subgoal(here, self._goal)[0]
        heading = (self._goal if cells[0] == cells[1] else self._subgoals[cells]) - here
        return heading / (np.linalg.norm(heading) + 1e-6)

    def _head_for(self, cells: np.ndarray) -> None:
        with _as_global(self._rng):
            self._goal = np.array(self._maze.add_noise(self._maze.ij_to_xy(self._rng.choice(cells))))
        if self._owns_goal:
            self._maze.set_goal(goal_xy=self._goal)


class PlanOracle:
    """The `play` recipe: one random subtask after another, each by a plan with smooth noise.

    `stack` is the chance that a cube's target lies on another cube.
    """

    def __init__(
        self, env: gymnasium.Env, plan_noise: float = 0.1, smoothing: float = 0.5, stack: float = 0.25
    ) -> None:
        self._scene = cast(Any, env.unwrapped)
        self._scene._mode, self._scene._terminate_at_goal = "data_collection", False
        self._stack = stack
        shared = {"env": env, "noise": plan_noise, "noise_smoothing": smoothing}
        is_puzzle = type(self._scene).__name__ == "PuzzleEnv"
        self._oracles = {
            "cube": CubePlanOracle(**shared),
            "button": ButtonPlanOracle(**shared, gripper_always_closed=is_puzzle),
            "drawer": DrawerPlanOracle(**shared),
            "window": WindowPlanOracle(**shared),
        }

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._plan()

    def act(self, observation: Any, reward: float) -> np.ndarray:
        if self._oracle.done:
            self._scene.set_new_target(return_info=False, p_stack=self._stack)
            self._plan()
        return np.clip(self._oracle.select_action(observation, self._scene.compute_ob_info()), -1, 1)

    def _plan(self) -> None:
        info = self._scene.compute_ob_info()
        self._oracle = self._oracles[info["privileged/target_task"]]
        with _as_global(self._rng):
            self._oracle.reset(None, info)
