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
    """`root` holds the config and the outputs, and `home` the lake and the state.

    They differ only in a DVC experiment that runs in a temporary copy, which DVC deletes afterwards.
    """

    root: Path
    original: Path | None = None  # the project that `root` is a temporary copy of

    @classmethod
    def current(cls) -> Self:
        """Return the project in `$REPLAYLAKE_HOME`, or else in the working directory, which may be empty."""
        original = _original_of_experiment()
        root = Path(os.environ.get("REPLAYLAKE_HOME") or original or ".").expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise ConfigError(f"REPLAYLAKE_HOME names {root}, which is not a folder.")
        return cls(Path.cwd().resolve(), root) if original else cls(root)

    @property
    def home(self) -> Path:
        return self.original or self.root

    @property
    def is_experiment(self) -> bool:
        """Whether this is `dvc exp run --temp` or `--queue`, which must leave the champion alone."""
        return self.original is not None

    @property
    def import_path(self) -> list[str]:
        """The folders in which the user's own modules are looked for."""
        return list(dict.fromkeys(map(str, (self.root, self.home))))

    @property
    def lake(self) -> "Lake":
        """`$REPLAYLAKE_LAKE` (a folder or an object-store URL), or else `datasets/lake`."""
        from .lake import Lake

        location = os.environ.get("REPLAYLAKE_LAKE", "")
        if "://" in location and redact(location) != location:
            raise ConfigError(
                "REPLAYLAKE_LAKE holds a password. Give it in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return Lake(location or self.home / "datasets" / "lake")

    @property
    def state(self) -> Path:
        """MLflow's and Prefect's stores, stage records and unfinished work."""
        return self.home / ".replaylake"

    @property
    def cache(self) -> Path:
        """Whatever can be made again: downloads, decoded datasets, trained behaviours."""
        return self.state / "cache"

    @property
    def results(self) -> ResultCache:
        """The cache of finished results: trained seeds, shared fits, scores and stage records."""
        return ResultCache(self.state / "results")

    def tracking(self) -> "TrackingStore":
        from .tracking.finished import take_saved
        from .tracking.runs import log_finished
        from .tracking.store import TrackingStore

        store = TrackingStore(self.state)
        for finished in take_saved(self.state):
            log_finished(store, finished)
        return store


def _original_of_experiment() -> Path | None:
    """DVC tells an experiment's stages the real repository's root, and runs them in a copy of it."""
    if not (os.environ.get("DVC_EXP_BASELINE_REV") and (real := os.environ.get("DVC_ROOT"))):
        return None
    here = Path.cwd().resolve()
    copy = next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), None)
    return None if copy in (None, Path(real).resolve()) else Path(real) / here.relative_to(copy or here)
