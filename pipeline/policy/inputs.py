"""Checks of the observations and goals that a caller gives. A bad input is an error, not an action."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.spaces import Box, Columns, Discrete, Leaf, MultiDiscrete, Space, describe, flatten, label, leaves
from ..engine.data.goals import GoalSpace
from ..engine.data.scalers import LARGEST_FEATURE, ObservationScaler

_NUMBER = Box(shape=())


def check_observations(
    expected: dict[str, Leaf], columns: Columns, batch: int, field: str = "observation", finite: bool = True
) -> None:
    """Refuse columns that do not fit their leaves. Without `finite`, NaN and infinities pass."""
    for path, leaf in expected.items():
        name = label(field, path)
        if path not in columns:
            raise DataError(f"{name} is missing.")
        values = columns[path]
        if values.dtype.kind not in "biuf":
            raise DataError(f"{name} must hold numbers, not {values.dtype.name}.")
        if values.shape != (batch, *leaf.shape):
            if values.shape[1:] == leaf.shape and values.ndim:
                raise DataError(f"{name} has {len(values)} rows, and the state is of {batch} episodes.")
            raise DataError(
                f"{name} has shape {list(values.shape[1:])}; the policy needs {list(leaf.shape)}."
            )
        if (
            values.dtype.kind == "f"
            and (finite or not isinstance(leaf, Box))
            and not np.isfinite(values).all()
        ):
            element = int(np.argwhere(~np.isfinite(values.reshape(batch, -1)))[0, 1])
            where = (
                repr(leaf.names[element]) if isinstance(leaf, Box) and leaf.names else f"element {element}"
            )
            raise DataError(f"{name} is NaN or infinite at {where}.")
        if isinstance(leaf, Discrete | MultiDiscrete):
            choices = values.reshape(batch, int(np.prod(leaf.shape))) - np.asarray(leaf.start)
            count = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
            if ((choices < 0) | (choices >= count) | (choices % 1 != 0)).any():
                raise DataError(f"{name} holds a value that is not one of its space's choices.")


def as_columns(space: Space, expected: dict[str, Leaf], observations: Any) -> Columns:
    """Return a batch as an array per leaf. It may be given so, or nested as the space is."""
    if isinstance(observations, Mapping) and (
        isinstance(space, Leaf) or expected.keys() <= observations.keys()
    ):
        if isinstance(space, Leaf) and "" not in observations:
            raise DataError(
                f"The observations must be an array, not a dict with the keys {list(observations)}."
            )
        return {
            path: flatten(leaf, observations[path], "observation", path)[path]
            for path, leaf in expected.items()
        }
    return flatten(space, observations, "observation")


def with_gaps(values: np.ndarray) -> np.ndarray:
    """Return the values with NaN in place of None."""
    if values.dtype.kind != "O" or not all(each is None or isinstance(each, Real) for each in values.flat):
        return values
    return values.astype(np.float64)


def checked_rewards(rewards: Any, batch: int) -> np.ndarray:
    """Return a reward for each episode. One number serves all."""
    values = with_gaps(flatten(_NUMBER, rewards, "The reward")[""])
    if values.dtype.kind not in "biuf" or values.size not in (1, batch):
        raise DataError(f"The reward must be one number for each of {batch} episodes, got {rewards!r:.60}.")
    return np.full(batch, values.ravel(), np.float32)


def checked_actions(space: Box | Discrete, actions: Any, batch: int, field: str = "applied") -> np.ndarray:
    """Return the actions that were applied as numbers `[batch, A]`, with NaN where one is not known."""
    values = flatten(space, actions, field)[""]
    if isinstance(space, Discrete) and space.labels and values.dtype.kind in "UO":
        numbers = {label: number for number, label in enumerate(space.labels, space.start)}
        values = np.array([numbers.get(each, each) for each in values.ravel().tolist()], object)
    values, size = with_gaps(values), math.prod(space.shape)
    if values.dtype.kind not in "biuf" or values.size != batch * size:
        raise DataError(f"{field} must hold {batch * size} of {describe(space)}, got {actions!r:.60}.")
    values = values.reshape(batch, size).astype(np.float64)
    if isinstance(space, Discrete):
        known = values[~np.isnan(values)]
        check_observations({"": space}, {"": known}, len(known), field)
    return values


class PerEpisode(tuple):
    """A goal for each episode of a batch, where otherwise one goal serves all."""


class GoalReader:
    def __init__(self, goals: GoalSpace, space: Space, scaler: ObservationScaler) -> None:
        self._goals, self._space, self._scaler = goals, space, scaler
        self._columns = slice(None) if goals.columns is None else list(goals.columns)

    def __str__(self) -> str:
        whole = f"an observation, {describe(self._space)}"
        return whole if self._goals.columns is None else f"{self._goals.size} coordinates or {whole}"

    def read(self, goal: Any, batch: int) -> np.ndarray:
        """Return a caller's goal, or goals, standardised as `[batch, G]`."""
        if not isinstance(goal, PerEpisode):
            return self._one(goal).repeat(batch, 0)
        if len(goal) != batch:
            raise DataError(f"{batch} episodes need as many goals, got {len(goal)}.")
        return np.concatenate([self._one(each) for each in goal])

    def standardised(self, coordinates: np.ndarray) -> np.ndarray:
        """Standardise rows of raw coordinates."""
        mean, deviation = self._scaler.mean[self._columns], self._scaler.deviation[self._columns]
        scaled = (coordinates.reshape(len(coordinates), -1) - mean) / deviation
        return scaled.clip(-LARGEST_FEATURE, LARGEST_FEATURE).astype(np.float32)

    def _one(self, goal: Any) -> np.ndarray:
        try:
            if (coordinates := self._as_coordinates(goal)) is not None:
                return self.standardised(coordinates[None])
            columns = {at: values[None] for at, values in flatten(self._space, goal, "goal").items()}
            check_observations(leaves(self._space), columns, 1, "goal")
        except DataError as error:
            raise DataError(f"{error} This policy's goal is {self}.") from None
        return self._scaler.features(columns, 1)[:, self._columns]

    def _as_coordinates(self, goal: Any) -> np.ndarray | None:
        if self._goals.columns is None or isinstance(goal, Mapping):
            return None
        try:
            values = np.asarray(goal)
        except ValueError:  # a Tuple's members
            return None
        if values.size != self._goals.size or values.dtype.kind not in "biuf":
            return None
        if not np.isfinite(values).all():
            raise DataError(f"goal is NaN or infinite at element {np.isfinite(values).argmin()}.")
        return values
