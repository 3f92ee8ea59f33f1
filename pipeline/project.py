"""The project folder: where the lake, the outputs and the tools' state live."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from .core.cache import ResultCache
from .core.errors import ConfigError
from .core.secrets import redact

if TYPE_CHECKING:
    from .lake import Lake
    from .tracking.store import TrackingStore


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def current(cls) -> Self:
        """`$REPLAYLAKE_HOME`, or else the working directory. An empty folder serves."""
        root = Path(os.environ.get("REPLAYLAKE_HOME") or ".").expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise ConfigError(f"REPLAYLAKE_HOME names {root}, which is not a folder.")
        return cls(root)

    @property
    def lake(self) -> "Lake":
        """`$REPLAYLAKE_LAKE` (a folder or an object-store URL), or else `datasets/lake`."""
        from .lake import Lake

        location = os.environ.get("REPLAYLAKE_LAKE", "")
        if "://" in location and redact(location) != location:
            raise ConfigError(
                "REPLAYLAKE_LAKE holds a password. Give it in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return Lake(location or self.root / "datasets" / "lake")

    @property
    def state(self) -> Path:
        """MLflow's and Prefect's stores, stage records and unfinished work."""
        return self.root / ".replaylake"

    @property
    def cache(self) -> Path:
        """Whatever can be made again: downloads, decoded datasets, trained behaviours."""
        return self.state / "cache"

    @property
    def results(self) -> ResultCache:
        """The cache of finished results: trained seeds, shared fits, scores and stage records."""
        return ResultCache(self.state / "results")

    def tracking(self) -> "TrackingStore":
        from .tracking.store import TrackingStore

        return TrackingStore(self.state)
