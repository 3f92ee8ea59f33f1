"""A comparison's tables, and their forms as Markdown, LaTeX and CSV, in which a user's name stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..evaluation.summary import METRICS, SeedValues
from .html import number, size
from .ranking import Comparison, MeanInterval, Ranking, Standing

HEADLINE = ("gain", "retention", "forgetting", "probability_of_improvement", "kept_steps")
_AGGREGATES = ("iqm", "mean", "optimality_gap", "probability_of_improvement")
_HEADINGS = {"iqm": "IQM", "probability_of_improvement": "P(beats baseline)"}
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


@dataclass(frozen=True)
class TableCell:
    main: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.main} [{self.interval}]" if self.interval else self.main


@dataclass(frozen=True)
class ResultTable:
    """A table whose `method_column` holds words, and all others figures."""

    title: str
    columns: list[str]
    rows: list[list[TableCell]]
    method_column: int = 1


def heading(name: str, normalised: bool = True) -> str:
    words = name if normalised else name.replace("score", "return")
    return _HEADINGS.get(name) or words.replace("held_out", "held-out").replace("_", " ").capitalize()


def overall_table(comparison: Comparison, metrics: Sequence[str] = _AGGREGATES) -> ResultTable:
    """Tabulate the aggregates over all pooled sequences."""
    overall = comparison.overall
    names = [name for name in metrics if any(name in each.values for each in overall)]
    rows = [
        [
            TableCell(str(rank)),
            TableCell(each.method),
            _count(each.runs, each.wanted_runs),
            *(shown(name, each.values.get(name, MeanInterval())) for name in names),
            _bytes(each.kept_bytes),
        ]
        for rank, each in enumerate(overall, 1)
    ]
    title = f"Overall ({'; '.join(comparison.pooled)})"
    return ResultTable(title, ["#", "Method", "Runs", *map(heading, names), "Kept"], rows)


def ranking_table(ranking: Ranking, metrics: Sequence[str] = HEADLINE) -> ResultTable:
    """Tabulate one sequence's methods, best first."""
    names = list(dict.fromkeys([ranking.score_name, *_defined(ranking, metrics)]))
    rows = [
        [
            *_named(standing),
            _count(len(standing.entry.healthy), len(standing.entry.seeds)),
            *(shown(name, standing.value(name)) for name in names),
            _bytes(standing.entry.kept_bytes),
        ]
        for standing in ranking.standings
    ]
    headings = [heading(name, ranking.normalised) for name in names]
    return ResultTable(ranking.sequence, ["#", "Method", "Seeds", *headings, "Kept"], rows)


def metrics_tables(
    ranking: Ranking, headline: Sequence[str] = HEADLINE, most_columns: int = 7
) -> list[ResultTable]:
    """Tabulate the metrics that the ranking leaves out."""
    left_out = [name for name in (*METRICS, "held_out_score") if name not in (ranking.score_name, *headline)]
    names = _defined(ranking, [name for name in left_out if name != "final_score"])
    count = -(-len(names) // most_columns)
    parts = [names[len(names) * part // count : len(names) * (part + 1) // count] for part in range(count)]
    return [
        ResultTable(
            f"{ranking.sequence}: more metrics",
            ["#", "Method", *map(heading, part)],
            [
                [*_named(each), *(shown(name, each.value(name)) for name in part)]
                for each in ranking.standings
            ],
        )
        for part in parts
    ]


def seeds_table(ranking: Ranking, baseline: str) -> ResultTable:
    """Tabulate the main metrics of every seed that did not diverge."""
    wanted = [ranking.score_name, "forgetting", "learner_score", "held_out_score", "gain"]
    names = _defined(ranking, list(dict.fromkeys(wanted)))
    bar = next((s.entry.score for s in ranking.ranked if s.entry.method == baseline), SeedValues({}))
    rows = []
    for standing in ranking.ranked:
        entry = standing.entry
        values = entry.estimates | ({} if entry.method == baseline else {"gain": entry.score.less(bar)})
        for seed in entry.healthy:
            own = (values[name].by_seed.get(seed) if name in values else None for name in names)
            rows.append([*_named(standing), TableCell(str(seed)), *map(shown, names, map(MeanInterval, own))])
    headings = [heading(name, ranking.normalised) for name in names]
    return ResultTable(f"{ranking.sequence}: seeds", ["#", "Method", "Seed", *headings], rows)


def all_tables(comparison: Comparison) -> list[ResultTable]:
    overall = [overall_table(comparison)] if comparison.overall else []
    more = [table for ranking in comparison.rankings for table in metrics_tables(ranking, most_columns=4)]
    return [*overall, *map(ranking_table, comparison.rankings), *more]


def shown(name: str, value: MeanInterval) -> TableCell:
    """Format a metric's mean and interval, with as many decimals as tell methods apart."""
    if value.mean is None:
        return TableCell("n/a")
    decimals = 0 if abs(value.mean) >= 100 or name == "kept_steps" else 1 if abs(value.mean) >= 10 else 2
    if name in ("final_score", "held_out_score", "gain", "iqm", "mean") and decimals == 2:
        decimals = 3  # good methods differ in the third

    def digits(figure: float) -> str:
        return number(100 * figure, 1) if name == "retention" else number(figure, decimals)

    unit = "%" if name == "retention" else ""
    return TableCell(digits(value.mean) + unit, ", ".join(map(digits, value.interval or ())))


def _defined(ranking: Ranking, names: Sequence[str]) -> list[str]:
    return [name for name in names if any(name in standing.values for standing in ranking.standings)]


def _named(standing: Standing) -> list[TableCell]:
    return [TableCell(str(standing.rank or "-")), TableCell(standing.entry.method)]


def _count(healthy: int, wanted: int) -> TableCell:
    return TableCell(str(wanted) if healthy == wanted else f"{healthy} of {wanted}")


def _bytes(count: int | None) -> TableCell:
    return TableCell("n/a" if count is None else size(count))


def markdown(tables: Iterable[ResultTable]) -> str:
    parts = []
    for table in tables:
        rule = ["---" if index == table.method_column else "---:" for index in range(len(table.columns))]
        rows = [
            [
                _markdown(str(text)) if index == table.method_column else str(text)
                for index, text in enumerate(row)
            ]
            for row in table.rows
        ]
        lines = (f"| {' | '.join(cells)} |\n" for cells in (table.columns, rule, *rows))
        parts.append(f"## {_markdown(table.title)}\n\n{''.join(lines)}")
    return "\n".join(parts)


def latex(tables: Iterable[ResultTable]) -> str:
    parts = ["% Needs \\usepackage{booktabs}.\n"]
    for table in tables:
        alignment = "".join(
            "l" if index == table.method_column else "r" for index in range(len(table.columns))
        )
        lines = [
            r"\begin{table}[htp]\centering\small",
            rf"\caption{{{_latex(table.title)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(map(_latex, table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        parts.append("\n".join(lines) + "\n")
    return "\n".join(parts)


def delimited(records: Sequence[Mapping[str, object]]) -> str:
    """Return CSV text with a column for every key of any record."""
    text, columns = io.StringIO(), list(dict.fromkeys(key for record in records for key in record))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_inert(record.get(key)) for key in columns] for record in records)
    return text.getvalue()


def _markdown(text: str) -> str:
    # An underscore inside a word is never emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def _latex_cell(text: TableCell) -> str:
    main = _latex(text.main)
    return rf"{main} {{\scriptsize [{_latex(text.interval)}]}}" if text.interval else main


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    line = _one_line(value)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def _one_line(text: str) -> str:
    return " ".join(text.split())
