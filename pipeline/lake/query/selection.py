"""Choosing episodes: by a SQL condition, by number or id, by return or time, and for a holdout."""

import hashlib
import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from pydantic import JsonValue

from ...core.errors import ConfigError, suggest
from ..storage.members import public_table
from ..versions.commits import Part
from ..versions.contents import Contents
from . import sql
from .provenance import FITTED_ON, PROVENANCE_TAGS, SYNTHETIC, has_provenance, is_generated

START_TIME = "start_time"  # the tag that recorders and timed logs set

_SHORTEST_ID = 8  # fewer digits are a number


def filter_mask(members: pl.DataFrame, condition: str, what: str) -> np.ndarray:
    """Return a flag per row, False for null. Provenance tags are columns even if no episode has them."""
    table = public_table(members)
    table = table.with_columns(
        pl.lit(None, pl.String).alias(tag) for tag in PROVENANCE_TAGS if tag not in table
    )
    wanted = sql.evaluate(condition, table, what=what)
    if wanted.dtype != pl.Boolean:
        raise ConfigError(f"{what} {condition!r} must be true or false, but gives {wanted.dtype}.")
    return wanted.fill_null(False).to_numpy(writable=True)


def find_episodes(source: Contents, names: Iterable[int | str]) -> list[str]:
    """Return the ids of the episodes that a user names by number or by the start of an id."""
    ids, found = source.ordered["id"], []
    for name in (str(name).strip() for name in names):
        if len(name) >= _SHORTEST_ID:
            matches = ids.filter(ids.str.starts_with(name.lower())).to_list()
        else:
            matches = ids[int(name) : int(name) + 1].to_list() if name.isdecimal() else []
        if len(matches) != 1:
            raise ConfigError(
                f"{name!r} names {len(matches) or 'no'} episodes of {source.name!r}. Give a number from "
                f"0 to {len(ids) - 1}, or {_SHORTEST_ID} or more digits of an id; see `dataset episodes`."
            )
        found += matches
    return found


def select(
    source: Contents,
    where: str | None,
    top: float | None,
    exclude: Sequence[str],
    last: timedelta | None,
    ids: Collection[str] | None = None,
) -> Part:
    """Return the episodes that `Lake.select` keeps."""
    members = source.members
    if where is not None:
        if sql.uses_order(where):
            members = source.ordered
        members = members.filter(filter_mask(members, where, "The filter"))
        if members.is_empty():
            raise ConfigError(
                f"None of the {source.version.episodes:,} episodes of {source.name!r} has {where}."
            )
    members = members.filter(~pl.col("id").is_in(pl.Series(exclude, dtype=pl.String).implode()))
    if ids is not None:
        members = members.filter(pl.col("id").is_in(pl.Series(list(ids), dtype=pl.String).implode()))
    if last is not None and not members.is_empty():
        members = members.filter(_recent(members, START_TIME, last, among=source.members))
    if members.is_empty():
        raise ConfigError(f"None of the {source.version.episodes:,} episodes of {source.name!r} is left.")
    return source, members if top is None else _best(source, members, top)


def _best(source: Contents, members: pl.DataFrame, fraction: float) -> pl.DataFrame:
    if not 0 < fraction <= 1:
        raise ConfigError(f"The top fraction must be above 0 and at most 1, got {fraction}.")
    if source.schema.reward_dtype is None:
        raise ConfigError(f"{source.name!r} has no rewards, so no episode is better than another.")
    return members.top_k(_share(len(members), fraction), by=["episode_return", "id"])


def _share(count: int, fraction: float) -> int:
    return max(1, math.ceil(round(count * fraction, 6)))  # 0.07 * 100 is a hair over 7


