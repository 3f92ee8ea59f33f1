"""A spec applied to one file: which of its columns go where, and as what type."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import polars as pl

from ...core.errors import DataError
from ...core.schema import Schema
from ...core.spaces import Box, Dict, Discrete, Space, Tuple, join
from ...lake.query import sql
from ..roles import match, normal_name
from .cells import as_numbers, as_text, holds_numbers
from .draft import log_spec
from .fields import EPISODE_TEXTS, TEXT, CsvDescription, LogField, fields_of
from .spec import LogSpec
from .table import LogTable

FLAGS = ("terminated", "truncated", "done", "episode_end", "episode_start")
MANUAL = "manual"


@dataclass(frozen=True)
class LogLayout:
    spec: LogSpec
    fields: tuple[LogField, ...]
    observation_space: Space
    action_space: Space | None  # also None while it remains to be found from the values
    exported: CsvDescription | None = None

    def of(self, *roles: str) -> list[LogField]:
        return [field for field in self.fields if field.role in roles]

    def keys(self, *roles: str) -> list[str]:
        return [key for field in self.of(*roles) for key in field.keys]

    def float_keys(self, *roles: str) -> list[str]:
        """Return the keys of the columns that are read from a file as floats, and so may be NaN."""
        fields = (field for field in self.of(*roles) if field.columns and field.dtype.startswith("float"))
        return [key for field in fields for key in field.keys]

    def columns(self, *roles: str) -> list[str]:
        return [column for field in self.of(*roles) for column in field.columns]

    @cached_property
    def held(self) -> list[LogField]:
        """List the fields whose short gaps are filled: the sensors, also where a formula reads them."""
        sensors = set(self.columns("observation") if self.spec.fill_gaps else ())
        return [field for field in self.of("observation", "input") if sensors.issuperset(field.columns)]

    @property
    def is_step(self) -> pl.Expr:
        """Return an expression that says whether a row has all that a step needs."""
        keys = self.keys("action", "reward")
        return pl.all_horizontal(~pl.col("broken"), *(pl.col(key).is_not_null() for key in keys))


def layout_of(table: LogTable, spec: LogSpec, known: Schema | None) -> LogLayout:
    """Apply a spec to a table. The spaces of the dataset or env, `known`, settle what it leaves open."""
    if not spec.model_fields_set and (description := CsvDescription.find(table)):
        return _exported_layout(table, description)
    if not (spec := spec.completed(table.columns, table.source.name)).observation:
        raise DataError(
            f"{table.source.name} has no columns named like obs_0 or state, so it needs a spec. Its columns "
            f"are {', '.join(table.columns[:20]):.400}. Start from {log_spec(table)}, which --suggest prints "
            "in full, and pass it as --spec."
        )
    observation_space, observations = _observations(table, spec, known.observation_space if known else None)
    action_space, actions = _actions(table, spec, known.action_space if known else None)
    fields = (
        *observations,
        *actions,
        *_rewards(table, spec, known),
        *_inputs(table, spec),
        *_markers(table, spec),
        *_extras(table, spec),
    )
    return LogLayout(spec, fields, observation_space, action_space)


def layout_like(first: LogLayout, table: LogTable, spec: LogSpec) -> LogLayout:
    """Lay out a further file of one import. Only the case and order of its columns may differ."""
    known = Schema(observation_space=first.observation_space, action_space=first.action_space)
    own = layout_of(table, spec, known)
    columns = [
        {normal_name(column) for field in layout.fields for column in field.columns}
        for layout in (first, own)
    ]
    if odd := sorted(columns[0] ^ columns[1]):
        raise DataError(
            f"{table.source.name} and the first file of this import do not both have the column {odd[0]!r}. "
            "Name the columns to use in a spec, or import the files one by one."
        )
    fields = (replace(field, columns=table.find(field.columns, field.role)) for field in first.fields)
    return replace(first, fields=tuple(fields))


def _single(table: LogTable, role: str, name: str | None, dtype: str = "float64") -> list[LogField]:
    columns = table.find([name], role)
    if len(columns) > 1:
        raise DataError(f"{table.source.name}: {role} must be one column, but {name!r} means {len(columns)}.")
    return [LogField(role, "", columns, dtype)] if columns else []


def _fitted(columns: tuple[str, ...], space: Space | None) -> tuple[str, ...] | None:
    """The columns in the order of a known space, or None if they are not its columns."""
    if space is None or isinstance(space, Dict | Tuple) or prod(space.shape) != len(columns):
        return None
    if not isinstance(space, Box) or space.names is None:
        return columns
    by_name = {normal_name(column): column for column in columns}
    names = [normal_name(name) for name in space.names]
    return tuple(by_name[name] for name in names) if sorted(names) == sorted(by_name) else None


def _observations(table: LogTable, spec: LogSpec, known: Space | None) -> tuple[Space, list[LogField]]:
    columns = table.find(spec.observation, "observation")
    following = table.find(spec.next_observation, "next_observation")
    if following and len(following) != len(columns):
        raise DataError(
            f"{table.source.name}: observation means {len(columns)} columns, "
            f"and next_observation {len(following)}."
        )
    if categories := _categories(table, spec, columns, known):
        return _with_categories(columns, following, categories, known)
    ordered = _fitted(columns, known)
    space = known if known and ordered else Box.of([len(columns)], "float64", names=columns)
    fields = fields_of("observation", space, ordered or columns)
    if following:
        partner = dict(zip(columns, following, strict=True))
        fields += fields_of("next_observation", space, map(partner.__getitem__, ordered or columns))
    return space, fields


def _categories(
    table: LogTable, spec: LogSpec, columns: tuple[str, ...], known: Space | None
) -> dict[str, tuple[str, ...]]:
    """The labels of each sensor that has them: the spec's, or else those of the dataset being added to."""
    members = known.members if isinstance(known, Dict) else {}
    found = {normal_name(name): getattr(each, "labels", None) for name, each in members.items()}
    for name, given in spec.categories.items():
        found |= dict.fromkeys(map(normal_name, table.find([name], "categories")), given)
    return {name: labels for name in columns if (labels := found.get(normal_name(name)))}


