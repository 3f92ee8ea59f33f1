"""Running a flow against a Prefect server: the one that the user names, or one started here on loopback.

Left alone, Prefect starts a temporary server only once it is itself imported, lets Ctrl-C stop it before the
flow's end is recorded, and orphans it on a hard kill. So it is started here, tied to the caller's life.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..core.errors import Alert, ConfigError, ReplaylakeError
from ..core.events import note
from ..core.secrets import redact, take_login
from ..project import Project

_HOST = "127.0.0.1"
_USUAL_PORT = 4200
_START_SECONDS = 300  # the first start creates the database
_STOP_SECONDS = 10
_PRINT_API_URL = "from prefect.settings import Settings; print(Settings().api.url or '')"


def run_flow(
    project: Project, name: str, *arguments: Any, meanwhile: Callable[[], object] | None = None
) -> dict[str, Any]:
    """Run `NAME_flow` of the module `NAME` once. `meanwhile` is called while the server starts."""
    note("Starting Prefect and MLflow")
    with prefect_server(project) as wait_for_server:
        flow = getattr(import_module(f".{name}", __package__), f"{name}_flow")
        if meanwhile:
            meanwhile()
        wait_for_server()
        check_connection()
        try:
            return dict(flow(*arguments))
        except Alert as alert:  # the flow's run has failed, and the command still shows what it found
            return alert.result
        finally:
            flush_queues()


def check_connection() -> None:
    """Raise an error that a user can act on if the Prefect server does not answer."""
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ReplaylakeError(
                redact(
                    f"The Prefect server at {client.api_url} does not answer: {error}. PREFECT_API_URL or "
                    "Prefect's profile names it. To use the project's own, set PREFECT_API_URL to nothing."
                )
            )


def flush_queues() -> None:
    """Send the task states and logs that Prefect has queued, which must arrive before the server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)


def named_server() -> str | None:
    """Return the address that `PREFECT_API_URL`, or else Prefect's profile or settings files, give.

    The address is left in that variable. A login in it moves to where Prefect treats it as a secret.
    """
    if "PREFECT_API_URL" not in os.environ and (url := _configured_server()):
        os.environ["PREFECT_API_URL"] = url
        note(f"Using the Prefect server at {redact(url)}, from Prefect's settings")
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
    # The caller shows progress and errors itself. Prefect's own log still goes to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if named_server():
        if (profiles := _profiles_file()).is_file():  # it holds the key of `prefect cloud login`
            os.environ["PREFECT_PROFILES_PATH"] = str(profiles)
        _enter_home(project)
        yield lambda: None
        return
    with own_server(project, port if lasting else 0, ui=lasting, scheduler=lasting) as server:
        os.environ["PREFECT_API_URL"] = f"http://{_HOST}:{server.port}/api"
        try:
            yield server.wait_until_ready
        finally:
            del os.environ["PREFECT_API_URL"]


@dataclass(frozen=True)
class PrefectServer:
    """A server that this process started."""

    process: BaseProcess
    port: int
    log: Path

    def check_alive(self) -> None:
        """Raise an error if the server has stopped."""
        if not self.process.is_alive():
            raise ReplaylakeError(f"Prefect's server on port {self.port} stopped; see {self.log}.")

    def wait_until_ready(self) -> None:
        """Wait for the server's first answer. The port listens from the start, so one request will do."""
        try:
            with closing(HTTPConnection(_HOST, self.port, timeout=_START_SECONDS)) as connection:
                connection.request("GET", "/api/health")
                connection.getresponse()
        except (OSError, HTTPException) as error:
            self.process.join(_STOP_SECONDS)  # its log is complete once it has ended
            cause = self.log.read_text(errors="replace").strip().rpartition("\n")[2] or str(error)
            raise ReplaylakeError(
                f"Prefect's server did not start: {redact(cause).rstrip('.')}. See {self.log}."
            ) from None


@contextmanager
def own_server(project: Project, port: int | None, *, ui: bool, scheduler: bool) -> Iterator[PrefectServer]:
    """Start a server over the project's own database. It stops at the end, or when this process dies."""
    log = _enter_home(project) / ("lasting-server.log" if scheduler else "ui.log" if ui else "server.log")
    log.touch()
    context = multiprocessing.get_context("spawn")
    parent_pipe, held_end = context.Pipe(duplex=False)
    with _listen(port) as listener, parent_pipe:
        process = context.Process(target=_serve, args=(listener, parent_pipe, log, ui, scheduler))
        server = PrefectServer(process, listener.getsockname()[1], log)
        process.start()
    try:
        yield server
    finally:
        held_end.close()
        process.join(_STOP_SECONDS)
        process.kill()
        process.join()


