"""A small linear model (ARX) of each regime, and the losses that tell whether two logs share one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.settings import Settings
from ...engine.plant.dynamics import Regression
from ...engine.plant.incumbent import find_pid
from ...engine.plant.model import moved_sensors, plant_inputs
from ...engine.plant.runs import Runs

_MOST_FEATURES, _MOST_LAGS = 60, 10
_RIDGE = 1e-6


@dataclass(frozen=True)
class Moments:
    """The sums of products of `[features, changes]` over some rows, which are all that a fit needs."""

    products: np.ndarray
    features: int

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.products + other.products, self.features)

    @property
    def rows(self) -> float:
        return self.products[0, 0]

    def fit(self) -> np.ndarray:
        """Return the least-squares weights, `[features, moved]`."""
        inputs = self.products[: self.features]
        gram = inputs[:, : self.features] + _RIDGE * self.rows * np.eye(self.features)
        return np.linalg.solve(gram, inputs[:, self.features :])

    def error(self, weights: np.ndarray) -> np.ndarray:
        """Return each sensor's mean squared error. A floor keeps rounding from counting in an exact model."""
        signed = np.vstack([-weights, np.eye(weights.shape[1])])
        floor = 1e-3 * self.products.diagonal()[self.features :] + 1e-300
        return ((signed * (self.products @ signed)).sum(0) + floor) / self.rows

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
        shared = Moments(self.products / self.rows + other.products / other.rows, self.features).fit()
        return float((self.excess(shared) + other.excess(shared)).max())


class Regressors(Settings):
    """What the models read and predict. It is fixed by the first logs, so that all losses compare."""

    signals: tuple[int, ...]  # among the sensors followed by the actions
    moved: tuple[int, ...]  # the sensors that the actions move
    lags: int
    centre: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def of(cls, runs: Runs) -> Self:
        loops = find_pid(runs) or []
        signals = [at for at in plant_inputs(runs, loops).tolist() if runs.varies[at]]
        return cls(
            signals=signals,
            moved=moved_sensors(Regression(runs), loops).tolist(),
            lags=int(np.clip(_MOST_FEATURES // max(1, len(signals)), 1, _MOST_LAGS)),
            centre=runs.signals.mean(0)[signals].tolist(),
            scale=runs.deviation[signals].tolist(),
        )

    def moments(self, runs: Runs) -> Moments:
        values = (runs.signals[:, self.signals] - self.centre) / self.scale
        rows = np.flatnonzero((runs.age >= self.lags - 1) & ~runs.spiked)
        changes = (runs.outcomes - runs.observations)[rows][:, self.moved]
        table = np.column_stack(
            [np.ones(len(rows)), *(values[rows - lag] for lag in range(self.lags)), changes]
        )
        return Moments(table.T @ table, table.shape[1] - len(self.moved))

    def in_plant_units(self, weights: np.ndarray, signals: int) -> np.ndarray:
        """Return the weights on a constant, and then on all `signals` at each lag as they are logged."""
        by_lag = weights[1:].reshape(self.lags, len(self.signals), -1) / np.array(self.scale)[:, None]
        spread = np.zeros((self.lags, signals, len(self.moved)))
        spread[:, self.signals] = by_lag
        return np.vstack([weights[0] - self.centre @ by_lag.sum(0), *spread])
