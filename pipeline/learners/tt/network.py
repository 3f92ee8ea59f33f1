"""A causal transformer with a token for every number of a step: its observation, action and reward."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from ...core.settings import Settings
from ...engine.data.scalers import Actions
from ...engine.nets.transformer import ALL, Cache, CausalTransformer, init_gpt_weights, seeded

_WAVES = 6
_RARE = 0.001  # of the values at either end, which do not stretch the bins


class Bins(nn.Module):
    edges: Tensor  # [columns, bins - 1]: a value's token is the count of edges below it
    centres: Tensor  # [columns, bins]: the mean of what each bin held

    def __init__(self, columns: int, bins: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.zeros(columns, bins - 1))
        self.register_buffer("centres", torch.zeros(columns, bins))

    def forward(self, values: Tensor, columns: slice = slice(None)) -> Tensor:
        return (values[..., None] > self.edges[columns]).sum(-1)

    def fit(self, column: int, values: np.ndarray) -> None:
        """Fit bins halfway between equal counts and equal widths.

        With equal counts alone, a controller that mostly holds still leaves a few bins for all its motion.
        A value that fills several bins gets its own, as do all values if they are few.
        """
        values, bins = values.astype(np.float32), self.centres.shape[1]
        distinct = np.unique(values)
        if len(distinct) <= bins:
            between = (distinct[:-1] + distinct[1:]) / 2
            edges = np.append(between, np.full(bins - len(distinct), distinct[-1]))
        else:
            low, high = np.quantile(values, [_RARE, 1 - _RARE])
            even = np.linspace(low, high, len(values), dtype=np.float32)
            edges = np.quantile(np.append(values, even), np.arange(1, bins) / bins, method="lower")
            repeated = np.append(edges[:-1] == edges[1:], False)
            edges[repeated] = np.nextafter(edges[repeated], np.float32(-np.inf))
        tokens = np.searchsorted(edges, values)
        counts, sums = np.bincount(tokens, minlength=bins), np.bincount(tokens, values, bins)
        centres = np.where(counts > 0, sums / np.maximum(counts, 1), np.append(edges, edges[-1]))
        self.edges[column].copy_(torch.from_numpy(edges))
        self.centres[column].copy_(torch.from_numpy(centres))


class TokenShape(Settings):
    width: PositiveInt
    layers: PositiveInt
    attention_heads: PositiveInt
    context: PositiveInt
    bins: int = Field(ge=2)


class TokenNetwork(nn.Module):
    """Each token predicts the next. The reward's also predicts the value, which is never fed back.

    Columns count a step's tokens, and the value's comes last.
    """

    def __init__(
        self, stream: np.random.Generator, vector_size: int, actions: Actions, shape: TokenShape,
        dropout: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.shape, self.continuous, width = shape, actions.continuous, shape.width
        self.action_columns = range(vector_size, vector_size + (actions.size if actions.continuous else 1))
        self.reward_column = self.action_columns.stop
        self.per_step = self.value_column = self.reward_column + 1
        self.bins = Bins(self.per_step + 1, shape.bins)
        with seeded(stream):
            self.embedding = nn.Embedding(self.per_step * shape.bins, width)
            self.ramps = nn.Parameter(0.1 * torch.randn(self.per_step, _WAVES, width))
            self.places = nn.Parameter(0.05 * torch.randn(shape.context * self.per_step, width))
            self.transformer = CausalTransformer(width, shape.layers, shape.attention_heads, dropout)
            self.heads = nn.Parameter(0.02 * torch.randn(self.per_step + 1, width, shape.bins))
            self.head_ramps = nn.Parameter(0.02 * torch.randn(self.per_step + 1, width, _WAVES))
            self.biases = nn.Parameter(torch.zeros(self.per_step + 1, shape.bins))
            init_gpt_weights(self.embedding)

    def numbers(self, observations: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """Join each step's numbers as `[..., per_step]`. A discrete action is one number."""
        chosen = actions if self.continuous else actions.argmax(-1, keepdim=True)
        return torch.cat([observations, chosen, rewards[..., None]], -1)

    def tables(self) -> tuple[Tensor, Tensor]:
        """Return the embeddings `[per_step * bins, W]` and output weights `[per_step + 1, W, bins]`.

        Part of each varies smoothly with the bin, so that the order of the bins need not be learned.
        """
        bins, device = self.shape.bins, self.biases.device
        angles = (torch.arange(bins, device=device) + 0.5) * (torch.pi / bins)
        waves = (angles[:, None] * torch.arange(1, _WAVES + 1, device=device)).cos()
        with torch.autocast("cuda" if waves.is_cuda else "cpu", enabled=False):
            smooth = (waves / torch.arange(1, _WAVES + 1, device=device)) @ self.ramps
            return self.embedding.weight + smooth.flatten(0, 1), self.heads + self.head_ramps @ waves.T

    def hidden_states(
        self,
        tokens: Tensor,
        embeddings: Tensor,
        first: int = 0,
        wanted: slice = ALL,
        cache: Cache | None = None,
    ) -> tuple[Tensor, Cache]:
        """Return the states of a window's tokens `[B, T]` from `first` on. `cache` holds those before.

        A token carries its step's earlier ones too, so that attention need not learn to gather a state.
        """
        begun, length = first % self.per_step, tokens.shape[1]
        columns = torch.arange(first - begun, length, device=tokens.device) % self.per_step
        each = torch.embedding(embeddings, tokens[:, first - begun :] + columns * self.shape.bins)
        by_step = pad(each, (0, 0, 0, -length % self.per_step)).unflatten(1, (-1, self.per_step))
        summed = by_step.cumsum(2).flatten(1, 2)[:, begun : each.shape[1]]
        return self.transformer(summed + self.places[first:length], wanted, cache)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map windows `[B, K, per_step]` to each column's logits `[B, K, per_step + 1, bins]`.

        Nothing comes before a window's first token, so its logits mean nothing.
        """
        embeddings, heads = self.tables()
        hidden = self.hidden_states(tokens.flatten(1), embeddings)[0].float()
        before = pad(hidden[:, :-1], (0, 0, 1, 0)).unflatten(1, tokens.shape[1:])
        at_rewards = hidden[:, self.reward_column :: self.per_step, None]
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            return torch.einsum("bkcw,cwn->bkcn", torch.cat([before, at_rewards], 2), heads) + self.biases
