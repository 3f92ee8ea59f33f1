"""What a run has yet to tell MLflow. It waits out an outage on disk, so that no training stops for one."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException
from pydantic import BaseModel, ConfigDict, ValidationError
from requests import RequestException

from ..core.errors import ReplaylakeError
from ..core.files import publishing, remove
from ..core.secrets import redact

_DIGEST_LENGTH = 36  # all that MLflow holds; the whole version goes into a tag
_FILE = "unsent.json"


class ArtifactError(ReplaylakeError):
    """The folder or bucket that holds a run's files cannot be used."""


class UnsentLog(BaseModel):
    """The params, metrics, inputs, files and end state of one run that MLflow does not have yet."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    run_id: str
    params: dict[str, str] = {}
    metrics: list[tuple[str, float, int, int]] = []  # key, value, milliseconds, step
    datasets: list[tuple[str, str]] = []  # name@version, context
    files: dict[str, str] = {}  # the path by name; once saved, each lies beside this record
    end: tuple[str, int] | None = None  # state, milliseconds

    def deliver(self, client: MlflowClient) -> None:
        """Send everything, and drop each part from this record once it has arrived."""
        if self.params or self.metrics:
            params = [Param(*pair) for pair in self.params.items()]
            client.log_batch(self.run_id, [Metric(*entry) for entry in self.metrics], params)
            self.params, self.metrics = {}, []
        if self.datasets:
            client.log_inputs(self.run_id, datasets=[_dataset_input(*entry) for entry in self.datasets])
            self.datasets = []
        if self.end:  # before the files, whose store may fail on its own
            client.set_terminated(self.run_id, *self.end)
            self.end = None
        for name, path in list(self.files.items()):
            with using_artifacts(client, self.run_id):
                client.log_artifact(self.run_id, path)
            del self.files[name]

    def copy_files(self, outbox: Path) -> None:
        """Copy the files into the outbox, since their stage is about to move them."""
        folder = outbox / self.run_id / "files"
        for name, path in self.files.items():
            if Path(path) != folder / name:
                folder.mkdir(parents=True, exist_ok=True)
                self.files[name] = str(shutil.copy(path, folder / name))

    def save(self, outbox: Path) -> None:
        """Write this record to the outbox, from which a later command delivers it."""
        with publishing(outbox / self.run_id / _FILE) as draft:
            draft.write_text(self.model_dump_json(), "utf-8")


def is_outage(error: Exception) -> bool:
    """Tell whether the store failed to answer, as opposed to refusing, which it would only do again."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() >= 500
    return isinstance(error, RequestException) and (
        error.response is None or error.response.status_code >= 500
    )


def deliver_saved(client: MlflowClient, outbox: Path) -> None:
    """Deliver what earlier commands left in the outbox, up to the next outage."""
    for record in sorted(outbox.glob(f"*/{_FILE}")):
        try:
            with suppress(ValidationError):
                unsent = UnsentLog.model_validate_json(record.read_bytes())
                copies = (record.parent / "files" / Path(name).name for name in unsent.files)
                unsent.files = {path.name: str(path) for path in copies if path.is_file()}
                unsent.deliver(client)
        except ArtifactError:
            continue
        except (MlflowException, OSError) as error:
            if is_outage(error):
                return
        remove(record.parent)


@contextmanager
def using_artifacts(client: MlflowClient, run_id: str) -> Iterator[None]:
    """Turn a failure to read or write a run's files into an error that names their place."""
    try:
        yield
    except Exception as error:  # each cloud's library has errors of its own
        if is_outage(error):  # of the tracking server, which may hold the files too
            raise
        raise artifact_error(client.get_run(run_id).info.artifact_uri, error) from None


def artifact_error(location: str, error: Exception) -> ArtifactError:
    """Describe why the artifact store at `location` failed, and name any package that it lacks."""
    cause = f"{first_line(error).rstrip('.')}."
    if isinstance(error, ImportError) and location.startswith("s3:"):
        cause = "S3 needs boto3. Install it with `pip install boto3`."
    return ArtifactError(f"Cannot use MLflow's artifacts at {redact(location)}: {cause}")


def first_line(error: Exception) -> str:
    """Return the start of a library's message, without secrets."""
    return redact(str(error)).strip().partition("\n")[0][:500]


def _dataset_input(ref: str, context: str) -> DatasetInput:
    name, _, version = ref.partition("@")
    dataset = Dataset(name, version[:_DIGEST_LENGTH], "replaylake", json.dumps({"ref": ref}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context), InputTag("version", version)])
