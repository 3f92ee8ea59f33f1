"""What the runner needs to know of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ..core.cache import recipe_digest
from ..core.code import code_digest
from ..core.settings import Settings

if TYPE_CHECKING:
    from ..tracking.runs import Run

Result = TypeVar("Result", bound=Settings)
Job = Callable[[], Any]


class Stage(ABC, Generic[Result]):
    """One call of a stage. Building it pins and checks its inputs, and `run_stages` does the rest."""

    kind: ClassVar[str]
    result_type: type[Result]
    skippable: ClassVar[bool] = True  # false where the key cannot tell that nothing has changed

    name: str
    config: Settings

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def run_name(self) -> str:
        """Return what MLflow calls the stage's run."""
        return str(self)

    def datasets(self) -> Sequence[str]:
        """Return the `name@version` of each dataset that the stage reads."""
        return ()

    def inputs(self) -> dict[str, Any]:
        """Return whatever else decides the result, besides config and code."""
        return {}

    def code(self) -> Sequence[object]:
        """Return the user's code that the stage runs, besides the `module:Name` strings of its config."""
        return ()

    def key(self) -> str:
        """Hash all that decides the result."""
        config = self.config.model_dump(mode="json")
        recipe = [self.kind, self.name, config, list(self.datasets()), self.inputs()]
        return recipe_digest([*recipe, code_digest(config, self.code())])[:32]

    def output(self, key: str) -> Path | None:
        """Return the folder that the stage publishes, if any."""
        return None

    def most_workers(self, workers: int) -> int:
        """Return how many of the `workers` on offer should run this stage's jobs at once."""
        return workers

    def forget(self) -> None:
        """Drop whatever earlier calls kept for reuse. The runner asks this before a forced call."""

    def jobs(self, pending: Path, draft: Path) -> Sequence[Job]:
        """Return the work that may run in other processes.

        What it leaves in `pending` survives an interruption. `draft` starts empty and becomes the output.
        """
        return ()

    @abstractmethod
    def finish(self, done: list[Any], draft: Path, run: "Run") -> Result:
        """Turn what the jobs returned into the result, and complete `draft`."""

    def failure(self, result: Result) -> Exception | None:
        """Return the error, if a result holds one that marks this stage as failed and stops no other."""
        return None


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    stage: str
    key: str
    result: Result
    run_id: str
    seconds: float
    skipped: bool

    def record(self) -> dict[str, Any]:
        """Return the row that a flow shows for this call."""
        seconds = round(self.seconds, 1)
        return {"stage": self.stage, "skipped": self.skipped, "seconds": seconds, "run_id": self.run_id}
