"""A small model (ARX) of each regime, and the losses that tell whether two logs share one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.settings import Settings
from ...engine.plant.dynamics import Regression
from ...engine.plant.incumbent import find_pid
from ...engine.plant.model import moved_sensors, plant_inputs
from ...engine.plant.runs import Runs

_MOST_FEATURES, _MOST_LAGS = 60, 10
_ROWS_PER_SCHEDULED_FEATURE = 5
_NEIGHBOURS = np.array([*[1] * 5, 0, *[1] * 5])
_RIDGE = 1e-6


@dataclass(frozen=True)
class Moments:
    """For each moved sensor, the sums of products of `[features, change]`, which are all that a fit needs."""

    products: np.ndarray

    @classmethod
    def of(cls, tables: Iterable[np.ndarray]) -> Self:
        return cls(np.stack([table.T @ table for table in tables]))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.products + other.products)

    @property
    def rows(self) -> float:
        return self.products[0, 0, 0]

    @property
    def features(self) -> int:
        return self.products.shape[1] - 1

    def fit(self) -> np.ndarray:
        """Return the least-squares weights, `[features, moved]`."""
        gram = self.products[:, :-1, :-1] + _RIDGE * self.rows * np.eye(self.features)
        return np.linalg.solve(gram, self.products[:, :-1, -1:])[..., 0].T

    def error(self, weights: np.ndarray) -> np.ndarray:
        """Return each sensor's mean squared error. A floor keeps rounding from counting in an exact model."""
        signed = np.vstack([-weights, np.ones(weights.shape[1])])
        floor = 1e-3 * self.products[:, -1, -1] + 1e-300
        return (np.einsum("im,mij,jm->m", signed, self.products, signed) + floor) / self.rows

    def excess(self, weights: np.ndarray) -> np.ndarray:
        """Return the log of the ratio of each sensor's error under `weights` to that of these rows' own fit.

        Noise that no model predicts is in both, so a noisy day does not look like a change.
        """
        own = self.error(self.fit()) * self.rows / (self.rows - self.features)
        return np.log(self.error(weights) / own)

    def conflict(self, other: "Moments") -> float:
        """Return how much worse one model explains both sets of rows than two do, as in Chow's test.

        Another controller or operating range surprises a model that has not seen it, and yet one model can
        explain both. Another plant cannot be explained together with the first.
        """
        shared = Moments(self.products / self.rows + other.products / other.rows).fit()
        fitted_noise = self.features / 2 * self.variance(other)  # which the shared model gains by chance
        return float((self.excess(shared) + other.excess(shared)).max() + fitted_noise)

    def variance(self, other: "Moments") -> float:
        """Return that of a difference between the two sets' means, for rows of unit variance."""
        return 1 / self.rows + 1 / other.rows


class Regressors(Settings):
    """What the models read and predict. It is fixed by the first logs, so that all losses compare."""

    signals: tuple[int, ...]  # among the sensors followed by the actions
    moved: tuple[int, ...]  # the sensors that the actions move
    lags: int
    scheduled_lags: int = 0  # the latest lags, whose weights may vary with the predicted sensor's level
    centre: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def of(cls, runs: Runs, stretch_steps: int) -> Self:
        """Choose as many features as one stretch of such logs can fit."""
        loops = find_pid(runs) or []
        signals = [at for at in plant_inputs(runs, loops).tolist() if runs.varies[at]]
        width = max(1, len(signals))
        lags = int(np.clip(_MOST_FEATURES // width, 1, _MOST_LAGS))
        spare = stretch_steps * np.mean(runs.age >= lags - 1) / _ROWS_PER_SCHEDULED_FEATURE - lags * width
        return cls(
            signals=signals,
            moved=moved_sensors(Regression(runs), loops).tolist(),
            lags=lags,
            scheduled_lags=int(np.clip(spare // (2 * width), 0, lags)),
            centre=runs.signals.mean(0)[signals].tolist(),
            scale=runs.deviation[signals].tolist(),
        )

    def moments(self, runs: Runs) -> Moments:
        """Return those of linear models."""
        features, changes = self._table(runs)
        return Moments.of(np.column_stack([features, change]) for change in changes.T)

    def scheduled_moments(self, runs: Runs) -> Moments:
        """Return those of gain-scheduled models, whose weights vary with the level of their sensor."""
        return Moments.of(map(_weighted, self._scheduled_tables(*self._table(runs))))

    def _table(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        values = (runs.signals[:, self.signals] - self.centre) / self.scale
        rows = np.flatnonzero((runs.age >= self.lags - 1) & ~runs.spiked)
        features = np.column_stack([np.ones(len(rows)), *(values[rows - lag] for lag in range(self.lags))])
        return features, (runs.outcomes - runs.observations)[rows][:, self.moved]

    def _scheduled_tables(self, features: np.ndarray, changes: np.ndarray) -> Iterator[np.ndarray]:
        now, latest = (features[:, 1 : 1 + lags * len(self.signals)] for lags in (1, self.scheduled_lags))
        for sensor, change in zip(self.moved, changes.T, strict=True):
            # Bounded, so that a level that the first logs lack cannot blow the weights up.
            level = np.tanh(now @ np.equal(self.signals, sensor) / 2)[:, None]
            yield np.column_stack([features, latest * level, latest * level**2, change])

    def in_plant_units(self, weights: np.ndarray, signals: int) -> np.ndarray:
        """Return the weights on a constant, and then on all `signals` at each lag as they are logged."""
        by_lag = weights[1:].reshape(self.lags, len(self.signals), -1) / np.array(self.scale)[:, None]
        spread = np.zeros((self.lags, signals, len(self.moved)))
        spread[:, self.signals] = by_lag
        return np.vstack([weights[0] - self.centre @ by_lag.sum(0), *spread])


def _weighted(table: np.ndarray) -> np.ndarray:
    """Weigh each row down by its neighbours' errors, so that a few upsets decide nothing.

    Its own error is left out, or the weights would favour these rows' own fit.
    """
    if len(table) <= max(table.shape[1], len(_NEIGHBOURS)):
        return table
    errors = np.square(table[:, -1] - table[:, :-1] @ Moments.of([table]).fit()[:, 0])
    nearby = np.convolve(errors, _NEIGHBOURS, "same")
    weights = 1 / (nearby + (np.median(nearby) or 1))
    return table * np.sqrt(weights / weights.mean())[:, None]