def _enter_home(project: Project) -> Path:
    """Keep Prefect's own state inside the project, unless `PREFECT_HOME` names a place."""
    home = Path(os.environ.get("PREFECT_HOME") or project.state / "prefect").expanduser()
    home.mkdir(parents=True, exist_ok=True)
    os.environ["PREFECT_HOME"] = str(home)
    return home


def _profiles_file() -> Path:
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    return Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml").expanduser()


def _configured_server() -> str:
    """Prefect fixes its settings as it is imported, so another process asks it, if a file might name one."""
    clues = {
        _profiles_file(): b"prefect_api_url",
        Path(".env"): b"prefect_",
        Path("prefect.toml"): b"",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if not any(path.is_file() and clue in path.read_bytes().lower() for path, clue in clues.items()):
        return ""
    asked = subprocess.run([sys.executable, "-P", "-c", _PRINT_API_URL], capture_output=True, text=True)
    if asked.returncode:
        cause = redact(asked.stderr).strip().rpartition("\n")[2]
        raise ConfigError(f"Prefect cannot read its settings: {cause}")
    return asked.stdout.strip()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except (OSError, OverflowError):
        if port is None:
            return _listen(0)
        raise ConfigError(f"Port {port} cannot be used. Choose another with --port.") from None


def _serve(listener: socket.socket, parent_pipe: Connection, log: Path, ui: bool, scheduler: bool) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    gc.set_threshold(100_000)  # starting makes millions of objects, and few are garbage
    os.environ.pop("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", None)  # here the console is the log file
    if not scheduler:
        os.environ["PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED"] = "false"
    if ui:
        os.environ["PREFECT_SERVER_UI_API_URL"] = f"http://{_HOST}:{listener.getsockname()[1]}/api"
    else:  # block types serve only the UI, and finding them imports every Prefect plug-in
        os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
        os.environ.setdefault("PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION", "false")

    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=not ui, final=True), log_level="error"))

    def stop_with_caller() -> None:
        with suppress(EOFError):
            parent_pipe.recv()  # ends when the caller closes the pipe, or dies
        server.should_exit = True

    threading.Thread(target=stop_with_caller, daemon=True).start()
    with ThreadPoolExecutor(1) as thread:  # on the main thread, uvicorn would take the signals back
        with FileLock(log.with_name("prefect.lock")):  # a starting server migrates the database
            try:
                _prepare_database(log.parent)
            except ReplaylakeError as error:
                sys.exit(str(error))
            serving = thread.submit(server.run, [listener])
            while not (server.started or serving.done()):
                time.sleep(0.02)
        serving.result()
    os._exit(0)  # all is flushed; unloading Prefect would only keep the caller waiting


def _prepare_database(home: Path) -> None:
    """Create Prefect's database if it is missing or half made, and make the server use it."""
    from prefect.server.database import provide_database_interface
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import set_database_config
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

    from ..tracking import databases

    def use(path: Path) -> None:  # Prefect's own URI goes wrong if the path has a % or a ?
        set_database_config(AioSqliteConfiguration(databases.database_uri(path, "sqlite+aiosqlite")))

    def migrate(path: Path) -> None:
        use(path)
        asyncio.run(provide_database_interface().create_db())

    def is_half_made() -> bool:
        """It has never run a flow, and its migrations cannot be carried on."""
        if databases.has_rows(database, "flow"):
            return False
        with databases.scratch_database(database) as copy, databases.naming_faults(database):
            databases.copy_database(database, copy)
            try:
                migrate(copy)
            except Exception as error:
                if databases.fault_behind(error, database):
                    raise
                return True
        return False

    database = home.absolute() / "prefect.db"
    if PREFECT_API_DATABASE_CONNECTION_URL.value() != f"sqlite+aiosqlite:///{home}/prefect.db":
        return  # the user has named another
    if not database.exists() or is_half_made():
        (home / "memo_store.toml").unlink(missing_ok=True)  # it says which block types the old one held
        databases.create_database(database, migrate)
    use(database)
