"""Where and how the arithmetic runs. Every choice follows a fixed rule, never a timing."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch

from ..core.errors import ConfigError
from .config import EngineConfig

# Below this width, casts and thread hand-offs cost more than the matmuls that they speed up.
WIDE = 192


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    threads: int

    @classmethod
    def choose(cls, config: EngineConfig, width: int) -> Self:
        """`width` is that of the widest matmul."""
        device = choose_device(config.device)
        if config.cuda_graph and device.type != "cuda":
            raise ConfigError("cuda_graph needs a CUDA device, but this run is on the CPU.")
        precision, threads = config.precision, config.threads
        if precision == "auto":
            precision = "bf16" if width >= WIDE and has_bf16(device) else "fp32"
        if threads == "auto":
            threads = torch.get_num_threads() if width >= WIDE else 1
        return cls(device, precision, threads)

    def record(self) -> dict[str, str | int]:
        return {"device": str(self.device), "precision": self.precision, "threads": self.threads}

    def arithmetic(self) -> list[str]:
        """Return what a stored result depends on: the type of device, and the precision."""
        return [self.device.type, self.precision]

    def autocast(self) -> torch.autocast:
        enabled = self.precision == "bf16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Apply the thread count, and leave torch's global random state as it was found."""
        _keep_freed_memory()
        threads = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            torch.set_num_threads(threads)

    def synchronise(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"device is {name!r}, but torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use device=auto or device=cpu, or install a CUDA build of torch on a machine with a GPU."
        )
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 natively. Emulation is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


@cache
def _keep_freed_memory() -> None:
    """glibc gives large freed blocks back, so each update would page its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 256 * 2**20)
