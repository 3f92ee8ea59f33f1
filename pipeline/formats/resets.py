"""Telling from the observations where an env was reset, whatever the flags say."""

from typing import Any, Literal

import numpy as np

from ..core.spaces import Columns
from .arrays import row_count

Autoreset = Literal["next_step", "same_step", "none"]

SAMPLE_ROWS = 20_000
LEAP = 2.0  # times a step's usual reach
JUMPS = "unflagged ends found where the next observation jumps"
AUTORESET = {
    "next_step": "autoreset rows dropped, which lead from an episode's last observation to the next start",
    "same_step": "final observations left unknown, as an autoreset put the next start in their place",
}


def jumps(observations: Columns, next_observations: Columns) -> np.ndarray:
    """Flag each row whose next observation differs from the following row's by more than rounding."""
    found = np.zeros(row_count(observations), bool)
    for path, column in observations.items():
        claimed, following = next_observations[path][:-1], column[1:]
        within_row = tuple(range(1, column.ndim))
        if (unequal := np.flatnonzero((claimed != following).any(within_row))).size:
            is_rough = column.dtype.kind == "f" and len(unequal) > max(10, len(claimed) / 2)
            tolerance: dict[str, Any] = _roughness(column, claimed) if is_rough else {"atol": 1e-6}
            close = np.isclose(claimed[unequal], following[unequal], **tolerance).all(within_row)
            finite = (np.isfinite(claimed[unequal]) & np.isfinite(following[unequal])).all(within_row)
            found[unequal[finite & ~close]] = True
    return found


def _roughness(observations: np.ndarray, claimed: np.ndarray) -> dict[str, Any]:
    """Next observations with fewer digits differ on every row, but by far less than a step moves."""
    rows = slice(None, None, len(claimed) // 1000 + 1)
    gap, move = (
        np.median(np.nan_to_num(np.abs(each[rows] - observations[1:][rows])), axis=0)
        for each in (claimed, observations[:-1])
    )
    return {"atol": 1e-6 + 8 * gap, "rtol": 2e-3} if gap.sum() < move.sum() / 10 else {"atol": 1e-6}


def leaps(observations: Columns, rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Measure the move from each of `rows` to the row after it, in units of a step's usual reach.

    A sensor's reach is what 95% of its moves stay within, away from the `ends`. The farthest sensor counts.
    """
    flat = [column.reshape(len(column), -1) for column in observations.values()]
    sensors = np.hstack([values[:, :: values.shape[1] // 64 + 1] for values in flat], dtype=float)
    moves = np.nan_to_num(np.abs(np.diff(sensors, axis=0)), posinf=0)
    usual = np.delete(moves, np.intersect1d([ends, ends + 1], np.arange(len(moves))), axis=0)
    reach = np.quantile(usual, 0.95, axis=0) if len(usual) else np.zeros(sensors.shape[1])
    return (moves[rows][:, reach > 0] / reach[reach > 0]).max(axis=1, initial=0)


def find_autoreset(
    observations: Columns, next_observations: Columns | None, rewards: np.ndarray | None, ended: np.ndarray
) -> Autoreset:
    """Say how a vector env's resets got into these rows, by Gymnasium's names for its modes.

    With `next_step`, the row after an end pays nothing and leads from the last observation to a new start.
    With `same_step`, the end's own next observation is already the new start.
    """
    ends = np.flatnonzero(ended[:-2])
    if not ends.size or (next_observations and jumps(observations, next_observations)[ends].any()):
        return "none"
    is_free = not ended[ends + 1].any() and (rewards is None or not rewards[ends + 1].any())
    if not (is_free or next_observations):
        return "none"
    at_end, after = np.median(leaps(observations, np.append(ends, ends + 1), ends).reshape(2, -1), axis=1)
    if at_end > max(LEAP, after):
        return "same_step" if next_observations else "none"
    if not is_free:
        return "none"
    others_pay = rewards is not None and np.delete(rewards, ends + 1).astype(bool).mean() > 0.9
    runs_on = np.isclose(after, 1)  # as a counter does
    signs = int(next_observations is not None) + int(others_pay and not runs_on) + int(after > LEAP)
    return "next_step" if signs >= 2 else "none"
