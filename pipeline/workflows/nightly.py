"""The nightly job: from whatever data is new to a judged model. Each step is safe to repeat."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from filelock import FileLock, Timeout

from ..config import ProjectConfig
from ..core.errors import ConfigError, ReplaylakeError, blaming, suggest
from ..core.events import note
from ..core.secrets import redact
from ..lake import Dataset
from ..learners.config import TrainConfig
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy
from ..runner.journal import Journal
from ..runner.run import worker_count
from . import Result, StepRunner, holdout, run_directly, run_each
from .datasets import Datasets
from .promotion import Attempt, Outcome, Promotion

if TYPE_CHECKING:
    from ..policy import Policy

_APPROVAL_POLL_SECONDS = 2
_RUNS_ON_THE_PAGE = 90


class NightRecord(Attempt):
    format: Literal[1] = 1
    run: int
    started: datetime
    outcome: Outcome | Literal["running", "no-new-data", "failed"] = "running"
    reasons: list[str] = []
    night: int = 0  # how many runs reached a verdict before this one
    data: dict[str, str] = {}  # each task's dataset version, before the split
    steps: int = 0  # in all of them
    side_inputs: dict[str, str] = {}  # what the transforms read besides
    basis: str | None = None  # a hash of the data and the config that it trains from
    trained: list[str] = []  # folders, from the project's

    @property
    def is_judged(self) -> bool:
        return self.outcome in get_args(Outcome)


def nightly_journal(project: Project, model: str) -> Journal[NightRecord]:
    """Return the records of a model's nightly runs."""
    return Journal(project.state / "nightly" / model, NightRecord, "run")


