"""A model of each step's reward, of which only the sum over an episode is supervised."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..engine.data import TrainingData
from ..engine.groups import Group, cosine_decay
from ..engine.nets.cnn import Encoder
from ..engine.nets.transformer import in_fp32, seeded
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack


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
        """The steps `start:stop` of each episode."""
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
        """Outputs `[B, T]`, and what to carry into the steps that follow."""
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
        self.spread = float(known.std() or np.abs(known).max() or 1)
        # The network starts from equal rewards, and works in units of the scores' spread.
        self._level, self._gain = float(known.sum() / lengths.sum() / self.spread), lengths.mean() ** -0.5
        self._scores = data.tensor((scores / self.spread).astype(np.float32))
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
        """A sum says nothing of timing, hence the penalty on paying early and taking it back."""
        rewards = self.rewards(batch)[0]
        totals = rewards.sum(1)
        taken_back = rewards.abs().sum(1) - totals.abs()
        return ((totals - self._scores[batch.episodes]).square() + self.sparsity * taken_back).mean()[None]

    @torch.no_grad()
    def label(self, steps_per_pass: int) -> np.ndarray:
        """A reward for every step of the data, in the scores' units. Episodes of like length share a pass."""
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
        return rewards * self.spread
