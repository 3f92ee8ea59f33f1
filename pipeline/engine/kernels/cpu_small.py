"""Stand-ins for torch's small operations in a replay, where setting one up costs more than its arithmetic.

Each gives the very bits that torch does, so there is no sum or transcendental function among them.
"""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..cpu_graph import Call
from .cpu import library

_OPERATIONS = ("add", "sub", "mul", "div", "minimum", "maximum", "copy")  # in the order of C's enum
_LARGEST = 32_768  # above this many numbers, torch shares the work among threads

_Formula = tuple[str, Tensor, Tensor | float, Tensor]  # the operation, its two operands and its result


def stand_in(operation: OpOverload, args: Any, kwargs: dict[str, Any], result: Any) -> Call | None:
    """Return a quicker call that has the same effect, if there is one."""
    name = operation.overloadpacket.__name__
    out = args[0] if result is None else result
    if kwargs.keys() - {"memory_format"} or not _is_single(out) or not out.numel():
        return None
    if name == "embedding" and args[1].dtype == torch.int64:
        return _bind_gather(args[0], args[1], out)
    calls = [_bind_elementwise(*formula) for formula in _formulas(name.rstrip("_"), args, out)]
    if not calls or None in calls:
        return None
    return calls[0] if len(calls) == 1 else partial(_call_each, calls)


def _formulas(name: str, args: Any, out: Tensor) -> list[_Formula]:
    match name, args:
        case "add" | "sub" | "mul" | "div", (left, right):
            return [(name, left, right, out)]
        case "neg", (values,):
            return [("mul", values, -1.0, out)]
        case "pow", (Tensor() as values, int() | float() as power) if power in (1, 2):
            return [("mul" if power == 2 else "copy", values, values, out)]
        case "clamp", (values, int() | float() as low, int() | float() as high):
            return [("maximum", values, low, out), ("minimum", out, high, out)]
        case "clamp", (values, None, int() | float() as high):
            return [("minimum", values, high, out)]
        case "amin", (values, [axis]) if values.shape[axis] == 2:
            return [("minimum", values.select(axis, 0), values.select(axis, 1), out)]
        case "clone", (values,):
            return [("copy", values, values, out)]
        case "cat", (parts, axis) if all(part.dim() == out.dim() for part in parts):
            places = out.split([part.shape[axis] for part in parts], axis)
            return [("copy", part, part, place) for part, place in zip(parts, places, strict=True)]
    return []


def _bind_elementwise(name: str, left: Tensor, right: Tensor | float, out: Tensor) -> Call | None:
    right = right if isinstance(right, Tensor) else torch.tensor(float(right))
    if not (_is_single(left) and _is_single(right)) or out.numel() > _LARGEST:
        return None
    tensors = [each.expand(out.shape) for each in (left, right, out)]
    axes = _merged_axes(tensors)
    if len(axes) > 3:
        return None
    sizes, *strides = zip(*[(1, 0, 0, 0)] * (3 - len(axes)), *axes, strict=True)
    fields = [field for each, its in zip(tensors, strides, strict=True) for field in (each.data_ptr(), *its)]
    fields += (*sizes, _OPERATIONS.index(name))
    described = (ctypes.c_int64 * len(fields))(*fields)  # C's Elementwise
    vars(described)["tensors"] = tensors  # which must outlive their addresses
    return partial(library().elementwise, described)


def _merged_axes(tensors: Sequence[Tensor]) -> list[tuple[int, ...]]:
    """Return each axis as its size and each tensor's stride, with axes joined where all run straight on."""
    axes: list[tuple[int, ...]] = []
    for size, *strides in zip(tensors[0].shape, *(each.stride() for each in tensors), strict=True):
        if axes and axes[-1][1:] == tuple(size * stride for stride in strides):
            size *= axes.pop()[0]
        if size != 1:
            axes.append((size, *strides))
    return axes


def _bind_gather(table: Tensor, rows: Tensor, out: Tensor) -> Call | None:
    if not all(each.is_contiguous() for each in (table, rows, out)):
        return None
    addresses = (ctypes.c_void_p(each.data_ptr()) for each in (table, rows, out))
    gather = partial(library().gather, *addresses, *map(ctypes.c_int64, (*table.shape, rows.numel())))

    def checked() -> None:
        if gather():
            raise IndexError(f"A row is outside a table of {len(table)}.")

    return checked


def _is_single(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float32


def _call_each(calls: Sequence[Any]) -> None:
    for call in calls:
        call()
