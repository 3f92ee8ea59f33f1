"""The models that stand in for a log's simulator and for its behaviour."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from ..engine.data import TrainingData
from ..engine.groups import Group, cosine_decay
from ..engine.losses import gaussian_nll
from ..engine.nets.diffusion import Denoiser
from ..engine.nets.dynamics import Dynamics, outcome
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from ..engine.transition_sampler import Batch
from ..engine.weighting import RowDistribution


class RewardedDynamics(Dynamics):
    """It also learns the reward of a last step whose successor is unknown, which may be the only one paid."""

    def __init__(
        self, pack: Pack, data: TrainingData, hidden: Sequence[int], members: int, steps: int
    ) -> None:
        super().__init__(pack, data, hidden, members, steps)
        self._has_successor = data.tensor(data.transitions.rows_with_successor())

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        mean, log_deviation = outcome(self.models(batch.observations, batch.actions))
        surprise = gaussian_nll(
            mean[..., None], log_deviation[..., None], self.seen(batch)[:, None, ..., None]
        )
        # Plain likelihood calls a rare reward noise, and never learns it (Seitzer et al. 2022).
        surprise = surprise * log_deviation.detach().exp()
        of_change = surprise[..., :-1].sum(-1) * self._has_successor.take(batch.rows)[:, None]
        return (of_change + surprise[..., -1]).mean(2).sum(1) / (self.size + 1)


class Endings(Objective):
    """Scores how likely a step is to terminate."""

    def __init__(self, pack: Pack, data: TrainingData, hidden: Sequence[int], steps: int) -> None:
        network = Ensemble(
            pack.streams("endings"), data.layout, hidden, 1, action_size=data.scalers.actions.size, copies=1
        )
        self.model = Group(network, pack, 3e-3, schedule=cosine_decay(steps))

    def phases(self) -> list[Phase]:
        return [Phase("endings", [self.model], self.ending_loss)]

    def ending_loss(self, batch: Batch, noise: Noise) -> Tensor:
        logits = self.logits(batch.observations, batch.actions)
        return functional.binary_cross_entropy_with_logits(
            logits, 1 - batch.continues, reduction="none"
        ).mean(1)

    def logits(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.model(observations, actions)[:, 0, :, 0]

    @staticmethod
    def balanced(terminal: np.ndarray) -> RowDistribution:
        """Terminal steps are rare, so they fill half of each batch."""
        counts = np.where(terminal, terminal.sum(), (~terminal).sum())
        return RowDistribution(np.arange(len(terminal)), np.cumsum(1 / counts))


class Behaviour(Objective):
    """A diffusion model of the logged action. Where paths fork, a Gaussian would take the way between."""

    def __init__(
        self, pack: Pack, data: TrainingData, hidden: Sequence[int], batch_size: int, steps: int
    ) -> None:
        self._data, self._batch_size, size = data, batch_size, data.scalers.actions.size
        self.denoiser = Denoiser(pack.streams("behaviour"), size, data.layout.vector_size, hidden)
        self.model = Group(self.denoiser, pack, 3e-3, schedule=cosine_decay(steps))

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"level": (self._batch_size, 1), "corruption": (self._batch_size, self.denoiser.size)}

    def phases(self) -> list[Phase]:
        return [Phase("behaviour", [self.model], self.behaviour_loss)]

    def behaviour_loss(self, batch: Batch, noise: Noise) -> Tensor:
        return self.denoiser.loss(batch.actions, batch.observations, noise["level"], noise["corruption"])

    def act(self, observations: np.ndarray, stream: np.random.Generator, steps: int) -> np.ndarray:
        """Raw actions for raw vectors."""
        data = self._data
        condition = data.tensor(data.scalers.observations.standardise(observations))[None]
        noise = data.tensor(stream.standard_normal((1, len(observations), self.denoiser.size), np.float32))
        return data.scalers.actions.decode(self.denoiser.sample(condition, noise, steps)[0].cpu().numpy())
