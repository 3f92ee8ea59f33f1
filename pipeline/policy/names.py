"""The names by which settings and formulas refer to a task's sensors and actions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import ConfigError, suggest
from ..core.schema import Schema
from ..core.spaces import Box, Discrete
from ..engine.data.scalers import learnable_actions
from ..engine.layout import Layout
from .config import PerAction, Range, Setting


class Names:
    """Sensors are columns of the observation's vector. A discrete action is one column, its number."""

    def __init__(self, schema: Schema, name: str) -> None:
        self.layout, self.space = Layout.of(schema.observation_space), learnable_actions(schema, name)
        self.action_size = math.prod(self.space.shape)
        self.sensors = {name: own[0] for name, own in self.layout.columns_by_name().items() if len(own) == 1}
        for path, _, own in self.layout.boxes():
            self.sensors |= {f"{path}[{index}]": column for index, column in enumerate(own) if path}
        self.measured = [column for _, _, own in self.layout.boxes() for column in own]
        for prefix in ("observation", "obs"):
            self.sensors |= {f"{prefix}[{index}]": column for index, column in enumerate(self.measured)}
        own_names = self.space.names if isinstance(self.space, Box) else None
        self.actions = {name: index for index, name in enumerate(own_names or ())}
        self.actions |= {"action": 0} if self.action_size == 1 else {}
        self.actions |= {f"action[{index}]": index for index in range(self.action_size)}

    @property
    def sensors_and_actions(self) -> dict[str, int]:
        """The columns of a row that holds the sensors and then the actions."""
        return {name: self.layout.vector_size + index for name, index in self.actions.items()} | self.sensors

    def sensor_name(self, column: int) -> str:
        return next(name for name, own in self.sensors.items() if own == column)

    def action_name(self, index: int) -> str:
        return next(name for name, own in self.actions.items() if own == index)

    def action(self, name: str | int, where: str) -> int:
        """Return the index of an action that is given by name or by index."""
        return _find(f"action[{name}]" if isinstance(name, int) else name, self.actions, "action", where)

    def per_action(self, given: PerAction, otherwise: Any, where: str) -> np.ndarray:
        """Return a number for each action, with `otherwise` for those that are not given."""
        if given:
            self.require_continuous(where)
        values = np.full(self.action_size, otherwise if isinstance(given, dict) else given, np.float64)
        for name, value in given.items() if isinstance(given, dict) else ():
            values[self.action(name, where)] = value
        return values

    def sensor_ranges(self, given: Mapping[str, Range]) -> np.ndarray:
        """Return each sensor's lowest and highest possible reading, `[2, V]`. No infinity is possible."""
        ranges = np.outer([-1, 1], np.full(self.layout.vector_size, np.finfo(np.float64).max))
        for name, ends in given.items():
            _narrow(ranges[:, _find(name, self.sensors, "sensor", "limits.inputs")], ends)
        return ranges

    def action_ranges(self, given: Mapping[str, Range]) -> np.ndarray:
        """Return each action's lowest and highest allowed value, `[2, A]`.

        They are rounded inwards to the action's dtype, so that casting an action cannot carry it past one.
        """
        low, high = declared = self._declared_ranges(given)
        if self.whole_numbers:
            ranges = np.array([np.ceil(low), np.floor(high)])
        else:
            with np.errstate(over="ignore"):
                near = declared.astype(self.space.dtype)
            outside = np.array([near[0] < low, near[1] > high])
            ranges = np.where(outside, np.nextafter(near, near.dtype.type([[np.inf], [-np.inf]])), near)
        if (empty := ranges[0] > ranges[1]).any():
            name = self.action_name(int(empty.argmax()))
            raise ConfigError(f"limits.actions: the range of {name!r} holds no value of the action space.")
        return ranges.astype(np.float64)

    def _declared_ranges(self, given: Mapping[str, Range]) -> np.ndarray:
        if given:
            self.require_continuous("limits.actions")
        if isinstance(self.space, Discrete):
            return np.array([[self.space.start], [self.space.start + self.space.n - 1]], np.float64)
        ranges = np.reshape(self.space.bounds(), (2, -1))
        for name, ends in given.items():
            _narrow(ranges[:, self.action(name, "limits.actions")], ends)
        return ranges

    def action_values(
        self, given: Mapping[str, Setting], limits: Mapping[str, Range], where: str
    ) -> np.ndarray:
        """Return the value that is given for each action, or NaN. It must lie within the `limits`."""
        values, ranges, space = np.full(self.action_size, math.nan), self._declared_ranges(limits), self.space
        labels = enumerate(space.labels or (), space.start) if isinstance(space, Discrete) else ()
        numbers = {label: number for number, label in labels}
        for name, value in given.items():
            index = self.action(name, where)
            if isinstance(value, str):
                value = _find(value, numbers, "action label", where)
            low, high = ranges[:, index]
            if not low <= value <= high or (self.whole_numbers and value % 1):
                kind = "whole numbers" if self.whole_numbers else "values"
                raise ConfigError(f"{where}: {name} takes {kind} from {low:g} to {high:g}, not {value:g}.")
            values[index] = value
        return values.clip(*self.action_ranges(limits))

    @property
    def whole_numbers(self) -> bool:
        return not self.space.dtype.startswith("float")

    def require_continuous(self, what: str) -> None:
        if isinstance(self.space, Discrete):
            raise ConfigError(f"{what} needs continuous actions, and these are discrete.")


def _find(name: str, known: Mapping[str, int], kind: str, where: str) -> int:
    if name not in known:
        raise ConfigError(f"{where}: there is no {kind} {name!r}. {suggest(name, known)}")
    return known[name]


def _narrow(ends: np.ndarray, given: Range) -> None:
    low, high = given
    ends[:] = ends[0] if low is None else max(low, ends[0]), ends[1] if high is None else min(high, ends[1])
