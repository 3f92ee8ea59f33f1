"""The nightly job: from whatever data is new to a judged model. Each step is safe to repeat."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from filelock import FileLock, Timeout

from ..config import ProjectConfig
from ..core.errors import ConfigError, ReplaylakeError, blaming, suggest
from ..core.events import note
from ..core.secrets import redact
from ..core.trust import trusting
from ..lake import Dataset
from ..learners.config import TrainConfig
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy
from ..runner.journal import Journal
from ..runner.run import worker_count
from . import Result, StepRunner, holdout, incumbent, monitor, run_directly, run_each
from .datasets import Datasets
from .promotion import Attempt, Outcome, Promotion, Review, candidates

if TYPE_CHECKING:
    from ..policy import Policy
    from ..stages.train import Train
    from .regimes import Samples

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
    samples: list[str] = []  # with regimes, the datasets that each is learned from and judged on
    basis: str | None = None  # a hash of the data and the config that it trains from
    trained: list[str] = []  # folders, from the project's
    review: Review | None = None  # the latest of the champion that reigned when the run began
    alerts: list[str] = []  # what a person must look at; the run counts as failed
    reward_per_hour: float | None = None  # of one unit, in the held-out logs, where they have times
    gain_per_hour: float | None = None  # the challenger's, in the same terms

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
        if self.config.incumbent and len(self.config.training.tasks) > 1:
            raise ConfigError("An incumbent controls one task, and training.tasks lists several.")
        if self.config.nightly.regimes:
            self._check_regimes()
        Datasets(self.project, self.config).check(self.config.datasets)
        for name, method in self._trainings().items():
            with blaming(f"methods.{name}" if name in self.config.methods else "training"):
                method.check_settings()

    def _check_regimes(self) -> None:
        from .regimes import check_learner

        if len(tasks := self.config.training.tasks) != 1 or tasks[0] in self.config.transforms:
            raise ConfigError(
                f"With nightly.regimes, training.tasks must be one logged dataset, not {tasks}."
            )
        for method in self._trainings().values():
            check_learner(method)

    def run(self) -> dict[str, Any]:
        """Run the job once, and return its record."""
        with self._alone(), chdir(self.project.root), trusting(self.config.encoders):
            record = self._begin()
            try:
                record = self._judge_new_data(record)
                record = self._raise_alerts(record)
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
        samples = None
        if config.nightly.regimes:
            samples = self._step("find-regimes", self._sample_regimes, logged[0])
            record = save(record, samples=samples.refs)
            if reason := self._why_no_sample_is_new(record):
                return save(record, outcome="no-new-data", reasons=[reason])
            samples = self._step("hold-out", self._judgeable, samples)
        split = samples.split if samples else self._split(datasets, logged)

        gate = config.nightly.gate if split.test else config.gate_in_simulator(config.nightly.gate)
        promotion = Promotion(project, config.model, gate, split.test, config.envs, config.nightly.rollout)
        baseline = self._incumbent(split)
        if baseline:
            record = self._step("review", self._review, record, promotion)

        record, champion = self._step("resume", self._carry_on, record, split)
        if record.trained:
            note("update: done by an earlier run")
        elif self.force or _unlearned(split.train, champion):
            trained = (
                self._update_experts(samples, champion, baseline)
                if samples
                else self._update(split.train, champion, baseline)
            )
            record = save(record, trained=trained)
        else:
            reason = "The champion has learned from all the data that is not held out."
            return save(record, outcome="no-new-data", reasons=[reason])

        if not (baseline or record.champion):
            self._adopt_found_incumbent(record, split)
        kept = project.state / "nightly" / config.model
        prepare = partial(incumbent.held_to, baseline, config.chain.limits, kept) if baseline else list
        reason = f"nightly run {record.run}"
        record, outcome, reasons = promotion.run(record.trained, record, save, reason, self._step, prepare)
        return save(record, outcome=outcome, reasons=reasons, **self._hourly(record, split))

    def _incumbent(self, split: holdout.Split) -> "Policy | None":
        """Register the incumbent that the config asks for, and return the model's, if it has one."""
        project, config = self.project, self.config
        if len(config.training.tasks) > 1:
            return None
        declared = config.incumbent or config.chain.incumbent
        arguments = project, config.model, declared, split.train[0], config.chain.limits
        version = self._step("incumbent", incumbent.ensure_incumbent, *arguments)
        return open_policy(project, f"models:/{config.model}/{version}") if version else None

    def _adopt_found_incumbent(self, record: NightRecord, split: holdout.Split) -> None:
        """A learner such as auto finds the PID in the logs, which no champion has written yet."""
        chain = open_policy(self.project, str(candidates(self.project, record.trained)[0])).spec.chain
        if chain and chain.incumbent and len(split.train) == 1:
            arguments = self.config.model, chain.incumbent, split.train[0], self.config.chain.limits
            self._step("incumbent", incumbent.register_incumbent, self.project, *arguments)

    def _review(self, record: NightRecord, promotion: Promotion) -> NightRecord:
        """This comes before training, so that no failure there can keep a bad champion in place."""
        record = self.journal.save(record, review=(review := promotion.review()))
        if review and review.is_worse and self.config.nightly.worse_champion == "step-down":
            reason = f"nightly run {record.run}: {' '.join(review.reasons)}"
            releasing.rollback(
                self.project, self.config.model, reason, to_incumbent=True, only=review.champion
            )
            note(f"Version {review.champion} is worse than the incumbent, and stepped down.")
        return record

    def _raise_alerts(self, record: NightRecord) -> NightRecord:
        """A champion that was shown to be worse raises its alert every night, until it goes or recovers."""
        project, config, alerts, reasons = self.project, self.config, [], record.reasons
        review = next((each.review for each in self.journal.records() if each.review), None)
        if review and review.is_worse:
            finding = f"Version {review.champion} is worse than the incumbent. {' '.join(review.reasons)}"
            reigning = self._step("find-champion", releasing.champion_version, project, config.model)
            if reigning == review.champion:
                alerts.append(
                    f"{finding} To go back: replaylake model rollback {config.model} --to incumbent"
                )
            elif record.review:
                reasons = [f"{finding} It is no longer the champion.", *reasons]
        if (config.monitor or config.kpis) and record.data:
            monitored = self._step("monitor", monitor.monitor_in_service, project, config)
            alerts += [alert for each in monitored for alert in each.alerts]
        return self.journal.save(record, alerts=alerts, reasons=reasons)

    def _hourly(self, record: NightRecord, split: holdout.Split) -> dict[str, float]:
        """Gaps cut continuous logs into episodes of any length, so only rates compare from night to night."""
        from ..evaluation.monitor.timeline import steps_per_hour

        if len(split.test) != 1 or record.decision is None:
            return {}
        held_out = self.project.lake.open(split.test[0].partition("=")[2])
        if (rate := steps_per_hour(held_out)) is None:
            return {}
        figures = {"reward_per_hour": rate * float(held_out.table()["episode_return"].sum()) / held_out.steps}
        if record.decision.tasks and (gain := monitor.gain_per_step(record.decision.tasks[0])):
            figures["gain_per_hour"] = rate * gain.estimate
        return figures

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

    def _sample_regimes(self, logged: Dataset) -> "Samples":
        from .regimes import DatedLogs

        nightly = self.config.nightly
        assert nightly.regimes
        return DatedLogs.sort(self.project, logged, nightly.regimes).samples(
            nightly.holdout.share, nightly.window
        )

    def _why_no_sample_is_new(self, record: NightRecord) -> str | None:
        if not record.samples:
            return f"{record.steps:,} steps are too few for a first regime (nightly.regimes.min_steps)."
        if not self.force and (last := self._last_judged()) and last.samples == record.samples:
            return f"Every regime's sample is as run {last.run} found it."
        return None

    def _judgeable(self, samples: "Samples") -> "Samples":
        """Only the samples are verified, so that a night's work does not grow with the logs."""
        project, model = self.project, self.config.model
        holdout.verify(project.lake, [*samples.train.values(), *samples.test.values()])
        version = releasing.champion_version(project, model)
        champion = open_policy(project, f"models:/{model}/{version}") if version else None
        return samples.that_can_be_judged(self.config.nightly.gate, champion)

    def _split(self, datasets: Datasets, logged: Sequence[Dataset]) -> holdout.Split:
        split = self._step("hold-out", holdout.hold_out, self.project.lake, self.config.nightly, logged)
        return holdout.transform_split(datasets, logged, split)

    def _carry_on(self, record: NightRecord, split: holdout.Split) -> tuple[NightRecord, "Policy | None"]:
        """Take over what a stopped run finished, if data, config and champion are still the same.

        Also returns the champion as it stood when the training began, unless that is the incumbent, which
        no learner carries on from.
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
        if record.champion in (None, releasing.incumbent_version(project, model)):
            return record, None
        return record, open_policy(project, f"models:/{model}/{record.champion}")

    def _update(self, refs: Sequence[str], champion: "Policy | None", baseline: "Policy | None") -> list[str]:
        """Train from scratch, from the champion's weights, or as its next tasks, into a folder per method."""
        from ..runner.tasks import pin_task
        from ..stages.train import Train

        project, config, workers = self.project, self.config, worker_count(self.workers)
        start = None if config.nightly.update == "retrain" else champion
        if config.nightly.update == "continual":
            refs = _unlearned(refs, champion) or refs
        tasks, seeds = (
            [pin_task(project, ref, config.envs, **config.evaluation.measure) for ref in refs],
            config.training.seeds,
        )
        stages = [
            Train(
                project,
                name if name in config.methods else config.model,
                incumbent.with_incumbent(method, baseline, config.chain.limits) if baseline else method,
                tasks,
                seeds,
                workers,
                start=start,
                score_episodes=config.training.score_episodes if hasattr(method, "strategy") else None,
                trusted=config.envs,
            )
            for name, method in self._trainings(start).items()
        ]
        return self._trained(stages)

    def _update_experts(
        self, samples: "Samples", champion: "Policy | None", baseline: "Policy | None"
    ) -> list[str]:
        """Train an expert for each regime whose sample changed, and put them together for each method."""
        config, workers = self.config, worker_count(self.workers)
        stages = [
            samples.combining(
                self.project,
                name if name in config.methods else config.model,
                incumbent.with_incumbent(method, baseline, config.chain.limits) if baseline else method,
                config.training.seeds,
                workers,
                champion,
                config.nightly.gate,
                self._step,
            )
            for name, method in self._trainings().items()
        ]
        return self._trained(stages)

    def _trained(self, stages: Sequence["Train"]) -> list[str]:
        outcomes = run_each(self._step, self.project, stages, worker_count(self.workers))
        folders = (stage.output(outcome.key) for stage, outcome in zip(stages, outcomes, strict=True))
        return [folder.relative_to(self.project.root).as_posix() for folder in folders]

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
        spells = []
        if regimes := self.config.nightly.regimes:
            from .regimes import stored_timeline

            spells = stored_timeline(self.project, self.config.training.tasks[0], regimes).spells()
        write_nightly_page(self.report, self.config.model, runs, self._last_judged(), spells)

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
