"""Rewards by rule: hindsight goals, then a SQL expression, then a scale and a shift."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema
from ..core.spaces import as_space, difference
from ..lake.query.provenance import RELABELLED
from ..lake.storage.members import PUBLIC
from .base import Needs, StoredBatch, Transform, TransformSettings, refuse_isolated, tagged
from .sql_rewards import computed_rewards

if TYPE_CHECKING:
    from .hindsight import GoalForm

_OF_GOALS = {"goal_radius", "goal_coordinates", "desired_coordinates", "random_goals", "env_args"}


class RelabelConfig(TransformSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    reward: str | None = None  # SQL over a step's columns
    scale: float = 1.0  # a factor on every reward
    return_range: PositiveFloat | None = None  # in place of scale: the best return minus the worst
    shift: float = 0.0  # added after scaling
    goals: NonNegativeInt = 0  # hindsight goals per episode
    goal_radius: NonNegativeFloat | None = None  # a goal is reached within this distance, in raw units
    goal_coordinates: tuple[int | str, ...] | None = None  # by default achieved_goal, or else everything
    desired_coordinates: tuple[NonNegativeInt, ...] | None = None  # where a vector holds a goal already
    random_goals: float = Field(0.0, ge=0, le=1)  # the share of goals that are any logged state
    env_args: dict[str, JsonValue] = {}  # what makes the env show its goal in the same way

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.goals and (stray := sorted(_OF_GOALS & self.model_fields_set)):
            raise ValueError(f"{stray[0]} needs goals, the number of hindsight goals per episode")
        if self.goals and self.goal_radius is None:
            raise ValueError("goals needs goal_radius, the distance within which a goal counts as reached")
        if self.return_range and self.scale != 1:
            raise ValueError("give scale or return_range, not both")
        if not (self.reward or self.goals or self.return_range or self.shift or self.scale != 1):
            raise ValueError("nothing would change. Give reward, scale, return_range, shift or goals")
        return self


class Relabel(Transform):
    Config = RelabelConfig
    needs = Needs(images_allowed=True, torch=False)
    config: RelabelConfig

    def check(self) -> None:
        config, schema = self.config, self.source.schema
        if schema.reward_dtype is None and not (config.reward or config.goals):
            raise DataError(f"{self.source.name!r} has no rewards to scale. Give reward, as SQL.")
        self._form: GoalForm | None = None
        self._schema, self._scale = self.schema_with_rewards(), config.scale
        if config.goals:
            from . import hindsight

            space = schema.observation_space
            self._form = hindsight.GoalForm.of(space, config.goal_coordinates, config.desired_coordinates)
            self._schema = self._with_goals(self._form)
        table = self.source.table()
        if config.return_range:
            refuse_isolated(table, self.source.name, "return", "Scale it before synther, or give scale.")
        self._tags = table.drop(PUBLIC.keys() - {"id", "task", "behaviour"})
        self._row_of = {episode: row for row, episode in enumerate(table["id"])} if config.reward else {}
        next(self._unscaled())  # an expression that cannot work is refused now

    def fit(self) -> None:
        if wanted := self.config.return_range:
            returns = [np.add.reduceat(rewards, batch.offsets[:-1]) for batch, rewards in self._unscaled()]
            if not (span := float(np.ptp(np.concatenate(returns)))):
                raise DataError(f"All returns of {self.source.name!r} are equal, so no scale spreads them.")
            self._scale = wanted / span
        self.report["scale"] = self._scale

    def schema(self) -> Schema:
        return self._schema

    def episodes(self) -> Iterator[StoredBatch]:
        lowest, highest = np.inf, -np.inf
        for batch, unscaled in self._unscaled():
            rewards = unscaled * self._scale + self.config.shift
            lowest, highest = min(lowest, rewards.min()), max(highest, rewards.max())
            if self._form:
                yield self.labelled(batch, observations=batch.observations, rewards=rewards)
            else:
                yield tagged(replace(batch, rewards=rewards), {RELABELLED: "rewards"})
        self.report |= {"min_reward": lowest, "max_reward": highest}

    def _unscaled(self) -> Iterator[tuple[StoredBatch, np.ndarray]]:
        for batch in self._retold(self._form) if self._form else self.batches():
            if self.config.reward:
                tags = self._tags[[self._row_of[episode] for episode in batch.ids]]
                yield batch, computed_rewards(self.config.reward, self._schema, batch, tags)
            else:
                yield batch, np.asarray(batch.rewards, np.float64)

    def _retold(self, form: "GoalForm") -> Iterator[StoredBatch]:
        from .hindsight import logged_goals, with_hindsight_goals

        config, stream, arrivals = self.config, self.stream("goals"), 0.0
        pool = logged_goals(self.batches(), form, self.source.steps, stream)
        radius = config.goal_radius or 0.0
        for batch in self.batches():
            for _ in range(config.goals):
                yield (new := with_hindsight_goals(batch, form, radius, pool, config.random_goals, stream))
                arrivals += np.asarray(new.rewards).sum()
        self.report["goals_reached"] = arrivals / (config.goals * len(self.source))

    def _with_goals(self, form: "GoalForm") -> Schema:
        """The env is kept only where its observations are like the new ones."""
        old, arguments = self._schema, self.config.env_args
        changes: dict[str, Any] = {"observation_space": form.space}
        if arguments:
            if old.env is None:
                raise ConfigError(f"env_args needs an env, and {self.source.name!r} names none.")
            from ..envs import make_env

            spec = old.env.model_copy(update={"kwargs": dict(sorted((old.env.kwargs | arguments).items()))})
            with closing(make_env(spec)) as env:
                if how := difference(as_space(env.observation_space), form.space):
                    raise ConfigError(f"The observations of {spec} and those with goals differ: {how}.")
            changes |= {"env": spec, "references": None}
        elif form.space != old.observation_space:
            changes |= {"env": None, "references": None}
        return old.model_copy(update=changes)