@dataclass(frozen=True)
class Night:
    """Paths in its config start at the project's folder."""

    project: Project
    config: ProjectConfig
    workers: int | None = None
    force: bool = False  # make a model even if no data is new
    step: StepRunner = run_directly

    @cached_property
    def journal(self) -> Journal[NightRecord]:
        return nightly_journal(self.project, self.config.model)

    @property
    def report(self) -> Path:
        return self.project.root / "outputs" / "nightly" / self.config.model / "index.html"

    def check(self) -> None:
        """Refuse every mistake that shows without data, while somebody is still watching."""
        _ = self.config.model, worker_count(self.workers)
        holdout.check_names(self.config)
        Datasets(self.project, self.config).check(self.config.datasets)
        for name, method in self._trainings().items():
            with blaming(f"methods.{name}" if name in self.config.methods else "training"):
                method.check_settings()

    def run(self) -> dict[str, Any]:
        """Run the job once, and return its record."""
        with self._alone(), chdir(self.project.root):
            record = self._begin()
            try:
                record = self._judge_new_data(record)
                self._step("report", self._write_report)
                if record.outcome == "awaiting-approval" and self.config.nightly.approval_wait:
                    record = self._step("await-approval", self._await_approval, record)
            except BaseException as error:
                self._fail(error)
                raise
        shown = record.model_dump(mode="json", exclude={"format", "basis", "night", "side_inputs"})
        return shown | {"model": self.config.model, "report": str(self.report)}

    def _judge_new_data(self, record: NightRecord) -> NightRecord:
        project, config, save = self.project, self.config, self.journal.save
        # Only these need workers, so a night that just finds no new file joins no cluster.
        workers = worker_count(self.workers) if config.collect else 1
        datasets = Datasets(project, self._with_fresh_seeds(record.night), workers=workers, step=self._step)
        datasets.gather(config.datasets)

        logged = self._step("validate", holdout.ready_datasets, project.lake, config)
        record = save(
            record,
            data={dataset.name: dataset.ref for dataset in logged},
            side_inputs=holdout.side_inputs(project.lake, config, logged),
            steps=sum(dataset.steps for dataset in logged),
        )
        if reason := self._why_nothing_is_new(record):
            return save(record, outcome="no-new-data", reasons=[reason])
        split = self._split(datasets, logged)

        record, champion = self._step("resume", self._carry_on, record, split)
        if record.trained:
            note("update: done by an earlier run")
        elif self.force or _unlearned(split.train, champion):
            record = save(record, trained=self._update(split.train, champion))
        else:
            reason = "The champion has learned from all the data that is not held out."
            return save(record, outcome="no-new-data", reasons=[reason])

        promotion = Promotion(project, config.model, config.nightly.gate, split.test, config.envs)
        reason = f"nightly run {record.run}"
        record, outcome, reasons = promotion.run(record.trained, record, save, reason, self._step)
        return save(record, outcome=outcome, reasons=reasons)

    def _with_fresh_seeds(self, night: int) -> ProjectConfig:
        """A dataset keeps the episodes that it has, so an entry with its old seed adds none."""
        shift, entries = night * self.config.nightly.fresh_episodes, self.config.collect.items()
        shifted = {name: entry.model_copy(update={"seed": entry.seed + shift}) for name, entry in entries}
        return self.config.model_copy(update={"collect": shifted})

    def _why_nothing_is_new(self, record: NightRecord) -> str | None:
        """What is new is measured from the last verdict, so a failed run's data stays new."""
        last, least = None if self.force else self._last_judged(), self.config.nightly.min_new_steps
        if not record.data:
            return "No task has data enough yet."
        if last is None or last.side_inputs != record.side_inputs:
            return None
        if last.data == record.data:
            return f"The data is as run {last.run} found it."
        if (grown := abs(record.steps - last.steps)) < least:
            return f"Only {grown:,} steps are new, and min_new_steps is {least:,}."
        return None

    def _split(self, datasets: Datasets, logged: Sequence[Dataset]) -> holdout.Split:
        split = self._step("hold-out", holdout.hold_out, self.project.lake, self.config.nightly, logged)
        return holdout.transform_split(datasets, logged, split)

    def _carry_on(self, record: NightRecord, split: holdout.Split) -> tuple[NightRecord, "Policy | None"]:
        """Take over what a stopped run finished, if data, config and champion are still the same.

        Also returns the champion as it stood when the training began.
        """
        project, model = self.project, self.config.model
        config = self.config.model_dump(mode="json", include={"training", "methods", "nightly"})
        basis = hashlib.sha256(json.dumps([split.train, split.test, config]).encode()).hexdigest()
        reigning = releasing.champion_version(project, model)
        earlier = next((each for each in self.journal.records() if each.basis), None)
        kept: dict[str, Any] = {"champion": reigning}
        if (
            earlier
            and not earlier.is_judged
            and earlier.basis == basis
            and reigning in (earlier.champion, earlier.version or earlier.champion)
            and all((project.root / folder).is_dir() for folder in earlier.trained)
        ):
            kept = {key: getattr(earlier, key) for key in ("trained", *Attempt.model_fields)}
        record = self.journal.save(record, basis=basis, **kept)
        return record, open_policy(project, f"models:/{model}/{record.champion}") if record.champion else None

    def _update(self, refs: Sequence[str], champion: "Policy | None") -> list[str]:
        """Train from scratch, from the champion's weights, or as its next tasks, into a folder per method."""
        from ..runner.tasks import pin_task
        from ..stages.train import Train

        project, config, workers = self.project, self.config, worker_count(self.workers)
        start = None if config.nightly.update == "retrain" else champion
        if config.nightly.update == "continual":
            refs = _unlearned(refs, champion) or refs
        tasks, seeds = [pin_task(project, ref, config.envs) for ref in refs], config.training.seeds
        stages = [
            Train(
                project,
                name if name in config.methods else config.model,
                method,
                tasks,
                seeds,
                workers,
                start=start,
                score_episodes=config.training.score_episodes if hasattr(method, "strategy") else None,
                trusted=config.envs,
            )
            for name, method in self._trainings(start).items()
        ]
        outcomes = run_each(self._step, project, stages, workers)
        folders = (stage.output(outcome.key) for stage, outcome in zip(stages, outcomes, strict=True))
        return [folder.relative_to(project.root).as_posix() for folder in folders]

    def _trainings(self, start: "Policy | None" = None) -> dict[str, TrainConfig]:
        """Only its own strategy can take a policy further. If none is listed, training says so."""
        config, strategy = self.config, start and start.spec.strategy
        names = list(
            dict.fromkeys(config.methods if config.nightly.methods is None else config.nightly.methods)
        )
        if unknown := [name for name in names if name not in config.methods]:
            hint = suggest(unknown[0], config.methods)
            raise ConfigError(f"nightly.methods: unknown method {unknown[0]!r}. {hint}")
        found = config.trainings(
            names, continual=config.nightly.update == "continual" or bool(names and strategy)
        )
        able = {name: its for name, its in found.items() if getattr(its, "strategy", None) == strategy}
        if not (start and 0 < len(able) < len(found)):
            return found
        note(f"Only {', '.join(able)} can carry on from the champion.")
        return able

    def _await_approval(self, record: NightRecord) -> NightRecord:
        *reasons, how = record.reasons
        note(f"Waiting for approval. {how}")
        deadline = time.monotonic() + self.config.nightly.approval_wait
        while releasing.champion_version(self.project, self.config.model) != record.version:
            if time.monotonic() >= deadline:
                return record
            time.sleep(_APPROVAL_POLL_SECONDS)
        record = self.journal.save(record, outcome="promoted", reasons=[*reasons, "A person approved it."])
        self._write_report()
        return record

    def _write_report(self) -> None:
        from ..report.nightly import write_nightly_page

        runs = list(islice(self.journal.records(), _RUNS_ON_THE_PAGE))
        write_nightly_page(self.report, self.config.model, runs, self._last_judged())

    def _last_judged(self) -> NightRecord | None:
        return next((record for record in self.journal.records() if record.is_judged), None)

    def _begin(self) -> NightRecord:
        """No other run holds the lock, so one that still counts as running was killed."""
        if (last := next(self.journal.records(), None)) and last.outcome == "running":
            self.journal.save(last, outcome="failed", reasons=["It was killed."])
        night = judged.night + 1 if (judged := self._last_judged()) else 0
        return self.journal.save(
            NightRecord(run=self.journal.next_number(), started=datetime.now(UTC), night=night)
        )

    def _fail(self, error: BaseException) -> None:
        """A verdict that was reached stands. Nothing here may hide the error itself."""
        cause = str(error) if isinstance(error, ReplaylakeError) else repr(error)
        with suppress(Exception):
            if (record := next(self.journal.records())).outcome == "running":
                reason = redact(cause) if isinstance(error, Exception) else "It was stopped."
                self.journal.save(record, outcome="failed", reasons=[reason])
            self._write_report()

    def _step(self, name: str, work: Callable[..., Result], /, *arguments: Any) -> Result:
        from ..tracking.store import explaining_outages

        return self.step(name, explaining_outages()(work), *arguments)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """The system frees the lock when its process dies, so none is ever left behind."""
        self.project.state.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.project.state / "nightly.lock").acquire(blocking=False)
        except Timeout:
            raise ReplaylakeError(f"The nightly job is already running in {self.project.root}.") from None
        with held:
            yield


def _unlearned(refs: Sequence[str], champion: "Policy | None") -> list[str]:
    return [ref for ref in refs if champion is None or ref not in champion.spec.trained_on]
