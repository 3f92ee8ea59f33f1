"""Batches of chunks: an observation, and the actions that were taken from it on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.errors import DataError
from ...core.transitions import Transitions
from .batches import Batch, TransitionSampler, scaled_rewards


def chunk_lengths(data: Transitions, chunk: int) -> np.ndarray:
    """Count the steps of the chunk at each row. It stops at its episode's end, and before a manual step."""
    stops = (
        data.last_rows if data.manual is None else np.union1d(data.last_rows, np.flatnonzero(data.manual[1:]))
    )
    rows = np.arange(data.steps)
    return np.minimum(stops[np.searchsorted(stops, rows)] - rows + 1, chunk)


def complete_chunks(data: Transitions, chunk: int) -> np.ndarray:
    """Flag the rows whose chunk serves value learning: it terminates, or is whole and has a known outcome."""
    lengths = chunk_lengths(data, chunk)
    last = np.arange(data.steps) + lengths - 1
    complete = data.terminal_rows()[last] | (data.rows_with_successor()[last] & (lengths == chunk))
    if chunk > 1 and not complete.any():
        raise DataError(
            f"No episode of {data.name!r} terminates or shows what followed {chunk} actions. Lower chunk."
        )
    return complete


@dataclass
class Chunks:
    """`[S, B]` chunks, each as one long step, so that a one-step Bellman error holds for them too."""

    source: "ChunkSampler"
    first: Batch

    @property
    def observations(self) -> Tensor:
        return self.first.observations

    @cached_property
    def real(self) -> Tensor:
        """`[S, B, H]`: the steps that were logged. The others repeat the last of those."""
        return self.source.offsets < self.source.lengths.take(self.first.rows)[..., None]

    @cached_property
    def rows(self) -> Tensor:
        """`[S, B, H]`."""
        return self.first.rows[..., None] - 1 + self.real.cumsum(-1)

    @cached_property
    def actions(self) -> Tensor:
        """`[S, B, H * A]`, step by step."""
        return self.source.steps.data.actions(self.rows).flatten(-2)

    @cached_property
    def observations_along(self) -> Tensor:
        """`[S, B, H, D]`: the observation before each action."""
        shifts = self.first.shifts
        shifts = None if shifts is None else shifts[..., :1, :].expand(*self.rows.shape, 2)
        return self.source.steps.data.observations(self.rows, shifts)

    @cached_property
    def rewards(self) -> Tensor:
        """The discounted sum of the scaled rewards."""
        return self.source.rewards.take(self.first.rows)

    @cached_property
    def continues(self) -> Tensor:
        """0 where the chunk terminated, else the discount of all its steps but the first."""
        return self._last.continues * self.source.discount ** (self.source.chunk - 1)

    @cached_property
    def next_observations(self) -> Tensor:
        return self._last.next_observations

    @cached_property
    def _last(self) -> Batch:
        return Batch(self.first.source, self.rows[..., -1], self.first.shifts)

    def mean(self, by_step: Tensor) -> Tensor:
        """Return each seed's mean of `[S, B, H]` over the logged steps."""
        return (by_step * self.real).sum((1, 2)) / self.real.sum((1, 2))


class ChunkSampler:
    """Draws the rows that `steps` does, and gathers the chunk that starts at each."""

    def __init__(self, steps: TransitionSampler, chunk: int, discount: float = 1.0) -> None:
        self.steps, self.chunk, self.discount = steps, chunk, discount
        self._lengths = chunk_lengths(steps.data.transitions, chunk)
        self.lengths = steps.data.tensor(self._lengths)
        self.offsets = torch.arange(chunk, device=steps.data.device)

    @cached_property
    def rewards(self) -> Tensor:
        rewards = scaled_rewards(self.steps.data.transitions, self.steps.reward_scale)
        total = sum(
            self.discount**at * np.roll(rewards, -at) * (at < self._lengths) for at in range(self.chunk)
        )
        return self.steps.data.tensor(np.asarray(total, np.float32))

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return self.steps.draw(stream, updates)

    def gather(self, draws: dict[str, Tensor]) -> Chunks:
        return Chunks(self, Batch(self.steps, draws["rows"], draws.get("shifts")))
