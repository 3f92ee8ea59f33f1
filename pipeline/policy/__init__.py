"""A trained policy: a folder of safetensors and JSON that acts in raw units."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import PID, Limits, Loop

if TYPE_CHECKING:
    from .controllers import pid_policy
    from .policy import Policy

__all__ = ["PID", "Limits", "Loop", "Policy", "pid_policy"]


def __getattr__(name: str) -> Any:
    """Import torch only once a policy is needed, and not for its settings."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".policy" if name == "Policy" else ".controllers", __name__), name)
