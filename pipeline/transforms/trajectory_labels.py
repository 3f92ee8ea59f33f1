"""History-dependent rewards from one score per episode, by multiple instance learning (Early et al. 2022)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..engine.data import TrainingData
from ..engine.groups import Group, cosine_decay
from ..engine.nets.cnn import Encoder
from ..engine.nets.transformer import in_fp32, seeded
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from .base import refuse_isolated
from .labels import read_scores
from .learned_rewards import LearnedRewards, RewardModelSettings

_STEPS_PER_BATCH, _FEWEST_EPISODES, _MOST_EPISODES = 2000, 4, 32


class TrajectoryLabelsSettings(RewardModelSettings):
    memory: NonNegativeInt = 4  # the LSTM's units; with 0, a reward depends on its own step alone
    sparsity: NonNegativeFloat = 0.1  # the penalty on rewards of one episode that cancel each other
    learning_rate: PositiveFloat = 5e-3  # the optimiser's step size
    batch_size: PositiveInt | None = None  # episodes; by default fewer, the longer they are


class TrajectoryLabels(LearnedRewards):
    Config = TrajectoryLabelsSettings

    def check(self) -> None:
        table = self.source.table()
        if self.config.memory:
            refuse_isolated(table, self.source.name, "history", "Label it before synther, or set memory=0.")
        self.scores, skipped = read_scores(self.job.files["labels"], table, self.config)
        self.report |= {"scored_episodes": np.isfinite(self.scores).sum(), "skipped_rows": skipped}

    def fit(self) -> None:
        transitions = self.data.transitions
        scored = self.stream("holdout").permutation(np.flatnonzero(np.isfinite(self.scores)))
        unseen, seen = np.split(scored, [int(self.config.holdout * len(scored))])
        fitting = _STEPS_PER_BATCH // transitions.lengths[seen].max()
        batch_size = self.config.batch_size or int(np.clip(fitting, _FEWEST_EPISODES, _MOST_EPISODES))
        sampler = BagSampler(self.data, seen, batch_size)
        model = ScoreModel(self.trainer.pack, sampler, self.scores, self.config)
        self.trainer.fit(model, sampler, self.config.steps, "rewards")
        self.rewards = model.label(self.steps_per_pass)

        errors = np.add.reduceat(self.rewards, transitions.offsets[:-1]) - self.scores
        self.report |= {"training_error": _size(errors[seen]), "held_out_episodes": len(unseen)}
        if len(unseen):
            self.report["held_out_error"] = _size(errors[unseen])
            self.report["held_out_error_of_mean"] = _size(self.scores[unseen] - self.scores[seen].mean())


def _size(errors: np.ndarray) -> float:
    return float(np.sqrt(np.square(errors).mean()))


class Bags(NamedTuple):
    """B episodes, padded on the right to T steps."""

    observations: Tensor  # [B, T, D]
    actions: Tensor
    real: Tensor
    episodes: Tensor  # [B]


class BagSampler:
    def __init__(self, data: TrainingData, episodes: np.ndarray, batch_size: int) -> None:
        self.data, self.episodes, self.batch_size = data, episodes, batch_size
        self._offsets = data.tensor(data.transitions.offsets)
        self._longest = int(data.transitions.lengths[episodes].max())

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return {"episodes": stream.choice(self.episodes, (updates, self.batch_size))}

    def gather(self, draws: dict[str, Tensor]) -> Bags:
        return self.bags(draws["episodes"][0], 0, self._longest)

    def bags(self, episodes: Tensor, start: int, stop: int) -> Bags:
        """Gather the steps `start:stop` of each episode."""
        wanted = self._offsets[episodes, None] + torch.arange(start, stop, device=self.data.device)
        last = self._offsets[episodes + 1, None] - 1
        rows = torch.minimum(wanted, last)
        return Bags(self.data.observations(rows), self.data.actions(rows), wanted <= last, episodes)


class StepNetwork(nn.Module):
    """An MLP on each step, an LSTM over the steps, and a head that sees both."""

    def __init__(self, stream: np.random.Generator, data: TrainingData, hidden: tuple[int, ...], memory: int):
        super().__init__()
        self.encoder, self.features = Encoder([stream], data.layout), nn.Sequential()
        size = self.encoder.size + data.scalers.actions.size
        with seeded(stream):
            for width in hidden:
                self.features.extend([nn.Linear(size, size := width), nn.ReLU()])
            self.memory = nn.LSTM(size, memory, batch_first=True) if memory else None
            self.head = nn.Sequential(nn.Linear(size + memory, size), nn.ReLU(), nn.Linear(size, 1))

    def forward(self, bags: Bags, carried: Any = None) -> tuple[Tensor, Any]:
        """Return outputs `[B, T]`, and what to carry into the steps that follow."""
        seen = self.encoder(bags.observations.flatten(0, 1)[None]).view(*bags.real.shape, -1)
        features = self.features(torch.cat([seen, bags.actions], -1))
        if self.memory:
            with torch.autocast(features.device.type, enabled=False):
                remembered, carried = self.memory(features.float(), carried)
            features = torch.cat([features, remembered], -1)
        return in_fp32(self.head, features)[..., 0], carried


class ScoreModel(Objective):
    def __init__(self, pack: Pack, sampler: BagSampler, scores: np.ndarray, config: Any) -> None:
        """It learns from the `scores` of the sampler's episodes alone."""
        data, self.sampler, self.sparsity = sampler.data, sampler, config.sparsity
        known, lengths = scores[sampler.episodes], data.transitions.lengths[sampler.episodes]
        self.std = float(known.std() or np.abs(known).max() or 1)
        # The network starts from equal rewards, and works in units of the scores' std.
        self._level, self._gain = float(known.sum() / lengths.sum() / self.std), lengths.mean() ** -0.5
        self._scores = data.tensor((scores / self.std).astype(np.float32))
        network = StepNetwork(pack.streams("rewards")[0], data, config.hidden, config.memory)
        self.model = Group(
            network, pack, config.learning_rate, max_gradient_norm=1.0, schedule=cosine_decay(config.steps)
        )

    def phases(self) -> list[Phase]:
        return [Phase("score", [self.model], self.loss)]

    def rewards(self, bags: Bags, carried: Any = None) -> tuple[Tensor, Any]:
        outputs, carried = self.model.network(bags, carried)
        return (self._level + self._gain * outputs) * bags.real, carried

    def loss(self, batch: Bags, noise: Noise) -> Tensor:
        """Return the sums' error, plus a penalty on paying early and taking it back."""
        rewards = self.rewards(batch)[0]
        totals = rewards.sum(1)
        taken_back = rewards.abs().sum(1) - totals.abs()
        return ((totals - self._scores[batch.episodes]).square() + self.sparsity * taken_back).mean()[None]

    @torch.no_grad()
    def label(self, steps_per_pass: int) -> np.ndarray:
        """Predict every step's reward, in the scores' units. Episodes of like length share a pass."""
        data = self.sampler.data
        lengths, offsets = data.transitions.lengths, data.transitions.offsets
        rewards, waiting = np.empty(data.transitions.steps), np.argsort(-lengths, kind="stable")
        while len(waiting):
            longest, carried = int(lengths[waiting[0]]), None
            episodes, waiting = np.split(waiting, [max(1, steps_per_pass // longest)])
            for start in range(0, longest, steps_per_pass):
                bags = self.sampler.bags(data.tensor(episodes), start, min(start + steps_per_pass, longest))
                paid, carried = self.rewards(bags, carried)
                which, step = bags.real.cpu().numpy().nonzero()
                rewards[offsets[episodes[which]] + start + step] = paid.cpu().numpy()[which, step]
        return rewards * self.std
