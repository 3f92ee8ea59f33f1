"""Where and how the arithmetic runs. Every choice follows a fixed rule, never a timing."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Self

import torch

from ..core.errors import ConfigError, ReplaylakeError
from ..core.parallel import allotment, current_cluster
from .config import EngineConfig
from .kernels import cpu, fused_kernels, load_kernels

# Below these widths, casts and thread hand-offs cost more than the matmuls that they speed up.
WIDE_FOR_CPU = 192
WIDE_FOR_GPU = 1024
# Below this one, our own kernels in single precision are faster than torch's in bf16, unless those use AMX.
WIDE_FOR_KERNELS = 512


@dataclass(frozen=True)
class Runtime:
    """The device, precision and number of threads with which a fit runs."""

    device: torch.device
    precision: str
    threads: int

    @classmethod
    def choose(cls, config: EngineConfig, width: int) -> Self:
        """Resolve the settings that are `auto`, for networks whose widest matmul has this `width`."""
        device = choose_device(config.device)
        if device.type != "cuda" and (config.cuda_graph is True or config.precision == "tf32"):
            setting = "cuda_graph" if config.cuda_graph is True else "precision=tf32"
            raise ConfigError(f"{setting} needs a CUDA device, but this run is on {device}.")
        precision = _precision_for(device, width) if config.precision == "auto" else config.precision
        threads = config.threads
        if threads == "auto":
            threads = torch.get_num_threads() if width >= WIDE_FOR_CPU else 1
        return cls(device, precision, threads)

    def record(self) -> dict[str, str | int]:
        return {"device": str(self.device), "precision": self.precision, "threads": self.threads}

    def arithmetic(self) -> list[str]:
        """Return what a stored result depends on: the type of device, and the precision."""
        return [self.device.type, self.precision]

    def autocast(self) -> torch.autocast:
        enabled = self.precision == "bf16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def fork_rng(self) -> AbstractContextManager[None]:
        """Return a context that leaves torch's global random state as it found it."""
        if self.device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.device], device_type=self.device.type)

    def seed_dropout(self, seed: int) -> None:
        """Seed torch's own generator. Dropout draws from it, so models with dropout train one seed a pack."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    @contextmanager
    def active(self, compiled: bool = False) -> Iterator[None]:
        """Apply the thread count, the precision and the kernels, and put torch's state back afterwards."""
        _keep_freed_memory()
        threads, token = torch.get_num_threads(), fused_kernels.set(self._kernels() if compiled else None)
        torch.set_num_threads(self.threads)
        try:
            with self.fork_rng(), self._on_gpu() if self.device.type == "cuda" else nullcontext():
                yield
        finally:
            torch.set_num_threads(threads)
            fused_kernels.reset(token)

    def _kernels(self) -> ModuleType | None:
        if self.device.type == "cuda":
            suitable = self.precision != "fp32" and has_bf16(self.device) and bool(find_spec("triton"))
        else:
            suitable = self.device.type == "cpu" and self.precision == "fp32" and cpu.is_supported()
        return load_kernels(self.device) if suitable else None

    @contextmanager
    def _on_gpu(self) -> Iterator[None]:
        matmul, cudnn, fast = torch.backends.cuda.matmul, torch.backends.cudnn, self.precision != "fp32"
        before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic
        # cuDNN's default backward passes add in any order, and a resumed run would not be exact.
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic = fast, fast, True
        try:
            with torch.cuda.device(self.device):
                yield
        finally:
            matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic = before

    def synchronise(self) -> None:
        torch.get_device_module(self.device).synchronize()


@dataclass(frozen=True)
class Hardware:
    """What a training is planned on."""

    arithmetic: list[str]
    gpus: int  # how many packs can train at once on GPUs, or 0 on CPUs

    @classmethod
    def here(cls, config: EngineConfig, width: int) -> Self:
        """Describe this machine."""
        runtime = Runtime.choose(config, width)
        gpus = 1 if ":" in config.device else torch.cuda.device_count()
        return cls(runtime.arithmetic(), gpus if runtime.device.type == "cuda" else 0)

    @classmethod
    def of_workers(cls, config: EngineConfig, width: int) -> Self:
        """Describe the cluster's nodes, or else this machine."""
        if not (cluster := current_cluster()):
            return cls.here(config, width)
        node = cluster.ask(cls.here, config, width)
        return cls(node.arithmetic, node.gpus and cluster.gpu_slots())


class OutOfDeviceMemory(ReplaylakeError):
    """A GPU has too little memory for a fit."""


@contextmanager
def explaining_device_memory() -> Iterator[None]:
    """Turn torch's error for a full GPU into one that says what to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfDeviceMemory(
            "The GPU ran out of memory. Lower batch_size or the network's size, or lower data_budget so that "
            "the data stays on the host."
        ) from error


def choose_device(name: str) -> torch.device:
    """Return the device of this name, or refuse one that the machine does not have."""
    if name == "auto" and allotment().has_gpu and not torch.cuda.is_available():
        raise ConfigError(
            f"The node {platform.node()} has a GPU, but its torch cannot use it. Install a CUDA build of "
            "torch there, or set ray.gpus to 0 to train on CPUs."
        )
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and (index := allotment().index % max(1, torch.cuda.device_count())):
        name = f"cuda:{index}"
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("device is 'mps', but torch sees no Apple GPU. Use device=auto or device=cpu.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"device is {name!r}, but torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use device=auto or device=cpu, or install a CUDA build of torch on a machine with a GPU."
        )
    return device


def budget_on_device(config: EngineConfig) -> int:
    """Return how many bytes of data may be held in the memory of the device that trains.

    Unless the user has set it, a GPU allows half its free memory, or a third of the host's if that is less.
    """
    if "data_budget" in config.model_fields_set or (device := choose_device(config.device)).type != "cuda":
        return config.data_budget
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(torch.cuda.mem_get_info(device)[0] // 2, host // 3)  # data passes through the host twice


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 natively. Emulation is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _precision_for(device: torch.device, width: int) -> str:
    if not has_bf16(device):  # the cards that lack it also lack TF32
        return "fp32"
    if device.type == "cuda":
        return "bf16" if width >= WIDE_FOR_GPU else "tf32"
    kernels_win = cpu.is_supported() and not torch.cpu._is_amx_tile_supported()
    return "bf16" if width >= (WIDE_FOR_KERNELS if kernels_win else WIDE_FOR_CPU) else "fp32"


@cache
def _keep_freed_memory() -> None:
    """glibc gives large freed blocks back, so each update would page its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 256 * 2**20)
