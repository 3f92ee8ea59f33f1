"""The spec, which says what a log's columns mean, and the names that need none. See docs/logs.md."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from ...core.errors import suggest
from ...core.settings import Settings, read_yaml

MAX_CHOICES = 10_000
SECONDS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_OBSERVATION = r"(obs|observations?|states?)"
_MEMBER = r"(\d+|[_./\[].+)?"
_PROBABILITY = r"(all_)?(action_)?(probabilit(y|ies)|probs?|propensity)"
_ABOUT_ACTIONS = r"actions?_(prob|log|mask|dist|name|space).*"
USUAL_NAMES = {
    "episode": r"(episodes?|eps?|traj|trajectory|mdp)(_?(id|index|idx|number|num|no))?",
    "unit": r"(unit|env|machine|device)(_?(id|index))?",
    "step": r"(time_?)?step(_?(id|index|idx|number|num))?|iteration|(sequence|transition)_number",
    "time": r"t|time|time_?stamp|date_?time",
    "observation": rf"{_OBSERVATION}{_MEMBER}",
    "next_observation": rf"(next|new|final)_?{_OBSERVATION}{_MEMBER}",
    "action": rf"(?!{_ABOUT_ACTIONS})(act|actions?){_MEMBER}",
    "action_probability": _PROBABILITY,
    "reward": r"rewards?|rew",
    "terminated": r"terminated|terminations?|terminals?|is_terminal",
    "truncated": r"truncated|truncations?|timeouts?",
    "done": r"dones?",
}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(SECONDS)})", value.strip())):
        raise ValueError(f"{value!r} is not a duration such as 500ms, 90s, 15min, 2h or 1d")
    return float(match[1]) * SECONDS[match[2]]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=1e-6, le=1e10)]
Bound = float | tuple[float, ...]
Row = Literal["this_row", "previous_row"]


class Section(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column or a label may be called 0


class FileSpec(Section):
    """These settings override what is otherwise found from a file's content."""

    separator: str | None = Field(None, pattern=r"^[\t -!#-~]$")
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None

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
    zone: str | None = None
    format: str | None = None
    max_gap: Duration | None = None
    split_every: Duration | None = None

    @field_validator("zone")
    @classmethod
    def _known(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in (zones := available_timezones()):
            raise ValueError(f"unknown time zone {zone!r}. {suggest(zone, zones)}")
        return zone


class ActionSpec(Section):
    model_config = ConfigDict(allow_inf_nan=True)

    columns: Names = Field(min_length=1)
    low: Bound | None = None
    high: Bound | None = None
    labels: tuple[str, ...] | None = Field(None, min_length=1, max_length=MAX_CHOICES)
    choices: int | None = Field(None, ge=1, le=MAX_CHOICES)
    belongs_to: Row = "this_row"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_bounded + (self.labels is not None) + (self.choices is not None) > 1:
            raise ValueError("give low and high, or labels, or choices, but only one of the three")
        if self.labels and len(set(self.labels)) < len(self.labels):
            raise ValueError("the labels must differ")
        return self

    @property
    def is_bounded(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def bounds(self) -> tuple[Bound, Bound]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high


class RewardSpec(Section):
    column: str | None = None
    sql: str | None = None
    belongs_to: Row = "this_row"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.column is None) == (self.sql is None):
            raise ValueError("give either column or sql")
        return self


class LogSpec(Section):
    version: Literal[1] = 1
    file: FileSpec = FileSpec()
    unit: Names = ()
    unit_from_file: bool = False
    episode: Names = ()
    step: str | None = None
    time: TimeSpec | None = None
    observation: Names = Field(min_length=1)
    next_observation: Names = ()
    action: ActionSpec | None = None
    action_probability: str | None = None
    reward: RewardSpec | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    infos: Names = ()
    tags: Names = ()
    task: str | None = None
    non_finite: Literal["refuse", "skip"] = "refuse"

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), str(path))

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
        if self.action_probability and not self.action:
            raise ValueError("action_probability needs an action")
        return self


def normal_name(name: str) -> str:
    """Return the form in which names are compared: without case, accents' encoding or kind of space."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def match(name: str, columns: Sequence[str]) -> list[str]:
    """Return the columns that `name` means: itself, a vector's elements, or those that fit its wildcards."""
    if name in columns:
        return [name]
    wanted = normal_name(name)
    if same := [column for column in columns if normal_name(column) == wanted]:
        return same
    pattern = wanted.replace("[", "[[]")  # brackets hold units, as in "flow [l/s]"
    return in_number_order(
        column
        for column in columns
        if fnmatchcase(normal_name(column), pattern) or fnmatchcase(normal_name(column), f"{pattern}.*")
    )


def in_number_order(names: Iterable[str]) -> list[str]:
    """Keep the order, but sort names that differ only in their numbers, 2 before 10."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"[0-9]+", "0", normal_name(name)), []).append(name)
    return [name for family in families.values() for name in sorted(family, key=_numbers)]


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,18}", name)]


def role_of(column: str) -> str | None:
    name = normal_name(column)
    if re.fullmatch(rf"{_PROBABILITY}\.\d+", name):
        return "action_probability"
    return next((role for role, pattern in USUAL_NAMES.items() if re.fullmatch(pattern, name)), None)


def usual_fields(columns: Sequence[str]) -> dict[str, Any]:
    """Return the keys of a spec that these column names settle by themselves."""
    by_role: dict[str, list[str]] = {}
    for column in in_number_order(columns):
        if role := role_of(column):
            by_role.setdefault(role, []).append(column)
    lists = ("episode", "unit", "observation", "next_observation", "action")
    fields: dict[str, Any] = {role: found if role in lists else found[0] for role, found in by_role.items()}
    if "step" in fields:
        fields.pop("time", None)
    if len(fields.get("next_observation", ())) != len(fields.get("observation", ())):
        fields.pop("next_observation", None)
    if (probability := fields.pop("action_probability", None)) and "action" in fields:
        fields["action_probability"] = probability.partition(".")[0]
    return fields


def named_in(spec: LogSpec) -> set[str]:
    """Return the names in a spec by which a header row can be known."""
    names = [*spec.unit, *spec.episode, *spec.observation, spec.step]
    names += [*(spec.time.column if spec.time else ()), *(spec.action.columns if spec.action else ())]
    return {normal_name(name) for name in names if name}
