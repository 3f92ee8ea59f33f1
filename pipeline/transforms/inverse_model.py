"""An ensemble that tells which action was taken from the observations around it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.spaces import Box
from ..engine.data import TrainingData
from ..engine.features import LARGEST_FEATURE, Layout
from ..engine.groups import Group, cosine_decay
from ..engine.losses import gaussian_nll
from ..engine.nets.dynamics import outcome
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from ..engine.transition_sampler import Batch
from .best_weights import BestWeights

_BLIND_SHARE = 1 / 16  # of each batch, which learns to guess without the next observation
_ROWS_FOR_SCALE = 2**15


class Surroundings:
    """For each step: the observation, the change that followed if it is known, and the changes before."""

    def __init__(self, data: TrainingData, history: int, change_scale: Tensor | None = None) -> None:
        self._data, self._history, transitions = data, history, data.transitions
        self._next_rows = data.tensor(transitions.next_rows())
        self._steps = data.tensor(transitions.step_of_row())
        self._known = data.tensor(transitions.rows_with_successor())
        self.change_scale = self._usual_change() if change_scale is None else change_scale
        self.size = (2 + history) * data.layout.vector_size + 1

    def __call__(self, rows: Tensor, blind: Tensor | None = None) -> Tensor:
        """`[*rows.shape, size]`. Where `blind`, the next observation counts as unknown."""
        known = self._known.take(rows) if blind is None else self._known.take(rows) & ~blind
        steps = self._steps.take(rows)
        around = [self._next_rows.take(rows).where(known, rows)]
        around += [rows - steps.clamp(max=back) for back in range(self._history + 1)]
        observations = self._data.observations(torch.stack(around, -1))
        changes = (observations.diff(dim=-2) / self.change_scale).clamp_(-LARGEST_FEATURE, LARGEST_FEATURE)
        return torch.cat([observations[..., 1, :], changes.flatten(-2), ~known[..., None]], -1)

    def _usual_change(self) -> Tensor:
        """An action shows in the change, which is often tiny beside the spread of the observations."""
        rows = self._known.nonzero()[:, 0]
        rows = rows[:: 1 + len(rows) // _ROWS_FOR_SCALE]
        changes = self._data.observations(self._next_rows.take(rows)) - self._data.observations(rows)
        size = changes.square().mean(0).sqrt()
        return size.where(size > 0, 1.0)


class InverseModel(Objective):
    """Each member gives a Gaussian over a continuous action, or the logits of a discrete one."""

    def __init__(
        self,
        pack: Pack,
        data: TrainingData,
        inputs: Surroundings,
        *,
        hidden: Sequence[int],
        members: int,
        steps: int,
        learning_rate: float,
    ) -> None:
        self._inputs, self._actions = inputs, data.scalers.actions
        outputs = self._actions.size * (2 if self._actions.continuous else 1)
        layout = Layout.of(Box(shape=(inputs.size,)))
        network = Ensemble(pack.streams("inverse"), layout, hidden, outputs, action_size=0, copies=members)
        self.models = Group(network, pack, learning_rate, schedule=cosine_decay(steps))
        self.best = BestWeights(self.models.weights)

    def phases(self) -> list[Phase]:
        return [Phase("inverse", [self.models], self.inverse_loss)]

    def inverse_loss(self, batch: Batch, noise: Noise) -> Tensor:
        count = batch.rows.shape[1]
        blind = torch.arange(count, device=batch.rows.device) < int(count * _BLIND_SHARE)
        outputs = self.models(self._inputs(batch.rows, blind))[0]
        if self._actions.continuous:
            return gaussian_nll(*outcome(outputs), batch.actions).mean()[None]
        return self._actions.cloning_loss(outputs, batch.actions).mean()[None]

    @torch.no_grad()
    def belief(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance `[B, A]` of the scaled action. A discrete one's mean is its probabilities."""
        outputs = self.models(inputs[None])[0]
        if not self._actions.continuous:
            probabilities = outputs.softmax(-1).mean(0)
            return probabilities, probabilities * (1 - probabilities)
        means, log_deviations = outcome(outputs)
        return means.mean(0).clamp(-1, 1), (2 * log_deviations).exp().mean(0) + means.var(0, correction=0)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.best.state()
