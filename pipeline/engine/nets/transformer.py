"""The backbone interface of sequence models, and pre-norm transformers, causal or bidirectional."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels import cpu, fused_kernels

ALL, LAST = slice(None), slice(-1, None)
Cache = Sequence[Any]  # an entry per layer
KeysAndValues = tuple[Tensor, Tensor]


class Backbone(nn.Module, ABC):
    """Causal: no output depends on a later token."""

    @abstractmethod
    def forward(
        self, tokens: Tensor, wanted: slice = ALL, cache: Cache | None = None
    ) -> tuple[Tensor, Cache]:
        """Return the outputs at the `wanted` positions of `[B, T, W]`. The last layer skips the others.

        `cache` stands for earlier tokens, and comes back extended by these.
        """

    @abstractmethod
    def feed_forward_layers(self) -> dict[str, nn.Linear]:
        """Return, by name, the layers that work on each token alone. Low-rank adapters go on these."""


@contextmanager
def seeded(stream: np.random.Generator) -> Iterator[None]:
    """Seed the layers made inside from `stream`, and leave torch's own generator alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(stream.integers(2**62)))
        yield


def init_gpt_weights(*parts: nn.Module) -> None:
    """Initialise every linear layer and embedding in `parts` as GPT does."""
    for module in (each for part in parts for each in part.modules()):
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)


def in_fp32(head: nn.Module, hidden: Tensor) -> Tensor:
    """Run a layer in single precision, since bf16 keeps too few bits for a last layer."""
    with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
        return head(hidden.float())


class Dropout(nn.Module):
    """On a CPU, cuts each random 64-bit word into four draws, as drawing is most of dropout's cost there."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate) or not x.is_cpu:
            return functional.dropout(x, self.rate, self.training)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        keep = draws.ge_(round(self.rate * 2**16) - 2**15).to(x.dtype)
        return x * keep.mul_(1 / (1 - self.rate))


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not _is_compiled(x):
            return super().forward(x)
        rows = x.reshape(1, -1, self.in_features)
        products = cpu.product(rows, self.weight.mT[None], self.bias[None, None])
        # As a view, an in-place ReLU on it would make autograd copy its gradient twice.
        return torch.ops.aten._unsafe_view(products, (*x.shape[:-1], self.out_features))


def _is_compiled(x: Tensor) -> bool:
    return fused_kernels.get() is cpu and x.dtype == torch.float32


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.merge = (_Linear(width, width) for _ in range(4))
        self.expand, self.contract = _Linear(width, 4 * width), _Linear(4 * width, width)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, past: KeysAndValues | None, wanted: slice, visible: Tensor | None = None
    ) -> tuple[Tensor, KeysAndValues]:
        """Let each token attend to those `visible` `[..., T, T]`, by default the ones up to itself."""
        normed = self.attention_norm(x)
        keys, values = self._split_heads(self.key(normed)), self._split_heads(self.value(normed))
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        if visible is not None:
            visible = visible[..., wanted, :]
        elif past or wanted != ALL or _is_compiled(x):
            positions = torch.arange(keys.shape[2], device=x.device)
            visible = positions <= positions[-x.shape[1] :][wanted, None]
        queries = self._split_heads(self.query(normed[:, wanted].contiguous()))
        attended = self._attend(queries, keys, values, visible)
        x = x[:, wanted] + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        hidden = self.expand(self.mlp_norm(x).flatten(0, 1)).relu_()
        return x + self.dropout(self.contract(hidden).view(x.shape)), (keys, values)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
        if visible is None or not _is_compiled(queries):
            rate = self.dropout.rate if self.training else 0.0
            return functional.scaled_dot_product_attention(
                queries, keys, values, visible, dropout_p=rate, is_causal=visible is None
            )
        scores = cpu.product(queries.flatten(0, 1), keys.flatten(0, 1).mT).unflatten(0, queries.shape[:2])
        scores = torch.add(visible.float().log(), scores, alpha=queries.shape[-1] ** -0.5)
        weights = self.dropout(scores.softmax(-1)).flatten(0, 1)
        return cpu.product(weights, values.flatten(0, 1)).unflatten(0, queries.shape[:2])

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class _Blocks(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.input_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(TransformerBlock(width, heads, dropout) for _ in range(layers))

    def _run(
        self, tokens: Tensor, wanted: slice, cache: Cache | None, visible: Tensor | None
    ) -> tuple[Tensor, list[KeysAndValues]]:
        x, extended = self.dropout(self.input_norm(tokens)), []
        for index, block in enumerate(self.blocks):
            asked = wanted if index == len(self.blocks) - 1 else ALL
            x, seen = block(x, cache[index] if cache else None, asked, visible)
            extended.append(seen)
        return self.output_norm(x), extended


class CausalTransformer(_Blocks, Backbone):
    def forward(
        self, tokens: Tensor, wanted: slice = ALL, cache: Cache | None = None
    ) -> tuple[Tensor, list[KeysAndValues]]:
        return self._run(tokens, wanted, cache, None)

    def feed_forward_layers(self) -> dict[str, nn.Linear]:
        return {
            f"blocks.{index}.{name}": getattr(block, name)
            for index, block in enumerate(self.blocks)
            for name in ("expand", "contract")
        }


class BidirectionalTransformer(_Blocks):
    def forward(self, tokens: Tensor, shown: Tensor | None = None, wanted: slice = ALL) -> Tensor:
        """Return the outputs at the `wanted` positions of `[B, T, W]`, reading only tokens `shown`."""
        own = torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device)
        if shown is None:
            return self._run(tokens, wanted, None, torch.ones_like(own))[0]
        # A hidden token is blanked but sees itself, so that no row of attention is empty.
        return self._run(tokens.where(shown[..., None], 0), wanted, None, shown[:, None, None] | own)[0]
