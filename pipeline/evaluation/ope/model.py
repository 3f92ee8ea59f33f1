"""A policy's value in a plant model that is fitted to the judging logs, so not the one it was tuned in.

Each refit is one member of the ensemble, with its own error in the plant's gain and resample of the logs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...core.transitions import Transitions
from ...engine.plant.model import fit_plant
from ...engine.plant.replay import Replay, Scenarios
from ...engine.plant.runs import Windows
from ...learners.model_based.gains import as_pid
from ...policy import Policy, pid_policy
from ...policy.building import violations
from ...policy.config import ChainConfig
from ..config import EstimateConfig
from .estimates import number

_SEED_OFFSET = 1_000_000  # clear of the seeds that policies are trained with
_RESIDUAL_UPDATES = 400
_SHORTEST_WINDOW, _LONGEST_WINDOW, _MOST_ROWS = 150, 400, 30_000
_SETTLING = 0.1  # the share of a window after a handover that does not count
_BLOCK = 100  # steps of a continuous run that are resampled together
_GAIN_ERROR = 0.1  # the standard deviation of the log of the plant's gain, per unit of the model's error
_SENSOR_MARGIN, _ACTION_MARGIN = 0.1, 1.0  # beyond the logged range, as shares of it
_INCUMBENT_TOLERANCE = 0.25  # of the logs' shortfall


class Played(NamedTuple):
    """A policy's replay. The arrays are `[K, W, H, ...]`: members, windows and steps."""

    outcomes: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


