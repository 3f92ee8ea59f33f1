"""One MLflow run: params, input versions, metrics, and an end state that tells how it went."""

import json
import re
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from ..core.files import remove
from ..core.secrets import redact
from .databases import fault_behind
from .finished import FinishedRun
from .outbox import ArtifactError, UnsentLog, is_outage
from .store import TrackingStore, explaining_outages

_BATCH_SECONDS = 10  # a request costs about the same for one metric as for hundreds


class Run:
    """An open MLflow run. If the store stops answering, what is logged waits and reaches it later."""

    def __init__(self, store: TrackingStore, run_id: str) -> None:
        self.store, self.id = store, run_id
        self._unsent = UnsentLog(run_id=run_id)
        self._metrics_due = 0.0
        self._outage: Exception | None = None

    def log_params(self, values: Mapping[str, Any]) -> None:
        """Log nested settings under dotted keys, with secrets redacted."""
        self._unsent.params |= {_safe(key): redact(value) for key, value in _flatten(values)}
        self._send()

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """Log the values that are not None. They are sent in batches."""
        now = _milliseconds()
        self._unsent.metrics += [
            (_safe(key), float(value), now, step) for key, value in values.items() if value is not None
        ]
        if time.monotonic() >= self._metrics_due:
            self._send()
            self._metrics_due = time.monotonic() + _BATCH_SECONDS

    def log_datasets(self, refs: Iterable[str], context: str) -> None:
        """Log pinned `name@version` references as the run's inputs."""
        self._unsent.datasets += [(ref, context) for ref in refs]
        self._send()

    def log_file(self, path: Path) -> None:
        """Log a file as an artifact, under its own name."""
        self._unsent.files[path.name] = str(path)
        self._send()
        self._unsent.copy_files(self.store.outbox)

    def close_abandoned(self, run_id: str) -> None:
        """End an earlier attempt's run as killed, if its process died before it could say so."""
        with suppress(MlflowException):
            if self.store.client.get_run(run_id).info.status == "RUNNING":
                self.store.client.set_terminated(run_id, "KILLED")

    def end(self, status: str) -> None:
        """End the run, and leave in the outbox whatever the store does not take."""
        self._unsent.end, self._outage = (status, _milliseconds()), None
        self._send()
        if self._outage is None:
            remove(self.store.outbox / self.id)
            return
        cause = self._outage if isinstance(self._outage, ArtifactError) else fault_behind(self._outage)
        try:
            self._unsent.save(self.store.outbox)
        except OSError as error:
            if status == "FINISHED":
                raise cause or error from None
        else:
            if status == "FINISHED" or not cause:  # else the run's own error tells of the same full disk
                problem = cause or "The MLflow store does not answer."
                warnings.warn(
                    f"{problem} MLflow gets the rest of run {self.id} when it is next used.", stacklevel=2
                )

    def _send(self) -> None:
        if self._outage:  # every attempt would hold the work up until it timed out
            return
        try:
            self._unsent.deliver(self.store.client)
        except Exception as error:
            if not (isinstance(error, ArtifactError) or is_outage(error)):
                self._unsent = UnsentLog(run_id=self.id)  # so that the run can still be ended
                raise
            self._outage = error


@contextmanager
def start_run(
    store: TrackingStore, name: str, tags: Mapping[str, str], milliseconds: int | None = None
) -> Iterator[Run]:
    """Yield a new run, which ends as FINISHED, as FAILED on an error, or as KILLED on Ctrl-C."""
    with explaining_outages():
        store.check_artifacts()
        created = store.client.create_run(store.experiment_id, milliseconds, dict(tags), name)
        run, status = Run(store, created.info.run_id), "KILLED"
        try:
            yield run
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            run.end(status)


def log_finished(store: TrackingStore, finished: FinishedRun) -> None:
    """Log an import or export under the time at which it was done."""
    with start_run(store, finished.name, finished.tags, finished.milliseconds) as run:
        run.log_params(finished.params)
        run.log_datasets([finished.dataset], context=finished.tags["stage"])
        run.log_metrics(finished.metrics)
    with explaining_outages():
        store.client.set_terminated(run.id, "FINISHED", finished.milliseconds)


def _milliseconds() -> int:
    return int(time.time() * 1000)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value)


def _safe(key: str) -> str:
    """MLflow takes few characters in a key, and nothing that reads as a relative path."""
    parts = (re.sub(r"[^\w\-. ]", "_", part).strip(".") or "_" for part in key.split("/"))
    return "/".join(parts)[:250]
