"""A model of the simulator behind a log, which also measures how far its steps can be trusted."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.errors import DataError
from ..engine.data import TrainingData
from ..engine.data.batches import Batch, TransitionSampler
from ..engine.data.weighting import RowDistribution
from ..engine.groups import Group, cosine_decay
from ..engine.nets.diffusion import Denoiser
from ..engine.nets.dynamics import RewardedDynamics, disagreement
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from ..engine.trainer import Trainer
from .logged_values import REWARD, LoggedValues, raw_vectors

_ROWS_PER_PASS = 2**11
_USUAL = 0.999  # the quantile of the disagreement on logged steps that counts as 1
_OVERSHOOT = 0.05  # the share of the logged range by which an observation may pass it, and be clipped
_NEAR_THE_END = 3  # steps


class TerminationModel(Objective):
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
        """Return a sampler that fills half of each batch with terminal steps, which are rare."""
        counts = np.where(terminal, terminal.sum(), (~terminal).sum())
        return RowDistribution(np.arange(len(terminal)), np.cumsum(1 / counts))


class DiffusionBehaviour(Objective):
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
        """Return raw actions for raw vectors."""
        data = self._data
        condition = data.tensor(data.scalers.observations.standardise(observations))[None]
        noise = data.tensor(stream.standard_normal((1, len(observations), self.denoiser.size), np.float32))
        return data.scalers.actions.decode(self.denoiser.sample(condition, noise, steps)[0].cpu().numpy())


class ModelStep(NamedTuple):
    """Of B steps, in raw units."""

    observations: np.ndarray
    rewards: np.ndarray
    rewards_by_member: np.ndarray  # [B, K]
    terminated: np.ndarray
    disagreement: np.ndarray  # about the observation, as a multiple of what logged steps seldom exceed
    outside: np.ndarray  # beyond the range of the logged observations


class LearnedSimulator:
    def __init__(
        self,
        data: TrainingData,
        trainer: Trainer,
        hidden: Sequence[int],
        members: int,
        batch_size: int,
        steps: int,
    ) -> None:
        self.data, logged = data, data.transitions
        space, rewards = logged.schema.observation_space, logged.logged_rewards().astype(np.float64)
        known = np.flatnonzero(np.append(np.ones(logged.steps, bool), logged.has_final_observation))
        self.observations = LoggedValues(space, raw_vectors(space, logged.observations, known))
        self._rewards = LoggedValues(REWARD, rewards[:, None])
        self._reward_mean, self._reward_spread = rewards.mean(), rewards.std() or 1.0
        sampler = TransitionSampler(data, RowDistribution(np.arange(logged.steps), None), batch_size)
        sampler.rewards = data.tensor(
            ((rewards - self._reward_mean) / self._reward_spread).astype(np.float32)
        )

        self.figures: dict[str, float] = {}
        self._endings = (
            TerminationModel(trainer.pack, data, hidden, steps) if logged.terminated.any() else None
        )
        self._dynamics = RewardedDynamics(trainer.pack, data, hidden, members, steps)
        trainer.fit(self._dynamics, sampler, steps, "dynamics")
        usual = self._on_logged_steps(lambda *step: disagreement(self._dynamics.predict(*step)[0]))
        self._usual_disagreement = max(float(np.quantile(usual, _USUAL)), 1e-6)
        if self._endings:
            sampler.distribution = TerminationModel.balanced(logged.terminal_rows())
            trainer.fit(self._endings, sampler, steps, "endings")
            self._ending_logit = self._calibrate(self._on_logged_steps(self._endings.logits))

    @torch.no_grad()
    def step(self, observations: np.ndarray, actions: np.ndarray) -> ModelStep:
        """Predict the ensemble's mean. With noise, a filter for high returns would select luck."""
        scaler, limits = self.data.scalers.observations, self.observations
        encoded = scaler.standardise(observations), self.data.scalers.actions.encode(actions)
        step = [self.data.tensor(values)[None] for values in encoded]
        following, rewards = self._dynamics.predict(*step)
        change = _numpy(following.mean(1) - step[0])
        raw, overshoot = observations + change * scaler.deviation, _OVERSHOOT * (limits.high - limits.low)
        outside = (raw < limits.low - overshoot) | (raw > limits.high + overshoot)
        by_member = _numpy(rewards).T * self._reward_spread + self._reward_mean
        ends = np.zeros(len(raw), bool)
        if self._endings:
            ends = _numpy(self._endings.logits(*step)) >= self._ending_logit
        return ModelStep(
            limits.conform(raw),
            self._rewards.conform(by_member.mean(1, keepdims=True))[:, 0],
            self._rewards.conform(by_member.reshape(-1, 1)).reshape(by_member.shape),
            ends,
            _numpy(disagreement(following)) / self._usual_disagreement,
            (outside & ~limits.has_levels).any(1) & ~ends,  # what follows an end may never have been logged
        )

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return logged observations, as `step` takes them."""
        logged = self.data.transitions
        return raw_vectors(logged.schema.observation_space, logged.observations, rows)

    @torch.no_grad()
    def _on_logged_steps(self, measure: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
        data = self.data
        passes = torch.arange(data.transitions.steps, device=data.device)[None].split(_ROWS_PER_PASS, 1)
        return np.concatenate(
            [_numpy(measure(data.observations(rows), data.actions(rows))) for rows in passes]
        )

    def _calibrate(self, logits: np.ndarray) -> float:
        """The logit above which as many logged steps lie as terminated."""
        logged = self.data.transitions
        order, count = np.argsort(-logits), int(logged.terminated.sum())
        flagged, episodes = order[:count], logged.episode_of_row()[order[:count]]
        right = logged.terminated[episodes] & (logged.last_rows[episodes] - flagged < _NEAR_THE_END)
        self.figures["ending_precision"] = float(right.mean())
        if right.mean() < 0.5:
            raise DataError(
                f"Only {right.mean():.0%} of the steps where a model expects an episode of {logged.name!r} "
                "to terminate are near an end, so its rollouts would stop at random. If the episodes end at "
                "a time limit, import them as truncated; otherwise raise steps."
            )
        return float(np.append(logits[order], -np.inf)[count - 1 : count + 1].mean())


def _numpy(one_seed: Tensor) -> np.ndarray:
    return one_seed[0].cpu().numpy().astype(np.float64)
