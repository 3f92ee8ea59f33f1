"""Selective state-space layers (Gu and Dao 2023) that scan both across steps and within each step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu, softplus

from .transformer import ALL, Backbone, Cache, Dropout

_TAPS = 4  # of the convolution across steps
_STEP_SIZES = (-2.0, -0.5)  # at first, as powers of ten: some channels remember long and some briefly


class ScanCache(NamedTuple):
    """All that a layer keeps of earlier tokens, however many they were."""

    tokens: int
    tail: Tensor  # [B, _TAPS - 1, W]: the latest inputs
    state: Tensor | None  # [B, N, W]


def selective_scan(
    x: Tensor, step_sizes: Tensor, rates: Tensor, into: Tensor, out_of: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Scan h = exp(step size * rate) h + step size * into * x, and return y = out_of . h and the last h.

    `x` and `step_sizes` are `[B, T, W]`, `rates` `[N, W]`, and `into` and `out_of` `[B, T, N]`.
    """
    parts = (step_sizes[:, :, None], (step_sizes * x)[:, :, None], into[..., None], out_of[..., None])
    outputs = []
    for step_size, pushed, written, read in zip(*(part.unbind(1) for part in parts), strict=True):
        state = (
            written * pushed
            if state is None
            else (written * pushed).addcmul((step_size * rates).exp(), state)
        )
        outputs.append((state * read).sum(1))
    assert state is not None
    return torch.stack(outputs, 1), state


class ScanBranch(nn.Module):
    """A causal convolution, then a scan whose step size, input and output all depend on the token."""

    def __init__(self, width: int, state_size: int, taps: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.empty(taps, width).uniform_(-(taps**-0.5), taps**-0.5))
        self.select = nn.Linear(width, width + 2 * state_size, bias=False)
        self.step_bias = nn.Parameter(torch.logspace(*_STEP_SIZES, width).expm1().log())
        self.log_rates = nn.Parameter(torch.arange(1.0, state_size + 1).log()[:, None].repeat(1, width))
        self.skip = nn.Parameter(torch.ones(width))
        self._sizes = [width, state_size, state_size]

    def forward(self, inputs: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Scan `inputs`, which begins with the `taps - 1` that came before the first to be scanned."""
        length = inputs.shape[1] - len(self.taps) + 1
        first, *others = self.taps.unbind()
        x = inputs[:, :length] * first
        for shift, tap in enumerate(others, 1):
            x = x.addcmul(inputs[:, shift : shift + length], tap)
        x = silu(x)
        step_sizes, into, out_of = self.select(x).float().split(self._sizes, -1)
        step_sizes = softplus(step_sizes + self.step_bias)
        y, state = selective_scan(x, step_sizes, -self.log_rates.exp(), into, out_of, state)
        return y.addcmul(x, self.skip), state


class StateSpaceBlock(nn.Module):
    def __init__(self, width: int, state_size: int, tokens_per_step: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout, self._group = nn.LayerNorm(width), Dropout(dropout), tokens_per_step
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.across, self.within = (ScanBranch(width, state_size, taps) for taps in (_TAPS, tokens_per_step))

    def forward(self, x: Tensor, past: ScanCache | None, wanted: slice) -> tuple[Tensor, ScanCache]:
        inner, gate = self.expand(self.norm(x)).float().chunk(2, -1)
        inputs = torch.cat([past.tail, inner], 1) if past else pad(inner, (0, 0, _TAPS - 1, 0))
        seen = past.tokens if past else 0
        across, state = self.across(inputs, past.state if past else None)
        begun = seen % self._group  # tokens of the present step that came in earlier calls
        within = self._within_steps(inputs[:, _TAPS - 1 - begun :])[:, begun:]
        mixed = (across + within)[:, wanted] * silu(gate[:, wanted])
        scanned = ScanCache(seen + x.shape[1], inputs[:, 1 - _TAPS :], state)
        return x[:, wanted] + self.dropout(self.contract(mixed)), scanned

    def _within_steps(self, inputs: Tensor) -> Tensor:
        """Each step's tokens as a sequence of their own."""
        length, width = inputs.shape[1:]
        spare = -length % self._group
        steps = pad(inputs, (0, 0, 0, spare)).reshape(-1, self._group, width)
        outputs = self.within(pad(steps, (0, 0, self._group - 1, 0)))[0]
        return outputs.reshape(-1, length + spare, width)[:, :length]


class StateSpace(Backbone):
    def __init__(
        self, width: int, layers: int, state_size: int, tokens_per_step: int, dropout: float
    ) -> None:
        super().__init__()
        assert tokens_per_step <= _TAPS, "the tail must hold an unfinished step"
        self.input_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(
            StateSpaceBlock(width, state_size, tokens_per_step, dropout) for _ in range(layers)
        )

    def forward(
        self, tokens: Tensor, wanted: slice = ALL, cache: Cache | None = None
    ) -> tuple[Tensor, Cache]:
        x, extended = self.dropout(self.input_norm(tokens)), []
        for index, block in enumerate(self.blocks):
            asked = wanted if index == len(self.blocks) - 1 else ALL
            x, seen = block(x, cache[index] if cache else None, asked)
            extended.append(seen)
        return self.output_norm(x), extended

    def feed_forward_layers(self) -> dict[str, nn.Linear]:
        return {
            f"blocks.{index}.{name}": getattr(block, name)
            for index, block in enumerate(self.blocks)
            for name in ("expand", "contract")
        }
