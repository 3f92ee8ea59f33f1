"""Fused kernels for the two costs of an update: an MLP's layers, and the optimiser's step.

`gpu` (Triton) and `cpu` (C) have the same two functions. `matmul` writes a batched product to `out`. A
forward pass adds `bias` and applies `relu`. A backward pass keeps only the entries at which `where_positive`,
laid out like `out`, is above 0. Given `column_sums`, the product is added to `out` and the sums of `right`'s
columns to it, which are the gradients of a layer's weight and bias. `adamw` takes step number `count`, at
`rate` times `factor`, and clears the gradient.
"""

import warnings
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

# One of the two modules, while a fit that uses it is running.
fused_kernels: ContextVar[ModuleType | None] = ContextVar("fused_kernels", default=None)


@cache
def load_kernels(device: torch.device) -> ModuleType | None:
    """Return the kernels for a device, or None where they cannot run. Both kinds need a C compiler."""
    try:
        kernels = import_module(".gpu" if device.type == "cuda" else ".cpu", __name__)
        left, right, out = torch.ones(3, 1, 16, 16, device=device)
        kernels.matmul(left, right, out, half=False)
    except Exception as error:
        warnings.warn(f"Training is slower, because its kernels did not compile: {error}", stacklevel=2)
        return None
    return kernels
