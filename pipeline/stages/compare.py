"""The stage that writes a comparison's report, and records its figures in one MLflow run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.settings import Settings
from ..report.ranking import Comparison
from ..report.results_page import write_report
from ..runner.stage import Stage

if TYPE_CHECKING:
    from ..tracking.runs import Run


class Written(Settings):
    files: list[str]


@dataclass(kw_only=True)
class ReportComparison(Stage[Written]):
    kind = "compare"
    result_type = Written

    name: str
    config: Settings
    comparison: Comparison
    folder: Path

    def inputs(self) -> dict[str, Any]:
        return {"folder": str(self.folder)}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Written:
        files = write_report(self.comparison, self.folder)
        overall = {
            f"{each.method}/{name}": value.mean
            for each in self.comparison.overall
            for name, value in each.values.items()
        }
        cells = {
            f"{ranking.sequence}/{standing.entry.method}/{name}": standing.value(name).mean
            for ranking in self.comparison.rankings
            for standing in ranking.standings
            for name in (ranking.score_name, "retention", "probability_of_improvement")
        }
        run.log_metrics(overall | cells)
        for file in files:
            run.log_file(file)
        return Written(files=list(map(str, files)))
