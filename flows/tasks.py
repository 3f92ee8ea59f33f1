"""What all flows share: how a stage becomes a Prefect task, and what it leaves in Prefect's UI."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun

from ..core.errors import ReplaylakeError
from ..core.events import Event, Note, listener, listening, note
from ..core.secrets import redact
from ..project import Project

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def stage_task(function: Callable[Arguments, Result], name: str) -> Task[Arguments, Result]:
    """Stages skip and resume by their own keys, so Prefect caches nothing and a retry is cheap."""
    return task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        retries=2,
        retry_delay_seconds=[1, 5],
        retry_condition_fn=_is_worth_retrying,
    )(function)


def run_as_task(step: Callable[[], None], name: str) -> None:
    stage_task(step, name)()


@contextmanager
def in_project() -> Iterator[Project]:
    """A worker starts a flow with no command around it, so the flow finds plug-ins and logs notes itself."""
    project, outer, logger = Project.current(), listener(), get_run_logger()
    if str(project.root) not in sys.path:
        sys.path.append(str(project.root))

    def log(event: Event) -> None:
        if isinstance(event, Note):
            logger.info("%s", redact(event.text))
        outer(event)

    with listening(log):
        yield project


def publish_table(key: str, rows: Sequence[Mapping[str, Any]]) -> None:
    create_table_artifact([dict(row) for row in rows], key=key)


def _is_worth_retrying(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    """A user's mistake would only fail the same way again."""
    if isinstance(state.data, ReplaylakeError):
        return False
    note(f"{task.name} failed: {state.data!r}")
    return True
