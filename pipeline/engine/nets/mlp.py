"""Many ReLU networks of one shape as batched matmuls, with a hand-written backward pass.

The whole network is one autograd node that adds its weight gradients straight into the group's buffer.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...core.limits import check_fits
from ..kernels import fused_kernels

_through_relu = torch.ops.aten.threshold_backward.grad_input
_through_norm = torch.ops.aten.native_layer_norm_backward.default


class StackedMLP(nn.Module):
    """Maps `[members, B, sizes[0]]` to `[members, B, sizes[-1]]`. Each stream initialises one member."""

    # The hand-written backward pass is quicker, but has no derivative and adds to `.grad` whenever it runs.
    plain_autograd = False

    def __init__(
        self, streams: Sequence[np.random.Generator], sizes: Sequence[int], layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(sizes):
            weight = initial_weights(streams, (inputs, outputs), inputs)
            # BLAS is several times faster on a narrow matrix when its long side is contiguous.
            self.weights.append(weight.mT.contiguous().mT if outputs < inputs else weight)
            self.biases.append(initial_weights(streams, (1, outputs), inputs))
        self._views: dict[tuple[int, range | None, type], list[_Layer]] = {}

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.weights, self.biases, strict=True))

    def set_layers(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        for own, given in zip(self.layers, layers, strict=True):
            for parameter, values in zip(own, given, strict=True):
                parameter.data.copy_(values)

    def forward(self, inputs: Tensor, every: int = 1, outputs: range | None = None) -> Tensor:
        """`every=k` runs only each k-th member, and `outputs` computes only those."""
        if self.plain_autograd and torch.is_grad_enabled():
            return self._plainly(inputs, every, outputs)
        layers = self._layers(every, outputs)
        half = torch.is_autocast_enabled("cuda" if inputs.is_cuda else "cpu")
        anchor = layers[0].parameters[0]
        if torch.is_grad_enabled() and (inputs.requires_grad or anchor.requires_grad):
            return _Node.apply(inputs, anchor, layers, self.layer_norm, half)
        return _forward(inputs, layers, self.layer_norm, half, None)

    def activations(self, inputs: Tensor) -> list[Tensor]:
        """The output of each hidden ReLU."""
        tape: list[Any] = []
        _forward(inputs, self._layers(1), self.layer_norm, False, tape)
        return [activation for _, activation, _ in tape[:-1]]

    def _plainly(self, x: Tensor, every: int, outputs: range | None) -> Tensor:
        *hidden, (weight, bias) = ((weight[::every], bias[::every]) for weight, bias in self.layers)
        for own_weight, own_bias in hidden:
            x = torch.baddbmm(own_bias, x, own_weight).relu()
            x = torch.layer_norm(x, x.shape[-1:]) if self.layer_norm else x
        columns = slice(outputs.start, outputs.stop) if outputs else slice(None)
        with torch.autocast(x.device.type, enabled=False):
            return torch.baddbmm(bias[..., columns], x.float(), weight[..., columns])

    def _layers(self, every: int, outputs: range | None = None) -> "list[_Layer]":
        kernels = fused_kernels.get()
        kind = _FusedLayer if kernels and self.weights[0].device.type == kernels.DEVICE else _Layer
        layers = self._views.get((every, outputs, kind))
        if layers is None or layers[0].has_moved():
            *hidden, last = self.layers
            layers = [*(kind(*layer, every) for layer in hidden), kind(*last, every, outputs)]
            self._views[every, outputs, kind] = layers
        return layers

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        self._views = {}  # moving to another device may replace the parameters
        return super()._apply(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": {}}


def initial_weights(streams: Sequence[np.random.Generator], shape: tuple[int, ...], fan_in: int) -> Tensor:
    # Four numbers a weight: itself, its gradient and Adam's two moments.
    check_fits(
        16 * len(streams) * math.prod(shape), f"A layer of {' x '.join(f'{n:,}' for n in shape)} weights"
    )
    bound = 1 / math.sqrt(fan_in)
    return torch.from_numpy(np.stack([stream.uniform(-bound, bound, shape) for stream in streams])).float()


class _Layer:
    """Views of one layer's parameters, made once: at these sizes a view costs about as much as arithmetic.

    A product with few columns is computed transposed, which gives BLAS the long side to vectorise over.
    """

    def __init__(self, weight: Tensor, bias: Tensor, every: int, outputs: range | None = None) -> None:
        columns = slice(outputs.start, outputs.stop) if outputs else slice(None)
        self.parameters, self._part = (weight, bias), (slice(None, None, every), slice(None), columns)
        self._weight, self._bias = weight.detach()[self._part], bias.detach()[self._part]
        self._weight_t, self._bias_t = self._weight.mT, self._bias.mT
        _, self._inputs, self._outputs = self._weight.shape
        self._address = weight.data_ptr()

    def has_moved(self) -> bool:
        return self.parameters[0].data_ptr() != self._address

    def hidden(self, x: Tensor, half: bool) -> Tensor:
        if half:
            return torch.baddbmm(self._bias.bfloat16(), x, self._weight.bfloat16()).relu_()
        return torch.baddbmm(self._bias, x, self._weight).relu_()

    def output(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self._bias_t, self._weight_t, x.mT).mT

    def hidden_gradient(self, gradient: Tensor, activation: Tensor, moments: list[Tensor] | None) -> Tensor:
        """Carry the gradient back through this layer, and through the norm and the ReLU that feed it."""
        gradient = self.input_gradient(gradient)
        if gradient.dtype != activation.dtype:
            gradient = gradient.to(activation.dtype)
        if moments:
            shape, only_input = activation.shape[-1:], [True, False, False]
            gradient = _through_norm(gradient, activation, shape, *moments, None, None, only_input)[0]
        return _through_relu(gradient, activation, 0, grad_input=gradient)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        if gradient.dtype != torch.float32:
            return torch.bmm(gradient, self._weight_t.bfloat16())
        if self._outputs == 1:
            return gradient * self._weight_t
        if 2 * self._inputs <= self._outputs:
            return torch.bmm(self._weight, gradient.mT).mT
        return torch.bmm(gradient, self._weight_t)

    def accumulate(self, x: Tensor, gradient: Tensor) -> None:
        weight, weight_t, bias = self._gradients
        bias += gradient.sum(1, keepdim=True)
        if x.dtype != torch.float32:
            weight += torch.bmm(x.mT, gradient)
        elif self._outputs < self._inputs:
            weight_t.baddbmm_(gradient.mT, x)
        else:
            weight.baddbmm_(x.mT, gradient)

    @cached_property
    def _gradients(self) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias = (parameter.grad for parameter in self.parameters)
        assert weight is not None and bias is not None, "a network learns only as part of a Group"
        return weight[self._part], weight[self._part].mT, bias[self._part]


class _FusedLayer(_Layer):
    """The same layer, with one fused kernel for each of these methods."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._matmul = cast(ModuleType, fused_kernels.get()).matmul

    def hidden(self, x: Tensor, half: bool) -> Tensor:
        out = x.new_empty(*x.shape[:2], self._outputs)
        return self._matmul(x, self._weight, out, half=half, bias=self._bias, relu=True)

    def output(self, x: Tensor) -> Tensor:
        out = self._weight.new_empty(*x.shape[:2], self._outputs)
        return self._matmul(x, self._weight, out, half=False, bias=self._bias)

    def hidden_gradient(self, gradient: Tensor, activation: Tensor, moments: list[Tensor] | None) -> Tensor:
        if moments:
            return super().hidden_gradient(gradient, activation, moments)
        out, half = torch.empty_like(activation), gradient.dtype != torch.float32
        return self._matmul(gradient, self._weight_t, out, half=half, where_positive=activation)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        out = gradient.new_empty(*gradient.shape[:2], self._inputs)
        return self._matmul(gradient, self._weight_t, out, half=gradient.dtype != torch.float32)

    def accumulate(self, x: Tensor, gradient: Tensor) -> None:
        weight, _, bias = self._gradients
        self._matmul(x.mT, gradient, weight, half=gradient.dtype != torch.float32, column_sums=bias)


