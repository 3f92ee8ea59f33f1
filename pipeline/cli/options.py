"""Options that several commands share, and their parsing."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

from cyclopts import Parameter

from ..core.errors import ConfigError

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Workers = Annotated[int | None, Parameter(help="Processes to use; by default, one per core.")]
Force = Annotated[
    bool,
    Parameter(negative=(), show_default=False, help="Start afresh, even if the same work was done before."),
]
Seeds = Annotated[str, Parameter(help="Such as 0,1,2 or 0-4.")]
Register = Annotated[str | None, Parameter(help="Make the best seed the champion of this model.")]
Sets = Annotated[
    list[str] | None,
    Parameter(name="--set", negative=(), help="KEY=VALUE, such as hidden=[64,64]. Repeat it for more."),
]
EnvArguments = Annotated[
    list[str] | None,
    Parameter(
        name="--env-arg", negative=(), help="KEY=VALUE for the env, such as speed=1.5. Repeat it for more."
    ),
]

_MOST_SEEDS = 1000
_LONGEST_SECONDS = 1e10  # 300 years; dates end before much more could be counted back


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        if not (span := re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part)):
            raise ConfigError(f"--seeds takes whole numbers such as 0,1,2 or 0-4, got {text!r}.")
        first, last = int(span[1]), int(span[2] or span[1])
        if not 0 <= last - first < _MOST_SEEDS - len(seeds):
            raise ConfigError(f"--seeds takes rising ranges and {_MOST_SEEDS} seeds at most, got {text!r}.")
        seeds += range(first, last + 1)
    return seeds


def parse_duration(text: str, option: str) -> timedelta:
    """Read a duration as `params.yaml` spells it, or 0."""
    from ..formats.logs.spec import SECONDS

    if not (found := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(SECONDS)})|0", text.strip())):
        raise ConfigError(f"{option} takes 0, or a number with s, m, h or d, such as 7d; got {text!r}.")
    return timedelta(seconds=min(float(found[1] or 0) * SECONDS.get(found[2], 0), _LONGEST_SECONDS))


def parse_pairs(pairs: Sequence[str] | None, option: str) -> dict[str, Any]:
    """Values are read as YAML, so numbers, lists and words need no quotes."""
    from ..core.settings import parse_yaml

    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise ConfigError(f"{option} takes KEY=VALUE, got {pair!r}.")
        values[key.strip()] = parse_yaml(value, f"{option} {key}")
    return values
