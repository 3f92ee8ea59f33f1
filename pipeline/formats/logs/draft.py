"""Guessing what a log's columns mean: a first draft of a spec, and an action space from its values."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import polars as pl

from ...core.errors import DataError
from ...core.spaces import Box, Discrete
from ..arrays import as_array, members
from ..base import Request
from ..roles import array_roles, normal_name
from .cells import MICROSECONDS, TimeParser, as_names, as_numbers, as_text, find_decimal, holds_numbers
from .fields import TEXT, LogField
from .spec import MAX_GUESSED_CHOICES, SECONDS, LogSpec, TimeSpec, usual_fields
from .table import LogTable

HINTS = {
    "time": r"time|date|zeit|datum|stamp|^ts$",
    "unit": r"(^|_)(id|unit|machine|device|line|site|plant|asset|patient|robot|rig|anlage)($|_)",
    "tag": r"^(tag|point|signal|sensor|variable|metric|channel)(_?(name|id))?$|^name$",
    "value": r"^(value|val|reading|wert)$",
}
# What moves the plant, best first. A set point is the action only where nothing else is.
ACTUATORS = (
    r"command|cmd|action|(^|_)(u\d*|mv|op|out|output)($|_)|control_?(signal|input)",
    r"valve|heater|damper|pump|fan|torque|throttle|steer|dose|duty|pwm|ventil|control",
    r"set_?point|(^|_)(sp|mode)($|_)",
)
NO_ACTUATOR = r"temp|pressure|flow|measured|feedback|(^|_)pv($|_)|(^|_)(next|prev)($|_)"
LATER = r"(^|_)(next|new)_|_(next|prime|tp1)($|_)"


def suggest(table: LogTable, request: Request) -> str:
    """Draft a spec for a log, as YAML with a comment on each guess."""
    fields = _guessed_fields(table)
    lines = [f"# A draft from {_quoted(table.source.name)}. Check every line, then pass it as --spec."]
    lines += [f"{key}: {_quoted(fields[key])}" for key in ("unit", "episode", "step") if key in fields]
    lines += _time(table, fields, request) if "time" in fields else ()
    if "tag" in fields:
        long = {key: fields[key] for key in ("tag", "value")} | {"period": "1min"}
        lines += [f"long: {_quoted(long)}  # a row for each reading; put the time between steps"]
    lines += ["observation:  # the sensors; remove what a policy will not know when it acts"]
    lines += [f"  - {_quoted(name)}" for name in fields["observation"]]
    lines += _action(table, fields.get("action", []))
    lines += _reward(fields)
    rest = (
        "next_observation",
        "action_probability",
        "terminated",
        "truncated",
        "done",
        "episode_start",
        "episode_end",
    )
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

    def free(pattern: str = "", names: Iterable[str] = table.columns) -> list[str]:
        return [name for name in names if name not in _used(fields) and re.search(pattern, normal_name(name))]

    long = {key: found[0] for key in ("tag", "value") if (found := free(HINTS[key]))}
    fields |= long if len(long) == 2 and "observation" not in fields else {}
    for key, rival in (("time", "step"), ("unit", "episode")):
        if not fields.keys() & {key, rival} and (found := free(HINTS[key])):
            fields[key] = found[0] if key == "time" else found[:1]
    if "tag" in fields:
        usable = as_text(table.first[fields["tag"]]).drop_nulls().unique().sort().head(200).to_list()
    else:
        usable = [name for name in free() if _is_sensor(table.first[name])]
    actuators = (
        [name for name in free(hint, usable) if not free(NO_ACTUATOR, [name]) or hint == ACTUATORS[-1]]
        for hint in ACTUATORS
    )
    if "action" not in fields and (found := next((each for each in actuators if each), [])):
        family = re.sub(r"\d+", "", found[0])
        fields["action"] = [name for name in found if re.sub(r"\d+", "", name) == family]
    if "observation" not in fields:
        later = {re.sub(LATER, "_", normal_name(name)).strip("_"): name for name in free(LATER, usable)}
        fields["observation"] = [name for name in free("", usable) if name not in later.values()]
        if later.keys() == set(map(normal_name, fields["observation"])):
            fields["next_observation"] = [later[normal_name(name)] for name in fields["observation"]]
    return fields


def _is_sensor(cells: pl.Series) -> bool:
    """Numbers, or a few texts that recur, as an alarm's do."""
    return bool(cells.count()) and (holds_numbers(cells) or 1 < cells.n_unique() <= min(10, len(cells) / 10))


def log_spec(table: LogTable) -> str:
    """Draft the main keys of a log's spec on one line."""
    fields = _guessed_fields(table)
    if "tag" in fields:
        fields["long"] = {key: fields.pop(key) for key in ("tag", "value")} | {"period": "1min"}
    return _quoted(fields | {"observation": fields["observation"][:20]})


def _array_fields(arrays: Mapping[Any, Any]) -> tuple[dict[str, list[str]], dict[str, tuple[int, ...]]]:
    """Guess among the longest arrays, and return every array's shape too."""
    shapes = {unquote(path): as_array(leaf, path).shape for path, leaf in members(arrays, "the file").items()}
    fields = {
        role: list(names)
        for role, names in array_roles(tuple(map(str, arrays))).items()
        if role in LogSpec.model_fields and role != "time"
    }
    rows = max((shape[0] for shape in shapes.values() if shape), default=0)
    free = [
        name
        for name, shape in shapes.items()
        if shape[:1] >= (rows - 1,) and name.partition("/")[0] not in _used(fields)
    ]
    hinted = [name for hint in ACTUATORS for name in free if re.search(hint, normal_name(name))]
    if "action" not in fields and (found := hinted or free[1:][-1:]):
        fields["action"] = found[:1]
    return {"observation": [name for name in free if name not in _used(fields)][:20]} | fields, shapes


def _one_or_many(fields: dict[str, list[str]]) -> dict[str, Any]:
    return {key: names[0] if len(names) == 1 else names for key, names in fields.items()}


def array_spec(arrays: Mapping[Any, Any]) -> str:
    """Draft the main keys of a spec for arrays on one line."""
    return _quoted(_one_or_many(_array_fields(arrays)[0]))


def suggest_for_arrays(arrays: Mapping[Any, Any], file: str) -> str:
    """Draft a spec for a file's arrays, as YAML."""
    fields, shapes = _array_fields(arrays)
    lines = [f"# A draft from {_quoted(file)}. Check every line, then pass it as --spec. Its arrays:"]
    lines += [f"#   {_quoted(name)}: {shape}" for name, shape in shapes.items()]
    lines += [f"{key}: {_quoted(names)}" for key, names in _one_or_many(fields).items()]
    lines += [
        "# action: {columns: NAME, low: -1, high: 1}  # with its limits; or choices: N, or continuous: true"
    ]
    lines += ["# channels: first  # or last, where observations are images"]
    return "\n".join(lines) + "\n"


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
    if "tag" not in fields and (usual := intervals.select(pl.median("time") / MICROSECONDS).item()):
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
    if columns[0] not in table.columns:  # a tag of the long layout
        return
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
