"""Where runs and models are kept: SQLite in the project, unless `MLFLOW_TRACKING_URI` names a server."""

import atexit
import errno
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import list_artifacts
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import Engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import SQLAlchemyError

from ..core.errors import ReplaylakeError
from ..core.secrets import redact, take_login
from .databases import (
    DatabaseFault,
    connected,
    copy_database,
    create_database,
    database_uri,
    fault_behind,
    has_rows,
    naming_faults,
)
from .outbox import artifact_error, deliver_saved, first_line, is_outage

_DATABASE = "mlflow.db"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_ON_DISK_OR_SERVER = ("", "file", "http", "https", "mlflow-artifacts")

_shown_paths: dict[str | None, Path] = {}  # for each SQLite file that MLflow was given, the path to report


class TrackingStore:
    """An open MLflow client, and the experiment that holds the project's runs."""

    def __init__(self, state: Path) -> None:
        self.uri = tracking_uri(state)
        self.shown_uri = redact(self.uri)
        self.outbox = state / "outbox"
        self._artifacts = state / "artifacts"
        try:
            with _locked_unless_read_only(state) as writable:
                if self.uri.startswith("sqlite:"):
                    self._prepare_sqlite(state / _DATABASE, writable)
                self.client = MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)
                if writable:
                    _ = self._experiment  # under the lock, since it may have to be created
                    deliver_saved(self.client, self.outbox)
        except (MlflowException, SQLAlchemyError, ImportError, ValueError) as error:
            # Not chained, since the cause may quote the URI with its password.
            raise fault_behind(error) or ReplaylakeError(
                f"Cannot open the MLflow store (MLFLOW_TRACKING_URI): {first_line(error)}"
            ) from None

    @property
    def experiment_id(self) -> str:
        return self._experiment.experiment_id

    def check_artifacts(self) -> None:
        """Refuse an artifact store, such as S3, that this process cannot reach, before any work is done."""
        location = self._experiment.artifact_location
        if urlsplit(location).scheme in _ON_DISK_OR_SERVER:
            return
        try:
            list_artifacts(f"{location.rstrip('/')}/absent", tracking_uri=self.uri)
        except Exception as error:  # each cloud's library has errors of its own
            if getattr(error, "error_code", None) != "PERMISSION_DENIED":  # a login may write yet not list
                raise artifact_error(location, error) from None

    @cached_property
    def _experiment(self) -> Experiment:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "replaylake"
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            location = self._artifacts.as_uri() if self.uri.startswith("sqlite:") else None
            return self.client.get_experiment(self.client.create_experiment(name, location))
        if experiment.lifecycle_stage == "deleted":  # its name stays taken, and it accepts no runs
            self.client.restore_experiment(experiment.experiment_id)
        return experiment

    def _prepare_sqlite(self, own: Path, writable: bool) -> None:
        """Make the project's own database whole and current. Any other is left as it is."""
        named = Path(make_url(self.uri).database or "").absolute()
        if named.resolve() == own.resolve():
            with naming_faults(own):
                if writable:
                    _make_current(own, self._artifacts)
                elif not _is_whole(own) or _old_locations(own, self._artifacts):
                    self.uri = database_uri(_read_only_copy(own, self._artifacts))
        _shown_paths[make_url(self.uri).database] = named


def tracking_uri(state: Path) -> str:
    """Return `MLFLOW_TRACKING_URI` without its login, or else the URI of the project's own database."""
    if login := take_login("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = login
    return os.environ.get("MLFLOW_TRACKING_URI") or database_uri(state / _DATABASE)


@contextmanager
def explaining_outages() -> Iterator[None]:
    """Turn a store that stops answering, refuses the login or has no disk left into a clear error."""
    try:
        yield
    except MlflowException as error:
        if error.error_code in ("PERMISSION_DENIED", "UNAUTHENTICATED"):
            raise ReplaylakeError(f"MLflow (MLFLOW_TRACKING_URI) refused: {first_line(error)}") from None
        if not is_outage(error):
            raise
        raise fault_behind(error) or ReplaylakeError(
            f"The MLflow store (MLFLOW_TRACKING_URI) stopped answering: {first_line(error)} "
            "What was finished is kept, and the same command carries on from there."
        ) from None


@event.listens_for(Engine, "handle_error")
def _name_the_database(context: ExceptionContext) -> None:
    """Given SQLite's own error, MLflow would log its traceback and not say which file failed."""
    path = _shown_paths.get(context.engine.url.database) if context.engine else None
    if path and (fault := fault_behind(context.original_exception, path)):
        raise fault


@contextmanager
def _locked_unless_read_only(state: Path) -> Iterator[bool]:
    """Yield whether the project can be written. If so, other processes wait to open its store."""
    with ExitStack() as held:
        try:
            state.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(state / "mlflow.lock"))
            writable = True
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            writable = False
        yield writable


def _is_whole(database: Path) -> bool:
    """MLflow adds its default experiment after the last migration."""
    return has_rows(database, "experiments", "runs", "registered_models")


def _make_current(database: Path, artifacts: Path) -> None:
    if not _is_whole(database):
        if stray := _stray_database(database, artifacts):
            create_database(database, partial(copy_database, stray))
            warnings.warn(
                f"This project's runs and models were copied from {stray} to {database}.", stacklevel=2
            )
        else:
            create_database(database, partial(_create_tables, database, artifacts))
    for old in _old_locations(database, artifacts):
        with connected(database) as connection:
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": artifacts.as_uri()},
                )


def _create_tables(database: Path, artifacts: Path, draft: Path) -> None:
    _shown_paths[draft.as_posix()] = database
    SqlAlchemyStore(database_uri(draft), artifacts.as_uri()).engine.dispose()


def _locations(database: Path) -> set[str]:
    with connected(database) as connection:
        return {
            location or "" for (location,) in connection.execute("SELECT artifact_location FROM experiments")
        }


def _old_locations(database: Path, artifacts: Path) -> list[str]:
    """MLflow records absolute paths. Return those that `artifacts` had before the project moved."""
    ending = f"/{artifacts.parent.name}/{artifacts.name}"
    others = _locations(database) - {artifacts.as_uri()}
    return [location for location in others if location.startswith("file:") and location.endswith(ending)]


def _stray_database(database: Path, artifacts: Path) -> Path | None:
    """Find where the first release kept this project's database, having read `%` and `?` as URI syntax."""
    stray = Path(make_url(f"sqlite:///{database.as_posix()}").database or "")
    with suppress(DatabaseFault):  # the file may be anything
        if stray.is_file() and has_rows(stray, "experiments") and artifacts.as_uri() in _locations(stray):
            return stray
    return None


def _read_only_copy(database: Path, artifacts: Path) -> Path:
    """Return a current copy of a database that cannot be created or mended where it lies."""
    copy = Path(tempfile.mkdtemp(prefix="replaylake-"), _DATABASE)
    atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
    if _is_whole(database):
        copy_database(database, copy)
    _make_current(copy, artifacts)
    with copy.open("r+b") as file:
        file.seek(18)
        file.write(b"\3")  # a write version above 2 makes SQLite refuse changes, which would be lost
    return copy
