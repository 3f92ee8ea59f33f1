"""Seeds that train side by side along the leading axis S of every tensor."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Pack:
    seeds: tuple[int, ...]
    device: torch.device
    task: int = 0

    def __len__(self) -> int:
        return len(self.seeds)

    def streams(self, purpose: str, block: int = 0) -> list[np.random.Generator]:
        """Return one generator per seed, which depends neither on the pack nor on earlier draws."""
        key = (self.task, zlib.crc32(purpose.encode()), block)
        return [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)) for seed in self.seeds]
