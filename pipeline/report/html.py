"""Fills the HTML templates, which escape every value, and formats numbers for them."""

from pathlib import Path
from typing import Any

import jinja2

from . import charts


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. The filters `number`, `size` and `svg` are at hand."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, size=size, svg=charts.data_url)
    return environment.get_template(template).render(values)


def number(value: float | None, decimals: int = 2) -> str:
    return "n/a" if value is None else f"{value:z,.{decimals}f}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"
