"""`replaylake ui`: MLflow's and Prefect's own servers over the project's state, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import ConfigError, ReplaylakeError
from ..project import Project
from .output import Output, note

_HOST = "127.0.0.1"
_STOP_SECONDS = 10


@dataclass(frozen=True)
class _MlflowServer:
    process: "subprocess.Popen[bytes]"
    port: int
    log: Path

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise ReplaylakeError(f"MLflow's server on port {self.port} stopped; see {self.log}.")

    def wait_until_ready(self) -> None:
        while True:
            self.check_alive()
            with suppress(OSError), socket.create_connection((_HOST, self.port), timeout=1):
                return
            time.sleep(0.2)


def ui(*, mlflow_port: int = 5000, prefect_port: int = 4200) -> Iterator[Output]:
    """Start the MLflow and Prefect UIs, until Ctrl-C.

    A tool whose server the environment names is left out.

    Args:
        mlflow_port: For runs, metrics and models.
        prefect_port: For flow runs and their artifacts.
    """
    from ..flows.server import PrefectServer, named_server, own_server

    project = Project.current()
    store = project.tracking()
    urls = {"mlflow": store.shown_uri, "prefect": (named_server() or "").rstrip("/").removesuffix("/api")}
    ports = {tool: port for tool, port in (("mlflow", mlflow_port), ("prefect", prefect_port))
             if not urls[tool].startswith("http")}  # fmt: skip
    _check_free(ports)
    note("Starting the servers. Ctrl-C stops them.")
    with ExitStack() as running, suppress(KeyboardInterrupt):
        servers: list[_MlflowServer | PrefectServer] = []
        if "mlflow" in ports:
            servers.append(running.enter_context(_mlflow_server(store.uri, mlflow_port, project.state)))
        if "prefect" in ports:
            servers.append(running.enter_context(own_server(project, prefect_port, ui=True, scheduler=False)))
        for server in servers:
            server.wait_until_ready()
        urls |= {tool: f"http://{_HOST}:{port}" for tool, port in ports.items()}
        # MLflow's first page is about LLM traces, and shows no run.
        runs = f"/#/experiments/{store.experiment_id}/runs" if "mlflow" in ports else ""
        yield Output(urls, f"MLflow:  {urls['mlflow']}{runs}", f"Prefect: {urls['prefect']}")
        while servers:
            time.sleep(1)
            for server in servers:
                server.check_alive()


def _check_free(ports: dict[str, int]) -> None:
    with ExitStack() as held:
        for tool, port in ports.items():
            try:
                held.enter_context(socket.create_server((_HOST, port or -1)))
            except (OSError, OverflowError):
                raise ConfigError(f"Port {port} cannot be used. Choose another with --{tool}-port.") from None


@contextmanager
def _mlflow_server(uri: str, port: int, folder: Path) -> Iterator[_MlflowServer]:
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(port)]
    environment = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # as an argument, any user could read its password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    log = folder / "mlflow-ui.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=folder,
            env=os.environ | environment,
            start_new_session=True,  # a group of its own, so that its children can be stopped with it
        )
    try:
        yield _MlflowServer(process, port, log)
    finally:
        _stop(process)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
        return
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(_STOP_SECONDS)
