"""The report stage: one page and its tables for the methods of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core.files import folder_digest
from ..core.settings import Settings
from ..evaluation.results import Evaluation, Training
from ..evaluation.summary import Summary
from ..project import Project
from ..runner.stage import Stage

if TYPE_CHECKING:
    from ..tracking.runs import Run

REPORT_FILE = "index.html"


@dataclass(frozen=True)
class MethodFolders:
    """Where a method's training and its evaluation lie."""

    trained: Path
    evaluated: Path

    @classmethod
    def of(cls, project: Project, trained: Path) -> Self:
        """Locate a result of `train` or `continual`, which is evaluated only on its way to the registry."""
        Training.load(trained)  # refuses any other folder before all of it is hashed
        return cls(trained, project.cache / "scores" / folder_digest(trained)[:32])

    def summary(self) -> Summary:
        evaluation = Evaluation.load(self.evaluated) if self.evaluated.exists() else None
        return Summary(Training.load(self.trained), evaluation)


class Nothing(Settings):
    pass


@dataclass(kw_only=True)
class Report(Stage[Nothing]):
    kind = "report"
    result_type = Nothing
    name = ""
    config = Nothing()

    methods: Sequence[MethodFolders]
    folder: Path

    def inputs(self) -> dict[str, Any]:
        return {"methods": [[folder_digest(m.trained), folder_digest(m.evaluated)] for m in self.methods]}

    def output(self, key: str) -> Path:
        return self.folder

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Nothing:
        from ..report.ranking import Comparison
        from ..report.results_page import write_page, write_tables

        comparison = Comparison.of([method.summary() for method in self.methods])
        run.log_file(write_page(comparison, draft / REPORT_FILE))
        write_tables(comparison, draft)
        return Nothing()
