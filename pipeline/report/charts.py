"""The style, layout and embedding that all charts share."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

WIDTH = 10.2  # inches, of a chart that fills the page
GREY = "#b4bcc8"
COLOURS = ["#2a6fdb", "#e8743b", "#19a979", "#945ecf", "#d6a400", "#d6457d", "#13a4b4", "#6c8893"]

_CHART_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5ccd6",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": "#5b6675",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "svg.hashsalt": "replaylake",  # else element ids are random, and equal reports differ in their bytes
    "text.color": "#1c2430",
    "text.parse_math": False,  # a $ in a user's name is only a $
    "xtick.color": "#5b6675",
    "ytick.color": "#5b6675",
}


@contextmanager
def chart(width: float, height: float) -> Iterator[Figure]:
    """Open a figure in the pages' style, sized in inches. A template shows it as `src="{{ figure|svg }}"`."""
    with matplotlib.rc_context(_CHART_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def data_url(figure: Figure) -> str:
    """Draw the figure as SVG, in a URL that holds the whole image."""
    drawing = io.BytesIO()
    with matplotlib.rc_context(_CHART_STYLE):
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def grid_height(panels: int, row_height: float, most_columns: int = 4) -> float:
    return -(-panels // most_columns) * row_height + 0.35


def panel_grid(figure: Figure, count: int, most_columns: int = 4, **sharing: Any) -> list[Axes]:
    """Add `count` panels in rows of even length. `sharing` takes Matplotlib's `sharex` and `sharey`."""
    rows = -(-count // most_columns)
    grid = list(figure.subplots(rows, -(-count // rows), squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def label(name: str, longest: int = 44) -> str:
    """Shorten a name in the middle, since names differ at both ends."""
    short = name if len(name) <= longest else f"{name[: longest // 2 - 1]}…{name[-(longest // 2) :]}"
    return f" {short}" if short.startswith("_") else short  # legends skip a leading underscore
