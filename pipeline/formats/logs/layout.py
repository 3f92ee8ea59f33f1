"""A spec applied to one file: which of its columns go where, and as what type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import polars as pl

from ...core.errors import DataError, suggest
from ...core.schema import Schema
from ...core.spaces import Box, Dict, Discrete, Space, Tuple
from ...lake.query import sql
from .cells import holds_numbers
from .fields import EPISODE_TEXTS, TEXT, CsvDescription, LogField, fields_of
from .spec import LogSpec, match, normal_name, usual_fields
from .table import LogTable

FLAGS = ("terminated", "truncated", "done")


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

    @property
    def is_step(self) -> pl.Expr:
        """Return an expression that says whether a row has all that a step needs."""
        keys = self.keys("action", "reward")
        return pl.all_horizontal(~pl.col("broken"), *(pl.col(key).is_not_null() for key in keys))


def layout_of(table: LogTable, spec: LogSpec | None, known: Schema | None) -> LogLayout:
    """Apply a spec to a table. The spaces of the dataset or env, `known`, settle what it leaves open."""
    if spec is None and (description := CsvDescription.find(table)):
        return _exported_layout(table, description)
    spec = spec or _usual_spec(table)
    observation_space, observations = _observations(table, spec, known.observation_space if known else None)
    action_space, actions = _actions(table, spec, known.action_space if known else None)
    fields = (
        *observations,
        *actions,
        *_rewards(table, spec, known),
        *_markers(table, spec),
        *_extras(table, spec),
    )
    return LogLayout(spec, fields, observation_space, action_space)


def layout_like(first: LogLayout, table: LogTable, spec: LogSpec | None) -> LogLayout:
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
    fields = (replace(field, columns=_find(table, field.columns, field.role)) for field in first.fields)
    return replace(first, fields=tuple(fields))


def _find(table: LogTable, names: Sequence[str | None], key: str) -> tuple[str, ...]:
    found: list[str] = []
    for name in filter(None, names):
        if not (columns := match(name, table.columns)):
            raise DataError(
                f"{table.source.name} has no column {name!r} for {key}. {suggest(name, table.columns)}"
            )
        if f"{columns[0]} #2" in table.columns:
            raise DataError(f"{table.source.name} has more than one column called {columns[0]!r}.")
        found += columns
    return tuple(dict.fromkeys(found))


def _single(table: LogTable, role: str, name: str | None, dtype: str = "float64") -> list[LogField]:
    columns = _find(table, [name], role)
    if len(columns) > 1:
        raise DataError(f"{table.source.name}: {role} must be one column, but {name!r} means {len(columns)}.")
    return [LogField(role, "", columns, dtype)] if columns else []


def _usual_spec(table: LogTable) -> LogSpec:
    fields = usual_fields(table.columns)
    if "observation" not in fields:
        raise DataError(
            f"{table.source.name} has no columns named like obs_0 or state, so it needs a spec. "
            f"Its columns are {', '.join(table.columns[:20]):.400}. Run the import with --suggest "
            "for a draft, and pass the corrected draft as --spec."
        )
    return LogSpec.parse(fields, table.source.name, DataError)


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
    columns = _find(table, spec.observation, "observation")
    following = _find(table, spec.next_observation, "next_observation")
    if following and len(following) != len(columns):
        raise DataError(
            f"{table.source.name}: observation means {len(columns)} columns, "
            f"and next_observation {len(following)}."
        )
    ordered = _fitted(columns, known)
    space = known if known and ordered else Box.of([len(columns)], "float64", names=columns)
    fields = fields_of("observation", space, ordered or columns)
    if following:
        partner = dict(zip(columns, following, strict=True))
        fields += fields_of("next_observation", space, map(partner.__getitem__, ordered or columns))
    return space, fields


def _actions(table: LogTable, spec: LogSpec, known: Space | None) -> tuple[Space | None, list[LogField]]:
    if (action := spec.action) is None:
        return None, []
    columns = _find(table, action.columns, "action")
    space: Space | None = None
    if action.is_bounded:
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
    if spec.reward is None:
        return []
    dtype = (known and known.reward_dtype) or "float64"
    if spec.reward.sql is None:
        return _single(table, "reward", spec.reward.column, dtype)
    names = sql.columns_in(spec.reward.sql, what="The reward")
    inputs = {name: _single(table, "reward.sql", name)[0].columns for name in names}
    return [LogField("reward", "", (), dtype), *(_as_found(table, "input", *pair) for pair in inputs.items())]


def _markers(table: LogTable, spec: LogSpec) -> list[LogField]:
    """What says where a row belongs, and whether it ends an episode."""
    lists = {"unit": spec.unit, "episode": spec.episode, "time": spec.time.column if spec.time else ()}
    fields = [LogField(role, "", _find(table, names, role), TEXT) for role, names in lists.items() if names]
    fields += _single(table, "step", spec.step)
    return fields + [field for flag in FLAGS for field in _single(table, flag, getattr(spec, flag), "bool")]


def _extras(table: LogTable, spec: LogSpec) -> list[LogField]:
    fields = [_as_found(table, "info", name, (name,)) for name in _find(table, spec.infos, "infos")]
    fields += [_as_found(table, "tag", name, (name,)) for name in _find(table, spec.tags, "tags")]
    if columns := _find(table, [spec.action_probability], "action_probability"):
        fields.append(LogField("probability", "", columns))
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
    fields = [replace(field, columns=_find(table, field.columns, field.role)) for field in fields]
    schema = description.dataset
    return LogLayout(
        spec, (*fields, *_markers(table, spec)), schema.observation_space, schema.action_space, description
    )