def _with_categories(
    columns: tuple[str, ...],
    following: tuple[str, ...],
    categories: dict[str, tuple[str, ...]],
    known: Space | None,
) -> tuple[Space, list[LogField]]:
    """Each sensor is a member of a Dict, under the spelling that the dataset has for it."""
    spellings = {normal_name(name): name for name in known.members} if isinstance(known, Dict) else {}
    members: dict[str, Space] = {}
    fields = []
    for at, column in enumerate(columns):
        name, labels = spellings.get(normal_name(column), column), categories.get(column)
        members[name] = leaf = Discrete(n=len(labels), labels=labels) if labels else Box.of([], "float64")
        for role, own in (("observation", (column,)), ("next_observation", following[at : at + 1])):
            fields += [LogField(role, join("", name), own, leaf.dtype, (), labels)] if own else []
    return Dict(members=members), fields


def text_sensors(table: LogTable, layout: LogLayout) -> list[str]:
    """Return the sensors without labels that have text and no number in the table's first rows."""
    names = [name for field in layout.of("observation") if not field.labels for name in field.columns]
    texts = (
        as_text(table.first[name]).drop_nulls().head(200)
        for name in names
        if table.first[name].dtype == pl.String
    )
    return [
        text.name
        for text in texts
        if len(text) and not holds_numbers(text) and not as_numbers(text, ".").count()
    ]


