"""`runner: ray`: parallel work on a Ray cluster."""

import os
import socket
import sys
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import cloudpickle
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from ..core.code import package_digest
from ..core.errors import ConfigError, ReplaylakeError
from ..core.events import emit
from ..core.parallel import Allotment, on_cluster, run_as_worker
from ..core.settings import Settings
from ..project import Project
from .ray_connection import connected
from .transfer import Transfer

_RETRIES = 3  # of a job whose worker or node died; it resumes from its checkpoints
_POLL_SECONDS = 0.2


class RayResources(Settings):
    """Says what one job reserves."""

    cpus: PositiveInt = 1  # the cores of each job
    gpus: NonNegativeFloat | None = None  # for training alone; by default 1 if the cluster has any
    autoscaled: bool = False  # wait for nodes that the cluster does not have yet
    shared_folder: bool = Field(
        True, description="Whether the nodes see the project's folder. If not, jobs carry their files."
    )

    @field_validator("gpus")
    @classmethod
    def _at_most_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1:
            raise ValueError(f"a job trains on one GPU, so this is 1 or a share of one, got {gpus:g}")
        return gpus


class Placement(Settings):
    """Says where parallel work runs. Several configs share these keys."""

    runner: Literal["processes", "ray"] = "processes"  # where parallel work runs
    ray: RayResources = RayResources()

    def check_runner(self) -> None:
        """Refuse `runner: ray` if its extra is not installed."""
        if self.runner == "ray" and not (find_spec("ray") and find_spec("prefect_ray")):
            raise ConfigError("`runner: ray` needs prefect-ray: pip install 'replaylake[ray]'.")

    @contextmanager
    def running(self, project: Project, cluster: "type[RayCluster] | None" = None) -> Iterator[None]:
        """Send the parallel work inside where this config says. A cluster is joined once there is some."""
        self.check_runner()
        if self.runner == "processes":
            yield
            return

        with (cluster or RayCluster)(project, self.ray) as joined, on_cluster(joined):
            yield


@dataclass(frozen=True)
class Site:
    """Holds what a worker needs in order to stand in for a process of the caller."""

    root: Path
    folder: Path  # the caller's working directory
    mark: Path  # a file that the caller has just written
    source: str
    cpus: int
    environment: dict[str, str]

    def run(self, work: bytes | Transfer, mailbox: Any) -> Any:
        """Run pickled `work`. It is unpickled only here, once the project's own modules can be imported."""
        import ray

        node = socket.gethostname()
        if package_digest() != self.source:
            raise ConfigError(f"The Ray node {node} has another release of replaylake than this machine.")
        given = Allotment(self.cpus, has_gpu=bool(ray.get_gpu_ids()))
        run = partial(run_as_worker, given=given, listener=lambda event: ray.get(mailbox.put.remote(event)))
        if isinstance(work, Transfer):
            with TemporaryDirectory(prefix="replaylake-") as scratch:
                project = self._enter(Path(scratch).resolve(), Path(scratch))
                return work.reply(run(work.unpack(project)), project)
        if not self.mark.exists():
            raise ConfigError(
                f"The Ray node {node} does not see {self.root}. Mount it there at that path, or keep the "
                "lake on S3 and set ray.shared_folder to false."
            )
        self._enter(self.root, self.folder if self.folder.is_dir() else self.root)
        return run(cloudpickle.loads(work))

    def _enter(self, root: Path, folder: Path) -> Project:
        os.environ.update(self.environment, REPLAYLAKE_HOME=str(root))
        os.chdir(folder)
        if str(root) not in sys.path:
            sys.path.append(str(root))
        return Project(root)


class Mailbox:
    """Holds the workers' events until the caller takes them. It runs as a Ray actor."""

    def __init__(self) -> None:
        self.messages: list[Any] = []

    def put(self, message: Any) -> None:
        self.messages.append(message)

    def take(self) -> list[Any]:
        messages, self.messages = self.messages, []
        return messages


class RayCluster:
    """Runs the jobs of `parallel_map` as Ray tasks."""

    def __init__(self, project: Project, resources: RayResources) -> None:
        self.project, self.resources = project, resources
        self.scope = ExitStack()
        self._answers: dict[Hashable, Any] = {}
        if not resources.shared_folder and "://" not in os.environ.get("REPLAYLAKE_LAKE", ""):
            raise ConfigError("With ray.shared_folder false, the lake must be on S3. Set REPLAYLAKE_LAKE.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.scope.close()

    @cached_property
    def ray(self) -> Any:
        """Connect on first use, and return the module."""
        self.environment = self.scope.enter_context(connected(self.project.state))
        import ray

        return ray

    def slots(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("CPU", 0)) // self.resources.cpus)

    def gpu_slots(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("GPU", 0) / (self.resources.gpus or 1)))

    def ask(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        if (function, arguments) not in self._answers:
            submit = partial(RayCluster.submit, self)  # a question is no task for a flow to show
            [answer] = self._run([partial(function, *arguments)], 1, self._options(True), submit)
            self._answers[function, arguments] = answer
        return self._answers[function, arguments]

    def map(
        self, function: Callable[[Any], Any], items: list[Any], workers: int, training: bool
    ) -> Iterator[Any]:
        """Yield the results in order, with at most `workers` jobs running, and emit their events here."""
        jobs = [partial(function, item) for item in items]
        yield from self._run(jobs, workers, self._options(training), self.submit)

    def _run(
        self, jobs: list[Any], workers: int, options: dict[str, Any], submit: Callable[..., Any]
    ) -> Iterator[Any]:
        ray, project, shared = self.ray, self.project, self.resources.shared_folder
        waiting, running = deque(jobs), set[Any]()
        sent: deque[tuple[Any, Callable[[], Any]]] = deque()
        try:
            while waiting or sent:
                while waiting and len(running) < workers:
                    job = waiting.popleft()
                    work = cloudpickle.dumps(job) if shared else Transfer.of_job(job, project)
                    sent.append(submit(partial(self._site.run, work, self._mailbox), options))
                    running.add(sent[-1][0])
                running -= set(ray.wait(list(running), timeout=_POLL_SECONDS)[0])
                for message in ray.get(self._mailbox.take.remote()):
                    emit(message)
                while sent and sent[0][0] not in running:
                    result = sent.popleft()[1]()
                    yield result if shared else result.unpack(project)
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
        """Start a job. Return Ray's reference to it, and a function that gives its result."""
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
        # A process cannot let go of its GPU or of a scratch folder's modules, so it is then not used again.
        once = gpus > 0 or not self.resources.shared_folder
        return {"num_cpus": cpus, "num_gpus": gpus, "max_retries": _RETRIES, "max_calls": int(once)}

    @cached_property
    def _site(self) -> Site:
        mark = self.project.state / "ray" / f"caller-{uuid.uuid4().hex}"
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        self.scope.callback(mark.unlink, missing_ok=True)
        root = self.project.root
        lake = {"REPLAYLAKE_LAKE": os.environ.get("REPLAYLAKE_LAKE", "")}
        return Site(root, Path.cwd(), mark, package_digest(), self.resources.cpus, self.environment | lake)

    @cached_property
    def _mailbox(self) -> Any:
        """On the head node, where it outlives any worker."""
        on_head = {"node:__internal_head__": 0.001}
        return self.ray.remote(num_cpus=0, resources=on_head)(Mailbox).remote()


def call(job: Callable[[], Any]) -> Any:
    return job()
