"""What all pages share: templates that escape every value, and charts embedded in the page."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLOURS = ["#2a6fdb", "#e8743b", "#19a979", "#945ecf", "#d6a400", "#d6457d", "#13a4b4", "#6c8893"]

_CHART_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5ccd6",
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


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. The filters `number`, `size` and `svg` are at hand."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, size=size, svg=_data_url)
    return environment.get_template(template).render(values)


@contextmanager
def chart(width: float, height: float) -> Iterator[Figure]:
    """A figure in the pages' style, sized in inches. A template shows it as `src="{{ figure|svg }}"`."""
    with matplotlib.rc_context(_CHART_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def number(value: float | None, decimals: int = 2) -> str:
    return "n/a" if value is None else f"{value:z,.{decimals}f}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def _data_url(figure: Figure) -> str:
    drawing = io.BytesIO()
    with matplotlib.rc_context(_CHART_STYLE):
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
