"""One-step dynamics models of a single task."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data import TrainingData
from ..groups import Group, cosine_decay
from ..losses import gaussian_nll
from ..objective import Noise, Objective, Phase
from ..pack import Pack
from ..transition_sampler import Batch
from .networks import Ensemble

_LOWEST_LOG_DEVIATION, _HIGHEST_LOG_DEVIATION = -5.0, 2.0
_SAMPLE = 100_000  # steps from which a statistic is taken
_LEAST_SPREAD = 1e-3  # in deviations of the observation itself


def outcome(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the softly bounded log deviation of (change in observation, reward)."""
    mean, log_deviation = outputs.chunk(2, dim=-1)
    log_deviation = _HIGHEST_LOG_DEVIATION - functional.softplus(_HIGHEST_LOG_DEVIATION - log_deviation)
    return mean, _LOWEST_LOG_DEVIATION + functional.softplus(log_deviation - _LOWEST_LOG_DEVIATION)


def advance(observations: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean next observation and reward, from the outputs of a model that read `observations`."""
    mean = outputs[..., : outputs.shape[-1] // 2]
    return observations + mean[..., :-1], mean[..., -1]


def disagreement(predictions: Tensor) -> Tensor:
    """How far the members' predictions `[S, K, B, D]` lie from their mean, as a root mean square `[S, B]`."""
    return (predictions - predictions.mean(1, keepdim=True)).square().mean((1, 3)).sqrt()


class Dynamics(Objective):
    """It predicts only the vector part of an observation, in standardised units."""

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
        mean, log_deviation = outcome(self.models(batch.observations, batch.actions))
        return gaussian_nll(mean, log_deviation, self.seen(batch)[:, None]).mean(2).sum(1) / (self.size + 1)

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean next observation `[S, K, B, V]`, and reward `[S, K, B]` as it was sampled."""
        return advance(observations[:, None, :, : self.size], self.models(observations, actions))

    def seen(self, batch: Batch) -> Tensor:
        """The logged outcome."""
        change = (batch.next_observations - batch.observations)[..., : self.size]
        rewards = batch.rewards[..., None] if self._has_rewards else torch.zeros_like(change[..., :1])
        return torch.cat([change, rewards], dim=-1)


def spread_rows(allowed: np.ndarray) -> np.ndarray:
    """All the `allowed` rows, or an even sample of them if they are many."""
    rows = np.flatnonzero(allowed)
    return rows if len(rows) <= _SAMPLE else np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, False))


def typical_change(data: TrainingData) -> Tensor:
    """For each number of the standardised vector, the root mean square of its change over a step."""
    steps = data.transitions
    if not len(rows := spread_rows(steps.rows_with_successor())):
        return torch.ones(data.layout.vector_size)
    before, after = (
        data.scalers.observations.vectors(steps.observations, at) for at in (rows, steps.next_rows()[rows])
    )
    return torch.from_numpy(np.sqrt(np.square(after - before).mean(0))).clamp(min=_LEAST_SPREAD)
