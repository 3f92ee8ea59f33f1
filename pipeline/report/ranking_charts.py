"""The charts that rank methods: over all sequences, and against the bytes that they keep."""

from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .charts import COLOURS, GREY, WIDTH, chart, label
from .html import size
from .ranking import Comparison, Entry, MeanInterval, Ranking, Standing
from .tables import heading

_MOST_METHODS = 40
_MOST_FAMILIES = 24


def overall_chart(comparison: Comparison) -> Figure | None:
    """Draw a row per method, and a panel per aggregate with its interval."""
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
                    axes.hlines(row, *value.interval, color=colour, linewidth=5, alpha=0.35)
                if value.mean is not None:
                    axes.plot(value.mean, row, "o", color=colour, markersize=4)
            axes.set(title=heading(name), ylim=(len(overall) - 0.4, -0.6))
            axes.set_yticks(range(len(overall)), [label(each.method) for each in overall])
            if name == "probability_of_improvement":
                axes.axvline(0.5, color=GREY, linestyle="--", linewidth=1)
                axes.set_xlim(-0.04, 1.04)
    return figure


def bytes_chart(ranking: Ranking) -> Figure | None:
    """Draw score against bytes kept. Methods that differ only in their replay budget share a line."""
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
