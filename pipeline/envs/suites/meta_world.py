"""Meta-World's 50 tasks, each as an env with a random, visible goal, and their scripted experts."""

import sys
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP


def registrations() -> dict[str, Registration]:
    return {
        (name := f"Meta-World/{task}"): Registration(
            name, f"{__name__}:Task", max_episode_steps=500, kwargs={"task": task}
        )
        for task in ALL_V3_ENVIRONMENTS
    }


def scripted(registration: Registration) -> type:
    return Expert


class Task(gymnasium.Wrapper):
    """Makes a task follow its seed. Success, once reached, stands for the episode, as in the benchmark."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 80}

    def __init__(self, task: str, camera_name: str = "corner", **arguments: Any) -> None:
        env = ALL_V3_ENVIRONMENTS[task](camera_name=camera_name, **arguments)
        env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
        env.max_path_length = sys.maxsize  # the time limit is the dataset's
        env._partially_observable = False
        del env.sawyer_observation_space  # cached with the goal's bounds at zero, to which a step clips it
        env.observation_space = env.sawyer_observation_space
        super().__init__(env)
        self.task, self._succeeded = task, False
        self._is_upside_down = camera_name.startswith("corner")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:  # its own reset ignores the seed
            self.np_random = np.random.default_rng(seed)
        self._succeeded = False
        return self.env.reset()

    def step(self, action: Any) -> Any:
        *transition, info = self.env.step(action)
        self._succeeded |= bool(info["success"])
        return *transition, info | {"success": self._succeeded}

    def render(self) -> Any:
        image: Any = self.env.render()
        return np.rot90(image, 2) if self._is_upside_down and image is not None else image


class Expert:
    """The task's scripted policy, as a behaviour."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._kind: Any = ENV_POLICY_MAP[env.get_wrapper_attr("task")]

    def reset(self, rng: np.random.Generator) -> None:
        self._policy = self._kind()

    def act(self, observation: np.ndarray, reward: float) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the env will clip
            return np.clip(self._policy.get_action(observation.copy()), -1, 1)  # some write to their input
