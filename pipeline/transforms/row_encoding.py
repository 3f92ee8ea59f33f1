"""Whole steps as rows of numbers that a diffusion model can learn, and the way back."""

from typing import Any

import numpy as np

from ..core.spaces import MultiBinary, Space
from ..core.transitions import Transitions
from ..engine.data import learnable_actions
from .logged_values import REWARD, LoggedValues, raw_vectors

_FLAG = MultiBinary(shape=(1,))


class RowEncoding:
    """A row is the causes (observation, action), then the effects (next observation, reward, terminated).

    A measured effect is coded as what a linear fit on the causes leaves over. A next observation is nearly
    the present one, so in full it would drown the action's part in the model's error.
    """

    def __init__(self, data: Transitions, rows: np.ndarray) -> None:
        schema, known = data.schema, data.rows_with_successor()[rows]
        observed, acted = schema.observation_space, learnable_actions(schema, data.name)
        rewards = np.zeros(data.steps) if data.rewards is None else data.rewards
        # A terminal step may lack its successor, and nothing is to be learned from the zeros there.
        next_rows = np.where(known, data.next_rows()[rows], rows)
        assert data.actions is not None
        fields: list[tuple[Space, np.ndarray]] = [
            (observed, raw_vectors(observed, data.observations, rows)),
            (acted, raw_vectors(acted, data.actions, rows)),
            (observed, raw_vectors(observed, data.observations, next_rows)),
            (REWARD, rewards[rows, None].astype(np.float64)),
            (_FLAG, data.terminal_rows()[rows, None].astype(np.float64)),
        ]
        self._fields = [LoggedValues(space, vectors) for space, vectors in fields]
        self._cuts = np.cumsum([vectors.shape[1] for _, vectors in fields])[:-1]
        self._reward_dtype, self._ends_known = schema.reward_dtype, bool(known.all())
        self.logged = np.hstack([vectors for _, vectors in fields])
        del fields
        self._fit_scales()

    def _fit_scales(self) -> None:
        logged, given = self.logged, self._cuts[1]
        has_levels = np.concatenate([field.has_levels for field in self._fields])
        self._mean = logged.mean(0)
        # By its deviation, a rare level would lie dozens of units from the others.
        scale = np.where(has_levels, np.ptp(logged, axis=0) / 2, logged.std(0))
        self._scale = np.where(scale > 0, scale, 1.0)
        causes, effects = np.hsplit(self.standardise(logged), [given])
        self._slopes = np.linalg.lstsq(causes.T @ causes, causes.T @ effects, rcond=1e-9)[0]
        self._slopes *= ~has_levels[given:]
        left_over = (effects - causes @ self._slopes).std(0)
        self._left_over = np.where(has_levels[given:], 1.0, np.maximum(left_over, 1e-4))

    def standardise(self, table: np.ndarray) -> np.ndarray:
        return (table - self._mean) / self._scale

    def encode(self, table: np.ndarray) -> np.ndarray:
        causes, effects = np.hsplit(self.standardise(table), [self._cuts[1]])
        return np.hstack([causes, (effects - causes @ self._slopes) / self._left_over], dtype=np.float32)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return a table in raw units that holds only values such as the log has."""
        given = self._cuts[1]
        table = self._conform(codes * self._scale + self._mean)
        effects = codes[:, given:] * self._left_over + self.standardise(table)[:, :given] @ self._slopes
        table[:, given:] = effects * self._scale[given:] + self._mean[given:]
        return self._conform(table)

    def episodes(self, table: np.ndarray) -> dict[str, Any]:
        """Return the fields of one-step episodes."""
        parts = zip(self._fields, np.hsplit(table, self._cuts), strict=True)
        observations, actions, following, rewards, ends = (field.columns(part) for field, part in parts)
        terminated = ends[""][:, 0].astype(bool)
        return {
            "lengths": np.ones(len(table), np.int64),
            "observations": observations,
            "actions": actions,
            "rewards": rewards[""].astype(self._reward_dtype) if self._reward_dtype else None,
            "terminated": terminated,
            "final_observations": following,
            "has_final_observation": ~terminated | self._ends_known,
        }

    def _conform(self, table: np.ndarray) -> np.ndarray:
        parts = np.hsplit(table, self._cuts)
        return np.hstack([field.conform(part) for field, part in zip(self._fields, parts, strict=True)])