def _forward(x: Tensor, layers: list[_Layer], layer_norm: bool, half: bool, tape: list[Any] | None) -> Tensor:
    x = x.bfloat16() if half else x
    for layer in layers[:-1]:
        output = activation = layer.hidden(x, half)
        moments = None
        if layer_norm:  # without a gain or shift: the next layer can express both
            output, *moments = torch.native_layer_norm(activation, activation.shape[-1:], None, None, 1e-5)
        if tape is not None:
            tape.append((x, activation, moments))
        x = output.bfloat16() if half else output
    if half and not isinstance(layers[-1], _FusedLayer):  # the kernel widens as it reads
        x = x.float()  # bf16 keeps 8 bits, too few for a value or an action
    if tape is not None:
        tape.append((x, None, None))
    if half:
        with torch.autocast(x.device.type, enabled=False):
            return layers[-1].output(x)
    return layers[-1].output(x)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, _anchor: Tensor, layers: list[_Layer], layer_norm: bool, half: bool
    ) -> Tensor:
        ctx.layers, ctx.tape = layers, []
        return _forward(x, layers, layer_norm, half, ctx.tape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for_input, for_weights = ctx.needs_input_grad[:2]
        for index in reversed(range(len(ctx.layers))):
            layer = ctx.layers[index]
            if for_weights:
                layer.accumulate(ctx.tape[index][0], gradient)
            if index:
                gradient = layer.hidden_gradient(gradient, *ctx.tape[index - 1][1:])
        return layer.input_gradient(gradient).float() if for_input else None, None, None, None, None
