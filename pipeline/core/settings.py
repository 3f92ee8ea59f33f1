"""Settings: the strict model that checks them, and the YAML that people write them in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import ConfigError, ReplaylakeError, blaming, suggest
from .limits import check_size

_MOST_YAML = 2**20  # characters, also with every alias written out


class Settings(BaseModel):
    """The base of every config and stored record: frozen, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="strings")

    @model_validator(mode="before")
    @classmethod
    def _suggest_for_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config.get("extra") == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Any, where: str, error: type[ReplaylakeError] = ConfigError) -> Self:
        """Validate `values`; a failure names `where` they came from, the key and the cause."""
        try:
            parsed = cls.model_validate(values)
        except ValidationError as failure:
            raise error(f"{where}: {' '.join(_sentences(failure))}") from None
        if error is ConfigError:  # a stored record only counts what exists
            with blaming(where):
                check_sizes(parsed)
        return parsed


def check_sizes(value: Any, key: str = "") -> None:
    """Refuse a setting past its ceiling. A plug-in's settings have none, as their names may mean anything."""
    if isinstance(value, Settings):
        ours = (kind for kind in type(value).__mro__ if kind.__module__.startswith("replaylake."))
        for name in next(ours).model_fields:  # type: ignore[attr-defined]
            check_sizes(getattr(value, name), f"{key}.{name}".lstrip("."))
    elif isinstance(value, dict):
        for name, entry in value.items():
            if isinstance(entry, Settings):
                check_sizes(entry, f"{key}.{name}")
    else:
        check_size(key, value)


def _sentences(failure: ValidationError) -> Iterator[str]:
    for problem in failure.errors()[:5]:
        key = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            cause += f", got {problem['input']!r:.60}"
        yield f"{key + ': ' if key else ''}{cause}{'' if cause.endswith(('.', '?')) else '.'}"


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(_MOST_YAML + 1), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Parse plain values of YAML 1.2, as DVC does. Bytes may be UTF-8 or UTF-16, with or without a BOM."""
    from ruamel.yaml import YAML, YAMLError  # not at the top: a policy acts without it
    from ruamel.yaml.error import MarkedYAMLError

    try:
        # The nodes come first, since they share what an alias repeats.
        if (
            len(text) > _MOST_YAML
            or _expanded_size(YAML(typ="safe", pure=True).compose(text), {}) > _MOST_YAML
        ):
            raise ConfigError(f"{where} is larger than 1 MB, counting all that its aliases repeat.")
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"{where} is not valid YAML: {' '.join(str(error).split())}.") from None


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    if node is None or isinstance(node.value, str):
        return 1 + len(node.value if node else "")
    if id(node) not in known:
        known[id(node)] = _MOST_YAML  # what it counts for inside itself
        members = (part for entry in node.value for part in (entry if isinstance(entry, tuple) else [entry]))
        known[id(node)] = 1 + sum(_expanded_size(member, known) for member in members)
    return known[id(node)]
