"""How much the logged controller really varied: the part of its actions that the past does not predict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.spaces import Box
from ...core.transitions import Transitions
from ..layout import Layout
from ..mapped import take

_LAGS, _MOST_ROWS, _MOST_INPUTS, _ROWS_PER_WEIGHT = 2, 10_000, 128, 20
_NARROW = 0.15  # of an action's standard deviation


@dataclass(frozen=True)
class Variation:
    """Standard deviations of each action, in its own units."""

    total: np.ndarray
    given_observation: np.ndarray  # what a linear function of the present observation leaves
    given_history: np.ndarray  # and of the steps before it too

    @classmethod
    def of(cls, data: Transitions) -> Self | None:
        """Return None where actions are discrete, or the episodes too short or too few to tell."""
        space, layout = data.schema.action_space, Layout.of(data.schema.observation_space)
        if not isinstance(space, Box) or not data.actions or not 0 < layout.vector_size <= _MOST_INPUTS:
            return None
        rows = np.flatnonzero(data.step_of_row() >= _LAGS)
        rows = rows[:: 1 + len(rows) // _MOST_ROWS]
        if len(rows) < _ROWS_PER_WEIGHT * (_LAGS + 1) * (layout.vector_size + int(np.prod(space.shape))):
            return None

        def sensors(at: np.ndarray) -> np.ndarray:
            return layout.vector(
                {path: take(data.observations[path], at) for path in layout.vectors}, len(at)
            )

        now, *before = (
            take(data.actions[""], rows - lag).reshape(len(rows), -1).astype(float)
            for lag in range(_LAGS + 1)
        )
        present = sensors(rows)
        history = np.hstack([present, *(sensors(rows - lag) for lag in range(1, _LAGS + 1)), *before])
        # A saturated action says nothing of the rule behind it, and neither does the one after it.
        inside = np.all([(values > now.min(0)) & (values < now.max(0)) for values in (now, *before)], axis=0)
        inside |= inside.mean(0) < 0.3
        left = [
            [_unexplained(inputs[kept], action[kept]) for action, kept in zip(now.T, inside.T, strict=True)]
            for inputs in (present, history)
        ]
        return cls(now.std(0), *np.array(left))

    @property
    def share(self) -> float:
        """The largest share of an action's standard deviation that the past leaves unexplained."""
        return float((self.given_history / self.total.clip(1e-300)).max())

    @property
    def narrow(self) -> bool:
        """Whether the logs hardly show what other actions would have done."""
        return self.share < _NARROW

    @property
    def remembers(self) -> bool:
        """Whether the controller depends on its past, as an integral does."""
        return self.narrow and bool((self.given_history < 0.3 * self.given_observation).any())


def _unexplained(inputs: np.ndarray, target: np.ndarray) -> float:
    inputs, target = (inputs - inputs.mean(0)) / inputs.std(0).clip(1e-300), target - target.mean()
    gram = inputs.T @ inputs + 1e-9 * len(inputs) * np.eye(inputs.shape[1])
    return float((target - inputs @ np.linalg.solve(gram, inputs.T @ target)).std())
