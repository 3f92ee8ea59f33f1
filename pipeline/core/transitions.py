"""A decoded dataset: what the training layers see in place of the lake."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from .episodes import EpisodeBatch, offsets_of
from .errors import DataError
from .schema import Schema
from .spaces import Columns

# The tag of a one-step episode that is a lone transition: it has no history, no return and no next action.
ISOLATED = "isolated"
# The info that flags steps at which a person, not the controller, chose the action.
MANUAL = "manual"

EpisodeFilter = Callable[[str, str], np.ndarray]  # from a SQL condition, and its name in errors, to E flags


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """E episodes with N steps in all. Observations and actions may be memory-mapped."""

    schema: Schema
    lengths: np.ndarray  # E
    observations: Columns  # N + E: one per step, then each episode's final one (zeros where unknown)
    actions: Columns | None  # N
    rewards: np.ndarray | None  # N
    terminated: np.ndarray  # E
    has_final_observation: np.ndarray  # E
    name: str = "data"
    version: str = ""
    isolated: np.ndarray | None = None  # E; None where no episode is
    manual: np.ndarray | None = None  # N: steps that policies do not learn from; None where there are none
    episode_filter: EpisodeFilter | None = None  # None where the data did not come from a lake
    instructions: tuple[str, ...] = ()  # the different sentences that its episodes have as their `task`
    cache_dir: Path | None = None  # where what is computed from it may be kept

    @classmethod
    def from_episodes(cls, schema: Schema, batch: EpisodeBatch, name: str = "data") -> Self:
        """Build transitions from a batch that is in no lake."""
        finals = batch.final_observations
        tagged = np.array([tags.get(ISOLATED) is True for tags in batch.tags or [{}] * len(batch)], bool)
        return cls(
            schema=schema,
            lengths=batch.lengths,
            observations={at: np.concatenate([rows, finals[at]]) for at, rows in batch.observations.items()},
            actions=batch.actions,
            rewards=batch.rewards,
            terminated=batch.terminated,
            has_final_observation=batch.has_final_observation,
            name=name,
            isolated=isolated_among(tagged, batch.lengths),
        )

    def subset(self, episodes: np.ndarray) -> Self:
        """Return a copy in memory of the episodes that are flagged."""
        steps = np.repeat(episodes, self.lengths)
        with_finals = np.append(steps, episodes)
        lengths = self.lengths[episodes]
        return replace(
            self,
            lengths=lengths,
            observations={at: np.asarray(rows[with_finals]) for at, rows in self.observations.items()},
            actions=self.actions and {at: np.asarray(rows[steps]) for at, rows in self.actions.items()},
            rewards=None if self.rewards is None else self.rewards[steps],
            terminated=self.terminated[episodes],
            has_final_observation=self.has_final_observation[episodes],
            isolated=None if self.isolated is None else isolated_among(self.isolated[episodes], lengths),
            manual=None if self.manual is None else self.manual[steps],
            episode_filter=self.episode_filter and partial(_filter_among, self.episode_filter, episodes),
        )

    def terminated_at(self, ends: np.ndarray) -> Self:
        """Return the data with an episode terminating at each flagged step. The next step starts another."""
        last_rows = np.union1d(self.last_rows, np.flatnonzero(ends))
        sources, finals = self.episode_of_row()[last_rows], self.next_rows()[last_rows]
        return replace(
            self,
            lengths=np.diff(last_rows, prepend=-1),
            observations={
                at: np.concatenate([rows[: self.steps], rows[finals]])
                for at, rows in self.observations.items()
            },
            terminated=(ends | self.terminal_rows())[last_rows],
            has_final_observation=self.rows_with_successor()[last_rows],
            isolated=None if self.isolated is None else self.isolated[sources],
            episode_filter=self.episode_filter and partial(_filter_among, self.episode_filter, sources),
        )

    def whole_episodes(self, user: str) -> Self:
        """Return the data without isolated steps, for a `user` that reads histories, starts or returns."""
        if self.isolated is None:
            return self
        if self.isolated.all():
            raise DataError(
                f"{user} needs whole episodes, and {self.name!r} holds only isolated steps, which have no "
                "history or return. Use the episodes that they were generated from."
            )
        return self.subset(~self.isolated)

    def episodes_where(self, condition: str, what: str) -> np.ndarray:
        """Flag the episodes that meet a SQL condition, as in `dataset select`. `what` names it in errors."""
        if self.episode_filter is None:
            raise DataError(f"{what} needs the episode table of a dataset in a lake; {self.name!r} has none.")
        return self.episode_filter(condition, what)

    @property
    def steps(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def offsets(self) -> np.ndarray:
        """Episode e is the rows `offsets[e]:offsets[e + 1]`."""
        return offsets_of(self.lengths)

    @property
    def last_rows(self) -> np.ndarray:
        return self.offsets[1:] - 1

    def episode_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def step_of_row(self) -> np.ndarray:
        return np.arange(self.steps) - np.repeat(self.offsets[:-1], self.lengths)

    def next_rows(self) -> np.ndarray:
        """Return, for each step, the row of `observations` that followed it."""
        rows = np.arange(1, self.steps + 1)
        rows[self.last_rows] = self.steps + np.arange(len(self.lengths))
        return rows

    def terminal_rows(self) -> np.ndarray:
        """Flag the steps beyond which no value lies. A time limit is not such an end."""
        terminal = np.zeros(self.steps, bool)
        terminal[self.last_rows] = self.terminated
        return terminal

    def rows_with_successor(self) -> np.ndarray:
        """Flag the steps whose next observation is known."""
        known = np.ones(self.steps, bool)
        known[self.last_rows] = self.has_final_observation
        return known

    def complete_rows(self) -> np.ndarray:
        """Flag the steps that serve value learning: those that terminate or have a next observation."""
        complete = np.ones(self.steps, bool)
        complete[self.last_rows] = self.terminated | self.has_final_observation
        return complete

    def logged_rewards(self) -> np.ndarray:
        """Return the reward of each step, or raise if the data has none."""
        if self.rewards is None:
            raise DataError(f"The dataset {self.name!r} has no rewards.")
        return self.rewards

    def returns(self) -> np.ndarray:
        """Return the sum of each episode's rewards."""
        return np.add.reduceat(self.logged_rewards(), self.offsets[:-1], dtype=np.float64)

    def returns_to_go(self) -> np.ndarray:
        """Return, for each step, its own reward plus all later ones of its episode."""
        to_data_end = np.append(np.cumsum(self.logged_rewards()[::-1], dtype=np.float64)[::-1], 0.0)
        return to_data_end[:-1] - np.repeat(to_data_end[self.offsets[1:]], self.lengths)


def instructions_among(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Return, in order, the labels that are sentences. A single word, such as `Lift`, is a name."""
    return tuple(sorted({label for label in labels if label and " " in label.strip()}))


def isolated_among(tagged: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    """Return the value of `Transitions.isolated`. On a longer episode, the tag is a user's own."""
    isolated = tagged & (lengths == 1)
    return isolated if isolated.any() else None


def _filter_among(episode_filter: EpisodeFilter, kept: np.ndarray, condition: str, what: str) -> np.ndarray:
    return episode_filter(condition, what)[kept]
