"""The spec, which says what a log's columns or a file's arrays mean. See docs/how-to/logs.md."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from ...core.errors import ConfigError, DataError, suggest
from ...core.settings import Settings, parse_yaml
from ..containers.text import read_text
from ..roles import USUAL_NAMES, VECTORS, by_role, match, normal_name

MAX_CHOICES, MAX_GUESSED_CHOICES = 10_000, 100
SECONDS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_ROLES = (*USUAL_NAMES, "infos")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(SECONDS)})", value.strip())):
        raise ValueError(f"{value!r} is not a duration such as 500ms, 90s, 15min, 2h or 1d")
    return float(match[1]) * SECONDS[match[2]]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=1e-6, le=1e10)]
Side = Annotated[int, Field(ge=1, le=8192)]
Bound = float | tuple[float, ...]
Row = Literal["this_row", "previous_row"]


class Section(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column or a label may be called 0


class FileSpec(Section):
    """These settings override what is otherwise found from a file's content."""

    separator: str | None = Field(None, pattern=r"^[\t -!#-~]$")  # between cells
    decimal: Literal[".", ","] | None = None  # the decimal mark
    encoding: str | None = None  # of the text; by default it is detected
    sheet: str | None = None  # the sheet of a workbook
    header: bool | None = Field(None, description="Whether a row of column names comes first.")

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return encoding


