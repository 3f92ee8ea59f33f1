"""The part of an observation that counts as a goal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import torch
from torch import Tensor

from ..core.errors import ConfigError, suggest
from ..core.spaces import Box, join
from .features import Layout

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # as Gymnasium-Robotics names them


@dataclass(frozen=True)
class GoalSpace:
    """A goal is these `columns` of an observation's features, or with None all of them."""

    layout: Layout
    columns: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.columns is not None and not all(0 <= at < self.layout.vector_size for at in self.columns):
            raise IndexError(f"the goal's columns {list(self.columns)} lie outside the observation")

    @classmethod
    def named(cls, layout: Layout, coordinates: Sequence[int | str] | None) -> Self:
        """Choose coordinates, each a Dict's member, a sensor's name, or an index among the Box numbers."""
        if coordinates is None:
            return cls.named(layout, [ACHIEVED]) if _carries_its_goal(layout) else cls(layout)
        names = _columns_by_name(layout)
        numbers = [column for _, _, own in _boxes(layout) for column in own]
        columns: list[int] = []
        for wanted in coordinates:
            if isinstance(wanted, str) and wanted not in names:
                hint = suggest(wanted, names) if names else "Its numbers have no names, so give indices."
                raise ConfigError(f"goal_coordinates: the observation has no {wanted!r}. {hint}")
            if isinstance(wanted, int) and not 0 <= wanted < len(numbers):
                raise ConfigError(
                    f"goal_coordinates: the observation has {len(numbers)} numbers, and no index {wanted}."
                )
            columns += names[wanted] if isinstance(wanted, str) else [numbers[wanted]]
        if not columns or columns != sorted(set(columns)):
            raise ConfigError(
                f"goal_coordinates must name one or more, each once and in the observation's order; "
                f"got {list(coordinates)}."
            )
        return cls(layout, tuple(columns))

    @property
    def size(self) -> int:
        if self.columns is not None:
            return len(self.columns)
        return self.layout.vector_size + sum(map(math.prod, self.layout.image_shapes))

    @cached_property
    def is_observed(self) -> bool:
        """Whether each observation says what the goal is, in its member `desired_goal`."""
        return _carries_its_goal(self.layout) and self == self.named(self.layout, None)

    def of(self, features: Tensor) -> Tensor:
        """Return the goal `[..., size]` that observations `[..., D]` have reached."""
        if self.columns is None:
            return features
        parts = [features[..., run] for run in self._runs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def blind(self, features: Tensor) -> Tensor:
        """Return the features with zeros for `desired_goal`, which would contradict any other goal."""
        if not self.is_observed:
            return features
        own = _columns_by_name(self.layout)[DESIRED]
        before, desired, after = features.tensor_split([own[0], own[-1] + 1], -1)
        return torch.cat([before, torch.zeros_like(desired), after], -1)

    @cached_property
    def _runs(self) -> list[slice]:
        """Slices, since indexing by a list would copy it to the device in every update."""
        runs = groupby(enumerate(self.columns or ()), lambda pair: pair[1] - pair[0])
        return [slice(own[0][1], own[-1][1] + 1) for own in (list(run) for _, run in runs)]


def _carries_its_goal(layout: Layout) -> bool:
    achieved, desired = layout.vectors.get(ACHIEVED), layout.vectors.get(DESIRED)
    return isinstance(achieved, Box) and isinstance(desired, Box) and achieved.shape == desired.shape


def _boxes(layout: Layout) -> Iterator[tuple[str, Box, range]]:
    first = 0
    for path, leaf in layout.vectors.items():
        own = range(first, first := first + Layout({path: leaf}, {}).vector_size)
        if isinstance(leaf, Box):
            yield path, leaf, own


def _columns_by_name(layout: Layout) -> dict[str, list[int]]:
    """A sensor's name will do without its member's path, unless two members have it."""
    names: dict[str, list[int]] = {}
    bare: dict[str, list[int]] = {}
    for path, box, own in _boxes(layout):
        names |= {path: list(own)} if path else {}
        for sensor, column in zip(box.names or (), own, strict=False):
            names[join(path, sensor) if path else sensor] = [column]
            bare.setdefault(sensor, []).append(column)
    return {sensor: own for sensor, own in bare.items() if len(own) == 1} | names
