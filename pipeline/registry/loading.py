"""From what a user calls a policy to the policy."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.arguments import checked
from ..project import Project

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.store import TrackingStore


@checked
def load_policy(source: str | os.PathLike[str], *, trust: Sequence[str] = ()) -> "Policy":
    """Load a policy from its folder, or from a `models:/NAME@ALIAS` or `models:/NAME/VERSION` URI.

    Only safetensors and JSON are read, so no stored code runs. A folder needs no MLflow. A policy with your
    own encoder imports its module, and only if that is among those that you `trust`.
    """
    from ..core.trust import trusting

    with trusting([trust] if isinstance(trust, str) else trust):
        return open_policy(Project.current(), os.fspath(source))


def open_policy(project: Project, source: str) -> "Policy":
    from ..policy import Policy

    if not source.startswith("models:"):
        return Policy.load(Path(source))
    from ..tracking.registry import downloaded_policy

    with reading(project) as store, downloaded_policy(store, source) as folder:
        return Policy.load(folder)


@contextmanager
def reading(project: Project) -> Iterator["TrackingStore"]:
    """The registry's store. If it stops answering meanwhile, that is an error a user can act on."""
    from ..tracking.store import explaining_outages

    with explaining_outages():
        yield project.tracking()
