"""The kernels of `cpu.c`, compiled on first use for this processor's vectors and kept in the user's cache."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core.files import publishing
from ..cpu_graph import launch

DEVICE = "cpu"

_SOURCE = Path(__file__).with_suffix(".c")
_FLAGS = "-O2 -ftree-vectorize -fno-math-errno -fno-trapping-math -ffp-contract=fast -fopenmp -shared -fPIC"
_VECTORS = {"AVX2": "-mavx2 -mfma -DLANES=8", "AVX512": "-mavx512f -mfma -DLANES=16"}


def is_supported() -> bool:
    """Tell whether this machine has a C compiler and a processor that the kernels are written for."""
    return torch.backends.cpu.get_cpu_capability() in _VECTORS and bool(shutil.which(_compiler()[0]))


def matmul(
    left: Tensor,
    right: Tensor,
    out: Tensor,
    *,
    half: bool,
    bias: Tensor | None = None,
    relu: bool = False,
    where_positive: Tensor | None = None,
    column_sums: Tensor | None = None,
) -> Tensor:
    """Write the batched product to `out`, in single precision."""
    # C would read past the end of a tensor that torch refuses.
    if left.shape[::2] != right.shape[:2] or left.dtype != torch.float32:
        raise RuntimeError(f"A layer of {list(right.shape)} cannot take {left.dtype} {list(left.shape)}.")
    launch(_bind_matmul, left, right, out, bias, where_positive, column_sums, relu)
    return out


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return the batched product, plus a `bias` of `[members, 1, columns]`, for autograd to differentiate."""
    return _Product.apply(left, right, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        return matmul(left, right, left.new_empty(*left.shape[:2], right.shape[2]), half=False, bias=bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), (for_left, for_right, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        of_right = None
        if for_right:  # in the layout that `right` has
            of_right = product(gradient.mT, left).mT if right.stride(1) == 1 else product(left.mT, gradient)
        of_left = product(gradient, right.mT) if for_left else None
        return of_left, of_right, gradient.sum(1, keepdim=True) if for_bias else None


def adamw(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor,
    rate: float, factor: Tensor | None, weight_decay: float,
) -> None:  # fmt: skip
    """Take AdamW's step, and clear the gradient."""
    factor = None if factor is None else factor.float()
    launch(_bind_adamw, weights, gradient, mean, square, count, factor, rate, weight_decay)


def _bind_matmul(
    left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None, where_positive: Tensor | None,
    column_sums: Tensor | None, relu: bool,
) -> Callable[[], None]:  # fmt: skip
    fields: list[int] = []  # of C's Product
    for matrix in (left, right, out, bias, where_positive, column_sums):
        fields += (0, 0, 0, 0) if matrix is None else (matrix.data_ptr(), *matrix.stride())
    fields += (*out.shape, left.shape[2], relu, torch.get_num_threads())
    return partial(library().matmul, (ctypes.c_int64 * len(fields))(*fields))


def _bind_adamw(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor, factor: Tensor | None,
    rate: float, weight_decay: float,
) -> Callable[[], None]:  # fmt: skip
    tensors = weights, gradient, mean, square, count, factor
    return partial(
        library().adamw,
        *(ctypes.c_void_p(None if each is None else each.data_ptr()) for each in tensors),
        *map(ctypes.c_double, (rate, weight_decay)),
        *map(ctypes.c_int64, (weights.numel(), torch.get_num_threads())),
    )


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


@cache
def library() -> ctypes.CDLL:
    command = [*_compiler(), *_FLAGS.split(), *_VECTORS[torch.backends.cpu.get_cpu_capability()].split()]
    key = hashlib.sha256(shlex.join(command).encode() + _SOURCE.read_bytes()).hexdigest()[:16]
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replaylake" / f"{key}.so"
    if not path.exists():
        with publishing(path) as draft:
            done = subprocess.run([*command, _SOURCE, "-o", draft, "-lm"], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr.strip().partition("\n")[0])
    return ctypes.CDLL(str(path))
