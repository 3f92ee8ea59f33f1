"""Which of the user's modules a stored dataset or policy may name. Data never decides what is imported."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from .errors import ConfigError
from .settings import Settings, read_yaml

VARIABLE = "REPLAYLAKE_TRUST"  # so that workers and servers see it too

TrustList = Annotated[
    list[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][\w.]*(:[\w./-]+)?$")]],
    Field(description="Modules, or single `module:Name`s, that a dataset or a policy may have imported."),
]


class _TrustSection(Settings):
    model_config = ConfigDict(extra="ignore")

    trust: TrustList | None = None


@contextmanager
def trusting(names: Iterable[str | None]) -> Iterator[None]:
    """Trust these modules inside, besides those already trusted. A `module:Class` trusts its module."""
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = ",".join(filter(None, [before, *names]))
    try:
        yield
    finally:
        os.environ.pop(VARIABLE, None)
        os.environ.update({} if before is None else {VARIABLE: before})


def is_trusted(name: str, given: Iterable[str] = ()) -> bool:
    """Tell whether the user named `module:Name`, its module or a package above it.

    They may have done so in `given`, in the variable, or under `trust` in the project's config.
    """
    if ":" not in name:
        return name in given
    parts = name.partition(":")[0].split(".")
    covering = {name, *(".".join(parts[: depth + 1]) for depth in range(len(parts)))}
    modules = [each.partition(":")[0].strip() for each in os.environ.get(VARIABLE, "").split(",")]
    return bool(covering & {*given, *modules} or covering.intersection(_project_trust()))


def _project_trust() -> list[str]:
    """Read the config here, so that every command and worker process gives the same answer."""
    path = Path(os.environ.get("REPLAYLAKE_HOME") or ".").expanduser() / "params.yaml"
    return (_TrustSection.parse(read_yaml(path) or {}, path.name).trust or []) if path.is_file() else []


def require_trusted(name: str, what: str) -> None:
    """Refuse a `module:Class` whose module the user has not named."""
    module = name.partition(":")[0]
    if not is_trusted(name):
        raise ConfigError(
            f"{what} is {name!r}, and loading it would run that module's code. If you trust it, pass "
            f"trust=[{module!r}] to load_policy, set {VARIABLE}={module}, "
            "or add it to `trust` in params.yaml."
        )
