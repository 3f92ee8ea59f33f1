"""The page for a manager: whether a policy delivers, with trends in plant units."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ..core.files import publishing
from ..evaluation.ope.estimates import number
from . import charts
from .html import render

if TYPE_CHECKING:
    from ..evaluation.monitor.findings import Findings

_COLUMNS = 2
_TIME_UNITS = {"hour": "datetime64[h]", "day": "datetime64[D]"}


def write_monitor_page(page: Path, version: Any, found: "Findings") -> None:
    """Write the page for a registered version."""
    trends = [*filter(None, [found.reward]), *found.kpis, *found.constraints]
    text = render(
        "monitor.html.jinja",
        version=version,
        found=found,
        trends=trends,
        chart=_chart(found, trends),
        short=number,
    )
    with publishing(page) as draft:
        draft.write_text(text, "utf-8")


def _chart(found: "Findings", trends: list[Any]) -> Figure | None:
    if not (count := len(trends) + bool(found.drift)):
        return None
    with charts.chart(charts.WIDTH, charts.grid_height(count, 2.3, _COLUMNS)) as figure:
        panels = charts.panel_grid(figure, count, _COLUMNS)
        for axes, trend in zip(panels, trends, strict=False):
            _line(axes, found.period, trend.otherwise, color="#7d8896", label="without this version")
            _line(axes, found.period, trend.in_control, color=charts.COLOURS[0], label="with it")
            axes.set(title=charts.label(trend.name), ylabel=charts.label(trend.unit))
        if drift := found.drift:
            _line(panels[-1], found.period, drift.by_period, color=charts.COLOURS[1])
            panels[-1].set(title=f"drift of {charts.label(drift.sensor)}", ylabel="standard deviations")
        if trends:
            panels[0].legend()
    return figure


def _line(axes: Axes, period: str, values: Mapping[int, float], **style: Any) -> None:
    """The line breaks wherever periods are missing."""
    if not values:
        return
    periods, heights = np.array(list(values)), np.array(list(values.values()))
    gaps = np.flatnonzero(np.diff(periods) > 1) + 1
    periods, heights = np.insert(periods, gaps, periods[gaps]), np.insert(heights, gaps, np.nan)
    if period in _TIME_UNITS:
        periods = periods.astype(_TIME_UNITS[period])
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.set_xlabel("group of episodes")
    axes.plot(periods, heights, marker="o", markersize=2.5, linewidth=1.2, **style)
