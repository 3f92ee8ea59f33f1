"""`runner: ray`: parallel work on a Ray cluster."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import cloudpickle
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from ..core.code import package_digest
from ..core.errors import ConfigError, ReplaylakeError
from ..core.events import emit
from ..core.parallel import Allotment, cores, on_cluster, run_as_worker
from ..core.secrets import redact
from ..core.settings import Settings
from ..project import Project
from .transfer import Transfer

_RETRIES = 3  # of a job whose worker or node died; it resumes from its checkpoints
_POLL_SECONDS = 0.2
# Ray's switch for a cluster that stays on one machine. Without it, Ray binds to every interface and finds
# its own address by routing to a public one. It is read as Ray is imported.
ONE_MACHINE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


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


def is_loopback(address: str) -> bool:
    """Tell whether a host, address or URL means this machine alone."""
    host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def cluster_address() -> str | None:
    """Return the address of the cluster that the user named, if any."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def private_head_environment(home: Path) -> dict[str, str]:
    """Return the variables for starting a cluster that contacts no other machine.

    Even with usage statistics and the dashboard off, a head node asks the clouds' metadata services where it
    is, unless its home folder holds a cluster config. So it gets a home of its own, with an empty one.
    """
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return ONE_MACHINE | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none",  # a head also reports that its reports are off
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


@contextmanager
def connected(state: Path) -> Iterator[dict[str, str]]:
    """Join the cluster at `RAY_ADDRESS`, or start a temporary one. Yield the variables that jobs must set."""
    address = cluster_address()
    own = ONE_MACHINE if address is None or is_loopback(address) else {}
    with _environment({"RAY_USAGE_STATS_ENABLED": "0"} | own):
        import ray

        if ray.is_initialized():  # by the caller, who then also ends it
            yield {}
            return
        from ray._private import ray_constants

        spans_machines = ray_constants.ENABLE_RAY_CLUSTER
        if own:  # Prefect's plug-ins may have imported Ray before the variable was set
            ray_constants.ENABLE_RAY_CLUSTER = False
        try:
            with _keeping_sigterm():
                variables = _join(address) if address else _start(state / "ray")
            yield variables
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = spans_machines


def _join(address: str) -> dict[str, str]:
    import ray

    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(address if "//" in address else f"//{address}")
            socket.create_connection((place.hostname or "", place.port or 6379), timeout=20).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ReplaylakeError(
            redact(f"Cannot join the Ray cluster at {address} (RAY_ADDRESS): {str(error).rstrip('.')}.")
        ) from None
    return {}


def _start(home: Path) -> dict[str, str]:
    import ray

    real_home = {name: str(Path.home()) for name in ("HOME", "USERPROFILE")}
    with _environment(private_head_environment(home)):
        try:
            # TPUs go unused, and Ray would ask a metadata service about any that it found.
            ray.init("local", num_cpus=cores(), resources={"TPU": 0}, include_dashboard=False, **_QUIET)
        except Exception as error:  # Ray raises the bare class
            raise ReplaylakeError(f"A temporary Ray cluster did not start: {error}") from error
    return real_home


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray puts in a handler of its own, which exits without a word."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        with suppress(ValueError, TypeError):  # not the main thread, or not a handler of Python's
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
