"""What a log's values look like, so that a model's outputs can be made to look the same."""

import numpy as np

from ..core.spaces import Box, Columns, Space
from ..engine.data.scalers import ObservationScaler
from ..engine.layout import Layout

REWARD = Box(shape=(), dtype="float64")

_MOST_LEVELS = 16
_GLANCE = 1000


class LoggedValues:
    """For vectors of `space` in raw units, with choices one-hot, as `Layout.vector` gives them."""

    def __init__(self, space: Space, logged: np.ndarray) -> None:
        self._layout, size = Layout.of(space), logged.shape[1]
        self._unscaled = ObservationScaler(self._layout, np.zeros(size), np.ones(size))
        self.low, self.high = logged.min(0), logged.max(0)
        # Switches, one-hot choices and sparse rewards: a value between two of these never occurs.
        self._levels = {
            index: levels
            for index, column in enumerate(logged.T)
            if len(np.unique(column[:_GLANCE])) <= _MOST_LEVELS
            and len(levels := np.unique(column)) <= min(_MOST_LEVELS, max(2, len(column) // 4))
        }
        self.has_levels = np.isin(np.arange(size), list(self._levels))

    def conform(self, vectors: np.ndarray) -> np.ndarray:
        """Move values into the logged range, onto the logged levels if few, and into their dtype."""
        vectors = self._layout.vector(self.columns(vectors.clip(self.low, self.high)), len(vectors))
        for index, levels in self._levels.items():
            vectors[:, index] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, vectors[:, index])]
        return vectors

    def columns(self, vectors: np.ndarray) -> Columns:
        return self._unscaled.columns(vectors)


def raw_vectors(space: Space, columns: Columns, rows: np.ndarray) -> np.ndarray:
    return Layout.of(space).vector({path: values[rows] for path, values in columns.items()}, len(rows))
