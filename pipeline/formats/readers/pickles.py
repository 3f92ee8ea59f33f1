"""Pickled arrays in any layout, such as Decision Transformer's list of episodes or a deque of steps."""

from ..containers.pickles import is_pickle as detect
from .arrays import read_file

__all__ = ["detect", "read_file"]
