"""Estimates that reweight the logs by the logged probabilities (Precup 2000; Thomas and Brunskill 2016)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .episodes import LoggedEpisodes


@dataclass(frozen=True)
class Importance:
    """Per-decision, self-normalised weights for a policy that acts without randomness."""

    logs: LoggedEpisodes
    agrees: np.ndarray  # per step: the policy takes the logged action

    @property
    def effective_episodes(self) -> float:
        """How many equally weighted episodes the whole-episode weights are worth."""
        last = self._log_ratios[self.logs.data.last_rows]
        if np.isneginf(last).all():
            return 0.0
        weights = np.exp(last - last.max())
        return float(weights.sum() ** 2 / np.square(weights).sum())

    def weighted(self) -> np.ndarray | None:
        """A value per refit, or None if some resample has no episode that the policy follows to its end."""
        logs = self.logs
        if not (logs.resamples @ np.isfinite(self._log_ratios[logs.data.last_rows])).all():
            return None
        return self._weights @ (logs.step_weights * logs.data.logged_rewards())

    def doubly_robust(self, logged_q: np.ndarray, policy_q: np.ndarray) -> np.ndarray:
        """A value per refit, from its Q `[refits, steps]`. Where the weights run out, Q takes over."""
        logs, data = self.logs, self.logs.data
        before = np.roll(self._weights, 1, axis=1)
        before[:, data.offsets[:-1]] = logs.resamples / logs.episodes
        return (self._weights * (data.logged_rewards() - logged_q) + before * policy_q) @ logs.step_weights

    @cached_property
    def _log_ratios(self) -> np.ndarray:
        """Per step, the log of the product of the ratios so far, up to the horizon."""
        logs = self.logs
        assert logs.probabilities is not None
        counted = logs.data.step_of_row() < np.repeat(logs.horizons, logs.data.lengths)
        departures = self._within_episodes(counted & ~self.agrees)
        return np.where(departures > 0, -np.inf, self._within_episodes(-np.log(logs.probabilities) * counted))

    @cached_property
    def _weights(self) -> np.ndarray:
        """`[refits, steps]`. At each step they sum to 1, with the last weights of ended episodes."""
        data, step = self.logs.data, self.logs.data.step_of_row()
        by_refit = []
        for counts in self.logs.resamples:
            with np.errstate(divide="ignore"):
                logs = self._log_ratios + np.repeat(np.log(counts), data.lengths)
            running, ended = np.full((2, data.lengths.max() + 1), -np.inf)
            np.logaddexp.at(running, step, logs)
            np.logaddexp.at(ended, data.lengths, logs[data.last_rows])
            totals = np.logaddexp(running, np.logaddexp.accumulate(ended))
            by_refit.append(np.exp(logs - np.where(np.isfinite(totals), totals, 0)[step]))
        return np.stack(by_refit)

    def _within_episodes(self, values: np.ndarray) -> np.ndarray:
        data, totals = self.logs.data, np.cumsum(values)
        return totals - np.repeat((totals - values)[data.offsets[:-1]], data.lengths)
