"""Gymnasium wrappers that write every episode played through them to the lake."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from ..core.arguments import checked
from ..core.episodes import Tag
from ..core.schema import EnvSpec
from ..core.spaces import as_space, nest
from ..envs.actions import ActionFitter
from ..envs.factory import rebuildable
from ..lake import Lake
from ..lake.recorder import OpenEpisode


class RecordEpisodes(gymnasium.Wrapper):
    """Appends to the dataset `into`. Call `close`, or use `with`, to be sure of the last episodes.

    An action is cast and clipped to its space first, so the stored action is the one the env received;
    `clipped` counts the steps where that changed it. An episode cut short by `reset` or `close` is stored
    as truncated. `env_spec` says how to rebuild the env, where its registration does not.
    """

    @checked
    def __init__(
        self,
        env: gymnasium.Env,
        lake: Lake | str | Path,
        into: str,
        *,
        task: str | None = None,
        behaviour: str | None = None,
        tags: Mapping[str, Tag] | None = None,
        env_spec: EnvSpec | None = None,
    ) -> None:
        super().__init__(env)
        self.recorder = _lake(lake).recorder(
            into,
            observation_space=env.observation_space,
            action_space=env.action_space,
            env=env_spec or _rebuildable(env.spec),
            task=task,
            behaviour=behaviour,
        )
        self.tags, self.clipped = tags, 0
        self._actions = as_space(env.action_space)
        self._fit = ActionFitter(self._actions)
        self._episode: OpenEpisode | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._episode:
            self._episode.end()
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = self.recorder.episode(observation, tags=self.tags, seed=seed)
        return observation, info

    def step(self, action: Any) -> Any:
        if self._episode is None or self._episode.ended:
            raise gymnasium.error.ResetNeeded("Call reset() before the first step and after an episode ends.")
        columns, clipped = self._fit(action)
        self.clipped += clipped
        # The env gets a copy that it may change; [()] makes a choice a scalar, as envs expect.
        result = self.env.step(
            nest(self._actions, {path: values.copy()[()] for path, values in columns.items()})
        )
        observation, reward, terminated, truncated, info = result
        self._episode.step(nest(self._actions, columns), reward, observation, terminated, truncated, info)
        return result

    def close(self) -> None:
        try:
            with self.recorder:
                if self._episode:
                    self._episode.end()
        finally:
            super().close()


class RecordVectorEpisodes(VectorWrapper):
    """As `RecordEpisodes`, for a vector env in any autoreset mode. `clipped` counts vector steps."""

    @checked
    def __init__(
        self,
        env: VectorEnv,
        lake: Lake | str | Path,
        into: str,
        *,
        task: str | None = None,
        behaviour: str | None = None,
        tags: Mapping[str, Tag] | None = None,
        env_spec: EnvSpec | None = None,
    ) -> None:
        super().__init__(env)
        self.recorder = _lake(lake).recorder(
            into,
            observation_space=env.single_observation_space,
            action_space=env.single_action_space,
            env=env_spec or _rebuildable(_shared_registration(env)),
            task=task,
            behaviour=behaviour,
        )
        self.tags, self.clipped = tags, 0
        self._actions = as_space(env.single_action_space)
        self._fit = ActionFitter(self._actions, (env.num_envs,))
        self._episodes: dict[int, OpenEpisode] = {}
        # Vector envs of one class can share a metadata dict, so it holds the mode of the last one made.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))  # the env removes the key
        observations, infos = self.env.reset(seed=seed, options=options)
        seeds = self._seeds(seed)
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            if chosen[index]:
                self._start(index, observation, seeds[index])
        return observations, infos

    def step(self, actions: Any) -> Any:
        if len(self._episodes) < self.num_envs:
            raise gymnasium.error.ResetNeeded("Call reset() before the first step.")
        columns, clipped = self._fit(actions)
        self.clipped += clipped
        result = self.env.step(nest(self._actions, {path: values.copy() for path, values in columns.items()}))
        observations, rewards, terminations, truncations, infos = result
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            action = nest(self._actions, {path: values[index] for path, values in columns.items()})
            ends = terminations[index], truncations[index]
            episode, info = self._episodes[index], _info_of(infos, index)
            if episode.ended:  # next-step autoreset: this was no step, only the reset
                self._start(index, observation)
            elif any(ends) and self._mode is AutoresetMode.SAME_STEP:
                episode.step(
                    action, rewards[index], infos["final_obs"][index], *ends, info=info.get("final_info")
                )
                self._start(index, observation)
            else:
                episode.step(action, rewards[index], observation, *ends, info=info)
        return result

    def close(self, **kwargs: Any) -> None:
        try:
            with self.recorder:
                for episode in self._episodes.values():
                    episode.end()
        finally:
            super().close(**kwargs)

    def _start(self, index: int, observation: Any, seed: int | None = None) -> None:
        if index in self._episodes:
            self._episodes[index].end()
        self._episodes[index] = self.recorder.episode(observation, tags=self.tags, seed=seed)

    def _seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        """A natively vectorised env has one generator for all, so no episode has a seed of its own."""
        if seed is None or not hasattr(self.unwrapped, "get_attr"):
            return [None] * self.num_envs
        return range(seed, seed + self.num_envs) if isinstance(seed, int) else seed


def _lake(lake: Lake | str | Path) -> Lake:
    return lake if isinstance(lake, Lake) else Lake(lake)


def _info_of(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One env's part of a vector info, where "_key" says which envs have "key"."""
    own = {}
    for key, values in infos.items():
        is_mask = str(key).startswith("_") and str(key)[1:] in infos
        if not is_mask and (f"_{key}" not in infos or infos[f"_{key}"][index]):
            with suppress(TypeError, IndexError):  # not one value per env
                own[key] = _info_of(values, index) if isinstance(values, Mapping) else values[index]
    return own


def _shared_registration(env: VectorEnv) -> Registration | None:
    if env is not env.unwrapped:
        return None
    if hasattr(env, "get_attr"):
        first, *others = env.get_attr("spec")
        return first if all(other == first for other in others) else None
    if env.spec is None:
        return None
    arguments = {key: value for key, value in env.spec.kwargs.items() if key not in _VECTOR_ARGUMENTS}
    limit = arguments.pop("max_episode_steps", env.spec.max_episode_steps)
    return Registration(env.spec.id, max_episode_steps=limit, kwargs=arguments)


_VECTOR_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs")


def _rebuildable(registration: Registration | None) -> EnvSpec | None:
    if spec := rebuildable(registration):
        return spec
    warnings.warn(
        "This env cannot be rebuilt from a registered id, so the dataset names none and evaluation will need "
        "--env. To store one, pass env_spec=EnvSpec(id='module:factory').",
        stacklevel=4,
    )
    return None
