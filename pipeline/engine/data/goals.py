"""Goals: the part of an observation that counts as one, and sampling them in hindsight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ConfigError, suggest
from ...core.spaces import Box
from ...core.transitions import Transitions
from ..layout import Layout
from ..objective import Sampler
from .training_data import TrainingData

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
        names = layout.columns_by_name()
        numbers = [column for _, _, own in layout.boxes() for column in own]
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
        return self.layout.feature_size if self.columns is None else len(self.columns)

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
        own = self.layout.columns_by_name()[DESIRED]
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


@dataclass(frozen=True)
class GoalMix:
    """The shares of goals that are the current state and a random one. The rest come later in the episode."""

    current: float = 0.0
    random: float = 0.0
    discount: float | None = None  # later goals lie a geometric number of steps on; with None, uniform


@dataclass(frozen=True)
class Goals:
    """One goal for each of `[S, B]` steps."""

    source: "GoalSampler"
    starts: Tensor  # the steps' rows
    rows: Tensor  # the goals'
    steps_away: Tensor  # 0 if the goal is the step's own state; for a random goal, more than any episode has

    @cached_property
    def values(self) -> Tensor:
        """`[S, B, G]`."""
        return self.source.goals_at(self.rows)

    def on_the_way(self, steps: int) -> Tensor:
        """Return the rows `steps` on, cut short at the goal or the episode's end."""
        return self.source.ahead(self.starts, self.steps_away.clamp(max=steps))

    def subgoals(self, steps: int) -> Tensor:
        """Return what was reached `steps` on the way, `[S, B, G]`."""
        return self.source.goals_at(self.on_the_way(steps))


@dataclass(frozen=True)
class WithGoals:
    """The inner sampler's batch, whose fields show through, and the goals of each mix."""

    batch: Any
    goals: tuple[Goals, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batch, name)


class GoalSampler:
    """Adds goals to a sampler of steps."""

    def __init__(self, inner: Sampler, data: TrainingData, space: GoalSpace, *mixes: GoalMix) -> None:
        self.inner, self.data, self.space, self.mixes = inner, data, space, mixes
        episodes = data.transitions
        self._episode_of_row, self._last_rows = episodes.episode_of_row(), episodes.last_rows
        self._end_rows = _end_rows(episodes)
        self._finals = episodes.steps + np.flatnonzero(episodes.has_final_observation)
        self._last_of_row = data.tensor(self._last_rows[self._episode_of_row])
        self._end_of_row = data.tensor(self._end_rows[self._episode_of_row])

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        draws = self.inner.draw(stream, updates)
        goals = [self._draw_goals(mix, stream, draws["rows"]) for mix in self.mixes]
        return draws | {"goals": np.stack(goals, 1)}

    def gather(self, draws: dict[str, Tensor]) -> WithGoals:
        goals = (Goals(self, draws["rows"], *each.unbind(-2)) for each in draws["goals"].unbind(-3))
        return WithGoals(self.inner.gather(draws), tuple(goals))

    def ahead(self, rows: Tensor, steps: Tensor | int) -> Tensor:
        """Return the rows of the observations `steps` on, or of the episode's last known one."""
        wanted = rows + steps
        return torch.where(wanted > self._last_of_row.take(rows), self._end_of_row.take(rows), wanted)

    def steps_before(self, rows: Tensor) -> Tensor:
        return self._step_of_row.take(rows)

    def steps_left(self, rows: Tensor) -> Tensor:
        """Count the known observations of their episodes that follow these steps' own."""
        last = self._last_of_row.take(rows)
        return last - rows + (self._end_of_row.take(rows) != last)

    def goals_at(self, rows: Tensor) -> Tensor:
        if self.space.columns is None:
            return self.data.observations(rows)
        return self.space.of(self.data.vectors(rows.flatten())).view(*rows.shape, -1)

    @cached_property
    def _step_of_row(self) -> Tensor:
        return self.data.tensor(self.data.transitions.step_of_row())

    def _draw_goals(self, mix: GoalMix, stream: np.random.Generator, starts: np.ndarray) -> np.ndarray:
        """`[updates, 2, B]`: the goals' rows, and how many steps away they lie."""
        episodes = self._episode_of_row[starts]
        steps, last, end = self.data.transitions.steps, self._last_rows[episodes], self._end_rows[episodes]
        left = last - starts + (end != last)
        if mix.discount is None:
            away = 1 + (stream.random(starts.shape) * left).astype(np.int64)
        else:
            away = stream.geometric(1 - mix.discount, starts.shape)
        kind = stream.random(starts.shape)
        away = np.where(kind < mix.current, 0, np.minimum(away, left))
        rows = np.where(starts + away > last, end, starts + away)
        if mix.random:
            anywhere = stream.integers(steps + len(self._finals), size=starts.shape)
            anywhere[anywhere >= steps] = self._finals[anywhere[anywhere >= steps] - steps]
            is_random = kind >= 1 - mix.random
            rows = np.where(is_random, anywhere, rows)
            away = np.where(is_random, np.where(rows == starts, 0, steps + 1), away)
        return np.stack([rows, away], 1)


def _end_rows(data: Transitions) -> np.ndarray:
    """For each episode, the row of its last known observation."""
    return np.where(data.has_final_observation, data.steps + np.arange(len(data.lengths)), data.last_rows)
