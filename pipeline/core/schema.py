"""What all episodes of a dataset have in common, and the part of it that a policy reads."""

from collections.abc import Collection
from typing import Literal

from pydantic import JsonValue, PositiveInt

from .errors import ConfigError, suggest
from .settings import Settings
from .spaces import Dict, Space, describe, join, leaves


class EnvSpec(Settings):
    """How to build a simulator. It is only data: `envs` decides what may be imported for it."""

    id: str
    kwargs: dict[str, JsonValue] = {}
    time_limit: PositiveInt | None = None

    @property
    def registered_id(self) -> str:
        """The id without the module of Gymnasium's form `module:Name-v0`."""
        name = self.id.rpartition(":")[2]
        return self.id if name.isidentifier() else name

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value}" for key, value in self.kwargs.items())
        return f"{self.id}({arguments})" if arguments else self.id


class ReferenceScores(Settings):
    """The returns that a normalised score maps to 0 and 1. They hold for one time limit only."""

    random: float  # the return of random play
    expert: float  # the return of an expert
    time_limit: PositiveInt | None = None  # the episode length that they were measured with
    source: str = "measured"  # where they come from

    def normalise(self, episode_return: float) -> float:
        """Return 0 for the random return and 1 for the expert's."""
        return (episode_return - self.random) / (self.expert - self.random)


class Schema(Settings):
    """The spaces, env and reference scores that all episodes of a dataset share."""

    observation_space: Space
    action_space: Space | None  # None where no actions were logged
    reward_dtype: Literal["float32", "float64"] | None = "float64"  # None where no rewards were logged
    env: EnvSpec | None = None
    references: ReferenceScores | None = None


def with_keys(schema: Schema, keys: Collection[str] | None, name: str) -> Schema:
    """Return the schema with only these observation keys, such as "arm" or "arm/joints". None keeps all."""
    if keys is None:
        return schema
    space = schema.observation_space
    if not isinstance(space, Dict):
        raise ConfigError(f"observation_keys needs a Dict, and {name!r} has {describe(space)}.")
    known = _paths(space)
    if unknown := [key for key in keys if key not in known]:
        raise ConfigError(
            f"The observations of {name!r} have no key {unknown[0]!r}. {suggest(unknown[0], known)}"
        )
    return schema.model_copy(update={"observation_space": keeping(space, keys)})


def part_read(offered: Space, read: Space) -> Space:
    """Return `offered` without the members of a Dict that a policy of the space `read` ignores."""
    return keeping(offered, leaves(read))


def _paths(space: Space, path: str = "") -> list[str]:
    members = space.members.items() if isinstance(space, Dict) else ()
    return [at for key, member in members for at in (join(path, key), *_paths(member, join(path, key)))]


def keeping(space: Space, wanted: Collection[str], path: str = "") -> Space:
    """Return `space` without the Dict members that neither lead to a `wanted` path nor lie under one."""
    if path in wanted or not isinstance(space, Dict):
        return space
    members = {
        key: keeping(member, wanted, join(path, key))
        for key, member in space.members.items()
        if any(f"{each}/".startswith(f"{join(path, key)}/") for each in wanted)
    }
    return Dict(members=members) if members else space
