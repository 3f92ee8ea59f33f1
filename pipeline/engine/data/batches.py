"""Batches of single steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.transitions import Transitions
from .training_data import TrainingData
from .weighting import RowDistribution

_LARGEST_TABLE = 256 * 2**20


@dataclass
class Batch:
    """`[S, B]` steps. A field is gathered when it is first read, so a learner pays only for what it uses."""

    source: "TransitionSampler"
    rows: Tensor
    shifts: Tensor | None

    @cached_property
    def observations(self) -> Tensor:
        return self.source.data.observations(
            self.rows, None if self.shifts is None else self.shifts[..., 0, :]
        )

    @cached_property
    def next_observations(self) -> Tensor:
        rows = self.source.next_rows.take(self.rows)
        return self.source.data.observations(rows, None if self.shifts is None else self.shifts[..., 1, :])

    @cached_property
    def actions(self) -> Tensor:
        return self.source.data.actions(self.rows)

    @cached_property
    def rewards(self) -> Tensor:
        return self.source.rewards.take(self.rows)

    @cached_property
    def continues(self) -> Tensor:
        """0 where the step terminated, else 1. A time limit still continues."""
        return self.source.continues.take(self.rows)

    @cached_property
    def has_next_action(self) -> Tensor:
        return self.source.has_next_action.take(self.rows)

    @cached_property
    def next_actions(self) -> Tensor:
        """Meaningful only where `has_next_action`."""
        return self.source.data.actions(self.rows + self.has_next_action)


@dataclass
class TransitionSampler:
    data: TrainingData
    distribution: RowDistribution
    batch_size: int
    image_shift: int = 0
    reward_scale: float | None = None  # None standardises

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        rows = self.distribution.draw(stream, (updates, self.batch_size))
        return self.data.with_shifts(rows, stream, self.image_shift, 2)

    def gather(self, draws: dict[str, Tensor]) -> Batch:
        batch = Batch(self, draws["rows"], draws.get("shifts"))
        if self._table is not None:
            fields = torch.embedding(self._table, batch.rows).split_with_sizes(self._widths, -1)
            batch.observations, batch.actions, batch.next_observations, outcome = fields
            batch.rewards, batch.continues = outcome.unbind(-1)
        return batch

    @cached_property
    def _widths(self) -> list[int]:
        return [self.data.layout.vector_size, self.data.scalers.actions.size, self.data.layout.vector_size, 2]

    @cached_property
    def _table(self) -> Tensor | None:
        """Whole steps as rows, so that a batch is one gather. It is a copy, so only small data gets one."""
        data, steps = self.data, self.data.transitions.steps
        too_large = 4 * steps * sum(self._widths) > _LARGEST_TABLE
        if too_large or data.mapped or data.layout.images or data.transitions.rewards is None:
            return None
        every = Batch(self, torch.arange(steps, device=data.device), None)
        outcome = torch.stack([every.rewards, every.continues], -1)
        return torch.cat([every.observations, every.actions, every.next_observations, outcome], -1)

    @cached_property
    def rewards(self) -> Tensor:
        return self.data.tensor(scaled_rewards(self.data.transitions, self.reward_scale))

    @cached_property
    def next_rows(self) -> Tensor:
        return self.data.tensor(self.data.transitions.next_rows())

    @cached_property
    def continues(self) -> Tensor:
        return self.data.tensor((~self.data.transitions.terminal_rows()).astype(np.float32))

    @cached_property
    def has_next_action(self) -> Tensor:
        return self.next_rows < self.data.transitions.steps


def scaled_rewards(data: Transitions, scale: float | None) -> np.ndarray:
    """Return the rewards times `scale`, or else with a standard deviation of 1."""
    centre, factor = reward_scaling(data, scale)
    return ((data.logged_rewards().astype(np.float64) - centre) * factor).astype(np.float32)


def reward_scaling(data: Transitions, scale: float | None) -> tuple[float, float]:
    """Return what is taken from each reward, and what it is then multiplied by.

    They are centred only if no episode terminates: otherwise a shift would change what ending is worth.
    """
    if scale is not None:
        return 0.0, scale
    rewards, centre = data.logged_rewards().astype(np.float64), 0.0
    size, spread = np.abs(rewards).mean(), rewards.std()
    if not data.terminated.any():
        centre = rewards.mean()
    else:
        spread = max(spread, size / 3)  # nearly constant rewards would make the values huge
    return centre, 1 / spread if spread > 1e-6 * size else 1.0
