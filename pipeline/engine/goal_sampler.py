"""Goals in hindsight: whatever an episode went on to reach, or any logged state, stands as its goal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.transitions import Transitions
from .data import TrainingData
from .goals import GoalSpace
from .objective import Sampler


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
