"""Rewards from pairwise choices, by an ensemble whose members are each standardised (DTR, Tu et al. 2025)."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from ..engine.data import TrainingData
from ..engine.groups import Group, cosine_decay
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from .labels import Pairs, read_pairs
from .learned_rewards import LearnedRewards, RewardModelSettings

# A longer side's sum is estimated from this many steps. With few, the noise favours slowly changing rewards.
_STEPS_PER_SIDE = 256
_STEPS_PER_BATCH, _MOST_PAIRS = 4096, 32
_TYPICAL_WEIGHT = 25.0  # of a side of the mean length, whatever that is


class PreferencesSettings(RewardModelSettings):
    steps: PositiveInt = 600  # the updates of the fit
    members: PositiveInt = 3  # the models in the ensemble
    batch_size: PositiveInt | None = None  # pairs; by default fewer, the longer they are


class Preferences(LearnedRewards):
    Config = PreferencesSettings

    def check(self) -> None:
        self.pairs, skipped = read_pairs(self.job.files["labels"], self.source.table(), self.config)
        self.report |= {"pairs": len(self.pairs), "skipped_rows": skipped}

    def fit(self) -> None:
        if self.config.holdout:
            self._check_on_unseen_episodes()
        by_member = self._learn(self.pairs, "rewards")
        self.rewards = by_member.mean(0)
        self.report["training_accuracy"] = self._accuracy(self.rewards, self.pairs)
        self.report["disagreement"] = by_member.std(0).mean()
        if self.data.transitions.terminated.any() and not self._lengths_differ:
            warnings.warn(
                f"Episodes of {self.source.name!r} terminate, but no pair's sides differ in length, so "
                "the choices do not say whether going on is better than ending. Compare whole episodes too.",
                stacklevel=2,
            )

    def _check_on_unseen_episodes(self) -> None:
        """By a fit of its own, since keeping episodes out costs many more pairs than are checked."""
        seen, unseen = split_by_episode(self.pairs, self.config.holdout, self.stream("holdout"))
        if (seen.share_of_a == 0.5).all() or (unseen.share_of_a == 0.5).all():
            warnings.warn("The pairs share too many episodes for any to be held out.", stacklevel=2)
            return
        self.report["held_out_accuracy"] = self._accuracy(self._learn(seen, "check").mean(0), unseen)
        self.report["held_out_pairs"] = (unseen.share_of_a != 0.5).sum()

    def _learn(self, pairs: Pairs, phase: str) -> np.ndarray:
        model = PreferenceModel(self.trainer.pack, self.data, self.config)
        self.trainer.fit(
            model, PairSampler(self.data, pairs, self.config.batch_size), self.config.steps, phase
        )
        return standardised(model.label(self.steps_per_pass), centre=not self._lengths_differ)

    @property
    def _lengths_differ(self) -> bool:
        """Only then do the choices fix the rewards' level, which centring would lose."""
        return bool(np.diff(self.pairs.stops - self.pairs.starts).any())

    def _accuracy(self, rewards: np.ndarray, pairs: Pairs) -> float:
        """Over the pairs that are not ties."""
        pairs = pairs[pairs.share_of_a != 0.5]
        totals, firsts = np.append(0, rewards.cumsum()), self.data.transitions.offsets[pairs.episodes]
        a, b = (totals[firsts + pairs.stops] - totals[firsts + pairs.starts]).T
        return float(np.mean(np.sign(a - b) == 2 * pairs.share_of_a - 1))


def standardised(by_member: np.ndarray, *, centre: bool) -> np.ndarray:
    """Scale each member's rewards alike. Choices fix no scale, so one would otherwise decide the mean."""
    shifted = by_member - by_member.mean(1, keepdims=True) if centre else by_member
    return shifted / np.sqrt(np.square(shifted).mean(1, keepdims=True)).clip(1e-6)


