"""Guessing what a log's columns mean: a first draft of a spec, and an action space from its values."""

import json
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from ...core.errors import DataError
from ...core.spaces import Box, Discrete
from ..base import Request
from .cells import MICROSECONDS, TimeParser, as_names, as_numbers, find_decimal, holds_numbers
from .fields import TEXT, LogField
from .loading import open_table
from .spec import SECONDS, TimeSpec, normal_name, usual_fields
from .table import LogTable

MAX_GUESSED_CHOICES = 100
HINTS = {
    "time": r"time|date|zeit|datum|stamp|^ts$",
    "unit": r"(^|_)(id|unit|machine|device|line|site|plant|asset|patient|robot|rig|anlage)($|_)",
    "action": r"set_?point|command|cmd|control|valve|torque|throttle|dose|(^|_)(u|sp|mode)($|_)",
}


def suggest(request: Request) -> str:
    """Draft a spec for the request's first file, as YAML with a comment on each guess."""
    table = open_table(request.sources[0], None, request.notes)
    fields = _guessed_fields(table)
    lines = [f"# A draft from {_quoted(table.source.name)}. Check every line, then pass it as --spec."]
    lines += [f"{key}: {_quoted(fields[key])}" for key in ("unit", "episode", "step") if key in fields]
    lines += _time(table, fields, request) if "time" in fields else ()
    lines += ["observation:  # the sensors; remove what a policy will not know when it acts"]
    lines += [f"  - {_quoted(name)}" for name in fields["observation"]]
    lines += _action(table, fields.get("action", []))
    lines += _reward(fields)
    rest = ("next_observation", "action_probability", "terminated", "truncated", "done")
    lines += [f"{key}: {_quoted(fields[key])}" for key in rest if key in fields]
    lines += ["non_finite: skip  # or refuse: whether a NaN costs its row or stops the import"]
    if unused := [name for name in table.columns if name not in _used(fields)]:
        lines.append(f"# Not used; may go under unit, episode, infos or tags: {_quoted(unused)}")
    return "\n".join(lines) + "\n"


def _quoted(value: Any) -> str:
    """JSON is YAML, and keeps any column name from being read as something else."""
    return re.sub(
        r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]",
        lambda found: f"\\u{ord(found[0]):04x}",
        json.dumps(value, ensure_ascii=False),
    )


def _used(fields: dict[str, Any]) -> set[str]:
    return {name for value in fields.values() for name in ([value] if isinstance(value, str) else value)}


def _guessed_fields(table: LogTable) -> dict[str, Any]:
    fields = usual_fields(table.columns)
    for key, hint in HINTS.items():
        settled = (
            key in fields or (key == "time" and "step" in fields) or (key == "unit" and "episode" in fields)
        )
        found = [
            name for name in table.columns if name not in _used(fields) and re.search(hint, normal_name(name))
        ]
        if found and not settled:
            fields[key] = found[0] if key == "time" else found[:1]
    free = [name for name in table.columns if name not in _used(fields) and table.first[name].count()]
    fields.setdefault("observation", [name for name in free if holds_numbers(table.first[name])])
    return fields


def _time(table: LogTable, fields: dict[str, Any], request: Request) -> Iterator[str]:
    name, cells = fields["time"], table.first[fields["time"]]
    yield "time:"
    yield f"  column: {_quoted(name)}"
    try:
        clock = TimeParser(TimeSpec(column=(name,), zone=None), cells, table.source.name, request.notes)
    except DataError:
        yield '  format: "%d/%m/%Y %H:%M:%S"  # not clear from the file: correct it'
        return
    if clock.has_dates:
        yield "  zone: UTC  # where the clock was, such as Europe/Berlin"
    times = clock.read(cells, _decimal(table, name))[0].alias("time").to_frame()
    times = times.with_columns(
        as_names(table.first[id_]).alias(f"id{at}")
        for at, id_ in enumerate(fields.get("unit", []) + fields.get("episode", []))
    )
    intervals = times.unique().sort("time").select(pl.col("time").diff().over(times.columns[1:] or pl.lit(0)))
    if usual := intervals.select(pl.median("time") / MICROSECONDS).item():
        yield f"  max_gap: {_duration(usual * 5)}  # rows are {_duration(usual)} apart, and a longer gap cuts"
    if clock.has_dates and "episode" not in fields:
        yield "  split_every: 1d  # cut at midnight"


def _duration(seconds: float) -> str:
    unit = next((unit for unit in ("d", "h", "min", "s") if seconds >= SECONDS[unit]), "ms")
    return f"{seconds / SECONDS[unit]:.3f}".rstrip("0").rstrip(".") + unit


def _decimal(table: LogTable, name: str) -> str:
    try:
        return find_decimal(table.first, [name], table.source.name) or "."
    except DataError:
        return ","


def _action(table: LogTable, columns: list[str]) -> Iterator[str]:
    if not columns:
        yield "# action: {columns: [NAME], low: 0, high: 100}  # no column looks like one"
        return
    yield "action:"
    yield f"  columns: {_quoted(columns)}"
    numeric = holds_numbers(table.first[columns[0]])
    values = [as_numbers(table.first[name], _decimal(table, name)) for name in columns]
    values = [cells.filter(cells.is_finite()) for cells in values]
    distinct = (values[0] if numeric else as_names(table.first[columns[0]]).drop_nulls()).unique()
    space = None
    if len(columns) == 1 and 0 < len(distinct) <= MAX_GUESSED_CHOICES:
        space = guess_action_space(
            LogField("action", "", (columns[0],), "float64" if numeric else TEXT), distinct
        )
    if isinstance(space, Discrete) and space.labels:
        yield f"  labels: {_quoted(space.labels)}  # those seen; add any that were never used"
    elif isinstance(space, Discrete) and space.start == 0:
        yield f"  choices: {space.n}  # or low and high, if it is continuous"
    elif all(map(len, values)):
        yield f"  low: {_quoted([cells.min() for cells in values])}  # the range seen; put the real limits"
        yield f"  high: {_quoted([cells.max() for cells in values])}"
    yield "  belongs_to: this_row  # previous_row if it is the action that led to this row's readings"


def _reward(fields: dict[str, Any]) -> Iterator[str]:
    if "reward" not in fields:
        yield '# reward: {sql: "-abs(lead(NAME) - 21)"}  # no column looks like one'
        return
    yield "reward:"
    yield f"  column: {_quoted(fields['reward'])}"
    yield "  belongs_to: this_row  # previous_row if it rewards the action of the row before"


def guess_action_space(field: LogField, distinct: pl.Series) -> Box | Discrete:
    """Take small whole numbers that fill most of their range for choices, but not 20, 30 and 40."""
    (column,) = field.columns
    if field.dtype == TEXT:
        if len(distinct) > MAX_GUESSED_CHOICES:
            raise DataError(f"The action {column} holds over {MAX_GUESSED_CHOICES} different texts.")
        return Discrete(n=len(distinct), labels=tuple(distinct.sort()))
    values = distinct.to_numpy()
    start = min(0, values.min())
    count = max(2, values.max() - start + 1)
    if (values % 1 == 0).all() and start >= -1 and count <= min(max(4, 2 * len(values)), MAX_GUESSED_CHOICES):
        return Discrete(n=int(count), start=int(start))
    return Box.of([1], "float64", names=field.columns)
