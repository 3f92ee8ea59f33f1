"""What the runner needs to know of a stage."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ..core.code import code_digest
from ..core.settings import Settings

if TYPE_CHECKING:
    from ..tracking.runs import Run

Result = TypeVar("Result", bound=Settings)
Job = Callable[[], Any]


class Stage(ABC, Generic[Result]):
    """One call of a stage. Building it pins and checks its inputs; `runner.run_stages` does the rest."""

    kind: ClassVar[str]
    result_type: type[Result]
    skippable: ClassVar[bool] = True  # false where the key cannot tell that nothing has changed

    name: str
    config: Settings

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def datasets(self) -> Sequence[str]:
        """The `name@version` of each dataset read."""
        return ()

    def inputs(self) -> dict[str, Any]:
        """Whatever else decides the result, besides config and code."""
        return {}

    def code(self) -> Sequence[object]:
        """Return the user's code that the stage runs, besides the `module:Name` strings of its config."""
        return ()

    def output(self, key: str) -> Path | None:
        """The folder that this stage publishes, if any."""
        return None

    def forget(self) -> None:
        """Before a forced call: drop whatever earlier calls kept for reuse."""

    def jobs(self, pending: Path, draft: Path) -> Sequence[Job]:
        """The work that may run in other processes.

        What it leaves in `pending` survives an interruption. `draft` starts empty and becomes the output.
        """
        return ()

    @abstractmethod
    def finish(self, done: list[Any], draft: Path, run: "Run") -> Result:
        """Turn what the jobs returned into the result, and complete `draft`."""


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    stage: str
    key: str
    result: Result
    run_id: str
    seconds: float
    skipped: bool

    def record(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "skipped": self.skipped,
            "seconds": round(self.seconds, 1),
            "run_id": self.run_id,
        }


def stage_key(stage: Stage[Any], ignored_input: str | None = None) -> str:
    config = stage.config.model_dump(mode="json")
    parts = {
        "stage": [stage.kind, stage.name],
        "config": config,
        "code": code_digest(config, stage.code()),
        "datasets": list(stage.datasets()),
        "inputs": {name: value for name, value in stage.inputs().items() if name != ignored_input},
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
