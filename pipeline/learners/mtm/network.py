"""A bidirectional encoder and decoder that rebuild a window of steps from any part of it."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from ...core.settings import Settings
from ...engine.data import TrainingData
from ...engine.nets.dynamics import typical_change
from ...engine.nets.transformer import BidirectionalTransformer, in_fp32, init_gpt_weights, seeded

RETURN, OBSERVATION, ACTION = KINDS = range(3)  # the order of a step's tokens


class MaskedShape(Settings):
    width: PositiveInt
    layers: PositiveInt
    decoder_layers: PositiveInt
    attention_heads: PositiveInt
    context: PositiveInt
    longest_episode: PositiveInt


class Reconstruction(NamedTuple):
    """`[B, K, ...]`, in the network's units."""

    returns: Tensor
    observations: Tensor
    changes: Tensor  # from each observation to the next
    actions: Tensor  # outputs, for `Actions.choose`


class MaskedNetwork(nn.Module):
    return_units: Tensor  # the mean, std, least and greatest of the reward per step to come
    change_units: Tensor

    def __init__(
        self, stream: np.random.Generator, vector_size: int, action_size: int, shape: MaskedShape,
        dropout: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.shape, width, heads = shape, shape.width, shape.attention_heads
        self.register_buffer("return_units", torch.tensor([0.0, 1.0, 0.0, 0.0]))
        self.register_buffer("change_units", torch.ones(vector_size))
        with seeded(stream):
            sizes = (1, 2 * vector_size, action_size)  # an observation comes with its change
            self.embeddings = nn.ModuleList(nn.Linear(size, width) for size in sizes)
            self.heads = nn.ModuleList(nn.Linear(width, size) for size in sizes)
            self.places = nn.Parameter(0.3 * torch.randn(shape.context, 1, width))
            self.kinds = nn.Parameter(0.3 * torch.randn(len(KINDS), width))
            self.blank = nn.Parameter(torch.zeros(width))
            self.encoder = BidirectionalTransformer(width, shape.layers, heads, dropout)
            self.decoder = BidirectionalTransformer(width, shape.decoder_layers, heads, dropout)
            init_gpt_weights(self.heads, self.encoder, self.decoder)

    def forward(
        self, returns: Tensor, observations: Tensor, actions: Tensor, shown: Tensor
    ) -> Reconstruction:
        """Rebuild windows `[B, K, ...]` from the tokens `shown` `[B, K, 3]`."""
        seen = shown[..., OBSERVATION, None]
        both_seen = torch.cat([seen[:, 1:] & seen[:, :-1], torch.zeros_like(seen[:, :1])], 1)
        changes = self.changes(observations).where(both_seen, 0)
        inputs = (returns[..., None], torch.cat([observations, changes], -1), actions)
        tokens = torch.stack([embed(x) for embed, x in zip(self.embeddings, inputs, strict=True)], 2)
        where, by_step = self.places + self.kinds, tokens.shape[1:3]
        encoded = self.encoder((tokens + where).flatten(1, 2), shown.flatten(1)).unflatten(1, by_step)
        # A blank starts from what is shown of its own step, which attention would be slow to find.
        blanks = self.blank + encoded.where(shown[..., None], 0).mean(2, keepdim=True)
        filled = encoded.where(shown[..., None], blanks) + where
        decoded = self.decoder(filled.flatten(1, 2)).unflatten(1, by_step)
        returns, observations, actions = (
            in_fp32(head, hidden) for head, hidden in zip(self.heads, decoded.unbind(2), strict=True)
        )
        state, changes = observations.chunk(2, -1)
        return Reconstruction(returns[..., 0], state, changes, actions)

    def changes(self, observations: Tensor) -> Tensor:
        """Return each step's change of state, which would drown in the error of rebuilding the state."""
        return pad((observations[:, 1:] - observations[:, :-1]) / self.change_units, (0, 0, 0, 1))

    def return_tokens(self, returns_to_go: Tensor, steps: Tensor) -> Tensor:
        """Return the standardised reward per step still to come, within the range of the data's."""
        mean, std, least, greatest = self.return_units.unbind()
        return ((returns_to_go / self._left(steps)).maximum(least).minimum(greatest) - mean) / std

    def returns_to_go(self, tokens: Tensor, steps: Tensor) -> Tensor:
        mean, std = self.return_units[:2].unbind()
        return (tokens * std + mean) * (self.shape.longest_episode - steps).clamp(min=0)

    def measure(self, data: TrainingData) -> None:
        steps = data.transitions
        rates = steps.returns_to_go() / np.maximum(self.shape.longest_episode - steps.step_of_row(), 1)
        std = max(rates.std(), 1e-3 * np.abs(rates).max()) or 1.0
        self.return_units.copy_(torch.tensor([rates.mean(), std, rates.min(), rates.max()]))
        self.change_units.copy_(typical_change(data))

    def _left(self, steps: Tensor) -> Tensor:
        return (self.shape.longest_episode - steps).clamp(min=1)
