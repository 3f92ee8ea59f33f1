"""Turns logged trajectories into policies that keep learning without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import aliases  # noqa: F401  (importing it makes the old spellings work)
from .core.errors import ReplaylakeError

if TYPE_CHECKING:
    from .api import compare, continual_train, evaluate, finetune, import_files, pretrain, train, transform
    from .collect.recording import RecordEpisodes, RecordVectorEpisodes
    from .lake import Lake
    from .registry.loading import load_policy

__all__ = [
    "Lake",
    "RecordEpisodes",
    "RecordVectorEpisodes",
    "ReplaylakeError",
    "compare",
    "continual_train",
    "evaluate",
    "finetune",
    "import_files",
    "load_policy",
    "pretrain",
    "train",
    "transform",
]

# Imported on first use: a robot that loads a policy needs no lake, and a lake's reader no torch.
_HOMES = {
    "Lake": "lake",
    "RecordEpisodes": "collect.recording",
    "RecordVectorEpisodes": "collect.recording",
    "compare": "api",
    "continual_train": "api",
    "pretrain": "api",
    "evaluate": "api",
    "finetune": "api",
    "import_files": "api",
    "load_policy": "registry.loading",
    "train": "api",
    "transform": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
