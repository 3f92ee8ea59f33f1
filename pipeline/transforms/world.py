"""A learned stand-in for the simulator behind a log, which knows how far it can be trusted."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DataError
from ..engine.data import TrainingData
from ..engine.nets.dynamics import disagreement
from ..engine.trainer import Trainer
from ..engine.transition_sampler import TransitionSampler
from ..engine.weighting import RowDistribution
from .log_models import Endings, RewardedDynamics
from .logged_values import REWARD, LoggedValues, raw_vectors

_ROWS_PER_PASS = 2**11
_USUAL = 0.999  # the quantile of the disagreement on logged steps that counts as 1
_OVERSHOOT = 0.05  # the share of the logged range by which an observation may pass it, and be clipped
_NEAR_THE_END = 3  # steps


class Outcome(NamedTuple):
    """Of B steps, in raw units."""

    observations: np.ndarray
    rewards: np.ndarray
    rewards_by_member: np.ndarray  # [B, K]
    terminated: np.ndarray
    disagreement: np.ndarray  # about the observation, as a multiple of what logged steps seldom exceed
    outside: np.ndarray  # beyond the range of the logged observations


class World:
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
        self._endings = Endings(trainer.pack, data, hidden, steps) if logged.terminated.any() else None
        self._dynamics = RewardedDynamics(trainer.pack, data, hidden, members, steps)
        trainer.fit(self._dynamics, sampler, steps, "dynamics")
        usual = self._on_logged_steps(lambda *step: disagreement(self._dynamics.predict(*step)[0]))
        self._usual_disagreement = max(float(np.quantile(usual, _USUAL)), 1e-6)
        if self._endings:
            sampler.distribution = Endings.balanced(logged.terminal_rows())
            trainer.fit(self._endings, sampler, steps, "endings")
            self._ending_logit = self._calibrate(self._on_logged_steps(self._endings.logits))

    @torch.no_grad()
    def step(self, observations: np.ndarray, actions: np.ndarray) -> Outcome:
        """The ensemble's mean, without noise: a filter for high returns would otherwise select luck."""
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
        return Outcome(
            limits.conform(raw),
            self._rewards.conform(by_member.mean(1, keepdims=True))[:, 0],
            self._rewards.conform(by_member.reshape(-1, 1)).reshape(by_member.shape),
            ends,
            _numpy(disagreement(following)) / self._usual_disagreement,
            (outside & ~limits.has_levels).any(1) & ~ends,  # what follows an end may never have been logged
        )

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Logged observations, as `step` takes them."""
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
