"""Runs of imports and exports. Loading MLflow takes longer than they do, so they wait until it is loaded."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ..core.files import publishing
from ..core.secrets import redact

_FOLDER = "finished-runs"


class FinishedRun(BaseModel):
    format: Literal[1] = 1
    name: str
    tags: dict[str, str]
    params: dict[str, Any]
    dataset: str
    metrics: dict[str, float]
    milliseconds: int = Field(default_factory=lambda: time.time_ns() // 1_000_000)

    def save(self, state: Path) -> None:
        with publishing(state / _FOLDER / f"{time.time_ns()}-{os.getpid()}.json") as draft:
            draft.write_text(redact(self.model_dump_json()), "utf-8")


def uses_own_store() -> bool:
    """Say whether runs go to the project's own database, which only its commands write to."""
    return not (os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_EXPERIMENT_NAME"))


def take_saved(state: Path) -> Iterator[FinishedRun]:
    """Yield the saved runs, oldest first. Of two commands, the one that removes a file has its run."""
    for path in sorted((state / _FOLDER).glob("[!.]*.json")) if uses_own_store() else ():
        with suppress(OSError, ValidationError):
            content = path.read_bytes()
            path.unlink()
            yield FinishedRun.model_validate_json(content)