class ModelJudge:
    def __init__(self, data: Transitions, config: EstimateConfig, step_weights: np.ndarray) -> None:
        """`step_weights` say what each step's reward counts for in its episode's return."""
        self._data, self._refits = data, config.refits
        seed = _SEED_OFFSET + config.seed
        self.model = fit_plant(data, seed, config.refits, updates=min(config.steps, _RESIDUAL_UPDATES))
        runs, self._stream = self.model.runs, np.random.default_rng(seed)
        longest = int(data.lengths.max())
        length = longest if runs.episodic else int(np.clip(longest, _SHORTEST_WINDOW, _LONGEST_WINDOW))
        self._windows = windows = Windows.cut(runs, length).sample(
            self._stream, max(10, _MOST_ROWS // length)
        )
        step = np.arange(windows.rows.shape[1])
        settling = 0 if runs.episodic else int(_SETTLING * windows.valid.sum(1).max())
        self._counted = windows.valid & (step >= settling)
        self._weights = step_weights[runs.source_rows[windows.rows]]
        blocks = np.arange(len(windows))[:, None] * len(step) + step // (length if runs.episodic else _BLOCK)
        self._resamples = np.zeros((config.refits, *windows.rows.shape))
        self._resamples[:, self._counted] = self._balanced_counts(blocks[self._counted])
        self._logged = float(step_weights @ data.logged_rewards()) / len(data.lengths)
        self._steps = data.steps / len(data.lengths)
        size = _GAIN_ERROR * min(1.0, 4 * self.model.held_out_error)
        gains = np.exp(size * ndtri((self._stream.permutation(config.refits) + 0.5) / config.refits))
        self._scenarios = Scenarios(self.model.dynamics, windows, gains)

    @property
    def scale(self) -> float | None:
        """What margins are a share of. In a continuous run, returns spread mostly with their lengths."""
        weight = self._weights[self._counted].mean()
        return None if self.model.runs.episodic else float(self.model.runs.shortfall * self._steps * weight)

    @cached_property
    def doubt(self) -> str | None:
        """Why the model has not earned trust on these logs."""
        return self.model.doubt or self._incumbent_doubt()

    @cached_property
    def logged(self) -> Played:
        runs, rows = self.model.runs, self._windows.rows
        parts = runs.outcomes[rows], runs.actions[rows], runs.rewards[rows]
        return Played(*(np.broadcast_to(part, (self._refits, *part.shape)) for part in parts))

    @cached_property
    def incumbent(self) -> Played:
        """The PID that wrote the logs if that does better, as it does without the periods in manual."""
        tried = [self.logged, *([self.play(self._pid, 0)] if self._pid else [])]
        return max(tried, key=lambda played: self.values(played).mean())

    def play(self, policy: Policy, task: int, scenarios: Scenarios | None = None) -> Played:
        """Hand each window over to the policy, from the action that was in force."""
        replay, windows = Replay(scenarios or self._scenarios, self.model.reward), self._windows
        state, paid, steps = (
            policy.initial_state(len(replay.applied), task),
            np.zeros(len(replay.applied)),
            [],
        )
        applied = np.where(np.tile(windows.fresh, self._refits)[:, None], np.nan, replay.applied)
        for step in range(windows.rows.shape[1]):
            actions, state = policy.step(replay.observations, paid, state, None if step else applied)
            outcomes, paid = replay.step(actions)
            steps.append((outcomes, actions, paid))
        parts = (np.stack(part, 1) for part in zip(*steps, strict=True))
        return Played(*(part.reshape(self._refits, len(windows), *part.shape[1:]) for part in parts))

    def values(self, played: Played) -> np.ndarray:
        """Return each refit's mean return."""
        usual = (self._windows.rewards * self._weights)[self._counted].mean()
        return self._logged + self._steps * (self._means(played.rewards * self._weights) - usual)

    def support(self, played: Played) -> float:
        """Return the share of steps that stay about where the model has data."""
        runs = self.model.runs

        def within(values: np.ndarray, logged: np.ndarray, share: float) -> np.ndarray:
            margin = share * np.ptp(logged, axis=0) + 1e-6 * np.abs(logged).max(0)
            return ((values >= logged.min(0) - margin) & (values <= logged.max(0) + margin)).all(-1)

        inside = within(played.outcomes, runs.outcomes, _SENSOR_MARGIN)
        return float((inside & within(played.actions, runs.actions, _ACTION_MARGIN))[:, self._counted].mean())

    def breaches(self, played: Played, chain: ChainConfig) -> dict[str, float]:
        """Return the share of steps that break each constraint."""
        outcomes, count = played.outcomes.reshape(-1, *played.outcomes.shape[2:]), played.rewards[..., 0].size
        # A constraint reads the observation that followed an action, so the first of a window is never read.
        seen = np.concatenate([outcomes[:, :1], outcomes[:, :-1]], 1).reshape(played.rewards.size, -1)
        simulated = Transitions(
            schema=self._data.schema,
            lengths=np.full(count, outcomes.shape[1]),
            observations={"": np.concatenate([seen, outcomes[:, -1]])},
            actions={"": played.actions.reshape(len(seen), -1)},
            rewards=None,
            terminated=np.zeros(count, bool),
            has_final_observation=np.ones(count, bool),
        )
        return {
            when: float(broken.reshape(played.rewards.shape)[:, self._counted].mean())
            for when, broken in violations(chain, simulated).items()
        }

    @cached_property
    def _pid(self) -> Policy | None:
        loops = self.model.incumbent
        return (
            pid_policy(self._data.schema, as_pid(loops, self.model.runs), data=self._data) if loops else None
        )

    def _incumbent_doubt(self) -> str | None:
        """The logged PID must earn its logged return in the model, under noise from elsewhere in the logs.

        With the logged noise it would do so in any model.
        """
        if self._pid is None:
            return None
        runs, windows, dynamics = self.model.runs, self._windows, self.model.dynamics
        usable = dynamics.history.usable_rows(runs)
        starts = self._stream.integers(len(usable), size=(len(windows), 1))
        others = usable[(starts + np.arange(windows.rows.shape[1])) % len(usable)]
        swapped = dynamics.residuals(runs, others) - dynamics.residuals(runs, windows.rows)
        shocks = swapped * np.isin(windows.rows, usable)[..., None]
        found = self.values(self.play(self._pid, 0, Scenarios(dynamics, windows, shocks=shocks)))
        misses = found - self.values(self.logged)
        if abs(misses.mean()) <= _INCUMBENT_TOLERANCE * runs.shortfall * self._steps + 2 * misses.std(ddof=1):
            return None
        return (
            f"The model fails its self-check: it gives the logged PID {number(found.mean())}, "
            f"whose logged return is {number(self._logged)}."
        )

    def _means(self, values: np.ndarray) -> np.ndarray:
        return (self._resamples * np.where(self._counted, values, 0)).sum((1, 2)) / self._resamples.sum(
            (1, 2)
        )

    def _balanced_counts(self, blocks: np.ndarray) -> np.ndarray:
        """Return how often each refit holds each step's block. Over all refits, every block counts alike."""
        kinds, places = np.unique(blocks, return_inverse=True)
        drawn = self._stream.permutation(np.tile(np.arange(len(kinds)), self._refits))
        return np.stack(
            [np.bincount(part, minlength=len(kinds))[places] for part in np.split(drawn, self._refits)]
        )