def split(
    source: Contents,
    fraction: float,
    seed: int,
    time_column: str | None,
    at: str | None,
    last: timedelta | None,
) -> tuple[list[Part], dict[str, JsonValue]]:
    """Return the rest and the holdout, and the rule that divided them.

    Nothing generated is held out. A model-labelled copy of a held-out episode is on neither side.
    """
    if not 0 < fraction < 1:
        raise ConfigError(f"The holdout must be a fraction between 0 and 1, got {fraction}.")
    if at is not None and last is not None:
        raise ConfigError("A holdout begins at a time or lasts for one, so give one of --at and --last.")
    every = source.members
    table = public_table(every)
    if (generated := is_generated(table)).all():
        raise ConfigError(
            f"Every episode of {source.name!r} is model-labelled or synthetic, and none of those may be held "
            "out. Split the dataset that it was made from, and transform the training side."
        )
    synthetic = has_provenance(table, SYNTHETIC)
    members, real = every.filter(~synthetic), ~generated.filter(~synthetic).to_numpy()
    rule: dict[str, JsonValue] = {"holdout": fraction} if at is None else {"at": at}
    if time_column is None:
        held, rule["seed"] = _held_out_at_random(members, fraction, seed), seed
    elif last is not None:
        held = _recent(members, time_column, last, among=members)
        rule = {"last_seconds": last.total_seconds(), "by": time_column}
    else:
        held, rule["by"] = _held_out_by_time(members, time_column, fraction, at), time_column
    if held.all() or not (held & real).any():
        raise ConfigError(
            f"This split holds out {(held & real).sum():,} of the {source.version.episodes:,} episodes of "
            f"{source.name!r}, which leaves one side empty. Choose another fraction, seed or time."
        )
    if has_provenance(table, FITTED_ON).any():
        warnings.warn(
            f"A model made a part of {source.name!r}, and may have been fitted on the episodes now held out. "
            "The gate counts those as seen. Split first, and transform the training side.",
            stacklevel=3,
        )
    rest = pl.concat([members.filter(~held), every.filter(synthetic)])
    return [(source, rest), (source, members.filter(held & real))], rule


def _held_out_at_random(members: pl.DataFrame, fraction: float, seed: int) -> np.ndarray:
    """Each origin decides for itself, so no episode changes sides as the dataset grows."""
    draws = b"".join(hashlib.sha256(f"{seed}:{origin}".encode()).digest()[:4] for origin in members["origin"])
    return np.frombuffer(draws, "<u4") < fraction * 2**32


def _held_out_by_time(members: pl.DataFrame, column: str, fraction: float, at: str | None) -> np.ndarray:
    """Flag those that start at or after `at`, or else the latest `fraction`. Equal times stay together."""
    times = _start_times(members, column)
    moments = in_seconds(times)
    if at is None:
        return moments >= np.sort(moments)[-_share(len(moments), fraction)]
    if not times.dtype.is_numeric():
        return moments >= in_seconds(pl.Series("The split time", [at]))[0]
    try:
        return moments >= float(at)
    except ValueError:
        raise ConfigError(f"{column!r} holds numbers, and the split time {at!r} is not one.") from None


def _start_times(members: pl.DataFrame, column: str) -> pl.Series:
    """Return the times as a tag or info holds them: numbers, or ISO 8601 text. Every episode needs one."""
    table = public_table(members)
    if column not in table.columns:
        raise ConfigError(f"The episodes have no time {column!r}. {suggest(column, table.columns)}")
    times = table[column]
    if times.null_count():
        raise ConfigError(f"{times.null_count():,} of {len(times):,} episodes have no {column!r} to go by.")
    return times


def in_seconds(times: pl.Series) -> np.ndarray:
    """Errors go by the name of `times`."""
    if times.dtype.is_numeric():
        return times.cast(pl.Float64).to_numpy()
    try:
        moments = map(datetime.fromisoformat, times.cast(pl.String).to_list())
        return np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments])
    except ValueError as error:
        raise ConfigError(
            f"{times.name} must be an ISO 8601 time, such as 2026-03-01T06:00Z: {error}."
        ) from None


def _recent(members: pl.DataFrame, column: str, span: timedelta, among: pl.DataFrame) -> np.ndarray:
    """Flag those that start less than `span` before the newest of `among`, which includes them.

    No clock is read, so the result repeats.
    """
    seconds = in_seconds(_start_times(members, column))
    return seconds > in_seconds(public_table(among)[column].drop_nulls()).max() - span.total_seconds()
