"""What results show in Jupyter, and the data frames behind that."""

from html import escape
from pathlib import Path

import polars as pl

from ..evaluation.results import Training
from .charts import data_url
from .task_charts import diagnostics_chart

_CURVE_COLUMNS = {"seed": pl.Int64, "task": pl.String, "phase": pl.String, "step": pl.Int64}


def curves_table(training: Training) -> pl.DataFrame:
    """Return a row per seed and logged step, with a column per diagnostic."""
    rows = [
        {name: values[at] for name, values in curve.values.items()}
        | {"seed": seed.seed, "task": curve.task, "phase": curve.phase, "step": step}
        for seed in training.seeds
        for curve in seed.curves
        for at, step in enumerate(curve.steps)
    ]
    names = sorted({name for row in rows for name in row} - _CURVE_COLUMNS.keys())
    return pl.DataFrame(rows, _CURVE_COLUMNS | dict.fromkeys(names, pl.Float64))


def training_html(training: Training, seeds: pl.DataFrame) -> str:
    """Return the table of seeds, and a chart of the losses."""
    figure = diagnostics_chart(training)
    return seeds._repr_html_() + (f'<img alt="Training curves" src="{data_url(figure)}">' if figure else "")


def page_html(page: Path) -> str:
    """Return a whole report in a frame, which keeps its styles apart from the notebook's."""
    return f'<iframe sandbox width="100%" height="700" srcdoc="{escape(page.read_text("utf-8"))}"></iframe>'
