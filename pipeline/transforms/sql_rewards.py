"""A batch's steps as the named columns that a user's SQL reads."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from ..core.errors import ConfigError, DataError, suggest
from ..core.schema import Schema
from ..core.spaces import Columns, Space, label, leaves
from ..lake.query import sql
from ..lake.storage.shards import on_last_steps
from .base import StoredBatch

_EPISODE = "\0episode"
_WHAT = "The reward"

Column = Callable[[], np.ndarray | pl.Series]


def computed_rewards(expression: str, schema: Schema, batch: StoredBatch, tags: pl.DataFrame) -> np.ndarray:
    """Compute each step's reward, an episode at a time. `tags` has a row per episode."""
    episodes = np.repeat(np.arange(len(batch)), batch.lengths)
    columns: dict[str, Column] = {name: partial(tags[name].gather, episodes) for name in tags.columns}
    columns |= dict(_columns(schema, batch))
    used = [pl.Series(_EPISODE, episodes)]
    for name in sql.columns_in(expression, what=_WHAT):
        if name not in columns:
            hint = "The dataset has no rewards." if name == "reward" else suggest(name, columns)
            raise ConfigError(f"{_WHAT} {expression!r} names the unknown column {name!r}. {hint}")
        used.append(_series(name, columns[name]()))
    values = sql.evaluate(expression, pl.DataFrame(used), what=_WHAT, per=_EPISODE)
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        raise ConfigError(f"{_WHAT} {expression!r} must be a number, but it gives {values.dtype}.")
    rewards = values.cast(pl.Float64).to_numpy()
    if (wrong := ~np.isfinite(rewards)).any():
        row = int(wrong.argmax())
        place = f"step {row - batch.offsets[episodes[row]]} of the episode {batch.ids[episodes[row]]}"
        cause = "null; COALESCE(x, 0) gives a missing value a number" if values[row] is None else rewards[row]
        raise DataError(f"{_WHAT} {expression!r} at {place} is {cause}.")
    return rewards


def _columns(schema: Schema, batch: StoredBatch) -> Iterator[tuple[str, Column]]:
    """Where two have one name, the later wins."""
    for name, values in batch.infos.items():
        yield from _elements(name, values.shape[1:], partial(batch.infos.__getitem__, name))
    yield from _space("next_", "observation", schema.observation_space, partial(_following, batch))
    yield from _space("", "observation", schema.observation_space, lambda: batch.observations)
    if schema.action_space:
        yield from _space("", "action", schema.action_space, lambda: batch.actions or {})
    if (rewards := batch.rewards) is not None:
        yield "reward", lambda: rewards
    yield "step", lambda: np.arange(batch.offsets[-1]) - np.repeat(batch.offsets[:-1], batch.lengths)
    yield "length", lambda: np.repeat(batch.lengths, batch.lengths)
    yield "terminated", lambda: on_last_steps(batch.terminated, batch.offsets)
    yield "truncated", lambda: on_last_steps(batch.truncated, batch.offsets)


def _following(batch: StoredBatch) -> Columns:
    unknown = on_last_steps(~batch.has_final_observation, batch.offsets)
    following = {path: np.ma.masked_array(rows) for path, rows in batch.next_observations().items()}
    for rows in following.values():
        rows[unknown] = np.ma.masked
    return dict(following)


def _space(
    prefix: str, field: str, space: Space, read: Callable[[], Columns]
) -> Iterator[tuple[str, Column]]:
    def rows(path: str) -> np.ndarray:
        return read()[path]

    for path, leaf in leaves(space).items():
        numbered = list(_elements(prefix + label(field, path), leaf.shape, partial(rows, path)))
        for name, (_, column) in zip(getattr(leaf, "names", None) or (), numbered, strict=False):
            yield prefix + name, column
        yield from numbered


def _elements(
    name: str, shape: tuple[int, ...], read: Callable[[], np.ndarray]
) -> Iterator[tuple[str, Column]]:
    def element(index: int) -> np.ndarray:
        rows = read()
        return rows.reshape(len(rows), -1)[:, index]

    name, size = name.replace("/", "_"), math.prod(shape)
    yield from ((f"{name}_{index}", partial(element, index)) for index in range(size))
    if size == 1:
        yield name, partial(element, 0)


def _series(name: str, values: np.ndarray | pl.Series) -> pl.Series:
    """Every number is a float, so that dividing two never rounds."""
    if not isinstance(values, pl.Series):
        missing = np.flatnonzero(np.ma.getmaskarray(values))
        values = pl.Series(np.array(np.ma.getdata(values))).scatter(missing, None)
    return (values.cast(pl.Float64) if values.dtype.is_numeric() else values).rename(name)
