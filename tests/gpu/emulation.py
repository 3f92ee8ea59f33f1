"""An emulated CUDA device for machines without one. Values are real, so whole jobs run.

A tensor is on the GPU when its storage carries a mark. Mixing devices and `.numpy()` raise as CUDA does.
`torch.cuda.graph` records the kernels and replays them on the same memory, without running Python again.
It refuses what a capture refuses: host reads, copies from the host and shapes that depend on data.
Triton's kernels do not run here, and TF32 is plain single precision.
"""

import contextlib
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from replaylake.engine import runtime

CUDA = torch.device("cuda", 0)
capturing = False
ANY_DEVICE = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as", "is_set_to"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
SYNCING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "bincount", "equal"}


def _listed(macro):
    """CUDA's autocast tables, which differ from the CPU's, from the header that torch ships."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    return set(re.findall(r"_\((\w+)", header.split(f"#define {macro}(_)")[1].split("\n\n")[0]))


TO_HALF = _listed("AT_FORALL_LOWER_PRECISION_FP")
TO_FULL = (
    _listed("AT_FORALL_FP32") | _listed("AT_FORALL_FP32_SET_OPT_DTYPE") | {"norm", "cross_entropy", "square"}
)
TO_FULL -= {"native_layer_norm"}  # CUDA's backward takes fp32 moments with bf16 inputs; the CPU's cannot
TO_WIDEST = _listed("AT_FORALL_PROMOTE")
autocasting = False


@contextlib.contextmanager
def autocast(device_type, dtype=None, enabled=True, cache_enabled=None):
    global autocasting
    before, autocasting = autocasting, enabled if device_type == "cuda" else autocasting
    try:
        yield
    finally:
        autocasting = before


def cast_as_cuda_would(name, args, kwargs):
    name = name.strip("_") if name.startswith("__") else name
    widest = name in TO_WIDEST and any(each.dtype == torch.float32 for each in tensors(args))
    dtype = torch.bfloat16 if name in TO_HALF else torch.float32 if name in TO_FULL or widest else None

    def cast(each):
        return each.to(dtype) if each.dtype in (torch.float32, torch.bfloat16) else each

    return tree_map_only(Tensor, cast, (args, kwargs)) if dtype and "out" not in kwargs else (args, kwargs)


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "_on_gpu", False)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def mark(tree):
    for tensor in tensors(tree):
        tensor.untyped_storage()._on_gpu = True
    return tree


def forbid_in_capture(what):
    if capturing:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")


class Device(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            field = func.__self__.__name__
            if name == "__get__" and on_gpu(args[0]):
                lies = {"device": CUDA, "is_cuda": True, "is_cpu": False}
                return lies[field] if field in lies else mark(func(*args))
            return func(*args)
        if name in ("to", "cpu", "cuda") and isinstance(args[0], Tensor):
            return self.move(name, args[0], args[1:], kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        given = tensors((args, kwargs))
        gpu = any(map(on_gpu, given))
        if gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if gpu and name in READS:
            forbid_in_capture(name)
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = (True, "cpu") if is_cuda(kwargs["device"]) else (False, kwargs["device"])
            if name in ("tensor", "as_tensor"):
                if isinstance(args[0], Tensor):
                    return self.move("cuda" if gpu else "cpu", func(*args, **kwargs), (), {})
                if gpu:
                    forbid_in_capture("a copy from the host")
                    return mark(func(*args, **kwargs).clone())
        elif gpu:
            self.check(name, args, kwargs, given)
            if autocasting:
                args, kwargs = cast_as_cuda_would(name, args, kwargs)
        result = func(*args, **kwargs)
        return mark(result) if gpu and name not in ANY_DEVICE else result

    def check(self, name, args, kwargs, given):
        host = [tensor for tensor in given if not on_gpu(tensor)]
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if not on_gpu(args[0]):
                if any(on_gpu(part) and part.dim() for part in tensors(index)):
                    raise RuntimeError("indices should be either on cpu or on the same device as the tensor")
                forbid_in_capture("a copy to the host")
                return
            advanced = any(isinstance(part, list) or torch.is_tensor(part) for part in index)
            if any(isinstance(part, list) for part in index) or any(each.dim() for each in host):
                forbid_in_capture("an index or value on the host")
            masked = any(part.dtype == torch.bool for part in tensors(index))
            if name == "__setitem__" and advanced and not torch.is_tensor(args[2]) and not masked:
                forbid_in_capture("index_put_ of a Python number copies it from the host")
            host = [each for each in host if advanced and each is args[-1] and name == "__setitem__"]
        elif name in ANY_DEVICE:
            if host and name == "copy_":
                forbid_in_capture("a copy across devices")
            return
        if name == "new_tensor":
            forbid_in_capture("a copy from the host")
        in_place = name.endswith("_") and not name.endswith("__") and any(each is args[0] for each in host)
        if in_place or any(each.dim() for each in host) or kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected all tensors to be on the same device, cuda:0 and cpu, in {name}")

    def move(self, name, tensor, args, kwargs):
        device, dtype, copy = name, None, kwargs.pop("copy", False)
        if name == "to" and args and isinstance(args[0], Tensor):
            device, dtype = "cuda" if on_gpu(args[0]) else "cpu", args[0].dtype
        elif name == "to":
            device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
        if device is not None and torch.device(device).type == "meta":
            return tensor.to("meta", dtype)
        gpu = on_gpu(tensor) if device is None else is_cuda(device)
        if crosses := gpu != on_gpu(tensor):
            forbid_in_capture("a copy across devices")
        moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or crosses)
        return mark(moved) if gpu else moved


def is_cuda(device):
    return torch.device(device).type == "cuda"


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.undo = [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        masked = name in ("index", "index_put_") and any(i.dtype == torch.bool for i in tensors(args[1]))
        if (name in SYNCING or masked) and not self.checks_on_cpu_only(name, args):
            forbid_in_capture(f"{func} waits for the device")
        specs = func._schema.arguments
        for spec, value in [*zip(specs, args, strict=False), *((a, kwargs.get(a.name)) for a in specs)]:
            if spec.alias_info and spec.alias_info.is_write:
                for storage in (each.untyped_storage() for each in tensors(value)):
                    self.undo.setdefault(id(storage), (storage, storage.clone()))
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.kernels.append(
                (func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, tensors(result))))
            )
        return result

    @staticmethod
    def checks_on_cpu_only(name, args):
        """one_hot checks its range on a CPU and not on CUDA; its min and max carry no mark."""
        return name == "_local_scalar_dense" and not on_gpu(args[0])

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for func, args, kwargs, outputs in self.kernels:
                for old, new in zip(outputs, tensors(func(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def capture(graph, **_):
    global capturing
    capturing = True
    try:
        with graph:
            yield
    finally:
        capturing = False
        with torch._C.DisableTorchFunction():
            for storage, before in graph.undo.values():  # a real capture runs nothing
                storage.copy_(before)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


@contextlib.contextmanager
def emulated_cuda():
    import torch._dynamo  # it must see the real torch.cuda when first imported

    def nothing(*_, **__):
        return contextlib.nullcontext()

    def stream(*_):
        return mock.Mock(spec=["wait_stream"])

    fork = torch.random.fork_rng
    with (
        mock.patch.multiple(
            torch.cuda, is_available=lambda: True, device_count=lambda: 1, synchronize=nothing,
            get_device_capability=lambda *_: (9, 0), manual_seed=nothing, manual_seed_all=nothing,
            mem_get_info=lambda *_: (2**30, 2**31), set_sync_debug_mode=nothing, device=nothing,
            stream=nothing, Stream=stream, current_stream=stream, CUDAGraph=Graph, graph=capture,
        ),
        mock.patch.multiple(
            torch, autocast=autocast, Generator=Generator,
            is_autocast_enabled=lambda kind="cuda": autocasting and kind == "cuda",
        ),
        mock.patch.object(torch.random, "fork_rng", lambda *_, **__: fork([])),
        mock.patch.object(runtime, "load_kernels", lambda device: None),
        pytest.MonkeyPatch.context() as patch,
        Device(),
    ):  # fmt: skip
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # the LSTM of a CPU alone
        patch.setattr(torch.backends.cudnn, "enabled", False)  # which a CUDA build of torch would call
        yield
