"""Which rows training draws, and how often."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...core.errors import DataError
from ...core.transitions import Transitions
from ..config import EngineConfig
from .training_data import TrainingData


@dataclass(frozen=True)
class RowDistribution:
    rows: np.ndarray
    cumulative: np.ndarray | None  # None draws uniformly

    @classmethod
    def over(cls, data: TrainingData, allowed: np.ndarray, config: EngineConfig) -> Self:
        """Draw among the `allowed` steps that are not manual, each as often as its episode's weight says."""
        if (manual := data.transitions.manual) is not None:
            if allowed.any() and manual[allowed].all():
                raise DataError(
                    f"Every step of {data.transitions.name!r} that could serve is manual or masked."
                )
            allowed = allowed & ~manual
        rows = np.flatnonzero(allowed)
        if not len(rows):
            raise DataError(
                f"No step of {data.transitions.name!r} can serve this learner: it needs steps that "
                "terminated or whose next observation is known."
            )
        if config.weighting == "uniform":
            return cls(rows, None)
        merit = data.transitions.returns()
        if config.weighting == "advantage":
            merit = merit - _return_expected_from_start(data)
        logits = episode_logits(merit, config.weighting_temperature)[data.transitions.episode_of_row()[rows]]
        return cls(rows, np.cumsum(np.exp(logits - logits.max())))

    def draw(self, stream: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.cumulative is None:
            drawn = stream.integers(len(self.rows), size=shape)
            return drawn if self._takes_every_row else self.rows[drawn]
        return self.rows[np.searchsorted(self.cumulative, stream.random(shape) * self.cumulative[-1])]

    @cached_property
    def _takes_every_row(self) -> bool:
        """Looking rows up misses the cache, and costs the host more than drawing them."""
        return np.array_equal(self.rows, np.arange(len(self.rows)))


def episode_logits(merit: np.ndarray, temperature: float) -> np.ndarray:
    """Hong et al. 2023: merit rescaled to [0, 1], over a temperature."""
    spread = np.ptp(merit)
    if spread <= 1e-9 * max(1.0, np.abs(merit).max()):
        return np.zeros(len(merit))
    return (merit - merit.min()) / spread / temperature


def rows_of_best_episodes(data: Transitions, fraction: float) -> np.ndarray:
    """Flag the steps of the best `fraction` of episodes by return, and at least one episode.

    Isolated steps have no return, and are never among them.
    """
    ranked = np.arange(len(data.lengths)) if data.isolated is None else np.flatnonzero(~data.isolated)
    returns = data.whole_episodes("top_fraction").returns()
    best = ranked[np.argsort(-returns, kind="stable")[: max(1, round(fraction * len(ranked)))]]
    return np.isin(data.episode_of_row(), best)


def _return_expected_from_start(data: TrainingData) -> np.ndarray:
    """A linear regression of return on the vector part of the first observation."""
    transitions, starts = data.transitions, data.transitions.offsets[:-1]
    features = data.scalers.observations.vectors(transitions.observations, starts)
    inputs = np.column_stack([features, np.ones(len(starts))])
    return inputs @ np.linalg.lstsq(inputs, transitions.returns(), rcond=None)[0]
