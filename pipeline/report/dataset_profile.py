"""What a dataset's values cover, from one pass in bounded memory, and what looks wrong with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.spaces import Box, Discrete, Leaf
from ..lake import Dataset
from ..lake.query.checks import element_name, is_image_like, listed, named_columns, named_leaves

_SAMPLE_ROWS = 20_000
_SAMPLED_ELEMENTS = 48
_MOST_COUNTED_CHOICES = 10_000


@dataclass(frozen=True)
class ElementProfile:
    name: str
    low: float
    high: float
    mean: float
    deviation: float
    sample: np.ndarray


class LeafProfile:
    """Running statistics of one leaf: exact ranges and counts, and an even sample for the rest."""

    def __init__(self, name: str, leaf: Leaf, stride: int) -> None:
        self.name, self.leaf, self._stride = name, leaf, stride
        self.size = math.prod(leaf.shape)
        self.is_whole = is_image_like(leaf)
        self.low, self.high = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        self.outside_bounds = 0
        counted = isinstance(leaf, Discrete) and leaf.n <= _MOST_COUNTED_CHOICES
        self.counts = np.zeros(leaf.n, np.int64) if isinstance(leaf, Discrete) and counted else None
        self._samples: list[np.ndarray] = []
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(len(values), self.size)
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        # At random, since a fixed stride could fall in step with the episodes.
        picked = np.flatnonzero(self._random.random(len(rows)) * self._stride < 1)
        if self.is_whole:
            self._samples.append(rows[picked, self._random.integers(self.size, size=len(picked))][:, None])
        else:
            self._samples.append(rows[picked, :_SAMPLED_ELEMENTS])
        if isinstance(self.leaf, Discrete) and self.counts is not None:
            self.counts += np.bincount(rows[:, 0].astype(np.int64) - self.leaf.start, minlength=self.leaf.n)
        if isinstance(self.leaf, Box) and not self.is_whole:
            low, high = (bound.ravel() for bound in self.leaf.bounds())
            if rows.dtype.kind == "f":  # as the bounds would be once stored
                with np.errstate(over="ignore"):
                    low, high = low.astype(rows.dtype), high.astype(rows.dtype)
            self.outside_bounds += int(((rows < low) | (rows > high)).any(axis=1).sum())

    def choices(self) -> list[str]:
        assert isinstance(self.leaf, Discrete)
        return list(self.leaf.labels or map(str, range(self.leaf.start, self.leaf.start + self.leaf.n)))

    def elements(self) -> Iterator[ElementProfile]:
        for index, sample in enumerate(np.concatenate(self._samples).astype(np.float64).T):
            name = f"{self.name} (all values)" if self.is_whole else element_name(self.name, self.leaf, index)
            at = slice(None) if self.is_whole else index
            yield ElementProfile(
                name, self.low[at].min(), self.high[at].max(), sample.mean(), sample.std(), sample
            )


def profile(dataset: Dataset) -> list[LeafProfile]:
    stride = max(1, dataset.steps // _SAMPLE_ROWS)
    found = {name: LeafProfile(name, leaf, stride) for name, leaf in named_leaves(dataset.schema).items()}
    for batch in dataset.batches():
        columns = named_columns(batch)
        for name, field in found.items():
            field.add(columns[name])
    return list(found.values())


def warnings_about(dataset: Dataset, fields: list[LeafProfile]) -> list[str]:
    of_fields = (text for field in fields for text in _field_warnings(field))
    return [*dataset.check(), *of_fields, *_episode_warnings(dataset)]


def _field_warnings(field: LeafProfile) -> Iterator[str]:
    if field.is_whole and (field.low == field.high).all():
        yield f"{field.name} is constant: it has the same value on every step."
    if field.outside_bounds:
        yield f"{field.name} lies outside its declared bounds on {field.outside_bounds:,} steps."
    if field.counts is not None and field.name.startswith("action") and not field.counts.all():
        unused = [name for name, count in zip(field.choices(), field.counts, strict=True) if not count]
        yield f"{field.name} never takes {listed(unused)}, so a policy has no support there."


def _episode_warnings(dataset: Dataset) -> Iterator[str]:
    table, schema = dataset.table(), dataset.schema
    if schema.action_space is None:
        yield "No actions were logged."
    if schema.reward_dtype is None:
        yield "No rewards were logged."
    if cut := (~table["has_final_observation"] & ~table["terminated"]).sum():
        yield f"{cut:,} episodes lack their final observation, so value learning skips their last step."
    if unexplained := (~table["terminated"] & ~table["truncated"]).sum():
        yield f"{unexplained:,} episodes are neither terminated nor truncated; they count as cut short."
    longest = table.filter(table["length"] == table["length"].max())
    suspects = (longest["terminated"] & ~longest["truncated"]).sum()
    if longest["length"][0] > 1 and suspects > max(2, len(table) // 2):
        yield (
            f"{suspects:,} episodes terminate at exactly {longest['length'][0]:,} steps. If that is a time "
            "limit, import them with --env so that they count as truncated."
        )
