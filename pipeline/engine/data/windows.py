"""Batches of consecutive steps for sequence models, alone or paired with independent single steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.transitions import Transitions
from ..objective import Sampler
from .batches import Batch, TransitionSampler
from .training_data import TrainingData
from .weighting import RowDistribution

_OF_STEPS = "steps."


@dataclass(frozen=True)
class Windows:
    """`[S, B, K]` steps. A window stops at its episode's end and is padded on the right with that last step.

    A causal model never sees the padding from a real step, so only the loss needs `real`.
    """

    observations: Tensor
    actions: Tensor
    returns_to_go: Tensor  # in raw units, from the step's own reward to the episode's end; 0 without any
    steps: Tensor  # counted from the start of the episode
    real: Tensor
    # Only a sampler's windows have the rest. What follows from it is gathered when it is first read.
    source: "WindowSampler | None" = None
    drawn: tuple[Tensor, Tensor | None] | None = None  # the rows, and their images' shifts

    @property
    def rows(self) -> Tensor:
        """Each step's row in the dataset, for a learner's own tables."""
        return self.transitions.rows

    @cached_property
    def transitions(self) -> Batch:
        """As single steps: `next_observations`, `continues`, and `rewards` as value learning scales them."""
        assert self.source and self.drawn
        rows, shifts = self.drawn
        both = None if shifts is None else shifts[..., None, :].expand(*rows.shape, 2, 2)
        batch = Batch(self.source.single_steps, rows, both)
        batch.observations, batch.actions = self.observations, self.actions
        return batch

    @cached_property
    def rewards(self) -> Tensor:
        """In raw units."""
        assert self.source
        return self.source.rewards.take(self.rows)

    @cached_property
    def has_next(self) -> Tensor:
        """Real steps whose next observation is known."""
        assert self.source
        return self.real & self.source.has_next.take(self.rows)

    def inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return a `DecisionNetwork`'s arguments, from a pack of one seed."""
        return self.returns_to_go[0], self.observations[0], self.actions[0], self.steps[0]

    def mean(self, by_step: Tensor, among: Tensor | None = None) -> Tensor:
        """Return each seed's mean over the real steps, or over those `among` them, less manual ones."""
        among = self.real if among is None else among
        if self.source and self.source.automatic is not None:
            among = among & self.source.automatic.take(self.rows)
        return (by_step * among).sum((1, 2)) / among.sum((1, 2)).clamp(min=1)


def returns_to_go(data: Transitions) -> np.ndarray:
    return np.zeros(data.steps) if data.rewards is None else data.returns_to_go()


class WindowSampler:
    def __init__(
        self, data: TrainingData, starts: RowDistribution, batch_size: int, length: int, image_shift: int = 0,
        reward_scale: float | None = None,
    ) -> None:  # fmt: skip
        self.data, self.starts, self.batch_size, self.image_shift = data, starts, batch_size, image_shift
        transitions = data.transitions
        self._last_rows = data.tensor(np.repeat(transitions.last_rows, transitions.lengths))
        self._steps = data.tensor(transitions.step_of_row())
        self._returns_to_go = data.tensor(returns_to_go(transitions).astype(np.float32))
        self.automatic = None if transitions.manual is None else data.tensor(~transitions.manual)
        self._offsets = torch.arange(length, device=data.device)
        self.single_steps = TransitionSampler(data, starts, batch_size, image_shift, reward_scale)

    @cached_property
    def rewards(self) -> Tensor:
        return self.data.tensor(self.data.transitions.logged_rewards().astype(np.float32))

    @cached_property
    def has_next(self) -> Tensor:
        return self.data.tensor(self.data.transitions.rows_with_successor())

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return self.data.with_shifts(
            self.starts.draw(stream, (updates, self.batch_size)), stream, self.image_shift, 1
        )

    def gather(self, draws: dict[str, Tensor]) -> Windows:
        wanted = draws["rows"][..., None] + self._offsets
        last = self._last_rows.take(draws["rows"])[..., None]
        rows = torch.minimum(wanted, last)
        shifts = draws["shifts"].expand(*rows.shape, 2) if "shifts" in draws else None
        return Windows(
            observations=self.data.observations(rows, shifts),
            actions=self.data.actions(rows),
            returns_to_go=self._returns_to_go.take(rows),
            steps=self._steps.take(rows),
            real=wanted <= last,
            source=self,
            drawn=(rows, shifts),
        )


@dataclass(frozen=True)
class Paired:
    """The single steps' fields show through."""

    windows: Windows
    steps: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.steps, name)


@dataclass(frozen=True)
class PairedSampler:
    windows: Sampler
    steps: Sampler

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        of_steps = {_OF_STEPS + name: each for name, each in self.steps.draw(stream, updates).items()}
        return self.windows.draw(stream, updates) | of_steps

    def gather(self, draws: dict[str, Tensor]) -> Paired:
        of_steps = {k.removeprefix(_OF_STEPS): v for k, v in draws.items() if k.startswith(_OF_STEPS)}
        return Paired(self.windows.gather(draws), self.steps.gather(of_steps))
