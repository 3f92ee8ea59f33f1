"""An ensemble of Bradley-Terry reward models: the side with the larger sum is the likelier choice."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..engine.data import TrainingData
from ..engine.groups import Group, cosine_decay
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from .labels import Pairs

# A longer side's sum is estimated from this many steps. With few, the noise favours slowly changing rewards.
_STEPS_PER_SIDE = 256
_STEPS_PER_BATCH, _MOST_PAIRS = 4096, 32
_TYPICAL_WEIGHT = 25.0  # of a side of the mean length, whatever that is


class Comparisons(NamedTuple):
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
        """Each side is cut into equal runs, and a step drawn from each run stands for it."""
        chosen = stream.integers(len(self._shares), size=(updates, self.batch_size))
        lengths, count = self._lengths[chosen, :, None], len(self._slots)
        starts, stops = self._slots * lengths // count, (self._slots + 1) * lengths // count
        steps = stream.integers(starts, np.maximum(stops, starts + 1))
        return {
            "rows": self._first_rows[chosen, :, None] + steps,
            "weights": ((stops - starts) * self._unit).astype(np.float32),
            "share_of_a": self._shares[chosen],
        }

    def gather(self, draws: dict[str, Tensor]) -> Comparisons:
        rows = draws["rows"].flatten(1)
        return Comparisons(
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
        """`[members, N]`, within [-1, 1]."""
        return self.members(observations, actions)[0, ..., 0].tanh()

    def loss(self, batch: Comparisons, noise: Noise) -> Tensor:
        rewards = self.rewards(batch.observations, batch.actions).unflatten(1, batch.weights.shape[1:])
        a, b = (rewards * batch.weights).sum(-1).unbind(-1)
        errors = functional.binary_cross_entropy_with_logits(
            a - b, batch.share_of_a.expand_as(a), reduction="none"
        )
        return errors.mean(1).sum(0, keepdim=True)

    @torch.no_grad()
    def label(self, steps_per_pass: int) -> np.ndarray:
        """Each member's reward for every step of the data, `[members, N]`."""
        data = self.data
        passes = torch.arange(data.transitions.steps, device=data.device)[None].split(steps_per_pass, 1)
        rewards = [self.rewards(data.observations(rows), data.actions(rows)).cpu() for rows in passes]
        return torch.cat(rewards, 1).double().numpy()
