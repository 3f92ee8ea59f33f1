"""Immutable Parquet shards, and versioned datasets over them. See docs/reference/lake-format.md."""

from .dataset import Appended, Dataset, Episode
from .lake import Lake

__all__ = ["Appended", "Dataset", "Episode", "Lake"]