def split_by_episode(pairs: Pairs, share: float, stream: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Hold out about a `share` of the pairs, and drop those that would link the two sides."""
    shuffled = pairs.episodes[stream.permutation(len(pairs))].ravel()
    episodes, first_met = np.unique(shuffled, return_index=True)
    turns = first_met[np.searchsorted(episodes, pairs.episodes)]
    last_held = np.sort(turns.max(1))[math.ceil(share * len(pairs)) - 1]
    return pairs[turns.min(1) > last_held], pairs[turns.max(1) <= last_held]


class PairBatch(NamedTuple):
    """B pairs for one seed, with K steps of each side."""

    observations: Tensor  # [1, B * 2 * K, D]
    actions: Tensor
    weights: Tensor  # [1, B, 2, K]: how much of its side each step stands for; 0 for padding
    share_of_a: Tensor  # [1, B]


class PairSampler:
    def __init__(self, data: TrainingData, pairs: Pairs, batch_size: int | None) -> None:
        self.data = data
        self._first_rows = data.transitions.offsets[pairs.episodes] + pairs.starts
        self._lengths, self._shares = pairs.stops - pairs.starts, pairs.share_of_a.astype(np.float32)
        self._slots = np.arange(min(_STEPS_PER_SIDE, self._lengths.max()))
        self.batch_size = batch_size or min(_MOST_PAIRS, _STEPS_PER_BATCH // (2 * len(self._slots)))
        self._unit = _TYPICAL_WEIGHT / self._lengths.mean()

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        """Draw pairs. Each side is cut into equal runs, and one drawn step stands for each run."""
        chosen = stream.integers(len(self._shares), size=(updates, self.batch_size))
        lengths, count = self._lengths[chosen, :, None], len(self._slots)
        starts, stops = self._slots * lengths // count, (self._slots + 1) * lengths // count
        steps = stream.integers(starts, np.maximum(stops, starts + 1))
        return {
            "rows": self._first_rows[chosen, :, None] + steps,
            "weights": ((stops - starts) * self._unit).astype(np.float32),
            "share_of_a": self._shares[chosen],
        }

    def gather(self, draws: dict[str, Tensor]) -> PairBatch:
        rows = draws["rows"].flatten(1)
        return PairBatch(
            self.data.observations(rows), self.data.actions(rows), draws["weights"], draws["share_of_a"]
        )


class PreferenceModel(Objective):
    def __init__(self, pack: Pack, data: TrainingData, config: Any) -> None:
        ensemble = Ensemble(
            pack.streams("rewards"), data.layout, config.hidden, 1,
            action_size=data.scalers.actions.size, copies=config.members,
        )  # fmt: skip
        self.data = data
        self.members = Group(ensemble, pack, config.learning_rate, schedule=cosine_decay(config.steps))

    def phases(self) -> list[Phase]:
        return [Phase("preference", [self.members], self.loss)]

    def rewards(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Predict rewards `[members, N]`, within [-1, 1]."""
        return self.members(observations, actions)[0, ..., 0].tanh()

    def loss(self, batch: PairBatch, noise: Noise) -> Tensor:
        rewards = self.rewards(batch.observations, batch.actions).unflatten(1, batch.weights.shape[1:])
        a, b = (rewards * batch.weights).sum(-1).unbind(-1)
        errors = functional.binary_cross_entropy_with_logits(
            a - b, batch.share_of_a.expand_as(a), reduction="none"
        )
        return errors.mean(1).sum(0, keepdim=True)

    @torch.no_grad()
    def label(self, steps_per_pass: int) -> np.ndarray:
        """Return each member's reward for every step of the data, `[members, N]`."""
        data = self.data
        passes = torch.arange(data.transitions.steps, device=data.device)[None].split(steps_per_pass, 1)
        rewards = [self.rewards(data.observations(rows), data.actions(rows)).cpu() for rows in passes]
        return torch.cat(rewards, 1).double().numpy()
