"""The logged episodes behind an estimate: their horizons, resamples, and a policy's actions on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import DataError
from ...core.spaces import Columns, Discrete
from ...core.transitions import Transitions
from ...engine.mapped import take
from ...engine.plant.runs import unsuitable
from ...engine.plant.variation import Variation
from ..config import LONGEST_HORIZON, EstimateConfig

if TYPE_CHECKING:
    from ...policy import Policy
    from .model import ModelJudge

_SHORTEST_CLOCK = 20  # shorter episodes often have equal lengths for other reasons
_VALUES_PER_CALL = 2**21
_HISTORIES_PER_CALL = 256


class CannotEstimate(DataError):
    """These logs cannot tell this policy's value."""


@dataclass(frozen=True)
class LoggedEpisodes:
    data: Transitions
    config: EstimateConfig
    probabilities: np.ndarray | None = None  # per step, of the logged action; NaN where unknown

    @property
    def episodes(self) -> int:
        return len(self.data.lengths)

    @cached_property
    def horizons(self) -> np.ndarray:
        """How many steps each episode could have lasted, so that estimates compare with logged returns."""
        data, longest = self.data, int(self.data.lengths.max())
        time_limit = min((data.schema.env and data.schema.env.time_limit) or 0, LONGEST_HORIZON)
        limit = self.config.horizon or max(longest, time_limit)
        possible = longest if self._ended_by_the_clock.any() else limit
        return np.minimum(np.where(data.terminated, possible, data.lengths), limit)

    @cached_property
    def continues(self) -> np.ndarray:
        """Per step, whether value can lie beyond it."""
        continues = ~self.data.terminal_rows()
        continues[self.data.last_rows[self._ended_by_the_clock]] = True
        return continues

    @cached_property
    def next_rows(self) -> np.ndarray:
        """The observation that followed each step, or its own where that is unknown."""
        rows, unknown = self.data.next_rows(), self.data.last_rows[~self.data.has_final_observation]
        rows[unknown] = unknown
        return rows

    @cached_property
    def has_outcome(self) -> np.ndarray:
        """Per step, whether the logs tell what came next. The others tell only their reward."""
        return ~self.continues | (self.next_rows != np.arange(self.data.steps))

    @cached_property
    def step_weights(self) -> np.ndarray:
        """What each step's reward counts for in its episode's return."""
        step = self.data.step_of_row()
        return self.config.discount**step * (step < np.repeat(self.horizons, self.data.lengths))

    @cached_property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.data.logged_rewards() * self.step_weights, self.data.offsets[:-1])

    @cached_property
    def resamples(self) -> np.ndarray:
        """`[refits, episodes]`: how often each refit holds each episode.

        The bootstrap is balanced: over all refits every episode counts alike, so their mean adds no noise.
        """
        refits = self.config.refits
        drawn = np.random.default_rng(self.config.seed).permutation(np.tile(np.arange(self.episodes), refits))
        return np.stack([np.bincount(part, minlength=self.episodes) for part in np.split(drawn, refits)])

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each refit's mean of per-episode `values`, which are `[episodes]` or `[refits, episodes]`."""
        return (self.resamples * values).mean(1)

    @cached_property
    def variation(self) -> Variation | None:
        return Variation.of(self.data)

    @cached_property
    def judge(self) -> "ModelJudge | None":
        """A plant model of these logs, if one can be fitted."""
        from .model import ModelJudge

        return None if unsuitable(self.data) else ModelJudge(self.data, self.config, self.step_weights)

    @cached_property
    def _ended_by_the_clock(self) -> np.ndarray:
        """Logs with one end flag call a time limit a termination. Such ends pile up at one length.

        The observation may not show the clock, and such ends would then pass for a risk at every step.
        """
        lengths, counts = np.unique(self.data.lengths, return_counts=True)
        piled_up = len(lengths) == 1 or (
            lengths[-1] >= _SHORTEST_CLOCK and counts[-1] > 2 * counts[:-1].max()
        )
        return (self.data.lengths == lengths[-1]) & piled_up & self.data.terminated.all()


def replayed_actions(policy: "Policy", task: int, data: Transitions) -> np.ndarray:
    """Raw actions for all rows of `data.observations`. One at an unknown final observation means nothing."""
    rows = np.arange(data.steps + len(data.lengths))
    rows[data.steps :][~data.has_final_observation] = 0
    width = sum(column[0].size for column in data.observations.values())
    size = max(1, min(4096, _VALUES_PER_CALL // max(1, width)))
    return np.concatenate(
        [
            policy.step(_at(data, part), np.zeros(len(part)), policy.initial_state(len(part), task))[0]
            for part in np.split(rows, range(size, len(rows), size))
        ]
    )


def actions_along_histories(policy: "Policy", task: int, data: Transitions) -> np.ndarray:
    """Raw actions for each step, by a policy that remembers the logged observations and rewards before it.

    It remembers its own actions, so its history is a real one only until it first departs from the log.
    """
    rewards, found = np.zeros(data.steps) if data.rewards is None else data.rewards, []
    by_length = np.argsort(data.lengths)
    for episodes in np.split(by_length, range(_HISTORIES_PER_CALL, len(by_length), _HISTORIES_PER_CALL)):
        starts, lengths = data.offsets[episodes], data.lengths[episodes]
        state, paid = policy.initial_state(len(episodes), task), np.zeros(len(episodes))
        for step in range(lengths.max()):
            rows, running = starts + np.minimum(step, lengths - 1), step < lengths
            actions, state = policy.step(_at(data, rows), paid, state)
            found.append((rows[running], actions[running]))
            paid = rewards[rows]
    rows, actions = (np.concatenate(part) for part in zip(*found, strict=True))
    return actions[np.argsort(rows)]


def action_error(policy: "Policy", task: int, data: Transitions) -> float:
    """Return how far a policy is from the logged actions.

    That is the share of other choices, or the squared error over the actions' variance.
    """
    assert data.actions
    chosen = (actions_along_histories if policy.reads_history else replayed_actions)(policy, task, data)
    logged = data.actions[""]
    if isinstance(data.schema.action_space, Discrete):
        return float((chosen[: data.steps] != logged).mean())
    errors = np.square(chosen[: data.steps] - logged.astype(float)).mean(0)
    return float((errors / np.where(logged.var(0) > 0, logged.var(0), 1)).mean())


def _at(data: Transitions, rows: np.ndarray) -> Columns:
    return {path: take(column, rows) for path, column in data.observations.items()}
