"""Runs stages: skips what is finished, resumes what is not, records each in MLflow, publishes atomically."""

import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import JsonValue, ValidationError

from ..core.errors import ConfigError, ReplaylakeError
from ..core.events import Event, Metrics, listener, listening, note
from ..core.files import folder_digest, publishing, remove
from ..core.parallel import parallel_map, send, slots
from ..core.settings import Settings
from ..project import Project
from .stage import Job, Outcome, Result, Stage, stage_key


class Record(Settings):
    """A finished stage. Its time and run id stay out of the output, whose bytes must repeat."""

    format: Literal[1] = 1
    run_id: str
    seconds: float
    output_digest: str
    result: dict[str, JsonValue]


def worker_count(workers: int | None) -> int:
    """The number that a user asked for, or else one per core of this machine or of the cluster."""
    if workers is not None and workers < 1:
        raise ConfigError(f"The number of workers must be 1 or more, got {workers}.")
    return workers or slots()


def run_stage(
    project: Project, stage: Stage[Result], workers: int = 1, force: bool = False
) -> Outcome[Result]:
    return run_stages(project, [stage], workers, force)[0]


def run_stages(
    project: Project, stages: Sequence[Stage[Result]], workers: int = 1, force: bool = False
) -> list[Outcome[Result]]:
    """Run stages that do not depend on each other. Their jobs share one pool of `workers` processes."""
    calls = [_Call(project, stage) for stage in stages]
    outcomes = {} if force else {call: outcome for call in calls if (outcome := call.earlier_outcome())}
    for outcome in outcomes.values():
        note(f"{outcome.stage}: up to date")
    due = [call for call in calls if call not in outcomes]
    with ExitStack() as unfinished:
        for call in due:
            unfinished.enter_context(call.scope)
            call.begin(force)
        jobs = [(index, job) for index, call in enumerate(due) for job in call.jobs]
        training = any(call.stage.kind == "train" for call in due)
        results = parallel_map(
            _work, jobs, workers, lambda sent: due[sent[0]].hear(sent[1]), training=training
        )
        with closing(results):
            for call in due:
                outcomes[call] = call.finish(list(islice(results, len(call.jobs))))
    return [outcomes[call] for call in calls]


def _work(numbered_job: tuple[int, Job]) -> Any:
    index, job = numbered_job
    with listening(lambda event: send((index, event))):
        return job()


class _Call:
    """One stage on its way through the runner."""

    def __init__(self, project: Project, stage: Stage[Any]) -> None:
        self.project, self.stage, self.key = project, stage, stage_key(stage)
        self.pending = pending_folder(project) / self.key
        self.draft = self.pending / "output"
        self.record = project.state / "stages" / f"{self.key}.json"
        self.output = stage.output(self.key)
        self.scope = ExitStack()  # holds the lock and the MLflow run until this stage ends
        self.listener = listener()

    def earlier_outcome(self) -> Outcome[Any] | None:
        """What a finished call with this key left, if its output is still as it was published."""
        if self.stage.skippable and self.output and self.output.is_dir():
            with suppress(FileNotFoundError, ValidationError):
                record = Record.model_validate_json(self.record.read_bytes())
                if record.output_digest == folder_digest(self.output):
                    return self._outcome(record, skipped=True)
        return None

    def begin(self, afresh: bool) -> None:
        from ..tracking.runs import start_run

        self.started = time.monotonic()
        self.scope.enter_context(working_on(self.project, self.key, str(self.stage)))
        attempt = self.pending / "run-id"
        earlier_run = attempt.read_text() if attempt.exists() else None
        remove(self.pending if afresh else self.draft)
        if afresh:
            self.stage.forget()
        self.draft.mkdir(parents=True)
        tags = {"stage": self.stage.kind, "key": self.key} | _git_tags(self.project)
        self.run = self.scope.enter_context(start_run(self.project.tracking(), str(self.stage), tags))
        if earlier_run:
            self.run.close_abandoned(earlier_run)
        attempt.write_text(self.run.id)
        self.run.log_params(self.stage.config.model_dump(mode="json"))
        self.run.log_datasets(self.stage.datasets(), context=self.stage.kind)
        self.jobs = self.stage.jobs(self.pending, self.draft)

    def hear(self, event: Event) -> None:
        if isinstance(event, Metrics):
            self.run.log_metrics(event.values, event.step)
        else:
            self.listener(event)

    def finish(self, done: list[Any]) -> Outcome[Any]:
        result = self.stage.finish(done, self.draft, self.run)
        digest = folder_digest(self.draft)
        if self.output:
            with publishing(self.output) as beside:
                shutil.move(self.draft, beside)
        seconds = time.monotonic() - self.started
        values = result.model_dump(mode="json")
        record = Record(run_id=self.run.id, seconds=seconds, output_digest=digest, result=values)
        with publishing(self.record) as beside:
            beside.write_text(record.model_dump_json(indent=2), "utf-8")
        remove(self.pending)
        self.scope.close()
        return self._outcome(record, skipped=False)

    def _outcome(self, record: Record, skipped: bool) -> Outcome[Any]:
        result = self.stage.result_type.model_validate(record.result)
        return Outcome(str(self.stage), self.key, result, record.run_id, record.seconds, skipped)


def _git_tags(project: Project) -> dict[str, str]:
    try:
        commit = subprocess.check_output(
            ["git", "rev-parse", "HEAD"], cwd=project.root, stderr=subprocess.DEVNULL, text=True
        )
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {"mlflow.source.git.commit": commit.strip()}


def pending_folder(project: Project) -> Path:
    return project.state / "pending"


@contextmanager
def working_on(project: Project, key: str, what: str) -> Iterator[None]:
    lock = FileLock(pending_folder(project) / f"{key}.lock")
    with _door(project):
        if not _take(lock):
            raise ReplaylakeError(f"Another process is running `{what}` with the same inputs.")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def no_new_work(project: Project) -> Iterator[set[str]]:
    """No stage begins while this is held. Yields the keys of those that are running."""
    with _door(project):
        running = set()
        for path in pending_folder(project).glob("*.lock"):
            if _take(lock := FileLock(path)):
                lock.release()
                path.unlink(missing_ok=True)
            else:
                running.add(path.stem)
        yield running


def _door(project: Project) -> FileLock:
    pending_folder(project).mkdir(parents=True, exist_ok=True)
    return FileLock(project.state / "pending.lock")


def _take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
