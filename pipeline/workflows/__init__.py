"""The workflows, each a short sequence of steps over the shared `datasets` and `promotion`."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


class StepRunner(Protocol):
    """Carries out a named step of a workflow and returns its result. A flow makes a Prefect task of it."""

    def __call__(self, name: str, step: Callable[..., Result], /, *arguments: Any) -> Result: ...


def run_directly(name: str, step: Callable[..., Result], /, *arguments: Any) -> Result:
    """Carry out a step with no Prefect around it."""
    return step(*arguments)
