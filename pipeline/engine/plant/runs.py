"""Logs as unbroken runs in plant units, and the windows of them that are replayed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...core.errors import DataError
from ...core.spaces import Box
from ...core.transitions import Transitions
from ..data.scalers import BoxActions

MOST_SENSORS, MOST_ACTUATORS, FEWEST_STEPS = 64, 8, 200
_MOST_STEPS = 200_000  # of longer logs, the last episodes are used
_STEPS_PER_TERMINATION = 2000  # a rare trip does no harm
_JOIN_AMONG = 32  # the episodes after one in which its continuation is looked for
_BLOCKS, _HELD_OUT_EVERY = 40, 4


def unsuitable(data: Transitions) -> str | None:
    """Return why no plant model can be fitted to this dataset, in words that follow its name."""
    sensors, actuators = data.schema.observation_space, data.schema.action_space
    if not (isinstance(sensors, Box) and len(sensors.shape) == 1 and sensors.shape[0] <= MOST_SENSORS):
        return f"does not observe one vector of at most {MOST_SENSORS} numbers"
    if not (
        isinstance(actuators, Box) and len(actuators.shape) == 1 and actuators.shape[0] <= MOST_ACTUATORS
    ):
        return f"does not act by at most {MOST_ACTUATORS} continuous numbers"
    if data.rewards is None:
        return "has no rewards"
    if (data.terminated & (data.lengths < data.lengths.max())).sum() > data.steps / _STEPS_PER_TERMINATION:
        return "has episodes that terminate, which the model cannot predict"
    if (data.rows_with_successor() & (data.step_of_row() >= 2)).sum() < FEWEST_STEPS:
        return f"has fewer than {FEWEST_STEPS} steps that follow two others"
    return None


@dataclass(frozen=True)
class Runs:
    """N steps whose outcome is known. Episodes that a bad reading or midnight cut apart are joined again."""

    sensors: tuple[str, ...]
    actuators: tuple[str, ...]
    low: np.ndarray  # of the actions
    high: np.ndarray
    observations: np.ndarray  # [N, D]
    outcomes: np.ndarray  # [N, D], the next observations
    actions: np.ndarray  # [N, A]
    rewards: np.ndarray  # N
    source_rows: np.ndarray  # N, where each step is in the dataset
    age: np.ndarray  # N, the steps before it in its episode
    run_start: np.ndarray  # N, the first row of its run
    spiked: np.ndarray  # N, whether a wild reading was replaced, so that the reward does not match
    episodic: bool  # each run begins afresh, with the controller reset

    @classmethod
    def of(cls, data: Transitions) -> Self:
        if reason := unsuitable(data):
            raise DataError(f"No plant model can be fitted to {data.name!r}, which {reason}.")
        sensors, actuators = data.schema.observation_space, data.schema.action_space
        assert isinstance(sensors, Box) and isinstance(actuators, Box) and data.actions
        rows = np.flatnonzero(data.rows_with_successor())[-_MOST_STEPS:]
        before, after = (np.array(data.observations[""][at], float) for at in (rows, data.next_rows()[rows]))
        episode = data.episode_of_row()[rows]
        starts = np.flatnonzero(np.diff(episode, prepend=-1))
        stops = np.append(starts[1:], len(rows))
        age = np.arange(len(rows)) - np.repeat(starts, stops - starts)
        spiked = _remove_spikes(before, after, age)
        chains = _chains(before[starts], after[stops - 1], after - before)
        episodic = len(starts) >= 8 and len(chains) > 0.7 * len(starts)
        if episodic:
            chains = [[index] for index in range(len(starts))]
        order = np.concatenate([np.arange(starts[at], stops[at]) for chain in chains for at in chain])
        lengths = np.array([(stops[chain] - starts[chain]).sum() for chain in chains])
        actions = np.array(data.actions[""][rows], float)
        bounds = BoxActions.fit(actuators, actions)
        return cls(
            sensors.names or tuple(f"obs[{index}]" for index in range(before.shape[1])),
            actuators.names or tuple(f"action[{index}]" for index in range(actions.shape[1])),
            bounds.low, bounds.high, before[order], after[order], actions[order],
            np.array(data.logged_rewards()[rows[order]], float), rows[order], age[order],
            np.repeat(lengths.cumsum() - lengths, lengths), spiked[order], episodic,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.age)

    def earlier(self, rows: np.ndarray, lag: int) -> np.ndarray:
        """Return the rows `lag` steps before these. A run's first row stands in for all before it."""
        return np.maximum(rows - lag, self.run_start[rows])

    @cached_property
    def signals(self) -> np.ndarray:
        """The observations and the actions side by side."""
        return np.hstack([self.observations, self.actions])

    @cached_property
    def deviation(self) -> np.ndarray:
        """The standard deviation of each signal, or 1 where it never changes."""
        return np.where(self.varies, self.signals.std(0), 1.0)

    @cached_property
    def varies(self) -> np.ndarray:
        return np.ptp(self.signals, axis=0) > 0

    @cached_property
    def shortfall(self) -> float:
        """How far the mean reward lies below that of the best steps: for costs, about the mean cost."""
        below = np.quantile(self.rewards, 0.95) - self.rewards.mean()
        return float(max(below, 0.1 * self.rewards.std())) or 1.0

    @cached_property
    def blocks(self) -> np.ndarray:
        """The stretch of the logs that each row lies in. Stretches are resampled and held out whole."""
        return np.arange(len(self)) * _BLOCKS // len(self)

    @cached_property
    def held_out(self) -> np.ndarray:
        return self.blocks % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1


