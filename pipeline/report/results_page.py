"""The one page of results, for `report`, the pipeline and `compare`, and the files beside it."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.files import publishing
from ..evaluation.summary import METRICS, best_method
from . import records, tables, task_charts
from .html import render
from .ranking import Comparison, Ranking
from .ranking_charts import bytes_chart, overall_chart
from .tables import TableCell

if TYPE_CHECKING:
    from ..evaluation.video import Video

PAGE = "index.html"

_HEADLINE = ("held_out_score", *tables.HEADLINE)
_MEANINGS = {name: metric.meaning for name, metric in METRICS.items()} | {
    "held_out_score": "The saved policies' mean score on other episodes. It picks the best method.",
    "retention": "The mean final score over the mean learner score. Its interval pairs them by seed.",
    "gain": "The score less the baseline's, paired by seed.",
    "kept_steps": "The rows of the replay memory after the last task.",
    "estimated_return": "With no simulator: the off-policy estimate on held-out data, averaged over tasks.",
    "probability_of_improvement": "The chance that a run beats one of the baseline on the same sequence.",
}
_OVERALL_MEANINGS = {
    "iqm": "The mean of all runs' final scores, without the lowest and the highest quarter.",
    "optimality_gap": "The mean shortfall of the runs' final scores from 1. Lower is better.",
}


@dataclass(frozen=True)
class Shades:
    """Maps scores to the strength of a colour."""

    low: float = 0.0
    high: float = 1.0

    def style(self, score: float) -> str:
        share = min(max((score - self.low) / (self.high - self.low or 1), 0), 1)
        return f"background:rgb(42 111 219/{0.06 + 0.94 * share**2:.2f}){';color:#fff' * (share > 0.8)}"


def write_report(comparison: Comparison, folder: Path) -> list[Path]:
    """Write the page, the tables and results.json of `compare`. Other files in `folder` are left alone."""
    results = json.dumps(records.as_json(comparison), indent=1) + "\n"
    page = write_page(comparison, folder / PAGE, diagnostics=False)
    return [page, *write_tables(comparison, folder), _write(folder / "results.json", results)]


def write_tables(comparison: Comparison, folder: Path) -> list[Path]:
    """Write the tables as Markdown, LaTeX and CSV."""
    shown = tables.all_tables(comparison)
    texts = {"tables.md": tables.markdown(shown), "tables.tex": tables.latex(shown)}
    texts |= {name: tables.delimited(list(read(comparison))) for name, read in records.CSV_FILES.items()}
    return [_write(folder / name, text) for name, text in texts.items()]


def write_page(
    comparison: Comparison,
    path: Path,
    *,
    diagnostics: bool = True,
    videos: Mapping[str, "Video"] | None = None,
) -> Path:
    """Write the page, which needs no other file. `diagnostics` adds a chart of each method's losses."""
    rankings, baseline = comparison.rankings, comparison.baseline
    used = {name for ranking in rankings for standing in ranking.standings for name in standing.values}
    meanings = {name: meaning for name, meaning in _MEANINGS.items() if name in used}
    meanings |= _OVERALL_MEANINGS if comparison.overall else {}
    sections = [
        {
            "ranking": ranking,
            "table": tables.ranking_table(ranking, _HEADLINE),
            "seeds_table": tables.seeds_table(ranking, baseline),
            "more_tables": tables.metrics_tables(ranking, _HEADLINE),
            "shades": _shades(ranking),
            "bytes_chart": bytes_chart(ranking),
            "forgetting_chart": task_charts.forgetting_chart(ranking, baseline),
            "sequence_chart": task_charts.sequence_chart(ranking, baseline),
            "learning_chart": task_charts.learning_chart(ranking, baseline),
            "states_chart": task_charts.states_chart(ranking),
        }
        for ranking in rankings
    ]
    diagnosed = comparison.summaries if diagnostics else []
    page = render(
        "results.html.jinja",
        comparison=comparison,
        best=best_method([summary for summary in comparison.summaries if summary.held_out_score.by_seed]),
        overall_table=tables.overall_table(comparison),
        overall_chart=overall_chart(comparison),
        overview=_overview(comparison),
        sections=sections,
        videos=[(caption, _data_url(video), video.skipped) for caption, video in (videos or {}).items()],
        diagnostics={summary.name: task_charts.diagnostics_chart(summary.training) for summary in diagnosed},
        problems=[problem for entry in comparison.entries for problem in entry.problems],
        unfinished=sum(len(set(entry.missing) - set(entry.failures)) for entry in comparison.entries),
        meanings={tables.heading(name): meaning for name, meaning in meanings.items()},
    )
    return _write(path, page)


def _data_url(video: "Video") -> str | None:
    if video.path is None:
        return None
    return f"data:video/mp4;base64,{base64.b64encode(video.path.read_bytes()).decode()}"


def _write(path: Path, text: str) -> Path:
    with publishing(path) as draft:
        draft.write_text(text, "utf-8")
    return path


def _overview(comparison: Comparison) -> dict[str, list[tuple[TableCell, str]]]:
    """Per method, its score on each sequence and that score's style."""
    methods = [each.method for each in comparison.overall] + [entry.method for entry in comparison.entries]
    rows = {method: [(TableCell(""), "")] * len(comparison.rankings) for method in methods}
    for column, ranking in enumerate(comparison.rankings):
        shades = _shades(ranking)
        for standing in ranking.standings:
            value = standing.value(ranking.score_name)
            style = "" if value.mean is None else shades.style(value.mean)
            rows[standing.entry.method][column] = (tables.shown(ranking.score_name, value), style)
    return rows


def _shades(ranking: Ranking) -> Shades:
    """Raw returns are shaded between the lowest and the highest of the sequence's score matrices."""
    if ranking.normalised or ranking.training is None:
        return Shades()
    cells = list(product(range(len(ranking.training.tasks)), repeat=2))
    scores = [summary.score(*cell) for summary in ranking.summaries for cell in cells]
    known = [s for s in (*scores, *(each.entry.score.mean for each in ranking.ranked)) if s is not None]
    return Shades(min(known, default=0), max(known, default=1))
