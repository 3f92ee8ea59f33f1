"""Logs with one row per step, in CSV, JSON Lines, Parquet or xlsx. `logs/` has the steps of reading one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ...core.episodes import EpisodeBatch, Tag
from ...core.errors import DataError, suggest
from ...core.schema import Schema
from ...core.spaces import Columns, Discrete, Space, describe
from ...lake.storage.blocks import ranges
from ..base import Reading, Request, Source
from ..containers.arrow import is_parquet
from ..containers.text import start_of
from ..logs import draft
from ..logs.cells import MICROSECONDS, iso_time
from ..logs.delimited import find_header
from ..logs.fields import TEXT
from ..logs.history import merged, supersede
from ..logs.json_lines import is_json
from ..logs.layout import FLAGS
from ..logs.loading import LoadedLog, load, open_table
from ..logs.spec import MAX_CHOICES
from ..logs.steps import PROBABILITY, STEP, TIME, CutRows, aligned, cut, in_order
from ..logs.table import column_names
from ..logs.workbook import is_workbook
from ..roles import by_role

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
BATCH_VALUES = 2_000_000
_TAGS = TypeAdapter(dict[str, Tag])


def detect(source: Source) -> bool:
    """Say whether this is a log. Text under an unknown suffix counts only with usual column names."""
    return is_table(source, "observation")


def is_table(source: Source, role: str | None = None) -> bool:
    if source.is_folder:
        return False
    if is_parquet(source) or is_workbook(source) or source.path.suffix.lower() in TABLE_SUFFIXES:
        return True
    if is_json(start := start_of(source.path)):
        names = re.findall(r'"([^"\n]{1,80})"\s*:', start)
    elif (header := find_header(start, None, set())) and header.is_table:
        names = column_names(header.cells)
    else:
        return False
    return role is None or role in by_role(tuple(names))


def draft_spec(request: Request) -> str:
    return draft.suggest(open_table(request.sources[0], request.spec, request.notes), request)


def read(request: Request) -> Reading:
    head = request.head
    known = request.env or (head.schema if head else None)
    log = load(request, known)
    if log.layout.exported:
        schema = log.layout.exported.dataset
        return Reading(schema=schema, batches=_batches(log, schema.action_space))
    schema = Schema.model_validate(
        {
            "observation_space": log.layout.observation_space,
            "action_space": _action_space(log),
            "reward_dtype": next((field.dtype for field in log.layout.of("reward")), None),
        }
    )
    details = {"spec": log.layout.spec.model_dump_json(exclude_defaults=True)}
    if log.layout.spec.single_step is None and _is_bandit(log):
        log.layout = replace(log.layout, spec=log.layout.spec.model_copy(update={"single_step": True}))
        request.notes.say(
            "Each row has an episode id of its own and nothing follows it, so each was taken for a whole "
            "episode that terminates. `single_step: false` in a spec leaves their ends unmarked."
        )
    superseded = supersede(head, log, schema.action_space) if head else []
    return Reading(
        schema=schema,
        batches=_batches(log, schema.action_space),
        drop=lambda _: superseded,
        details=dict(details),
    )


def _is_bandit(log: LoadedLog) -> bool:
    if log.is_timeline or not log.layout.spec.episode or log.layout.of("next_observation", *FLAGS):
        return False
    return len(spans := log.spool.spans()) > 1 and spans["rows"].max() == 1


def _action_space(log: LoadedLog) -> Space | None:
    space, notes = log.layout.action_space, log.skips.notes
    if not log.layout.of("action") or not isinstance(space, Discrete | None):
        return space
    (field,) = log.layout.of("action")
    if not len(distinct := log.spool.distinct(field.keys[0], MAX_CHOICES)):
        raise log.skips.nothing_left(f"No whole row has a value for the action {field.columns[0]}.")
    if space is None:
        space = draft.guess_action_space(field, distinct)
        notes.say(
            f"From its values, the action was taken to be {describe(space)}. "
            "A spec can declare its low and high, labels or choices."
        )
    if isinstance(space, Discrete):
        choices, taken = space.labels or range(space.start, space.start + space.n), set(distinct)
        if unused := ", ".join([str(choice) for choice in choices if choice not in taken][:20]):
            notes.say(f"These actions never occur in the log, so it says nothing of them: {unused}.")
    return space


def _batches(log: LoadedLog, action_space: Space | None) -> Iterator[EpisodeBatch]:
    layout, skips, episodes = log.layout, log.skips, 0
    endless = log.has_dates and not layout.spec.episode
    for rows in log.spool.groups():
        earlier = rows.filter(~log.is_new)
        rows = aligned(in_order(rows.filter(log.is_new), layout, skips), layout, skips)
        if len(earlier):
            rows = merged(rows, earlier, log)
        pieces = cut(rows, layout, skips, has_dates=log.has_dates, endless=endless)
        episodes += len(pieces.episodes)
        yield from _cut_batches(pieces, log, action_space)
    if not episodes:
        raise skips.nothing_left()


def _cut_batches(cut: CutRows, log: LoadedLog, action_space: Space | None) -> Iterator[EpisodeBatch]:
    steps_in_a_batch = max(1, BATCH_VALUES // cut.rows.width)
    episodes = _described(cut, log).with_columns(batch=pl.col("start") // steps_in_a_batch)
    parts = episodes.partition_by("source", "task", "behaviour", "batch", as_dict=True)
    for (source, task, behaviour, _), part in parts.items():
        lengths = part["length"].to_numpy()
        steps = cut.rows[ranges(part["start"].to_numpy(), lengths)]
        finals, has_final = _final_observations(cut.rows, part, log)
        labels = _exported_labels(part, log) if log.layout.exported else _labels(part, log)
        yield EpisodeBatch(
            lengths=lengths,
            observations={field.name: field.to_array(steps) for field in log.layout.of("observation")},
            actions=_actions(steps, log, action_space),
            rewards=next((field.to_array(steps) for field in log.layout.of("reward")), None),
            terminated=part["terminated"].to_numpy(),
            truncated=part["truncated"].to_numpy(),
            final_observations=finals,
            has_final_observation=has_final,
            infos=_infos(steps, log),
            source=source,
            task=task,
            behaviour=behaviour,
            **labels,
        )


def _described(cut: CutRows, log: LoadedLog) -> pl.DataFrame:
    """The episodes, with what their rows say about them as a whole."""
    layout, episodes = log.layout, cut.episodes
    texts = {role: layout.keys(role) for role in ("task", "behaviour", "origin", "seed", "tags")}
    firsts = cut.rows.select(
        "stream",
        "unit",
        "episode",
        *layout.keys("tag"),
        first_position="order",
        **{role: pl.col(keys) if keys else pl.lit(None, pl.String) for role, keys in texts.items()},
    )[episodes["start"]]
    lasts = cut.rows.select("file", "line", last_position="order")[episodes["last"]]
    spread = episodes.select(
        number=pl.int_range(pl.len()), row=pl.int_ranges("start", pl.col("last") + 1)
    ).explode("row")
    files = spread.with_columns(cut.rows["file"][spread["row"]]).group_by("number", maintain_order=True)
    names = pl.Series([source.name for source in log.row_sources])
    return (
        episodes.hstack(firsts)
        .hstack(lasts)
        .with_columns(
            files=files.agg(pl.col("file").unique())["file"],
            source=names[lasts["file"]],
            piece=pl.int_range(pl.len()).over("stream"),
        )
    )


def _final_observations(
    rows: pl.DataFrame, episodes: pl.DataFrame, log: LoadedLog
) -> tuple[Columns, np.ndarray]:
    """From the last row's own next observation, or else from the row after it."""
    layout, last = log.layout, episodes["last"]
    keys = layout.keys("observation")
    finals = rows.select(keys)[(last + 1).clip(upper_bound=len(rows) - 1)]
    finals = finals.select(pl.when(episodes["next_is_final"]).then(pl.col(keys)))
    if own_keys := layout.keys("next_observation"):
        own = rows.select(own_keys)[last]
        whole = own.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        finals = pl.DataFrame([a.zip_with(whole, b).alias(b.name) for a, b in zip(own, finals, strict=True)])
    arrays = {field.name: field.to_array(finals) for field in layout.of("observation")}
    return arrays, finals.to_series().is_not_null().to_numpy()


