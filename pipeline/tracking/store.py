"""Where runs and models are kept: SQLite in the project, unless `MLFLOW_TRACKING_URI` names a server."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from ..core.errors import ReplaylakeError
from ..core.secrets import redact, take_login
from .outbox import deliver_saved, is_outage

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class TrackingStore:
    """An open MLflow client, and the experiment that holds the project's runs."""

    def __init__(self, state: Path) -> None:
        self.uri = tracking_uri(state)
        self.shown_uri = redact(self.uri)
        self.outbox = state / "outbox"
        state.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(state / "mlflow.lock"):  # processes that open a new store race on its migrations
                self.client = MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)
                self.experiment_id = self._experiment(state)
                deliver_saved(self.client, self.outbox)
        except (MlflowException, SQLAlchemyError, ImportError, ValueError) as error:
            # Not chained, since the cause may quote the URI with its password.
            raise ReplaylakeError(
                f"Cannot open the MLflow store (MLFLOW_TRACKING_URI): {_first_line(error)}"
            ) from None

    def _experiment(self, state: Path) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "replaylake"
        artifacts = state / "artifacts"
        if experiment := self.client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":  # its name stays taken, and it accepts no runs
                self.client.restore_experiment(experiment.experiment_id)
            if self.uri == _own_uri(state):
                _follow_move(state / "mlflow.db", experiment.artifact_location, artifacts)
            return experiment.experiment_id
        is_local = self.uri.startswith("sqlite:")
        return self.client.create_experiment(name, artifacts.as_uri() if is_local else None)


def tracking_uri(state: Path) -> str:
    """Return `MLFLOW_TRACKING_URI` without its login, or else the URI of the project's own database."""
    if login := take_login("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = login
    return os.environ.get("MLFLOW_TRACKING_URI") or _own_uri(state)


@contextmanager
def explaining_outages() -> Iterator[None]:
    """Turn a store that stops answering into an error that a user can act on."""
    try:
        yield
    except MlflowException as error:
        if not is_outage(error):
            raise
        raise ReplaylakeError(
            f"The MLflow store (MLFLOW_TRACKING_URI) stopped answering: {_first_line(error)} "
            "What was finished is kept, and the same command carries on from there."
        ) from None


def _own_uri(state: Path) -> str:
    return f"sqlite:///{(state / 'mlflow.db').as_posix()}"


def _first_line(error: Exception) -> str:
    return redact(str(error)).strip().partition("\n")[0]


def _follow_move(database: Path, recorded: str, artifacts: Path) -> None:
    """Rewrite MLflow's absolute paths if the folder `artifacts` has moved from where it is `recorded`."""
    present, ending = artifacts.as_uri(), f"/{artifacts.parent.name}/{artifacts.name}"
    if recorded == present or not (recorded.startswith("file:") and recorded.endswith(ending)):
        return
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in _PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": recorded, "new": present},
            )
