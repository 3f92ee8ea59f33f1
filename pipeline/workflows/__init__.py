"""The workflows, each a short sequence of steps over the shared `datasets` and `promotion`."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from ..project import Project
from ..runner.run import stage_outcomes
from ..runner.stage import Outcome, Stage

Result = TypeVar("Result")


class StepRunner(Protocol):
    """Carries out a named step of a workflow and returns its result. A flow makes a Prefect task of it."""

    def __call__(self, name: str, work: Callable[..., Result], /, *arguments: Any) -> Result: ...


def run_directly(name: str, work: Callable[..., Result], /, *arguments: Any) -> Result:
    """Carry out a step with no Prefect around it."""
    return work(*arguments)


def run_each(
    step: StepRunner, project: Project, stages: Sequence[Stage[Any]], workers: int = 1, force: bool = False
) -> list[Outcome[Any]]:
    """Run independent stages over one pool of workers, each as a step that lasts until it is finished."""
    outcomes: list[Outcome[Any]] = []
    running: list[Generator[Outcome[Any], None, None]] = []

    def finish_next() -> Outcome[Any]:
        # A failure ends the pool, so a step that is tried again starts another for the stages that are left.
        pool = running.pop() if running else stage_outcomes(project, stages[len(outcomes) :], workers, force)
        outcome = next(pool)
        running.append(pool)
        return outcome

    try:
        for stage in stages:
            outcomes.append(step(str(stage), finish_next))
        for pool in running:
            next(pool, None)
    finally:
        for pool in running:
            pool.close()
    return outcomes
