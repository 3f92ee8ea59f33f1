"""The terminal's short form of the report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal
from rich.table import Table

from .output import fields, short, table

if TYPE_CHECKING:
    from ..evaluation.summary import SeedValues, Summary
    from ..report.ranking import Comparison
    from ..workflows.monitor import Monitored

_MOST_ROWS, _MOST_ROWS_OF_SEVERAL = 30, 5


def methods_table(summaries: Sequence["Summary"], baseline: "Summary | None" = None) -> Table:
    """Gains are over `baseline`, or else over the first."""
    baseline = baseline or summaries[0]
    rows = [
        (
            summary.name,
            f"{len(summary.training.healthy)} of {len(summary.training.seeds)}",
            _estimate(summary.final_score),
            None if summary is baseline else _estimate(summary.final_score.less(baseline.final_score)),
            _estimate(summary.forgetting),
            summary.retention and f"{summary.retention:.0%}",
            summary.training.kept_bytes and decimal(summary.training.kept_bytes),
        )
        for summary in summaries
    ]
    final = "final score" if summaries[0].training.normalised else "final return"
    final = "final success" if summaries[0].training.measures_success else final
    lines = [("method", "seeds", final, "gain", "forgetting", "retention", "kept"), *rows]
    header, *shown = (line if len(summaries) > 1 else line[:3] + line[4:] for line in lines)
    grid = table(list(map(str, header)), shown)
    grid.padding = (0, 1, 0, 0)
    return grid


def verdict_figures(tasks: Iterable[Mapping[str, Any]]) -> Iterator[Table | str]:
    """What the gate measured on each task, from its stored decision."""
    from ..evaluation.gate.verdict import TaskComparison

    for task in map(TaskComparison.model_validate, tasks):
        drift = task.drift
        figures = {
            "task": f"{task.task}, on {task.episodes:,} episodes",
            "challenger": task.challenger,
            task.against: task.bar,
            "action support": None if task.support is None else f"{task.support:.0%}",
            "largest drift": drift and f"{drift.input}: {drift.shift:+.2f} standard deviations",
        }
        yield from ("", fields({name: value for name, value in figures.items() if value is not None}))


def monitor_lines(monitored: "Monitored") -> Iterator[Table | str]:
    """A version's checks, and its figures before and after."""
    version, found = monitored.version, monitored.findings
    mode = f"in control of {found.steps_in_control:,}" if found.steps_in_control else "in shadow mode"
    yield f"{version.model}, version {version.version}: {found.new_steps:,} new steps, {mode}"
    for check in found.checks:
        yield f"{ {True: 'ok', False: 'FAILS', None: 'open'}[check.ok]:<6}{check.finding}"
    if trends := [*filter(None, [found.reward]), *found.kpis, *found.constraints]:
        rows = ((t.name, t.unit, t.before, t.after, t.change and str(t.change)) for t in trends)
        yield table(["figure", "unit", "without it", "with it", "change"], rows)
    yield f"Report: {short(monitored.page)}"


def comparison_tables(comparison: "Comparison") -> Iterator[Table | str]:
    """The ranking over all sequences where there are several, and each one's best methods."""
    from ..report.tables import overall_table, ranking_table

    several = len(comparison.rankings) > 1
    most = _MOST_ROWS_OF_SEVERAL if several else _MOST_ROWS
    shown = [(ranking_table(ranking, ["retention"]), most) for ranking in comparison.rankings]
    if several and comparison.overall:
        shown.append((overall_table(comparison, ["iqm"]), _MOST_ROWS))
    for each, count in shown:
        # Only the score that ranks them, in the fourth column, keeps its interval.
        rows = [[str(text) if at == 3 else text.main for at, text in enumerate(row)] for row in each.rows]
        grid = table([name.lower() for name in each.columns], rows[:count])
        grid.padding = (0, 1, 0, 0)
        yield from (each.title, grid)
        yield f"... and {len(rows) - count} more in the report\n" if len(rows) > count else ""


def _estimate(estimate: "SeedValues") -> str | None:
    mean, interval = estimate.mean, estimate.interval
    if mean is None:
        return None
    return f"{mean:z.2f} ± {interval[1] - mean:.2f}" if interval else f"{mean:z.2f}"
