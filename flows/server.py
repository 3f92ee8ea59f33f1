"""Running a flow against a Prefect server: the one that the user names, or one started here on loopback.

Left alone, Prefect starts a temporary server only once it is itself imported, lets Ctrl-C stop it before the
flow's end is recorded, and orphans it on a hard kill. So it is started here, tied to the caller's life.
"""

import gc
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..core.errors import ConfigError, ReplaylakeError
from ..core.events import note
from ..core.secrets import redact, take_login
from ..project import Project

_HOST = "127.0.0.1"
_USUAL_PORT = 4200
_START_SECONDS = 300  # the first start creates the database
_STOP_SECONDS = 10


def run_flow(
    project: Project, name: str, *arguments: Any, meanwhile: Callable[[], object] | None = None
) -> dict[str, Any]:
    """Run `NAME_flow` of the module `NAME` once. `meanwhile` is called while the server starts."""
    # The caller shows progress and errors itself. Prefect's own log still goes to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    note("Starting Prefect and MLflow")
    with prefect_server(project) as wait_for_server:
        flow = getattr(import_module(f".{name}", __package__), f"{name}_flow")
        if meanwhile:
            meanwhile()
        wait_for_server()
        check_connection()
        try:
            return dict(flow(*arguments))
        finally:
            flush_queues()


def check_connection() -> None:
    """Raise an error that a user can act on if the Prefect server does not answer."""
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ReplaylakeError(redact(f"The Prefect server (PREFECT_API_URL) does not answer: {error}."))


def flush_queues() -> None:
    """Send the task states and logs that Prefect has queued, which must arrive before the server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)


def prefect_home(project: Project) -> Path:
    """Return the folder of Prefect's own state: `PREFECT_HOME`, or else one inside the project."""
    return Path(os.environ.get("PREFECT_HOME") or project.state / "prefect")


def named_server() -> str | None:
    """Return the address in `PREFECT_API_URL`, after moving any login in it to Prefect's secret setting."""
    if login := take_login("PREFECT_API_URL"):
        os.environ["PREFECT_API_AUTH_STRING"] = ":".join(login)
    return os.environ.get("PREFECT_API_URL") or None


@contextmanager
def prefect_server(
    project: Project, *, lasting: bool = False, port: int | None = None
) -> Iterator[Callable[[], None]]:
    """Start a server unless the user names one, and yield a function that waits until it answers.

    Enter this before importing Prefect. Only a `lasting` server has a scheduler and a UI. It takes `port`,
    or else Prefect's usual one if that is free.
    """
    home = prefect_home(project)
    home.mkdir(parents=True, exist_ok=True)
    os.environ["PREFECT_HOME"] = str(home)
    if named_server():
        yield lambda: None
        return
    log = home / ("lasting-server.log" if lasting else "server.log")
    with _server_process(_listen(port if lasting else 0), log, lasting) as taken:
        os.environ["PREFECT_API_URL"] = f"http://{_HOST}:{taken}/api"
        try:
            yield lambda: _wait_until_healthy(taken, log)
        finally:
            del os.environ["PREFECT_API_URL"]


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except (OSError, OverflowError):
        if port is None:
            return _listen(0)
        raise ConfigError(f"Port {port} cannot be used. Choose another with --port.") from None


@contextmanager
def _server_process(listener: socket.socket, log: Path, lasting: bool) -> Iterator[int]:
    context = multiprocessing.get_context("spawn")
    parent_pipe, held_end = context.Pipe(duplex=False)
    with listener, parent_pipe:
        port = listener.getsockname()[1]
        process = context.Process(target=_serve, args=(listener, parent_pipe, log, lasting))
        process.start()
    try:
        yield port
    finally:
        held_end.close()
        process.join(_STOP_SECONDS)
        process.kill()
        process.join()


def _wait_until_healthy(port: int, log: Path) -> None:
    """The port listens from the start, so one request waits for as long as the server takes."""
    try:
        with closing(HTTPConnection(_HOST, port, timeout=_START_SECONDS)) as connection:
            connection.request("GET", "/api/health")
            connection.getresponse()
    except (OSError, HTTPException) as error:
        raise ReplaylakeError(f"Prefect's server did not start ({error}); see {log}.") from error


def _serve(listener: socket.socket, parent_pipe: Connection, log: Path, lasting: bool) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    gc.set_threshold(100_000)  # starting makes millions of objects, and few are garbage
    if lasting:
        os.environ["PREFECT_SERVER_UI_API_URL"] = f"http://{_HOST}:{listener.getsockname()[1]}/api"
    else:  # block types serve only the UI, and finding them imports every Prefect plug-in
        os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
        os.environ.setdefault("PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION", "false")

    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=not lasting, final=True), log_level="error"))

    def stop_with_caller() -> None:
        with suppress(EOFError):
            parent_pipe.recv()  # ends when the caller closes the pipe, or dies
        server.should_exit = True

    threading.Thread(target=stop_with_caller, daemon=True).start()
    with ThreadPoolExecutor(1) as thread:  # on the main thread, uvicorn would take the signals back
        thread.submit(server.run, [listener]).result()
    os._exit(0)  # all is flushed; unloading Prefect would only keep the caller waiting
