"""The charts that rank methods: over all sequences, and against the bytes that they keep."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ..evaluation.results import Curve, Training
from ..evaluation.summary import Summary
from .html import COLOURS, chart, size
from .ranking import Comparison, Entry, MeanInterval, Ranking, Standing
from .tables import heading

GREY = "#b4bcc8"
_MOST_METHODS = 40
_MOST_FAMILIES = 24
_LONGEST_LABEL = 44


def label(name: str, longest: int = _LONGEST_LABEL) -> str:
    """Shortened in the middle, since names differ at both ends. Legends skip a leading underscore."""
    short = name if len(name) <= longest else f"{name[: longest // 2 - 1]}…{name[-(longest // 2) :]}"
    return f" {short}" if short.startswith("_") else short


def overall_chart(comparison: Comparison) -> Figure | None:
    """A row per method, and a panel per aggregate with its interval."""
    overall = comparison.overall[:_MOST_METHODS]
    if len(overall) < 2:
        return None
    wanted = ("iqm", "optimality_gap", "probability_of_improvement")
    names = [name for name in wanted if any(name in each.values for each in overall)]
    with chart(WIDTH, 0.7 + 0.21 * len(overall)) as figure:
        for name, axes in zip(names, figure.subplots(1, len(names), sharey=True), strict=True):
            for row, each in enumerate(overall):
                value = each.values.get(name, MeanInterval())
                colour = COLOURS[each.method == comparison.baseline]
                if value.interval:
                    axes.plot(
                        value.interval,
                        [row, row],
                        color=colour,
                        linewidth=5,
                        alpha=0.35,
                        solid_capstyle="butt",
                    )
                if value.mean is not None:
                    axes.plot(value.mean, row, "o", color=colour, markersize=4)
            axes.set(title=heading(name), ylim=(len(overall) - 0.4, -0.6))
            axes.set_yticks(range(len(overall)), [label(each.method) for each in overall])
            if name == "probability_of_improvement":
                axes.axvline(0.5, color=GREY, linestyle="--", linewidth=1)
                axes.set_xlim(-0.04, 1.04)
    return figure


def bytes_chart(ranking: Ranking) -> Figure | None:
    """Methods that differ only in their replay budget share a line. Numbers are ranks."""
    shown = [standing for standing in ranking.ranked if standing.entry.kept_bytes]
    if len(shown) < 2:
        return None
    families: dict[str, list[Standing]] = {}
    for standing in shown:
        families.setdefault(_family(standing.entry), []).append(standing)
    styles = cycle(product("os^", COLOURS))
    with chart(WIDTH, max(3.6, 0.5 + 0.19 * min(len(families), _MOST_FAMILIES))) as figure:
        axes = figure.subplots()
        for index, (name, members) in enumerate(families.items()):
            marker, colour = next(styles) if index < _MOST_FAMILIES else (".", GREY)
            members.sort(key=lambda standing: standing.entry.kept_bytes or 0)
            _draw_family(axes, members, ranking.score_name, marker, colour)
            if index < _MOST_FAMILIES:
                ranks = ", ".join(str(standing.rank) for standing in members)
                axes.lines[-1].set_label(f"{label(name, 36)} ({label(ranks, 16)})")
        _draw_frontier(axes, shown, ranking.score_name)
        axes.set(xscale="log", xlabel="kept between tasks")
        axes.set_ylabel(heading(ranking.score_name, ranking.normalised).lower())
        low, high = axes.get_xlim()
        if high / low < 4:
            axes.set_xscale("linear")
        else:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda count, _: size(count).replace(".0 ", " ")))
        axes.xaxis.set_minor_formatter(NullFormatter())
        figure.legend(loc="outside right upper", fontsize=8, title="method (ranks)", alignment="left")
    return figure


def _family(entry: Entry) -> str:
    return " ".join(word for word in entry.method.split(" ") if not word.startswith("replay_rows="))


def _draw_family(axes: Axes, members: Sequence[Standing], score: str, marker: str, colour: str) -> None:
    counts = np.array([standing.entry.kept_bytes for standing in members])
    values = [standing.value(score) for standing in members]
    for count, value in zip(counts, values, strict=True):
        if value.interval:
            axes.plot([count, count], value.interval, color=colour, linewidth=1, alpha=0.3, scaley=False)
    means = np.array([value.mean for value in values])
    axes.plot(counts, means, marker=marker, color=colour, linewidth=1, markersize=5)


def _draw_frontier(axes: Axes, standings: Sequence[Standing], score: str) -> None:
    """Number the methods that none beats with fewer bytes."""
    best = -np.inf
    for standing in sorted(standings, key=lambda each: (each.entry.kept_bytes, each.rank)):
        if (mean := standing.value(score).mean) is not None and mean > best:
            best, at = mean, (standing.entry.kept_bytes or 0, mean)
            axes.annotate(
                str(standing.rank), at, (-4, 4), textcoords="offset points", ha="right", weight="bold"
            )
    means = [mean for standing in standings if (mean := standing.value(score).mean) is not None]
    margin = 0.1 * (max(means) - min(means)) or 0.1
    axes.set_ylim(min(means) - margin, max(means) + margin)  # a few seeds' intervals would dwarf the means


WIDTH = 10.2
_MOST_COLUMNS = 4


def forgetting_chart(summaries: Sequence[Summary]) -> Figure:
    """A panel per task: its score as later tasks are learned. Dots are single seeds."""
    training = summaries[0].training
    count = len(training.tasks)
    with chart(WIDTH, grid_height(count, 2.5)) as figure:
        panels = grid_of(figure, count, share_y=training.normalised)
        for index, (task, axes) in enumerate(zip(training.tasks, panels, strict=True)):
            for summary, colour in zip(summaries, cycle(COLOURS)):
                _draw_scores(axes, summary, index, colour)
            if (logged := training.score(index, task.mean_return)) is not None:
                axes.axhline(logged, color="#8a94a3", linestyle="--", linewidth=1, label="the task's data")
            axes.set(title=task.name, xlabel="tasks learned", xlim=(0.7, count + 0.3))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panels[0].set_ylabel("normalised score" if training.normalised else "return")
        _legend(figure, panels[:1])
    return figure


def _draw_scores(axes: Axes, summary: Summary, task: int, colour: str) -> None:
    stages = range(task, len(summary.training.tasks))
    means = np.array([summary.score(after, task) for after in stages], float)
    axes.plot([after + 1 for after in stages], means, "o-", color=colour, label=summary.name)
    for after in stages:
        scores = [summary.training.score(task, raw) for raw in summary.returns(after, task).by_seed.values()]
        axes.plot([after + 1] * len(scores), np.array(scores, float), ".", color=colour, alpha=0.35)


def diagnostics_chart(training: Training) -> Figure | None:
    """A panel per diagnostic, with a colour per task and a line per seed."""
    lines: dict[str, list[tuple[Curve, str]]] = defaultdict(list)
    for seed in training.seeds:
        for curve in seed.curves:
            for name in curve.values:
                lines[f"{curve.phase}: {name}".replace("_", " ")].append((curve, name))
    if not lines:
        return None
    colours = dict(zip((task.name for task in training.tasks), cycle(COLOURS)))
    with chart(WIDTH, grid_height(len(lines), 1.9)) as figure:
        panels = grid_of(figure, len(lines), share_y=False)
        for (title, curves), axes in zip(lines.items(), panels, strict=True):
            for curve, name in curves:
                marker = "." if len(curve.steps) == 1 else ""
                values, colour = np.array(curve.values[name], float), colours[curve.task]
                axes.plot(curve.steps, values, marker=marker, color=colour, linewidth=1, label=curve.task)
            axes.set(title=title, xlabel="updates")
            axes.locator_params(nbins=4)
        _legend(figure, panels)
    return figure


def grid_height(panels: int, row_height: float, most_columns: int = _MOST_COLUMNS) -> float:
    return -(-panels // most_columns) * row_height + 0.35


def grid_of(
    figure: Figure, count: int, share_y: bool, share_x: bool = False, most_columns: int = _MOST_COLUMNS
) -> list[Axes]:
    rows = -(-count // most_columns)
    grid = list(figure.subplots(rows, -(-count // rows), sharex=share_x, sharey=share_y, squeeze=False).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def _legend(figure: Figure, panels: Sequence[Axes]) -> None:
    lines = (line for axes in panels for line in axes.lines)
    labelled = {str(line.get_label()): line for line in lines if not str(line.get_label()).startswith("_")}
    figure.legend(labelled.values(), labelled, loc="outside upper right", ncols=6)
