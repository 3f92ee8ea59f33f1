"""Which of the user's modules a stored policy may name. Data never decides what is imported."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .errors import ConfigError

VARIABLE = "REPLAYLAKE_TRUST"  # so that workers and servers see it too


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


def require_trusted(name: str, what: str) -> None:
    """Refuse a `module:Class` whose module the user has not named."""
    module = name.partition(":")[0]
    if module not in {each.partition(":")[0].strip() for each in os.environ.get(VARIABLE, "").split(",")}:
        raise ConfigError(
            f"{what} is {name!r}, and loading it would run that module's code. If you trust it, pass "
            f"trust=[{module!r}] to load_policy, or set {VARIABLE}={module}."
        )
