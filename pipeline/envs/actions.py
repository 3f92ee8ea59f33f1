"""Checking that a policy fits an env, and bringing its actions into the env's action space."""

from typing import Any

import numpy as np

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema, part_read
from ..core.spaces import (
    Box,
    Columns,
    Discrete,
    Leaf,
    MultiBinary,
    Space,
    describe,
    difference,
    flatten,
    label,
    leaves,
)


class ActionFitter:
    """Casts actions to the space's dtype and clips them to its bounds. `batch` is their leading shape.

    A choice has no nearest neighbour, so one out of range is an error, as is a NaN.
    """

    def __init__(self, space: Space, batch: tuple[int, ...] = ()) -> None:
        self._space = space
        self._batch = batch
        self._leaves = {path: (leaf, *_bounds(leaf)) for path, leaf in leaves(space).items()}

    def __call__(self, action: Any) -> tuple[Columns, bool]:
        """The action as the env is to receive it, and whether it had to be clipped."""
        fitted, clipped = {}, False
        for path, values in flatten(self._space, action, "action").items():
            leaf, low, high = self._leaves[path]
            try:
                fitted[path] = _cast(leaf, values.reshape(self._batch + leaf.shape))
                if not ((fitted[path] >= low) & (fitted[path] <= high)).all():
                    fitted[path], clipped = _clip(leaf, fitted[path], low, high), True
            except (TypeError, ValueError):
                found = np.array2string(values, threshold=12)
                raise DataError(f"The {label('action', path)} {found} is not in {describe(leaf)}.") from None
            fitted[path] = fitted[path].astype(leaf.dtype, copy=False)
        return fitted, clipped


def _bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(leaf, Box):
        return leaf.bounds()
    if isinstance(leaf, MultiBinary):
        return np.array(0), np.array(1)
    first = np.reshape(leaf.start, leaf.shape)
    return first, first + np.reshape(leaf.n if isinstance(leaf, Discrete) else leaf.nvec, leaf.shape) - 1


def _cast(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """A copy with the leaf's precision. Whole numbers stay wide until clipped, so that none wraps round."""
    if leaf.dtype.startswith("float"):
        return values.astype(leaf.dtype, casting="same_kind")
    whole = np.rint(values) if values.dtype.kind == "f" else values.copy()
    if not isinstance(leaf, Box) and (whole != values).any():
        raise ValueError
    return whole


def _clip(leaf: Leaf, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if not isinstance(leaf, Box) or np.isnan(values).any():
        raise ValueError
    return np.asarray(values.clip(low, high))


def check_fit(observation_space: Space, action_space: Space, env: Schema) -> None:
    """Raise unless shapes and choices agree. Float types and bounds may differ, as files often do."""
    pairs = {
        "observations": (observation_space, part_read(env.observation_space, observation_space)),
        "actions": (action_space, env.action_space),
    }
    for what, (ours, theirs) in pairs.items():
        assert theirs is not None
        if problem := difference(ours, theirs):
            raise ConfigError(f"The policy's {what} do not fit those of {env.env}: {problem}.")
