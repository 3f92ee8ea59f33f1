"""Runs stages: skips what is finished, resumes what is not, records each in MLflow, publishes atomically."""

import json
import shutil
import subprocess
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..core.code import only_in_memory
from ..core.errors import ConfigError, ReplaylakeError
from ..core.events import Metrics, Progress, emit, listening, note
from ..core.files import folder_digest, publishing, remove
from ..core.limits import check_size
from ..core.parallel import parallel_map, slots
from ..core.settings import Settings
from ..project import Project
from ..tracking.finished import FinishedRun, uses_own_store
from .stage import Job, Outcome, Result, Stage

if TYPE_CHECKING:
    from ..lake import Dataset

_RECORD = "stage"  # the kind of a finished stage's entry in the cache


def worker_count(workers: int | None) -> int:
    """Return the number that a user asked for, or else one per core of this machine or of the cluster."""
    if workers is not None and workers < 1:
        raise ConfigError(f"The number of workers must be 1 or more, got {workers}.")
    check_size("workers", workers)
    return workers or slots()


def run_stage(
    project: Project, stage: Stage[Result], workers: int = 1, force: bool = False
) -> Outcome[Result]:
    """Run one stage, unless its output is up to date."""
    return run_stages(project, [stage], workers, force)[0]


def run_stages(
    project: Project, stages: Sequence[Stage[Result]], workers: int = 1, force: bool = False
) -> list[Outcome[Result]]:
    """Run stages that do not depend on each other. Their jobs share one pool of `workers` processes."""
    return list(stage_outcomes(project, stages, workers, force))


def stage_outcomes(
    project: Project, stages: Sequence[Stage[Result]], workers: int = 1, force: bool = False
) -> Generator[Outcome[Result], None, None]:
    """Run stages as `run_stages` does, and yield each outcome in order as soon as it is known."""
    calls = [_Call(project, stage) for stage in stages]
    outcomes = {} if force else {call: outcome for call in calls if (outcome := call.earlier_outcome())}
    due = [call for call in calls if call not in outcomes]
    for call in outcomes:
        note(f"{call.stage}: up to date")
    training = any(call.stage.kind == "train" for call in due)
    workers = max((call.stage.most_workers(workers) for call in due), default=workers)
    if any(only_in_memory(call.stage.config.model_dump(mode="json"), call.stage.code()) for call in due):
        if workers > 1:
            note("Other processes cannot import a class of this notebook or script, so all runs in this one.")
        workers, training = 1, False
    with ExitStack() as unfinished:
        jobs = []
        for index, call in enumerate(due):
            unfinished.enter_context(call.scope)
            jobs += [(index, call.stage.name, job) for job in call.begin(force)]
        results = unfinished.enter_context(closing(parallel_map(_work, jobs, workers, training=training)))
        for call in calls:
            if call in outcomes:
                yield outcomes[call]
                continue
            with listening(lambda sent: due[sent.call].run.log_metrics(sent.values, sent.step), _CallMetrics):
                done = list(islice(results, len(call.jobs)))
            yield call.finish(done)


def run_that_wrote(project: Project, folder: Path) -> str | None:
    """Return the MLflow run of the earliest stage whose output was this very folder."""
    records = list(project.results.values(_RECORD))
    for path in project.state.glob("stages/*.json"):  # where the first release kept them
        with suppress(OSError, ValueError, TypeError):
            records.append(json.loads(path.read_bytes()) | {"ended": path.stat().st_mtime})
    digest = folder_digest(folder)
    writers = [
        (record["ended"], record["run_id"]) for record in records if record.get("output_digest") == digest
    ]
    return min(writers)[1] if writers else None


def record_run(project: Project, kind: str, config: Settings, dataset: "Dataset", **metrics: float) -> None:
    """Log an import or export that is done. If MLflow cannot be told, that is only a warning."""
    finished = FinishedRun(
        name=f"{kind} {dataset.name}",
        tags={"stage": kind} | _git_tags(project),
        params=config.model_dump(mode="json"),
        dataset=dataset.ref,
        metrics={"episodes": len(dataset), "steps": dataset.steps, **metrics},
    )
    try:
        if uses_own_store():
            finished.save(project.state)
        else:
            from ..tracking.runs import log_finished

            log_finished(project.tracking(), finished)
    except (ReplaylakeError, OSError) as error:
        warnings.warn(f"The {kind} is done, but MLflow has no run for it. {error}", stacklevel=2)


@dataclass(frozen=True)
class _CallMetrics(Metrics):
    call: int = 0  # the stage whose run they belong to