class TimeSpec(Section):
    column: Names = Field(min_length=1, max_length=2)  # two: a date and a time of day
    zone: str | None = None  # the time zone of times that name none
    format: str | None = None  # how the times are written
    max_gap: Duration | None = None  # a longer gap between rows ends the episode
    split_every: Duration | None = None  # cuts a continuous log into episodes this long

    @field_validator("zone")
    @classmethod
    def _known(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in (zones := available_timezones()):
            raise ValueError(f"unknown time zone {zone!r}. {suggest(zone, zones)}")
        return zone


class ActionSpec(Section):
    model_config = ConfigDict(allow_inf_nan=True)

    columns: Names = ()  # those that hold the action
    continuous: bool = Field(False, description="Whole numbers are quantities, not choices.")
    low: Bound | None = None  # the smallest value of each
    high: Bound | None = None  # the largest value of each
    labels: tuple[str, ...] | None = Field(
        None, min_length=1, max_length=MAX_CHOICES, description="The names of discrete choices."
    )
    choices: int | None = Field(None, ge=1, le=MAX_CHOICES)  # how many discrete choices
    belongs_to: Row = "this_row"  # the row whose step it is part of

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_continuous + (self.labels is not None) + (self.choices is not None) > 1:
            raise ValueError("give low and high, or labels, or choices, but only one of the three")
        if self.labels and len(set(self.labels)) < len(self.labels):
            raise ValueError("the labels must differ")
        return self

    @property
    def is_continuous(self) -> bool:
        return self.continuous or self.low is not None or self.high is not None

    @property
    def bounds(self) -> tuple[Bound, Bound]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high


class RewardSpec(Section):
    column: str | None = None  # the one that holds the reward
    sql: str | None = None  # an expression that computes the reward
    belongs_to: Row = "this_row"  # the row whose step it is part of

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.column is not None and self.sql is not None:
            raise ValueError("give either column or sql")
        return self


class LongSpec(Section):
    """A historian's long layout has a row for each reading. Its tags become the columns."""

    tag: str = Field(description="The column that names the sensor.")
    value: str = Field(description="The column that holds the reading.")
    period: Duration = Field(description="The time between steps. Each takes every tag's latest reading.")
    max_age: Duration | None = Field(None, description="An older reading counts as missing.")


class LogSpec(Section):
    version: Literal[1] = 1  # of the spec's format
    file: FileSpec = FileSpec()
    unit: Names = ()  # the columns that identify a machine across files
    unit_from_file: bool = False  # each file is a unit of its own
    episode: Names = ()  # the columns that identify an episode
    step: str | None = None  # a counter that orders the rows
    time: TimeSpec | None = None
    long: LongSpec | None = Field(None, description="The log has a row for each time and tag.")
    observation: Names = ()  # the columns that the policy reads
    categories: dict[str, Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_CHOICES)]] = Field(
        {}, description="The possible values of each sensor that is no quantity."
    )
    channels: Literal["first", "last"] | None = Field(None, description="Where images have their channels.")
    image_size: tuple[Side, Side] | None = Field(None, description="Resize images to this height and width.")
    next_observation: Names = ()  # the same columns after the step
    action: ActionSpec | None = None
    action_probability: str | None = None  # the column with the logged action's probability
    reward: RewardSpec | None = None
    terminated: str | None = None  # flags a step that ended its episode
    truncated: str | None = None  # flags a step at which its episode was cut off
    done: str | None = None  # flags an end of either kind
    episode_start: str | None = Field(None, description="Flags on first rows, or an array of their numbers.")
    episode_end: str | None = Field(None, description="Flags on last rows, or an array of their numbers.")
    episode_length: str | None = Field(None, description="An array of the episodes' lengths.")
    single_step: bool | None = Field(None, description="Every row is a whole episode, as in a bandit's log.")
    time_axis: Literal[0, 1] | None = Field(
        None, description="Of stacked arrays: 0 for envs, 1 for episodes."
    )
    autoreset: Literal["next_step", "same_step", "none"] | None = Field(
        None, description="How a vector env was reset after an end, by Gymnasium's names."
    )
    manual: str | None = Field(None, description="A flag column or SQL condition for rows in manual mode.")
    fill_gaps: int = Field(0, ge=0, description="Hold a sensor's last good reading for up to this many rows.")
    infos: Names = ()  # columns to keep for each step
    tags: Names = ()  # columns to keep for each episode
    task: str | None = None  # the column that names each episode's task
    non_finite: Literal["refuse", "skip"] = "refuse"  # whether a NaN stops the import or costs its row

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a spec's file. Text copied from a web page has no-break spaces, which count as spaces."""
        try:
            values = parse_yaml(read_text(path).replace("\xa0", " "), str(path))
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot read {path}: {getattr(error, 'strerror', 'it is not text')}."
            ) from None
        if not values:
            raise ConfigError(f"The spec {path} is empty. The import's --suggest prints a draft.")
        return cls.parse(values, str(path))

    @property
    def needs_table(self) -> bool:
        """Say whether arrays must be read as the columns of a table, which alone has all that this asks."""
        if not self.model_fields_set:
            return False
        names = (name for names in self.named_roles().values() for name in names)
        return self.has_table_keys or any(re.search(r"\.[\d*]+$", name) for name in names)  # as `obs.3`

    @property
    def has_table_keys(self) -> bool:
        asked = (self.time, self.tags, self.task, self.manual, self.fill_gaps, self.categories)
        more = (self.reward and self.reward.sql, self.action_probability, self.unit_from_file)
        return any((*asked, *more, self.non_finite == "skip"))

    def completed(self, columns: Sequence[str], source: str, always: bool = False) -> Self:
        """Fill in what the usual names settle, unless the spec names the observations itself."""
        if self.observation and not always:
            return self
        named, usual = self.named_roles(), usual_fields(columns)
        taken = {column for names in named.values() for name in names for column in match(name, columns)}
        if self.observation:
            usual = {key: usual[key] for key in usual if key not in ("next_observation", "step", "time")}
        values = self.model_dump(exclude_unset=True)
        for key, names in usual.items():
            if (
                key not in named
                and taken.isdisjoint(_listed(names))
                and not (key in ("step", "time") and named.keys() & {"step", "time"})
            ):
                inner = {"action": "columns", "reward": "column"}.get(key)
                values[key] = values.get(key, {}) | {inner: names} if inner else names
        return self.parse(values, source, DataError)

    def named_roles(self) -> dict[str, tuple[str, ...]]:
        """Return the names that the spec gives each role. One set to null has none, not even the usual."""
        found: dict[str, Any] = {
            role: getattr(self, role) for role in _ROLES if role in self.model_fields_set
        }
        for role, key in (("time", "column"), ("action", "columns"), ("reward", "column")):
            if (section := found.get(role)) is not None:
                found[role] = getattr(section, key)
                if not found[role] and not getattr(section, "sql", None):
                    del found[role]
        return {role: tuple(_listed(names)) for role, names in found.items()}

    @field_validator("time", "reward", mode="before")
    @classmethod
    def _from_column(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | list) else value

    @field_validator("action", mode="before")
    @classmethod
    def _from_columns(cls, value: Any) -> Any:
        return {"columns": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step and self.time:
            raise ValueError("give step or time, not both: one column orders the rows")
        if self.long and not self.time:
            raise ValueError("long needs a time column")
        if self.action_probability and not self.action and self.observation:
            raise ValueError("action_probability needs an action")
        return self


def usual_fields(columns: Sequence[str]) -> dict[str, Any]:
    """Return the keys of a spec that these column names settle by themselves."""
    found = {role: names for role, names in by_role(tuple(columns)).items() if role in LogSpec.model_fields}
    lists = ("episode", "unit", *VECTORS)
    fields: dict[str, Any] = {
        role: list(names) if role in lists else names[0] for role, names in found.items()
    }
    fields.pop("episode_length", None)
    if "step" in fields:
        fields.pop("time", None)
    if len(fields.get("next_observation", ())) != len(fields.get("observation", ())):
        fields.pop("next_observation", None)
    if (probability := fields.pop("action_probability", None)) and "action" in fields:
        fields["action_probability"] = probability.partition(".")[0]
    return fields


def named_in(spec: LogSpec) -> set[str]:
    """Return the names in a spec by which a header row can be known."""
    long = [[spec.long.tag, spec.long.value]] if spec.long else []
    return {normal_name(name) for names in (*spec.named_roles().values(), *long) for name in names}
