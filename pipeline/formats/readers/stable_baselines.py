"""Stable Baselines' expert npz: flat arrays with the first row of each episode marked."""

from ..base import Source
from ..containers.npy import npz_names
from .arrays import read_file

__all__ = ["detect", "read_file"]


def detect(source: Source) -> bool:
    return npz_names(source) >= {"obs", "episode_starts"}
