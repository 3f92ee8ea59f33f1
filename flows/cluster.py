"""`runner: ray` inside a flow: through prefect-ray, each job is a task run of its own."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings

from ..runner.ray import RayCluster, call, is_loopback

_job = task(name="job", cache_policy=NO_CACHE, persist_result=False)(call)


class PrefectRayCluster(RayCluster):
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
