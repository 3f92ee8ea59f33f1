"""Settings: the strict model that checks them, and the YAML that people write them in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import ConfigError, ReplaylakeError, suggest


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
            return cls.model_validate(values)
        except ValidationError as failure:
            raise error(f"{where}: {' '.join(_sentences(failure))}") from None


def _sentences(failure: ValidationError) -> Iterator[str]:
    for problem in failure.errors()[:5]:
        key = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            cause += f", got {problem['input']!r:.60}"
        yield f"{key + ': ' if key else ''}{cause}{'' if cause.endswith(('.', '?')) else '.'}"


def read_yaml(path: Path) -> Any:
    try:
        return parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Parse plain values of YAML 1.2, as DVC does. Bytes may be UTF-8 or UTF-16, with or without a BOM."""
    from ruamel.yaml import YAML, YAMLError  # not at the top: a policy acts without it
    from ruamel.yaml.error import MarkedYAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"{where} is not valid YAML: {' '.join(str(error).split())}.") from None
