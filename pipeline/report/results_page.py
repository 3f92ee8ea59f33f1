"""The page of a comparison."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import ConfigError
from ..core.files import publishing
from ..evaluation.results import Training
from ..evaluation.summary import METRICS, Summary, best_method
from . import records
from .html import render
from .ranking import Comparison, Entry, Ranking, SeedResult
from .ranking_charts import bytes_chart, diagnostics_chart, forgetting_chart, overall_chart
from .tables import (
    TableCell,
    all_tables,
    delimited,
    heading,
    latex,
    markdown,
    metrics_tables,
    overall_table,
    ranking_table,
    shown,
)
from .task_charts import course_chart, learning_chart, states_chart

_MEANINGS = {name: metric.meaning for name, metric in METRICS.items()} | {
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


def comparison_page(comparison: Comparison) -> str:
    rankings, baseline = comparison.rankings, comparison.baseline
    used = {name for ranking in rankings for standing in ranking.standings for name in standing.values}
    meanings = {name: meaning for name, meaning in _MEANINGS.items() if name in used}
    meanings |= _OVERALL_MEANINGS if comparison.overall else {}
    sections = [
        {
            "ranking": ranking,
            "table": ranking_table(ranking),
            "more_tables": metrics_tables(ranking),
            "shades": _shades(ranking),
            "bytes_chart": bytes_chart(ranking),
            "course_chart": course_chart(ranking, baseline),
            "learning_chart": learning_chart(ranking, baseline),
            "states_chart": states_chart(ranking),
        }
        for ranking in rankings
    ]
    return render(
        "comparison.html.jinja",
        comparison=comparison,
        overall_table=overall_table(comparison),
        overall_chart=overall_chart(comparison),
        overview=_overview(comparison),
        sections=sections,
        problems=[problem for entry in comparison.entries for problem in entry.problems],
        unfinished=sum(len(set(entry.missing) - set(entry.failures)) for entry in comparison.entries),
        meanings={heading(name): meaning for name, meaning in meanings.items()},
    )


def _overview(comparison: Comparison) -> dict[str, list[tuple[TableCell, str]]]:
    """Per method, its score on each sequence and that score's style."""
    methods = [each.method for each in comparison.overall] + [entry.method for entry in comparison.entries]
    rows = {method: [(TableCell(""), "")] * len(comparison.rankings) for method in methods}
    for column, ranking in enumerate(comparison.rankings):
        shades = _shades(ranking)
        for standing in ranking.standings:
            value = standing.value(ranking.score_name)
            style = "" if value.mean is None else shades.style(value.mean)
            rows[standing.entry.method][column] = (shown(ranking.score_name, value), style)
    return rows


def _shades(ranking: Ranking) -> Shades:
    means = [mean for standing in ranking.ranked if (mean := standing.entry.score.mean) is not None]
    return Shades() if ranking.normalised or not means else Shades(min(means), max(means))


PAGE = "index.html"


def write_report(comparison: Comparison, folder: Path) -> list[Path]:
    """Other files in `folder` are left alone."""
    results = json.dumps(records.as_json(comparison), indent=1) + "\n"
    return _write({PAGE: comparison_page(comparison), **_tables(comparison), "results.json": results}, folder)


def write_tables(comparison: Comparison, folder: Path) -> list[Path]:
    return _write(_tables(comparison), folder)


def _tables(comparison: Comparison) -> dict[str, str]:
    tables = all_tables(comparison)
    return {
        "tables.md": markdown(tables),
        "tables.tex": latex(tables),
        "overall.csv": delimited(list(records.overall_records(comparison))),
        "cells.csv": delimited(list(records.cell_records(comparison))),
        "seeds.csv": delimited(list(records.seed_records(comparison))),
        "scores.csv": delimited(list(records.score_records(comparison))),
    }


def _write(texts: dict[str, str], folder: Path) -> list[Path]:
    for name, text in texts.items():
        with publishing(folder / name) as draft:
            draft.write_text(text, "utf-8")
    return [folder / name for name in texts]


def named_apart(summaries: Sequence[Summary]) -> list[Summary]:
    """Two runs of one strategy have one name, so the later ones get a number."""
    seen, named = Counter[str](), []
    for summary in summaries:
        seen[summary.name] += 1
        name = summary.name if seen[summary.name] == 1 else f"{summary.name} ({seen[summary.name]})"
        named.append(replace(summary, training=summary.training.model_copy(update={"name": name})))
    return named


def write_summary_tables(summaries: Sequence[Summary], baseline: str, folder: Path) -> list[Path]:
    entries = [_entry(summary.training, from_scratch(summary, summaries)) for summary in summaries]
    return write_tables(Comparison(entries[0].sequence, entries, baseline), folder)


def _entry(training: Training, reference: Training | None) -> Entry:
    results = {
        seed.seed: SeedResult(code="", training=training.model_copy(update={"seeds": [seed]}))
        for seed in training.seeds
    }
    sequence = ", ".join(task.name for task in training.tasks)
    alone = _entry(reference, None) if reference else None
    return Entry(training.name, sequence, {}, tuple(results), results, reference=alone)


_HEADLINE = ("final_score", "forgetting", "learner_score")


def training_page(summaries: Sequence[Summary], baseline: str | None = None) -> str:
    """The baseline is by default the first."""
    first = summaries[0].training
    for summary in summaries:
        if [task.ref for task in summary.training.tasks] != [task.ref for task in first.tasks]:
            raise ConfigError(f"{first.name} and {summary.name} were not trained on the same data.")
    summaries = [replace(summary, reference=from_scratch(summary, summaries)) for summary in summaries]
    scored = [summary for summary in summaries if _scores([summary])]
    scores = _scores(scored)
    return render(
        "training.html.jinja",
        methods=summaries,
        scored=scored,
        baseline=next((summary for summary in summaries if summary.name == baseline), summaries[0]),
        best=best_method([summary for summary in summaries if summary.held_out_score.by_seed]),
        more_metrics={
            name: metric.meaning
            for name, metric in METRICS.items()
            if name not in _HEADLINE and any(summary.estimates[name].by_seed for summary in scored)
        },
        tasks=first.tasks,
        normalised=first.normalised,
        shades=(0, 1) if first.normalised else (min(scores, default=0), max(scores, default=1)),
        forgetting_chart=forgetting_chart(scored) if scored and len(first.tasks) > 1 else None,
        learning_charts=[diagnostics_chart(summary.training) for summary in summaries],
    )


def from_scratch(summary: Summary, summaries: Sequence[Summary]) -> Training | None:
    """The run of `separate` with this method's learner and settings."""
    own = summary.training.config
    for training in (other.training for other in summaries):
        config = training.config | {"strategy": own.get("strategy")}
        if training.config.get("strategy") == "separate" and all(own.get(k) == v for k, v in config.items()):
            return training
    return None


def _scores(summaries: Sequence[Summary]) -> list[float]:
    return [
        score
        for summary in summaries
        for after in range(len(summary.training.tasks))
        for task in range(after + 1)
        if (score := summary.score(after, task)) is not None
    ]
