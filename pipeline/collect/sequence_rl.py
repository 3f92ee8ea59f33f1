"""Sequence RL (Patel and Siegelmann 2025): from one observation, a GRU gives actions that run open-loop.

Only in training, a one-step model supplies the observations in between, so that SAC's critic can judge each.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..engine.groups import Group
from ..engine.layout import Layout
from ..engine.losses import LOG_STD_RANGE
from ..engine.nets.mlp import StackedMLP
from ..engine.nets.networks import Ensemble
from ..engine.nets.transformer import seeded
from ..engine.objective import Noise, Phase
from ..engine.pack import Pack
from .config import SequenceRlSettings
from .network import GruWeights, NumpyNetwork
from .sac import OnlineSac
from .sac_objective import Layers, Sac, SacBatch

_KEEP_BIAS = 2.0  # so that an untrained cell remembers the observation to the end of a sequence


class SequenceActor(nn.Module):
    """For one seed. Its first action is that of SAC's actor, whose last hidden layer the cell then moves."""

    def __init__(self, pack: Pack, sizes: tuple[int, ...], action_size: int, outputs: int) -> None:
        super().__init__()
        streams, width = pack.streams("actor"), sizes[-1]
        self.trunk, self.read_out = StackedMLP(streams, sizes), StackedMLP(streams, (width, outputs))
        with seeded(streams[0]):
            self.cell = nn.GRUCell(action_size, width)
        self.cell.bias_hh.data[width : 2 * width] += _KEEP_BIAS

    def forward(self, observations: Tensor) -> Tensor:
        return self.read_out.forward(self.memory(observations))

    def memory(self, observations: Tensor) -> Tensor:
        return self.trunk.forward(observations).relu()


class SequenceSac(Sac):
    """The critic learns from real single steps, as in SAC."""

    settings: SequenceRlSettings

    def __init__(
        self, settings: SequenceRlSettings, pack: Pack, layout: Layout, size: int, discrete: bool
    ) -> None:
        super().__init__(settings, pack, layout, size, discrete)
        streams, outputs = pack.streams("dynamics"), layout.vector_size
        model = Ensemble(streams, layout, settings.hidden, outputs, action_size=size, copies=1)
        self.model = Group(model, pack, settings.learning_rate)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return super().noise() | {"now": (self.settings.length * self.settings.batch_size, self.size)}

    def phases(self) -> list[Phase]:
        return [Phase("model", [self.model], self.model_loss), *super().phases()]

    def model_loss(self, batch: SacBatch, noise: Noise) -> Tensor:
        errors = self._following(batch.observations, batch.actions) - batch.next_observations
        return errors.square().mean((1, 2))

    def _actor(self, pack: Pack, layout: Layout, outputs: int) -> tuple[nn.Module, Layers]:
        sizes = (layout.vector_size, *self.settings.hidden)
        self.network = actor = SequenceActor(pack, sizes, self.size, outputs)
        return actor, [*actor.trunk.layers, *actor.read_out.layers]

    def _decisions(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """A batch per step of the sequence. The model passes no gradient, as Q counts what follows."""
        actor = self.network
        imagined, memories = [observations], [actor.memory(observations)]
        for draws in noise["now"].chunk(self.settings.length, dim=1)[:-1]:
            with torch.no_grad():
                actions = self._sample(actor.read_out.forward(memories[-1]), draws)
                imagined.append(self._following(imagined[-1], actions))
            memories.append(actor.cell.forward(actions[0], memories[-1][0])[None])
        return torch.cat(imagined, 1), actor.read_out.forward(torch.cat(memories, 1))

    def _following(self, observations: Tensor, actions: Tensor) -> Tensor:
        return observations + self.model(observations, actions)[:, 0]

    def _sample(self, outputs: Tensor, draws: Tensor) -> Tensor:
        if self.discrete:
            gumbel = -(-torch.special.log_ndtr(draws)).log()
            return functional.one_hot((outputs + gumbel).argmax(-1), self.size).float()
        mean, log_deviation = outputs.chunk(2, dim=-1)
        return torch.addcmul(mean, log_deviation.clamp(*LOG_STD_RANGE).exp(), draws).tanh()


class SequenceRl(OnlineSac):
    objective = SequenceSac
    _sac: SequenceSac

    def _network(self) -> NumpyNetwork:
        cell = self._sac.network.cell
        parts = (cell.weight_ih.T, cell.weight_hh.T, cell.bias_ih, cell.bias_hh)
        copied = GruWeights(*(part.numpy().copy() for part in parts))
        return replace(super()._network(), length=self._sac.settings.length, cell=copied)
