"""What an import means for the episodes that earlier logs gave the dataset.

An episode whose files are all being read again is superseded. On a timeline, one that the new rows touch
is turned back into rows and merged with them, so that the order in which files arrive changes nothing.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...core.spaces import Discrete, Space, describe, leaves
from ...lake import Dataset
from .cells import MICROSECONDS
from .fields import LogField
from .loading import LoadedLog, RowSource
from .steps import PROBABILITY, STEP, TIME, VALUES, equals_next, is_overridden, sort_best_last

COLUMNS = {
    **dict.fromkeys(("id", "source", "unit", "log_episode", "log_files"), pl.String),
    **dict.fromkeys(("log_first", "log_last", "log_next"), pl.Float64),
}


def supersede(head: Dataset, log: LoadedLog, action_space: Space | None) -> list[str]:
    """Return the ids of the episodes that the log replaces, and spool the rows of those that it extends."""
    earlier = _logged_episodes(head)
    digests = [digest for source in log.row_sources for digest in source.digests]
    read_again = (
        pl.col("log_files").str.split(" ").list.set_difference(pl.lit(digests, pl.List(pl.String))).list.len()
        == 0
    )
    replaced, others = earlier.filter(read_again), earlier.filter(~read_again)
    names = pl.Series([source.name for source in log.row_sources])
    spans = log.spool.spans().rename({"episode": "log_episode"})
    spans = spans.with_columns(name=names[spans["file"]])
    if not log.is_timeline:
        return [*replaced["id"], *_from_the_same_path(others, spans)["id"]]
    touched = _touched(others, spans, log)
    if len(touched):
        _check_same_values(head, log, action_space)
        _read_back(head, touched, spans, log)
    return [*replaced["id"], *touched["id"]]


def merged(rows: pl.DataFrame, earlier: pl.DataFrame, log: LoadedLog) -> pl.DataFrame:
    """Keep one row for each moment. New values win, but a whole step wins over a broken or closing row."""
    is_earlier_step = ~log.is_new & log.layout.is_step
    rows = sort_best_last(pl.concat([earlier, rows], how="diagonal").select(rows.columns), log.layout)
    rows = rows.with_columns(
        overridden=is_overridden(),
        same=equals_next(log.layout.keys(*VALUES)),
        stale=pl.col("stale").fill_null(False),
    )
    outcomes = {
        "rows already in the dataset": pl.col("overridden") & pl.col("same"),
        "steps replaced by corrected rows": pl.col("overridden") & ~pl.col("same"),
        "steps dropped, as their file no longer has them": ~pl.col("overridden") & pl.col("stale"),
    }
    for what, concerned in outcomes.items():
        log.skips.notes.count(what, rows.select((is_earlier_step & concerned).sum()).item())
    return rows.filter(~pl.col("stale")).filter(~is_overridden()).drop("overridden", "same", "stale")


def _logged_episodes(head: Dataset) -> pl.DataFrame:
    table = head.table()
    columns = (
        (pl.col(name) if name in table.columns else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in COLUMNS.items()
    )
    return (
        table.select(columns)
        .drop_nulls("log_files")
        .with_columns(pl.col("unit", "log_episode").fill_null(""))
    )


def _from_the_same_path(episodes: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """A file that now starts at a higher episode number has rolled on, and the lower ones stay."""
    keys = ["source", "unit", "log_episode"]
    number = pl.col("log_episode").cast(pl.Float64, strict=False)
    spans = spans.rename({"name": "source"})
    again = episodes.join(spans, keys, how="semi")
    lowest = spans.join(again, keys[:2], how="semi").group_by(keys[:2]).agg(lowest=number.min())
    left_out = episodes.join(lowest, keys[:2]).filter(number >= pl.col("lowest"))
    return pl.concat([again, left_out.drop("lowest")]).unique("id")


def _touched(episodes: pl.DataFrame, spans: pl.DataFrame, log: LoadedLog) -> pl.DataFrame:
    """Without a largest gap, or with episode ids, the new rows may join any episode of their stream."""
    time, reach = log.layout.spec.time, math.inf
    if time and time.max_gap and not log.layout.spec.episode:
        reach = time.max_gap * MICROSECONDS
    streams = spans.group_by("unit", "log_episode").agg(pl.min("first"), pl.max("last"))
    until = pl.coalesce("log_next", "log_last")
    near = (pl.col("log_first") <= pl.col("last") + reach) & (until >= pl.col("first") - reach)
    return episodes.join(streams, ["unit", "log_episode"]).filter(near)


def _check_same_values(head: Dataset, log: LoadedLog, action_space: Space | None) -> None:
    schema, layout = head.schema, log.layout
    ours = (_form(layout.observation_space), _form(action_space), bool(layout.of("reward")))
    if ours != (_form(schema.observation_space), _form(schema.action_space), bool(schema.reward_dtype)):
        raise DataError(
            f"The log has other sensors, actions or rewards than {head.name}, whose observation is "
            f"{describe(schema.observation_space)} and action {describe(schema.action_space)}. To change the "
            "spec, import all of the dataset's files again in one command, or use another dataset."
        )


def _form(space: Space | None) -> list[tuple[tuple[int, ...], tuple[str, ...] | None]]:
    """What must agree for rows to be merged. Bounds and names are left for the lake to compare."""
    members = leaves(space).values() if space else ()
    return [(leaf.shape, leaf.labels if isinstance(leaf, Discrete) else None) for leaf in members]


def _read_back(head: Dataset, touched: pl.DataFrame, spans: pl.DataFrame, log: LoadedLog) -> None:
    """A row is stale if a file at its file's path now covers its time: what that file lacks was deleted."""
    covered = spans.select("unit", "name", "first", "last", episode="log_episode").unique(
        ["unit", "name", "episode"]
    )
    for batch in head.batches(touched["id"].to_list()):
        rows = _as_rows(batch, head.schema.action_space, log).with_columns(
            name=pl.lit(batch.source, pl.String)
        )
        rows = rows.join(covered, ["unit", "episode", "name"], how="left", maintain_order="left")
        stale = pl.col("order").is_between("first", "last", closed="none").fill_null(False)
        log.spool.add(rows.with_columns(stale=stale).drop("name", "first", "last"))


