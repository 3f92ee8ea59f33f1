"""Immutable Parquet shards, and named, versioned datasets over them. docs/how-to/lake.md gives the format."""

from .dataset import Appended, Dataset, Episode
from .lake import Lake

__all__ = ["Appended", "Dataset", "Episode", "Lake"]
