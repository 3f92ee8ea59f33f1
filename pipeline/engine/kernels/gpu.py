"""The kernels for a GPU, in Triton, which comes with CUDA builds of torch.

At the sizes of offline RL an update is bound by memory traffic, so each does in one pass what takes torch
several.
"""

import triton
import triton.language as tl
from torch import Tensor

DEVICE = "cuda"

_FULL_GRID = 128  # about one program for each multiprocessor of a large card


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
    """Write the batched product to `out`, multiplying in bf16 if `half` and else in TF32."""
    (members, rows, inner), columns = left.shape, right.shape[2]
    down, across, deep, warps, stages = _tile(members, rows, columns, inner)
    vector = bias if column_sums is None else column_sums
    _matmul[triton.cdiv(rows, down) * triton.cdiv(columns, across), members](
        left, right, out, bias, where_positive, column_sums, rows, columns, inner,
        left.stride(), right.stride(), out.stride(), 0 if vector is None else vector.stride(0),
        half, relu, down, across, deep, num_warps=warps, num_stages=stages,
    )  # fmt: skip
    return out


def _tile(members: int, rows: int, columns: int, inner: int) -> tuple[int, int, int, int, int]:
    """Choose a tile's three sides, its warps and its pipeline stages, by rule and never by timing."""
    down, across, deep = (max(16, triton.next_power_of_2(size)) for size in (rows, columns, inner))
    down, across, deep = min(down, 64), min(across, 128), min(deep, 32)
    while across > 32 and members * triton.cdiv(rows, down) * triton.cdiv(columns, across) < _FULL_GRID:
        across //= 2
    return down, across, deep, 4, 3


@triton.jit
def _matmul(  # type: ignore[no-untyped-def]
    left, right, out, bias, where_positive, column_sums, rows, columns, inner,
    left_strides, right_strides, out_strides, vector_stride,
    HALF: tl.constexpr, RELU: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr, DEEP: tl.constexpr,
):  # fmt: skip
    member, tiles_across = tl.program_id(1).to(tl.int64), tl.cdiv(columns, ACROSS)
    tile_row = tl.program_id(0) // tiles_across
    i = (tile_row * DOWN + tl.arange(0, DOWN))[:, None]
    j = (tl.program_id(0) % tiles_across * ACROSS + tl.arange(0, ACROSS))[None, :]
    k = tl.arange(0, DEEP)
    left += member * left_strides[0] + i * left_strides[1] + k[None, :] * left_strides[2]
    right += member * right_strides[0] + k[:, None] * right_strides[1] + j * right_strides[2]
    product, sums = tl.zeros((DOWN, ACROSS), tl.float32), tl.zeros((DEEP, ACROSS), tl.float32)
    operand: tl.constexpr = tl.bfloat16 if HALF else tl.float32
    for start in range(0, inner, DEEP):
        a = tl.load(left, (i < rows) & (k[None, :] < inner - start), 0.0)
        b = tl.load(right, (j < columns) & (k[:, None] < inner - start), 0.0)
        product = tl.dot(a.to(operand), b.to(operand), product, input_precision="tf32")
        if column_sums is not None:
            sums += b
        left += DEEP * left_strides[2]
        right += DEEP * right_strides[1]
    at, inside = member * out_strides[0] + i * out_strides[1] + j * out_strides[2], (i < rows) & (j < columns)
    if bias is not None:
        product += tl.load(bias + member * vector_stride + j, j < columns)
    if RELU:
        product = tl.where(product < 0, 0.0, product)  # unlike a maximum, this lets a NaN through
    if where_positive is not None:
        product = tl.where(tl.load(where_positive + at, inside) > 0, product, 0.0)
    if column_sums is not None:
        product += tl.load(out + at, inside)
        totals, first = column_sums + member * vector_stride + j, (j < columns) & (tile_row == 0)
        tl.store(totals, tl.load(totals, first) + tl.sum(sums, 0, keep_dims=True), first)
    tl.store(out + at, product, inside)


def adamw(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor,
    rate: float, factor: Tensor | None, weight_decay: float,
) -> None:  # fmt: skip
    """Take AdamW's step, and clear the gradient."""
    size, block = weights.numel(), 1024
    _adamw[(triton.cdiv(size, block),)](
        weights, gradient, mean, square, count, rate, factor, weight_decay, size, block
    )


@triton.jit
def _adamw(  # type: ignore[no-untyped-def]
    weights, gradient, mean, square, count, rate, factor, weight_decay, size, BLOCK: tl.constexpr
):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, step = at < size, tl.load(count)
    if factor is not None:
        rate *= tl.load(factor)
    g = tl.load(gradient + at, inside)
    m = 0.9 * tl.load(mean + at, inside) + 0.1 * g
    v = 0.999 * tl.load(square + at, inside) + 0.001 * g * g
    # The exponents' factors are the logarithms of the two betas.
    unbiased_m, unbiased_v = m / (1 - tl.exp(-0.105360516 * step)), v / (1 - tl.exp(-0.00100050033 * step))
    decayed = tl.load(weights + at, inside) * (1 - rate * weight_decay)
    tl.store(weights + at, decayed - rate * unbiased_m / (tl.sqrt(unbiased_v) + 1e-8), inside)
    tl.store(mean + at, m, inside)
    tl.store(square + at, v, inside)
    tl.store(gradient + at, 0.0, inside)