def _as_rows(batch: EpisodeBatch, action_space: Space | None, log: LoadedLog) -> pl.DataFrame:
    """The steps of the episodes, and the closing or broken rows that followed them."""
    episodes = _episode_columns(batch, log)
    number = np.repeat(np.arange(len(batch)), batch.lengths)
    is_last = pl.Series(np.diff(number, append=len(batch)) > 0)
    steps = _step_columns(batch, action_space, log).with_columns(number=number, is_last=is_last)
    steps = steps.join(episodes, "number", maintain_order="left").with_columns(
        pl.col("terminated", "truncated") & pl.col("is_last"), broken=pl.lit(False)
    )
    has_final = pl.Series(batch.has_final_observation)
    finals = {
        role: [
            cells.set(~has_final, None)
            for field in log.layout.of(role)
            for cells in field.to_series(batch.final_observations[field.name])
        ]
        for role in ("observation", "next_observation")
    }
    if own := finals["next_observation"]:
        lasts = pl.DataFrame(own).with_columns(number=np.arange(len(batch)), is_last=True)
        steps = steps.join(lasts, ["number", "is_last"], how="left", maintain_order="left")
    following = episodes.hstack(finals["observation"]).with_columns(
        order="next", broken="next_is_broken", terminated=False, truncated=False
    )
    rows = pl.concat([steps, following.drop_nulls("order")], how="diagonal")
    fixed = {"later": pl.col("order"), "line": pl.lit(0, pl.Int64), "scope": pl.lit(0, pl.Int32)}
    return rows.drop("number", "is_last", "next", "next_is_broken").with_columns(**fixed)


def _episode_columns(batch: EpisodeBatch, log: LoadedLog) -> pl.DataFrame:
    tags = batch.tags or []
    first_file = len(log.row_sources)
    log.row_sources += [
        RowSource(batch.source or "", frozenset(str(own["log_files"]).split())) for own in tags
    ]
    flagged = np.array([own.get("log_flagged", False) for own in tags], bool)
    columns: dict[str, Any] = {
        "number": np.arange(len(batch)),
        "file": np.arange(first_file, len(log.row_sources), dtype=np.int32),
        "unit": [own.get("unit", "") for own in tags],
        "episode": [own.get("log_episode", "") for own in tags],
        "next": pl.Series([own.get("log_next") for own in tags], dtype=pl.Float64),
        "next_is_broken": [own.get("log_broken", False) for own in tags],
        "terminated": batch.terminated,
        "truncated": batch.truncated & flagged,  # a cut is made afresh: its gap may be filled now
    }
    for field in log.layout.of("tag", "task"):
        values = [batch.task if field.role == "task" else own.get(field.name) for own in tags]
        columns[field.keys[0]] = pl.Series(values, dtype=field.polars_dtype, strict=False)
    return pl.DataFrame(columns)


def _step_columns(batch: EpisodeBatch, action_space: Space | None, log: LoadedLog) -> pl.DataFrame:
    layout = log.layout
    if (position := TIME if layout.spec.time else STEP) not in batch.infos:
        raise DataError(
            f"The dataset was not ordered as this log is, by {'time' if layout.spec.time else 'step'}."
        )
    order = np.ma.getdata(batch.infos[position])
    columns = [pl.Series("order", np.round(order * MICROSECONDS) if layout.spec.time else order)]
    arrays: dict[str, Mapping[str, Any]] = {
        "observation": batch.observations,
        "action": _labelled(batch, action_space),
        "reward": {"": batch.rewards},
        "info": batch.infos,
    }
    for field in layout.of(*arrays):
        if (values := arrays[field.role].get(field.name)) is not None:
            columns += field.to_series(values)
    if PROBABILITY in batch.infos and layout.of("probability"):
        columns.append(LogField("", "", ()).to_series(batch.infos[PROBABILITY])[0].alias(PROBABILITY))
    return pl.DataFrame(columns)


def _labelled(batch: EpisodeBatch, space: Space | None) -> dict[str, np.ndarray]:
    """The actions as the log spelled them."""
    if batch.actions and isinstance(space, Discrete) and space.labels:
        return {"": np.array(space.labels)[batch.actions[""] - space.start]}
    return batch.actions or {}