@dataclass(frozen=True)
class Windows:
    """W stretches of at most H steps, each within one run. A short one repeats its last row."""

    runs: Runs
    rows: np.ndarray  # [W, H]
    valid: np.ndarray  # [W, H]

    @classmethod
    def cut(cls, runs: Runs, length: int, among: np.ndarray | None = None) -> Self:
        """Cut the runs, or their rows that are flagged in `among`, into windows that do not overlap."""
        kept = np.ones(len(runs), bool) if among is None else among
        if runs.episodic and kept[runs.run_start].any():
            kept = kept[runs.run_start]
        edges = np.flatnonzero((np.diff(runs.run_start, prepend=-1) != 0) | np.diff(kept, prepend=False))
        spans = [(a, b) for a, b in zip(edges, [*edges[1:], len(runs)], strict=True) if kept[a]]
        pieces = np.array(
            [(at, min(at + length, stop)) for a, stop in spans for at in range(a, stop, length)]
        )
        sizes = pieces[:, 1] - pieces[:, 0]
        rows = pieces[:, :1] + np.arange(sizes.max())
        return cls(runs, np.minimum(rows, pieces[:, 1:] - 1), rows < pieces[:, 1:])

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, stream: np.random.Generator, count: int) -> Self:
        """Draw up to `count` different windows, the longer ones more often."""
        sizes = self.valid.sum(1)
        chosen = stream.choice(len(self), min(count, len(self)), replace=False, p=sizes / sizes.sum())
        return type(self)(self.runs, self.rows[chosen], self.valid[chosen])

    @property
    def fresh(self) -> np.ndarray:
        """Flag the windows at whose start no action was in force."""
        return self.runs.episodic & (self.runs.age[self.rows[:, 0]] == 0)

    @property
    def applied(self) -> np.ndarray:
        """The action in force before each window. At the start of a run, it is the run's first."""
        return self.runs.actions[self.runs.earlier(self.rows[:, 0], 1)]

    @property
    def actions(self) -> np.ndarray:
        return self.runs.actions[self.rows]

    @property
    def rewards(self) -> np.ndarray:
        return self.runs.rewards[self.rows]


def _remove_spikes(before: np.ndarray, after: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Replace readings that leap away and come back, such as a -9999, and flag the steps that touch one."""
    inner = np.flatnonzero(age > 0)
    earlier, later = before[inner - 1], after[inner]
    usual = np.quantile(np.abs(after - before), 0.95, axis=0)
    leap = np.minimum(np.abs(before[inner] - earlier), np.abs(before[inner] - later))
    wild = (leap > 10 * usual) & (leap > 5 * np.abs(later - earlier)) & (usual > 0)
    before[inner] = after[inner - 1] = np.where(wild, (earlier + later) / 2, before[inner])
    spiked = np.zeros(len(age), bool)
    spiked[inner[wild.any(1)]] = spiked[inner[wild.any(1)] - 1] = True
    # What leaps far outside the usual range, for longer or at an episode's edge, is cut back to near it.
    low, high = np.quantile(before, [0.005, 0.995], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    for values in (before, after):
        spiked |= ((values < low - reach) | (values > high + reach)).any(1)
        values.clip(low - reach, high + reach, out=values)
    return spiked


def _chains(firsts: np.ndarray, lasts: np.ndarray, changes: np.ndarray) -> list[list[int]]:
    """Group episodes into runs, each episode followed by a later one that starts about where it ended."""
    near = 3 * np.sqrt(np.square(changes).mean(0)).clip(1e-12)
    near = np.minimum(near, 0.5 * np.vstack([firsts, lasts]).std(0).clip(1e-12))
    free, chains = np.ones(len(firsts), bool), []
    for first in range(len(firsts)):
        chain, following = [], first if free[first] else None
        while following is not None:
            chain.append(following)
            free[following] = False
            later = following + 1 + np.flatnonzero(free[following + 1 : following + 1 + _JOIN_AMONG])
            distances = np.square((firsts[later] - lasts[following]) / near).mean(1)
            following = int(later[distances.argmin()]) if distances.min(initial=np.inf) < 1 else None
        if chain:
            chains.append(chain)
    return chains