def _actions(table: LogTable, spec: LogSpec, known: Space | None) -> tuple[Space | None, list[LogField]]:
    if (action := spec.action) is None:
        return None, []
    if not action.columns:
        raise DataError(f"{table.source.name}: the spec must name the action's columns.")
    columns = table.find(action.columns, "action")
    space: Space | None = None
    if action.is_continuous:
        space = Box.of([len(columns)], "float64", *action.bounds, names=columns)
        if isinstance(known, Box) and known.names and _fitted(columns, known) == columns:
            space = space.model_copy(update={"names": known.names})
    elif count := len(action.labels or ()) or action.choices:
        if len(columns) > 1:
            raise DataError(f"{table.source.name}: an action with labels or choices must be one column.")
        space = Discrete(n=count, labels=action.labels)
    elif ordered := _fitted(columns, known):
        space, columns = known, ordered
    elif len(columns) > 1:
        space = Box.of([len(columns)], "float64", names=columns)
    if space is None:
        return None, [
            LogField("action", "", columns, "float64" if holds_numbers(table.first[columns[0]]) else TEXT)
        ]
    if isinstance(space, Discrete):
        return space, [LogField("action", "", columns, TEXT if space.labels else "float64")]
    return space, fields_of("action", space, columns)


def _rewards(table: LogTable, spec: LogSpec, known: Schema | None) -> list[LogField]:
    if spec.reward is None or not (spec.reward.column or spec.reward.sql):
        return []
    dtype = (known and known.reward_dtype) or "float64"
    if spec.reward.sql is None:
        return _single(table, "reward", spec.reward.column, dtype)
    return [LogField("reward", "", (), dtype)]


def _inputs(table: LogTable, spec: LogSpec) -> list[LogField]:
    """The columns that the formulas of the reward and of manual mode read."""
    formulas = {"The reward": spec.reward and spec.reward.sql, "manual": _manual_formula(table, spec)}
    names = {
        name: None for what, text in formulas.items() if text for name in sql.columns_in(text, what=what)
    }
    return [_as_found(table, "input", name, _single(table, "a formula", name)[0].columns) for name in names]


def _manual_formula(table: LogTable, spec: LogSpec) -> str | None:
    return None if spec.manual and len(match(spec.manual, table.columns)) == 1 else spec.manual


def _markers(table: LogTable, spec: LogSpec) -> list[LogField]:
    """What says where a row belongs, and whether it ends an episode."""
    lists = {"unit": spec.unit, "episode": spec.episode, "time": spec.time.column if spec.time else ()}
    fields = [LogField(role, "", table.find(names, role), TEXT) for role, names in lists.items() if names]
    fields += _single(table, "step", spec.step)
    return fields + [field for flag in FLAGS for field in _single(table, flag, getattr(spec, flag), "bool")]


def _extras(table: LogTable, spec: LogSpec) -> list[LogField]:
    fields = [_as_found(table, "info", name, (name,)) for name in table.find(spec.infos, "infos")]
    fields += [_as_found(table, "tag", name, (name,)) for name in table.find(spec.tags, "tags")]
    if columns := table.find([spec.action_probability], "action_probability"):
        fields.append(LogField("probability", "", columns))
    if spec.manual:
        columns = () if _manual_formula(table, spec) else table.find([spec.manual], MANUAL)
        fields.append(LogField("info", MANUAL, columns, "bool"))
    return fields + _single(table, "task", spec.task, TEXT)


def _as_found(table: LogTable, role: str, name: str, columns: tuple[str, ...]) -> LogField:
    cells = table.first[columns[0]]
    return LogField(role, name, columns, "float64" if cells.count() and holds_numbers(cells) else TEXT)


def _exported_layout(table: LogTable, description: CsvDescription) -> LogLayout:
    spec = LogSpec.model_validate(
        {"episode": "episode", "step": "step", "observation": "observation"}
        | {"terminated": "terminated", "truncated": "truncated"}
    )
    fields = [*description.fields(), *(LogField(name, "", (name,), TEXT) for name in EPISODE_TEXTS)]
    fields = [replace(field, columns=table.find(field.columns, field.role)) for field in fields]
    schema = description.dataset
    return LogLayout(
        spec, (*fields, *_markers(table, spec)), schema.observation_space, schema.action_space, description
    )
