"""`parallel_map` on a Ray cluster whose nodes all see the project's folder."""

import os
import socket
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from ..core.errors import ConfigError, ReplaylakeError
from ..core.parallel import Listener, as_worker
from ..project import Project
from .keys import source_digest
from .placement import RayResources
from .ray_connection import connected

_RETRIES = 3  # of a job whose worker or node died; it resumes from its checkpoints
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Site:
    """What a worker needs in order to stand in for a process of the caller."""

    root: Path
    folder: Path  # the caller's working directory
    mark: Path  # a file that the caller has just written
    source: str
    cpus: int
    environment: dict[str, str]

    def run(self, work: bytes, mailbox: Any) -> Any:
        """`work` is unpickled only here, once the project's own modules can be imported."""
        import cloudpickle
        import ray

        node = socket.gethostname()
        if not self.mark.exists():
            raise ConfigError(f"The Ray node {node} does not see {self.root}. Mount it there at that path.")
        if source_digest() != self.source:
            raise ConfigError(f"The Ray node {node} has another release of replaylake than this machine.")
        os.environ.update(self.environment)
        os.chdir(self.folder if self.folder.is_dir() else self.root)
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))
        with as_worker(self.cpus, lambda message: ray.get(mailbox.put.remote(message))):
            return cloudpickle.loads(work)()


class Mailbox:
    def __init__(self) -> None:
        self.messages: list[Any] = []

    def put(self, message: Any) -> None:
        self.messages.append(message)

    def take(self) -> list[Any]:
        messages, self.messages = self.messages, []
        return messages


class RayCluster:
    def __init__(self, project: Project, resources: RayResources) -> None:
        self.project, self.resources = project, resources
        self.scope = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.scope.close()

    @cached_property
    def ray(self) -> Any:
        """The module, connected."""
        self.environment = self.scope.enter_context(connected(self.project.state))
        import ray

        return ray

    def slots(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("CPU", 0)) // self.resources.cpus)

    def map(
        self,
        function: Callable[[Any], Any],
        items: list[Any],
        workers: int,
        listener: Listener | None,
        training: bool,
    ) -> Iterator[Any]:
        import cloudpickle

        ray, options = self.ray, self._options(training)
        waiting, running = deque(items), set[Any]()
        sent: deque[tuple[Any, Callable[[], Any]]] = deque()
        try:
            while waiting or sent:
                while waiting and len(running) < workers:
                    work = cloudpickle.dumps(partial(function, waiting.popleft()))
                    sent.append(self.submit(partial(self._site.run, work, self._mailbox), options))
                    running.add(sent[-1][0])
                running -= set(ray.wait(list(running), timeout=_POLL_SECONDS)[0])
                for message in ray.get(self._mailbox.take.remote()):
                    if listener:
                        listener(message)
                while sent and sent[0][0] not in running:
                    yield sent.popleft()[1]()
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            cause = str(error).strip().partition("\n")[0]
            raise ReplaylakeError(f"Ray gave up on a job: {cause} The same command carries on.") from error
        finally:
            for reference in running:
                ray.cancel(reference, force=True)
            if running:  # so that no job writes on once its stage has let go of its lock
                ray.wait(list(running), num_returns=len(running), timeout=30)
                ray.kill(self.__dict__.pop("_mailbox"))

    def submit(self, job: Callable[[], Any], options: dict[str, Any]) -> tuple[Any, Callable[[], Any]]:
        """Ray's reference to the job, and a function that gives its result."""
        reference = self.ray.remote(**options)(call).remote(job)
        return reference, partial(self.ray.get, reference)

    def _options(self, training: bool) -> dict[str, Any]:
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        cpus, gpus = self.resources.cpus, self.resources.gpus if training else 0
        if gpus is None:
            gpus = int(any(node.get("GPU") for node in nodes))
        fits = any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes)
        if not (fits or self.resources.autoscaled):
            raise ConfigError(
                f"No node of the Ray cluster has {cpus} CPUs and {gpus:g} GPUs, so no job could start. "
                "Lower ray.cpus or ray.gpus, or set ray.autoscaled."
            )
        # A process cannot let go of its GPU, so one that had a GPU is not used again.
        return {"num_cpus": cpus, "num_gpus": gpus, "max_retries": _RETRIES, "max_calls": int(gpus > 0)}

    @cached_property
    def _site(self) -> Site:
        mark = self.project.state / "ray" / f"caller-{uuid.uuid4().hex}"
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        self.scope.callback(mark.unlink, missing_ok=True)
        root = self.project.root
        places = {"REPLAYLAKE_HOME": str(root), "REPLAYLAKE_LAKE": os.environ.get("REPLAYLAKE_LAKE", "")}
        return Site(root, Path.cwd(), mark, source_digest(), self.resources.cpus, self.environment | places)

    @cached_property
    def _mailbox(self) -> Any:
        """On the head node, where it outlives any worker."""
        on_head = {"node:__internal_head__": 0.001}
        return self.ray.remote(num_cpus=0, resources=on_head)(Mailbox).remote()


def call(job: Callable[[], Any]) -> Any:
    return job()
