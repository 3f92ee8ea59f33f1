"""Checks of the observations and goals that a caller gives. A bad input is an error, not an action."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.spaces import Box, Columns, Discrete, Leaf, MultiDiscrete, Space, describe, flatten, label, leaves
from ..engine.data.goals import GoalSpace
from ..engine.data.scalers import LARGEST_FEATURE, ObservationScaler


def check_observations(
    expected: dict[str, Leaf], columns: Columns, batch: int, field: str = "observation"
) -> None:
    for path, leaf in expected.items():
        name = label(field, path)
        if path not in columns:
            raise DataError(f"{name} is missing.")
        values = columns[path]
        if values.dtype.kind not in "biuf":
            raise DataError(f"{name} must hold numbers, not {values.dtype.name}.")
        if values.shape != (batch, *leaf.shape):
            raise DataError(
                f"{name} has shape {list(values.shape[1:])}; the policy needs {list(leaf.shape)}."
            )
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            element = int(np.argwhere(~np.isfinite(values.reshape(batch, -1)))[0, 1])
            where = (
                repr(leaf.names[element]) if isinstance(leaf, Box) and leaf.names else f"element {element}"
            )
            raise DataError(f"{name} is NaN or infinite at {where}.")
        if isinstance(leaf, Discrete | MultiDiscrete):
            choices = values.reshape(batch, -1) - np.asarray(leaf.start)
            count = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
            if ((choices < 0) | (choices >= count) | (choices % 1 != 0)).any():
                raise DataError(f"{name} holds a value that is not one of its space's choices.")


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