def _work(numbered_job: tuple[int, str, Job]) -> Any:
    index, name, job = numbered_job
    with (
        listening(lambda event: emit(_CallMetrics(event.values, event.step, index)), Metrics),
        listening(lambda event: emit(replace(event, subject=event.subject or name)), Progress),
    ):
        return job()


class _Call:
    """One stage on its way through the runner."""

    def __init__(self, project: Project, stage: Stage[Any]) -> None:
        self.project, self.stage, self.key = project, stage, stage.key()
        self.pending = pending_folder(project) / self.key
        self.draft = self.pending / "output"
        self.output = stage.output(self.key)
        self.scope = ExitStack()  # holds the lock and the MLflow run until this stage ends

    def earlier_outcome(self) -> Outcome[Any] | None:
        """Return what a finished call with this key left, if its output is still as it was published."""
        if not (self.stage.skippable and self.output and self.output.is_dir()):
            return None
        record = self.project.results.slot(_RECORD, self.key, self.key).read()
        is_intact = record and record["output_digest"] == folder_digest(self.output)
        return self._outcome(record, skipped=True) if record and is_intact else None

    def begin(self, afresh: bool) -> Sequence[Job]:
        from ..tracking.runs import start_run

        self.started = time.monotonic()
        self.scope.enter_context(working_on(self.project, self.key, str(self.stage)))
        if refs := self.stage.datasets():
            self.scope.enter_context(self.project.lake.lease(*refs))
        attempt = self.pending / "run-id"
        earlier_run = attempt.read_text() if attempt.exists() else None
        remove(self.pending if afresh else self.draft)
        if afresh:
            self.stage.forget()
        self.draft.mkdir(parents=True)
        tags = {"stage": self.stage.kind, "key": self.key} | _git_tags(self.project)
        self.run = self.scope.enter_context(start_run(self.project.tracking(), self.stage.run_name(), tags))
        if earlier_run:
            self.run.close_abandoned(earlier_run)
        attempt.write_text(self.run.id)
        self.run.log_params(self.stage.config.model_dump(mode="json"))
        self.run.log_datasets(self.stage.datasets(), context=self.stage.kind)
        self.jobs = self.stage.jobs(self.pending, self.draft)
        return self.jobs

    def finish(self, done: list[Any]) -> Outcome[Any]:
        result = self.stage.finish(done, self.draft, self.run)
        # The time and the run's id stay out of the output, whose bytes must repeat.
        record = {
            "run_id": self.run.id,
            "seconds": time.monotonic() - self.started,
            "ended": time.time(),
            "output_digest": folder_digest(self.draft),
            "result": result.model_dump(mode="json"),
        }
        if self.output:
            with publishing(self.output) as beside:
                shutil.move(self.draft, beside)
            # It is pinned, because a policy's lineage finds its training run there.
            self.project.results.slot(_RECORD, self.key, self.key, pin=True).write(record)
        remove(self.pending)
        error = self.stage.failure(result)
        self.scope.__exit__(type(error) if error else None, error, None)
        return self._outcome(record, skipped=False)

    def _outcome(self, record: dict[str, Any], skipped: bool) -> Outcome[Any]:
        result = self.stage.result_type.model_validate(record["result"])
        return Outcome(str(self.stage), self.key, result, record["run_id"], record["seconds"], skipped)


def _git_tags(project: Project) -> dict[str, str]:
    try:
        commit = subprocess.check_output(
            ["git", "rev-parse", "HEAD"], cwd=project.root, stderr=subprocess.DEVNULL, text=True
        )
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {"mlflow.source.git.commit": commit.strip()}


def pending_folder(project: Project) -> Path:
    """Return the folder of unfinished work, which holds a folder and a lock per stage key."""
    return project.state / "pending"


@contextmanager
def working_on(project: Project, key: str, what: str) -> Iterator[None]:
    """Hold the lock of a key, or refuse at once if another process holds it. A DVC experiment waits."""
    lock = FileLock(pending_folder(project) / f"{key}.lock")
    while True:
        with _start_lock(project):
            if _take(lock):
                break
        if not project.is_experiment:
            raise ReplaylakeError(f"Another process is running `{what}` with the same inputs.")
        time.sleep(0.5)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def no_new_work(project: Project) -> Iterator[set[str]]:
    """Keep any stage from beginning, and yield the keys of those that are running."""
    with _start_lock(project):
        running = set()
        for path in pending_folder(project).glob("*.lock"):
            if _take(lock := FileLock(path)):
                lock.release()
                path.unlink(missing_ok=True)
            else:
                running.add(path.stem)
        yield running


def _start_lock(project: Project) -> FileLock:
    pending_folder(project).mkdir(parents=True, exist_ok=True)
    return FileLock(project.state / "pending.lock")


def _take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
