"""One-step dynamics models of a single task. Those of several tasks are in `world_models`.

They predict only the vector part of an observation, in standardised units. An outcome is the change in that
vector, followed by the reward.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..data import TrainingData
from ..data.batches import Batch
from ..groups import Group, cosine_decay
from ..losses import LOG_STD_RANGE, elementwise_nll, gaussian_nll
from ..objective import Noise, Objective, Phase
from ..pack import Pack
from .networks import Ensemble

LEAST_STD = 1e-3  # of a change, in standard deviations of the observation itself
_SAMPLE = 100_000  # steps from which a statistic is taken


class GaussianDynamics(Objective):
    """An ensemble whose members each give a Gaussian over the outcome, fitted by maximum likelihood."""

    def __init__(
        self, pack: Pack, data: TrainingData, hidden: Sequence[int], members: int, steps: int
    ) -> None:
        self.size = data.layout.vector_size
        self.ensemble = Ensemble(
            pack.streams("dynamics"), data.layout, hidden, 2 * (self.size + 1),
            action_size=data.scalers.actions.size, copies=members,
        )  # fmt: skip
        self.models = Group(self.ensemble, pack, 3e-3, schedule=cosine_decay(steps))
        self._has_rewards = data.transitions.rewards is not None

    def phases(self) -> list[Phase]:
        return [Phase("model", [self.models], self.model_loss)]

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        nll = gaussian_nll(*self.gaussians(batch), self.outcomes(batch)[:, None])
        return nll.mean(2).sum(1) / (self.size + 1)

    def gaussians(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each member's mean and log std of the outcome, both `[S, K, B, V + 1]`."""
        return mean_and_log_std(self.models(batch.observations, batch.actions))

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's mean next observation `[S, K, B, V]` and scaled reward `[S, K, B]`."""
        changes, rewards = mean_outcomes(self.ensemble, observations, actions)
        return observations[:, None, :, : self.size] + changes, rewards

    def outcomes(self, batch: Batch) -> Tensor:
        """Return the logged outcomes `[S, B, V + 1]`. Data without rewards gets zeros for them."""
        change = (batch.next_observations - batch.observations)[..., : self.size]
        rewards = batch.rewards[..., None] if self._has_rewards else torch.zeros_like(change[..., :1])
        return torch.cat([change, rewards], dim=-1)


class RewardedDynamics(GaussianDynamics):
    """An ensemble for sparse rewards. It also learns the reward of a last step whose successor is unknown."""

    def __init__(
        self, pack: Pack, data: TrainingData, hidden: Sequence[int], members: int, steps: int
    ) -> None:
        super().__init__(pack, data, hidden, members, steps)
        self._has_successor = data.tensor(data.transitions.rows_with_successor())

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        mean, log_std = self.gaussians(batch)
        # Plain likelihood calls a rare reward noise, and never learns it (Seitzer et al. 2022).
        nll = elementwise_nll(mean, log_std, self.outcomes(batch)[:, None]) * log_std.detach().exp()
        of_change = nll[..., :-1].sum(-1) * self._has_successor.take(batch.rows)[:, None]
        return (of_change + nll[..., -1]).mean(2).sum(1) / (self.size + 1)


def mean_and_log_std(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Split a network's outputs into a Gaussian's mean and its softly bounded log std."""
    (mean, log_std), (lowest, highest) = outputs.chunk(2, dim=-1), LOG_STD_RANGE
    log_std = highest - softplus(highest - log_std)
    return mean, lowest + softplus(log_std - lowest)


def mean_outcomes(ensemble: Ensemble, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean change `[S, K, B, V]` and reward `[S, K, B]` of each member of a Gaussian ensemble."""
    mean = ensemble.forward(observations, actions).chunk(2, dim=-1)[0]
    return mean[..., :-1], mean[..., -1]


def disagreement(predictions: Tensor) -> Tensor:
    """Return the root mean square `[S, B]` of how far the members' `[S, K, B, D]` lie from their mean."""
    return (predictions - predictions.mean(1, keepdim=True)).square().mean((1, 3)).sqrt()


def stored_member(ensemble: Ensemble, member: int) -> dict[str, Tensor]:
    """Return one member of a Gaussian ensemble as named half-precision tensors, to keep in a policy."""
    tensors: dict[str, Tensor] = {}
    for depth, (weight, bias) in enumerate(ensemble.mlp.layers):
        tensors |= {f"weights.{depth}": weight[member], f"biases.{depth}": bias[member]}
    return {name: tensor.detach().half().cpu().contiguous() for name, tensor in tensors.items()}


def stored_gaussian(
    member: Mapping[str, Tensor], observations: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """Run a stored member on `[B, ...]`, and return the mean and log std of the outcome."""
    values, depth = torch.cat([observations, actions], -1), 0
    while f"weights.{depth}" in member:
        values = torch.addmm(
            member[f"biases.{depth}"], values.relu() if depth else values, member[f"weights.{depth}"]
        )
        depth += 1
    return mean_and_log_std(values)


def typical_change(data: TrainingData) -> Tensor:
    """Return the root mean square change over one step of each number of the standardised vector."""
    steps = data.transitions
    if not len(rows := sample_rows(steps.rows_with_successor())):
        return torch.ones(data.layout.vector_size)
    before, after = (
        data.scalers.observations.vectors(steps.observations, at) for at in (rows, steps.next_rows()[rows])
    )
    return torch.from_numpy(np.sqrt(np.square(after - before).mean(0))).clamp(min=LEAST_STD)


def sample_rows(allowed: np.ndarray) -> np.ndarray:
    """Return the indices of the `allowed` rows, or a fixed uniform sample of them if they are many."""
    rows = np.flatnonzero(allowed)
    return rows if len(rows) <= _SAMPLE else np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, False))
