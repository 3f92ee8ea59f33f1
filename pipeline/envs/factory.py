"""From a name to an env. Only a name that the user gave may import anything."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector.utils import CloudpickleWrapper
from gymnasium.wrappers import TimeLimit
from pydantic import JsonValue

from ..core.errors import ConfigError, suggest
from ..core.resolve import name_of, resolve
from ..core.schema import EnvSpec, Schema
from ..core.spaces import as_space
from ..core.trust import is_trusted
from .suites import suite_of

EnvMaker = Callable[[], gymnasium.Env]

LONGEST_EPISODE = 100_000  # steps, for an env without a time limit
_OBSERVERS = ("RecordEpisodeStatistics", "RecordVideo")  # wrappers that change nothing a policy meets


def describe_env(
    env_id: str, kwargs: Mapping[str, JsonValue] | None = None, time_limit: int | None = None
) -> Schema:
    """Return the schema of an env that the user named. `time_limit` replaces the registered one."""
    arguments = dict(sorted((kwargs or {}).items()))
    limit = arguments.pop("max_episode_steps", time_limit)
    spec = EnvSpec.parse({"id": env_id, "kwargs": arguments, "time_limit": limit}, f"The env {env_id!r}")
    with closing(make_env(spec, trusted=True)) as env:
        return Schema(
            observation_space=as_space(env.observation_space),
            action_space=as_space(env.action_space),
            env=spec.model_copy(update={"time_limit": time_limit_of(env)}),
        )


def schema_of(env: gymnasium.Env | Callable[..., gymnasium.Env] | str) -> Schema:
    """Return the schema of an env, or of its id, class or factory. It names the env if it can be rebuilt."""
    if not isinstance(env, gymnasium.Env):
        return describe_env(name_of(env, "env"))
    spaces = {
        "observation_space": as_space(env.observation_space),
        "action_space": as_space(env.action_space),
    }
    return Schema(**spaces, env=rebuildable(env.spec))


def rebuildable(registration: Registration | None) -> EnvSpec | None:
    """Return the spec of a made env, unless its wrappers or arguments are more than a spec can hold."""
    if registration and all(wrapper.name in _OBSERVERS for wrapper in registration.additional_wrappers):
        arguments = {key: value for key, value in registration.kwargs.items() if key != "render_mode"}
        values = {"id": registration.id, "kwargs": arguments, "time_limit": registration.max_episode_steps}
        with suppress(ConfigError):  # arguments that JSON cannot hold
            return EnvSpec.parse(values, "The env")
    return None


def make_env(spec: EnvSpec, trusted: bool = False) -> gymnasium.Env:
    """Build an env. A spec read from a dataset or policy is not `trusted`: its id must be registered."""
    return env_maker(spec, trusted)()


def env_maker(spec: EnvSpec, trusted: bool = False) -> EnvMaker:
    """Return a function that builds the env, also in a worker process where its id was never registered."""
    if not trusted and spec.kwargs.get("render_mode") == "human":
        spec = spec.model_copy(update={"kwargs": spec.kwargs | {"render_mode": None}})
    return CloudpickleWrapper(partial(_build, _registration(spec.id, trusted), spec))


def env_code(env_id: str) -> tuple[str, object]:
    """Return what stands for an env's code in a digest: its id, with its release or registration."""
    if suite := suite_of(env_id):
        return env_id, suite.release
    return env_id, gymnasium.registry.get(env_id) or gymnasium.registry.get(env_id.rpartition(":")[2])


def time_limit_of(env: gymnasium.Env) -> int | None:
    """Return the limit that ends episodes first. A factory may have applied one of its own."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _registration(env_id: str, trusted: bool) -> Registration:
    module, _, name = env_id.rpartition(":")
    if suite := suite_of(env_id):
        return suite.registration(env_id)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    if not module:
        raise ConfigError(f"Unknown env {env_id!r}. {suggest(env_id, gymnasium.registry)}")
    if not (trusted or is_trusted(env_id)):
        raise ConfigError(
            f"The env {env_id!r} is named in a stored file, and building it would run that module's code. "
            f"If you trust it, add `trust: [{module}]` to params.yaml, or name it yourself: --env {env_id}"
        )
    if name.isidentifier():
        return Registration(name, entry_point=resolve(env_id, {}, "env"))
    try:
        import_module(module)  # Gymnasium's own form, `module:Name-v0`: the import registers the name
    except (ImportError, TypeError) as error:
        raise ConfigError(f"Cannot load the env {env_id!r}: {error}.") from error
    return _registration(name, trusted)


def _build(registration: Registration, spec: EnvSpec) -> gymnasium.Env:
    arguments: dict[str, Any] = spec.kwargs
    try:
        env = gymnasium.make(registration, spec.time_limit, disable_env_checker=True, **arguments)
    except (gymnasium.error.Error, ImportError, OSError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot build the env {spec}: {str(error).rstrip('.')}.") from error
    return env if time_limit_of(env) else _MustEnd(env, spec)


class _MustEnd(gymnasium.Wrapper):
    """Turns an episode that would fill the memory, or run for ever, into an error."""

    def __init__(self, env: gymnasium.Env, spec: EnvSpec) -> None:
        super().__init__(env)
        self._name = str(spec)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps > LONGEST_EPISODE:
            raise ConfigError(
                f"An episode of {self._name} had not ended after {LONGEST_EPISODE:,} steps. "
                "Give the env a time limit."
            )
        return self.env.step(action)