def _actions(steps: pl.DataFrame, log: LoadedLog, space: Space | None) -> Columns | None:
    fields = log.layout.of("action")
    if space is None:
        return None
    if log.layout.exported:
        return {field.name: field.to_array(steps) for field in fields}
    if fields[0].dtype == TEXT and isinstance(space, Discrete) and space.labels:
        labels = steps[fields[0].keys[0]]
        if len(unknown := steps.filter(~labels.is_in(space.labels))):
            label = unknown[labels.name][0]
            raise DataError(
                f"{log.skips.place_of_first(unknown[:1])}: the dataset has no action {label!r}. "
                f"{suggest(label, space.labels)}"
            )
        return {
            "": labels.cast(pl.Enum(space.labels)).to_physical().to_numpy().astype(space.dtype) + space.start
        }
    return {"": fields[0].to_array(steps).reshape(len(steps), *getattr(space, "shape", ()))}


def _infos(steps: pl.DataFrame, log: LoadedLog) -> dict[str, np.ndarray]:
    infos = {field.name: field.to_masked_array(steps) for field in log.layout.of("info")}
    if log.layout.of("probability"):
        values = steps[PROBABILITY]
        infos[PROBABILITY] = np.ma.masked_array(values.fill_null(0).to_numpy(), values.is_null().to_numpy())
    if log.layout.spec.time:
        infos[TIME] = steps["order"].to_numpy() / MICROSECONDS
    elif log.is_timeline:
        infos[STEP] = steps["order"].to_numpy()
    return infos


