"""A network's weights as one `[members, P]` buffer, so that an optimiser or target step is one call."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .kernels import fused_kernels
from .pack import Pack

Schedule = Callable[[Tensor], Tensor]  # from the number of the step being taken to a factor on the rate

_ALIGNMENT = 16  # floats per cache line

# Gradients are strided views of one buffer on purpose.
warnings.filterwarnings("ignore", "grad and param do not obey the gradient layout contract")


class Group:
    """A network with its gradient and AdamW state. Calling it runs the network.

    Each parameter's leading axis counts the members, seed by seed, unless there is only one member.
    """

    def __init__(
        self,
        network: nn.Module,
        pack: Pack,
        learning_rate: float,
        *,
        weight_decay: float = 0.0,
        max_gradient_norm: float | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.network = network.to(pack.device).requires_grad_(False)
        self.parameters = list(network.parameters())
        self.weights = _gather_into_buffer(network, getattr(network, "members", 1))
        self.gradient = torch.zeros_like(self.weights)
        for parameter in self.parameters:
            parameter.grad = self.view_in(self.gradient, parameter)
        self._seeds = len(pack)
        self._learning_rate, self._schedule = learning_rate, schedule
        self._weight_decay, self._max_gradient_norm = weight_decay, max_gradient_norm
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._count = torch.zeros((), device=pack.device)

    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        return self.network.forward(*inputs, **options)

    @staticmethod
    def view_in(buffer: Tensor, parameter: Tensor) -> Tensor:
        """The part of a buffer shaped like `weights` that stands for one parameter."""
        return buffer.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())

    def track_gradient(self, track: bool) -> None:
        """Outside its own phase a group is a constant, which spares the backward pass its weights."""
        for parameter in self.parameters:
            parameter.requires_grad = track

    def step(self) -> None:
        """Apply the gradient, then clear it."""
        if self._max_gradient_norm is not None:
            by_seed = self.gradient.view(self._seeds, -1)
            by_seed *= (self._max_gradient_norm / by_seed.norm(dim=1, keepdim=True)).clamp_(max=1)
        self._count += 1
        factor = self._schedule(self._count) if self._schedule else None
        if kernels := fused_kernels.get():
            moments = self._mean, self._square, self._count
            kernels.adamw(
                self.weights, self.gradient, *moments, self._learning_rate, factor, self._weight_decay
            )
            return
        rate: Any = self._learning_rate if factor is None else self._learning_rate * factor
        # The kernel behind AdamW(fused=True), without that class's bookkeeping on every step.
        torch._fused_adamw_(
            [self.weights], [self.gradient], [self._mean], [self._square], [], [self._count],
            lr=rate, beta1=0.9, beta2=0.999, weight_decay=self._weight_decay, eps=1e-8,
            amsgrad=False, maximize=False,
        )  # fmt: skip
        self.gradient.zero_()

    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "mean": self._mean, "square": self._square, "count": self._count}


class Target:
    """A copy of a group's network that trails it by Polyak averaging."""

    def __init__(self, source: Group, rate: float) -> None:
        self.network = copy.deepcopy(source.network)
        for parameter in self.network.parameters():
            parameter.grad = None
        self.weights = _gather_into_buffer(self.network, len(source.weights))
        self._source, self._rate = source, rate

    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        return self.network.forward(*inputs, **options)

    def follow(self) -> None:
        self.weights.lerp_(self._source.weights, self._rate)

    def catch_up(self) -> None:
        self.weights.copy_(self._source.weights)

    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights}


def cosine_decay(steps: int, warm_up: int = 0) -> Schedule:
    """From 1 to 0 over `steps`, times a linear rise over the first `warm_up`."""

    def factor(count: Tensor) -> Tensor:
        decay = (count * (math.pi / (2 * steps + 2))).cos_().square_()
        return decay * (count / warm_up).clamp_(max=1) if warm_up else decay

    return factor


def _gather_into_buffer(network: nn.Module, members: int) -> Tensor:
    """Move every parameter into one new buffer, keeping its order in memory."""
    parameters = list(network.parameters())
    sizes = [parameter.numel() // members for parameter in parameters]
    slots = [math.ceil(size / _ALIGNMENT) * _ALIGNMENT for size in sizes]
    buffer = parameters[0].new_zeros(members, sum(slots))
    for parameter, size, slot in zip(parameters, sizes, buffer.split(slots, dim=1), strict=True):
        if parameter.dim() == 3 and parameter.stride(1) < parameter.stride(2):
            view = slot[:, :size].view(parameter.mT.shape).mT
        else:
            view = slot[:, :size].view(parameter.shape)
        parameter.data = view.copy_(parameter.data)
    return buffer
