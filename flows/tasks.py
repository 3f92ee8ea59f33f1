"""What all flows share: how a stage becomes a Prefect task, and what it leaves in Prefect's UI."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.settings import get_current_settings

from ..core.errors import ReplaylakeError
from ..core.events import Event, Note, listener, listening, note
from ..core.secrets import redact
from ..project import Project
from ..runner.ray import RayCluster, call
from ..runner.ray_connection import is_loopback

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def stage_task(function: Callable[Arguments, Result], name: str) -> Task[Arguments, Result]:
    """Make a task that is retried. Stages skip and resume by their own keys, so Prefect caches nothing."""
    return task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        retries=2,
        retry_delay_seconds=[1, 5],
        retry_condition_fn=_is_worth_retrying,
    )(function)


def run_as_task(name: str, work: Callable[..., Result], /, *arguments: Any) -> Result:
    """Carry out a workflow's step as a task. Prefect would search and copy arguments that it was shown."""
    return stage_task(lambda: work(*arguments), name)()


@contextmanager
def in_project() -> Iterator[Project]:
    """Find the project and its plug-ins, and log notes: a worker starts a flow with no command around it."""
    project, outer, logger = Project.current(), listener(), get_run_logger()
    sys.path += [folder for folder in project.import_path if folder not in sys.path]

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
    if isinstance(state.data, ReplaylakeError | MemoryError):
        return False
    note(f"{task.name} failed: {state.data!r}")
    return True


_job = task(name="job", cache_policy=NO_CACHE, persist_result=False)(call)


class PrefectRayCluster(RayCluster):
    """A Ray cluster whose jobs are Prefect tasks, where its nodes can reach the Prefect server."""

    def submit(self, job: Callable[[], Any], options: dict[str, Any]) -> tuple[Any, Callable[[], Any]]:
        if not self._nodes_reach_prefect:
            return super().submit(job, options)
        from prefect_ray.context import remote_options

        with remote_options(**options):
            future = self._task_runner.submit(_job, {"job": job})
        return future.wrapped_future, future.result

    @cached_property
    def _nodes_reach_prefect(self) -> bool:
        """Other machines cannot report to a server on this one's loopback."""
        addresses = (node["NodeManagerAddress"] for node in self.ray.nodes())
        return not is_loopback(get_current_settings().api.url or "localhost") or all(
            map(is_loopback, addresses)
        )

    @cached_property
    def _task_runner(self) -> Any:
        from prefect_ray import RayTaskRunner

        return self.scope.enter_context(RayTaskRunner())  # it uses the connection that is open
