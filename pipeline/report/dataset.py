"""The page of `dataset show --html`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.errors import ReplaylakeError
from ..core.files import publishing
from ..core.spaces import describe
from ..evaluation.results import normalised_score
from ..lake import Dataset
from ..lake.dataset import contents_of
from ..lake.storage.members import label_columns
from .charts import COLOURS, chart
from .dataset_profile import ElementProfile, profile, warnings_about
from .html import render

_BINS = 32
_MOST_ROWS = 150
_MOST_GROUPS = 30
_MOST_TAG_VALUES = 5


@dataclass(frozen=True)
class _Coverage:
    element: ElementProfile
    heights: list[float]  # of each bin, from 0 to 1


def write_dataset_page(dataset: Dataset, path: Path) -> list[str]:
    """Write a dataset's page, and return the warnings that it shows."""
    if path.is_dir():
        raise ReplaylakeError(f"{path} is a folder; name a file for the page.")
    fields, table, schema = profile(dataset), dataset.table(), dataset.schema
    warnings = warnings_about(dataset, fields)
    elements = [element for field in fields for element in field.elements()][:_MOST_ROWS]
    page = render(
        "dataset.html.jinja",
        summary=dataset.summary(),
        score=normalised_score(dataset),
        schema=schema,
        spaces={"Observations": describe(schema.observation_space), "Actions": describe(schema.action_space)},
        warnings=warnings,
        returns=_histogram(table["episode_return"], "Return", COLOURS[0]) if schema.reward_dtype else None,
        lengths=_histogram(table["length"], "Length in steps", COLOURS[2]),
        groups=_groups(table).rows(named=True),
        tags=_tags(dataset),
        coverage=[_Coverage(element, _heights(element)) for element in elements],
        left_out=sum(1 if field.is_whole else field.size for field in fields) - len(elements),
    )
    try:
        with publishing(path) as draft:
            draft.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ReplaylakeError(f"Cannot write {path}: {error.strerror}.") from error
    return warnings


def _histogram(column: pl.Series, title: str, colour: str) -> Figure:
    values = column.to_numpy()
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    with chart(5, 2.6) as figure:
        axes = figure.subplots()
        if column.dtype.is_integer():  # whole bins, or some would hold one more length than others
            width = int(high - low) // _BINS + 1
            edges = np.arange(low - width, high + 2 * width + 1, width) - 0.5
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            edges = _edges(low, high)
        axes.hist(values, edges.tolist(), color=colour, rwidth=0.9)
        axes.set(title=title, ylabel="episodes")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _edges(low: float, high: float) -> np.ndarray:
    margin = 0 if high - low > 1e-9 * max(abs(low), abs(high)) else max(0.5, abs(low) * 0.01)
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _heights(element: ElementProfile) -> list[float]:
    counts, _ = np.histogram(element.sample, _edges(element.low, element.high))
    # A bin with anything in it must show: rare values are what coverage is about.
    return np.where(counts > 0, np.maximum(counts / max(1, counts.max()), 0.06), 0).tolist()


def _groups(table: pl.DataFrame) -> pl.DataFrame:
    groups = table.group_by("task", "behaviour", "source", maintain_order=True).agg(
        episodes=pl.len(), steps=pl.col("length").sum(), mean_return=pl.col("episode_return").mean()
    )
    return groups.sort("episodes", descending=True, maintain_order=True).head(_MOST_GROUPS)


def _tags(dataset: Dataset) -> dict[str, tuple[int, list[tuple[str, int]]]]:
    """Per tag, how many values it has, and the commonest with their episodes."""
    found = {}
    for key, typed in label_columns(contents_of(dataset).members, "tag").items():
        values = pl.concat([column.drop_nulls().cast(pl.String).rename("value") for column in typed])
        counts = values.value_counts().sort("count", "value", descending=[True, False])
        found[key] = len(counts), counts.head(_MOST_TAG_VALUES).rows()
    return found
