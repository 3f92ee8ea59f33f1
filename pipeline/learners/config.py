"""The config of one training run. Importing this does not import torch; checking it does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from ..catalogue import DEFAULT_STEPS, LEARNERS, NEED_NO_STEPS, PROCEDURES
from ..core.errors import ConfigError, DataError, suggest
from ..core.resolve import name_of, resolve_subclass
from ..core.schema import Schema, with_keys
from ..core.settings import Settings
from ..core.spaces import Discrete, MultiDiscrete, Space, leaves
from ..engine.config import EngineConfig
from ..policy.config import ChainConfig
from .encoder_config import EncoderConfig

if TYPE_CHECKING:
    from ..policy.folder import PolicySpec
    from .base import Learner, LearnerConfig


Part = TypeVar("Part", bound=Settings)
_MOST_CHOICES = 2**20

# These decide how a run is carried out and watched, not what is learned.
_OPERATIONAL = {
    "device",
    "threads",
    "cuda_graph",
    "compile",
    "data_budget",
    "log_every",
    "checkpoint_seconds",
}


class ValidationConfig(Settings):
    """Holds the settings of scores during training."""

    eval_every: PositiveInt | None = Field(None, description="The number of updates between scores.")
    eval_episodes: PositiveInt = Field(10, description="The episodes behind each score in a simulator.")
    keep: Literal["last", "best"] = Field("last", description="Which scored checkpoint becomes the policy.")
    patience: PositiveInt | None = Field(
        None, description="Training stops after this many scores in a row that are no new best."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.eval_every and (self.keep == "best" or self.patience):
            raise ValueError("keep=best and patience choose by scores, so they need eval_every")
        return self


class TrainConfig(Settings):
    learner: str = "td3bc"
    steps: PositiveInt
    settings: dict[str, JsonValue] = {}  # any field of the learner or of the engine

    @field_validator("settings", mode="before")
    @classmethod
    def _as_json(cls, given: Any) -> Any:
        """Take tuples, classes and objects such as a `PID` for the plain values that they stand for."""
        if isinstance(given, type):
            return name_of(given, "encoder")
        if isinstance(given, Settings):
            return given.model_dump(mode="json", exclude_defaults=True)
        if isinstance(given, dict):
            return {key: cls._as_json(value) for key, value in given.items()}
        return [cls._as_json(each) for each in given] if isinstance(given, list | tuple) else given

    @model_validator(mode="before")
    @classmethod
    def _fill_in_steps(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("learner") in NEED_NO_STEPS:
            return {"steps": DEFAULT_STEPS} | given
        return given

    @property
    def learner_class(self) -> "type[Learner]":
        from .base import Learner

        return resolve_subclass(self.learner, LEARNERS | PROCEDURES, Learner)

    @property
    def learner_config(self) -> "LearnerConfig":
        return self.part(self.learner_class.Config)

    @property
    def engine(self) -> EngineConfig:
        return self.part(EngineConfig)

    @property
    def chain(self) -> ChainConfig:
        return self._shared_part(ChainConfig)

    @property
    def validation(self) -> ValidationConfig:
        return self._shared_part(ValidationConfig)

    @property
    def encoder(self) -> str | None:
        return self.encoders.encoder

    @property
    def encoders(self) -> EncoderConfig:
        return self._shared_part(EncoderConfig)

    def _shared_part(self, shared: type[Part]) -> Part:
        """A plug-in's own setting keeps its meaning, even if a later release adds one of that name."""
        own = {key for kind in self.part_kinds() if kind is not shared for key in kind.model_fields}
        keys = shared.model_fields.keys() - own
        return shared.parse({k: v for k, v in self.settings.items() if k in keys}, "settings")

    def part(self, kind: type[Part]) -> Part:
        """Return the settings that belong to `kind`, validated."""
        return kind.parse({k: v for k, v in self.settings.items() if k in kind.model_fields}, "settings")

    def part_kinds(self) -> list[type[Settings]]:
        return [self.learner_class.Config, EngineConfig, ChainConfig, ValidationConfig, EncoderConfig]

    def recorded_settings(self) -> dict[str, Any]:
        kinds = [
            kind for kind in self.part_kinds() if kind not in (ChainConfig, ValidationConfig, EncoderConfig)
        ]
        parts = (self.part(kind).model_dump(mode="json", exclude=_OPERATIONAL) for kind in kinds)
        declared = self.chain.declared | self.validation.model_dump(exclude_defaults=True)
        declared |= self.encoders.model_dump(exclude_defaults=True)
        return {key: value for part in parts for key, value in part.items()} | declared

    def check_tasks(self, tasks: Mapping[str, Schema], start: "PolicySpec | None" = None) -> None:
        """Refuse, before any training, tasks that this config cannot learn."""
        for name, schema in tasks.items():
            self.check(schema, name)

    def check_settings(self) -> None:
        """Refuse an unknown or invalid setting, which needs no data."""
        known = {key for kind in self.part_kinds() for key in kind.model_fields}
        if unknown := [key for key in self.settings if key not in known]:
            raise ConfigError(f"Unknown setting {unknown[0]!r}. {suggest(unknown[0], known)}")
        self.recorded_settings()
        if self.learner in PROCEDURES and self.validation.eval_every:
            raise ConfigError(
                f"{self.learner} makes its own choice on held-out data, so it takes no eval_every."
            )

    def check(self, schema: Schema, name: str = "data") -> None:
        """Refuse, before any training, a bad setting or a dataset that the learner cannot use."""
        from ..engine.data import learnable_actions
        from ..engine.layout import Layout
        from ..engine.runtime import Runtime
        from ..policy.building import check_chain
        from .cameras import open_image_encoder

        self.check_settings()
        schema = with_keys(schema, self.engine.observation_keys, name)
        for space in filter(None, (schema.observation_space, schema.action_space)):
            _check_choices(space, name)
        Runtime.choose(self.engine, 0)
        needs = self.learner_class.needs
        if Layout.of(schema.observation_space).images and not needs.images_allowed:
            raise DataError(f"{self.learner} cannot read images, which {name!r} holds. Use bc, iql or dt.")
        if isinstance(learnable_actions(schema, name), Discrete) and not needs.discrete_actions_allowed:
            raise DataError(
                f"{self.learner} needs continuous actions, and those of {name!r} are discrete. "
                "Use bc, iql, fdvl, cql or dt."
            )
        if schema.reward_dtype is None and (needs.rewards or self.engine.weighting != "uniform"):
            user = self.learner if needs.rewards else f"weighting by {self.engine.weighting}"
            raise DataError(f"{name!r} has no rewards, which {user} needs. Plain bc works without them.")
        ending = any(each.terminate for each in self.chain.limits.constraints)
        if ending and "context" in self.learner_class.Config.model_fields:
            raise ConfigError(
                f"{self.learner} learns from whole episodes, so give constraints a penalty, not terminate."
            )
        seen = check_chain(self.chain, schema, name)
        self.learner_class.check_schema(self.learner_config, seen, name)
        if self.encoder:
            self._check_encoder(seen)
        if self.encoders.image_encoder:
            if self.learner in PROCEDURES:
                raise ConfigError(
                    f"{self.learner} takes no image_encoder. Name a learner such as bc or flow."
                )
            open_image_encoder(self.encoders, seen, name)

    def _check_encoder(self, schema: Schema) -> None:
        from ..engine.layout import Layout
        from ..engine.nets.user_encoder import UserEncoder

        if self.learner in PROCEDURES or hasattr(self, "strategy"):
            user = self.learner if self.learner in PROCEDURES else "Continual learning"
            raise ConfigError(
                f"{user} takes no encoder. Train one task with a learner such as bc, iql or dt."
            )
        UserEncoder(
            [np.random.default_rng(0)], replace(Layout.of(schema.observation_space), encoder=self.encoder)
        )


def _check_choices(space: Space, dataset: str) -> None:
    """Refuse discrete values with so many choices that a network cannot give each a unit."""
    for leaf in leaves(space).values():
        count = (
            leaf.n if isinstance(leaf, Discrete) else sum(leaf.nvec) if isinstance(leaf, MultiDiscrete) else 0
        )
        if count > _MOST_CHOICES:
            raise DataError(
                f"{dataset!r} has a discrete value with {count:,} choices, and a learner takes "
                f"{_MOST_CHOICES:,} at most. Store it as a number, or group its choices."
            )