def _labels(episodes: pl.DataFrame, log: LoadedLog) -> dict[str, Any]:
    rows = list(episodes.iter_rows(named=True))
    return {"origins": [_origin(row, log) for row in rows], "tags": [_tags(row, log) for row in rows]}


def _origin(episode: Mapping[str, Any], log: LoadedLog) -> str:
    """It names no file, so that an episode in two exports counts once. Origins sort in the log's order."""
    ids = [
        name.zfill(12) if name.isdigit() else name for name in (episode["unit"], episode["episode"]) if name
    ]
    if log.has_dates:
        return "/".join(["log", *ids, iso_time(episode["first_position"])])
    return "/".join(
        ["log", *ids, f"{episode['first_position']:.0f}" if log.is_timeline else str(episode["piece"])]
    )


def _tags(episode: Mapping[str, Any], log: LoadedLog) -> dict[str, Tag]:
    digests = frozenset[str]().union(*(log.row_sources[file].digests for file in episode["files"]))
    tags = {field.name: episode[field.keys[0]] for field in log.layout.of("tag")}
    tags |= {
        "unit": episode["unit"],
        "log_episode": episode["episode"],
        "log_files": " ".join(sorted(digests)),
    }
    if log.has_dates:
        tags["start_time"] = iso_time(episode["first_position"])
    if log.is_timeline:
        tags |= {"log_first": episode["first_position"], "log_last": episode["last_position"]}
        tags |= {"log_next": episode["end"], "log_flagged": episode["flagged"] or None}
        tags["log_broken"] = episode["next_is_broken"] or None
    return {key: value for key, value in tags.items() if value not in (None, "")}


def _exported_labels(episodes: pl.DataFrame, log: LoadedLog) -> dict[str, Any]:
    """An episode whose first row was deleted has lost its origin, and is a new one."""
    rows = list(episodes.iter_rows(named=True))
    try:
        tags = [_TAGS.validate_json(row["tags"] or "{}") for row in rows]
        seeds = [row["seed"] and int(row["seed"]) for row in rows]
    except ValueError as error:
        raise DataError(f"{rows[0]['source']}: a cell of the column tags or seed is damaged.") from error
    return {"origins": [row["origin"] or _origin(row, log) for row in rows], "seeds": seeds, "tags": tags}
