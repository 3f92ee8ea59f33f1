"""One run of the nightly job. Each step is safe to repeat, and only `promote` moves the champion."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import NightlyConfig
from ..core.errors import ReplaylakeError
from ..core.events import note
from ..core.secrets import redact
from ..project import Project
from ..registry import promote as releasing
from ..runner.journal import Journal, Outcome
from ..runner.run import run_stage, worker_count
from ..stages import import_new as intake
from ..stages.nightly import deriving, holding_out
from ..stages.nightly.reporting import write_report

if TYPE_CHECKING:
    from ..policy import Policy

Step = Callable[[], None]
_APPROVAL_POLL_SECONDS = 2


@dataclass
class Night:
    """Paths in its config start at the project's folder."""

    project: Project
    config: NightlyConfig
    workers: int | None = None
    force: bool = False  # make a model even if no data is new

    def __post_init__(self) -> None:
        self.model = self.config.registry.model
        self.journal = Journal(self.project, self.model)
        self.report_page = self.project.root / "outputs" / "nightly" / self.model / "index.html"

    def play(self, run: Callable[[Step, str], None] = lambda step, name: step()) -> dict[str, Any]:
        """`run` carries out each step, given with its name. A flow makes tasks of them."""
        with self.journal.alone(), chdir(self.project.root):
            self.entry = self.journal.begin()
            try:
                for step in self._steps():
                    run(_explained(step), step.__name__.replace("_", "-"))
            except BaseException as error:
                self._fail(error)
                raise
        shown = self.entry.model_dump(mode="json", exclude={"format", "basis", "night", "side_inputs"})
        return shown | {"model": self.model, "report": str(self.report_page)}

    def _steps(self) -> Iterator[Step]:
        transforming = (self.transform,) if self.config.transforms else ()
        judging = (self.hold_out, *transforming, self.update, self.gate, self.register, self.promote)
        for step in (self.gather, self.validate, *judging):
            if self.entry.outcome == "running":
                yield step
        yield self.report
        if self.entry.outcome == "awaiting-approval" and self.config.nightly.approval_wait:
            yield self.await_approval

    def gather(self) -> None:
        intake.collect_new(self.project, self.config, self.entry.night, self.workers)
        intake.import_new(self.project, self.config)

    def validate(self) -> None:
        """What is new is measured from the last verdict, so a failed run's data stays new."""
        self.datasets = holding_out.ready_datasets(self.project, self.config)
        data = {dataset.name: dataset.ref for dataset in self.datasets}
        sides = deriving.side_inputs(self.project, self.config, self.datasets)
        self._record(data=data, side_inputs=sides, steps=sum(dataset.steps for dataset in self.datasets))
        last, least = None if self.force else self.journal.last_judged(), self.config.nightly.min_new_steps
        last = last if last and last.side_inputs == sides else None
        if not data:
            self._conclude("no-new-data", "No task has data enough yet.")
        elif last and last.data == data:
            self._conclude("no-new-data", f"The data is as run {last.run} found it.")
        elif last and (grown := abs(self.entry.steps - last.steps)) < least:
            self._conclude("no-new-data", f"Only {grown:,} steps are new, and min_new_steps is {least:,}.")
        else:
            holding_out.verify(self.project, self.datasets)

    def hold_out(self) -> None:
        self.split = holding_out.hold_out(self.project, self.config, self.datasets)

    def transform(self) -> None:
        self.split = deriving.derive_tasks(self.project, self.config, self.datasets, self.split)

    def update(self) -> None:
        from ..stages.nightly import updating

        self._carry_on()
        if self.entry.trained:
            note("update: done by an earlier run")
        elif not (self.force or updating.unlearned(self.split.train, self.champion)):
            self._conclude("no-new-data", "The champion has learned from all the data that is not held out.")
        else:
            workers = worker_count(self.workers)
            folders = updating.update(self.project, self.config, self.split.train, self.champion, workers)
            self._record(trained=[folder.relative_to(self.project.root).as_posix() for folder in folders])

    def gate(self) -> None:
        from ..stages.gate import Gate
        from ..stages.nightly.updating import candidates

        if self.entry.decision:
            note("gate: done by an earlier run")
            return
        stage = Gate(
            project=self.project,
            config=self.config.nightly.gate,
            candidates=candidates([self.project.root / folder for folder in self.entry.trained]),
            champion=self.champion,
            data=self.split.test,
            barred=releasing.rolled_back(self.project, self.model),
            trusted=self.config.envs,
        )
        decision = run_stage(self.project, stage, worker_count(self.workers)).result
        chosen = Path(decision.chosen).relative_to(self.project.root).as_posix()
        self._record(decision=decision.model_dump(mode="json") | {"chosen": chosen})

    def register(self) -> None:
        if self.entry.version is None:
            version = releasing.register_challenger(
                self.project, self.model, self._chosen, self.entry.decision
            )
            self._record(version=version)

    def promote(self) -> None:
        from ..policy import Policy

        verdict, reasons = self._decision["verdict"], self._decision["reasons"]
        reigning = releasing.champion_version(self.project, self.model)
        if verdict != "promote":
            self._conclude("rejected" if verdict == "reject" else "not-enough-evidence", *reasons)
        elif reigning == self.entry.version:
            self._conclude("promoted", *reasons)
        elif reigning != self.entry.champion:
            raise ReplaylakeError(
                "The champion changed during this run. The next run judges against the new one."
            )
        elif Policy.load(self._chosen).fingerprint in releasing.rolled_back(self.project, self.model):
            self._conclude("rejected", "This policy was rolled back, so only a person may promote it.")
        elif self.config.nightly.gate.approval:
            self._conclude("awaiting-approval", *reasons, f"To approve: {self._approval_command}")
        else:
            reason = f"nightly run {self.entry.run}"
            releasing.promote(self.project, self.model, self.entry.version, reason, unattended=True)
            self._conclude("promoted", *reasons)

    def report(self) -> None:
        write_report(self.journal, self.report_page)

    def await_approval(self) -> None:
        note(f"Waiting for approval: {self._approval_command}")
        deadline = time.monotonic() + self.config.nightly.approval_wait
        while releasing.champion_version(self.project, self.model) != self.entry.version:
            if time.monotonic() >= deadline:
                return
            time.sleep(_APPROVAL_POLL_SECONDS)
        self._conclude("promoted", *self._decision["reasons"], "A person approved it.")
        self.report()

    @cached_property
    def champion(self) -> "Policy | None":
        """As it stood when the training began."""
        from ..registry.loading import open_policy

        version = self.entry.champion
        return None if version is None else open_policy(self.project, f"models:/{self.model}/{version}")

    def _carry_on(self) -> None:
        """Take over what an interrupted run finished, if data, config and champion are still the same."""
        config = self.config.model_dump(mode="json", include={"training", "methods", "nightly"})
        basis = hashlib.sha256(json.dumps([self.split.train, self.split.test, config]).encode()).hexdigest()
        earlier, reigning = self.journal.unfinished(), releasing.champion_version(self.project, self.model)
        if (
            earlier
            and earlier.basis == basis
            and reigning in (earlier.champion, earlier.version or earlier.champion)
            and all((self.project.root / folder).is_dir() for folder in earlier.trained)
        ):
            self._record(
                **earlier.model_dump(include={"basis", "champion", "trained", "decision", "version"})
            )
        else:
            self._record(basis=basis, champion=reigning)

    @property
    def _decision(self) -> dict[str, Any]:
        return self.entry.decision or {}

    @property
    def _chosen(self) -> Path:
        return self.project.root / str(self._decision["chosen"])

    @property
    def _approval_command(self) -> str:
        return f"replaylake model promote {self.model} {self.entry.version}"

    def _record(self, **changes: Any) -> None:
        self.entry = self.journal.save(self.entry.model_copy(update=changes))

    def _conclude(self, outcome: Outcome, *reasons: str) -> None:
        self._record(outcome=outcome, reasons=list(reasons))

    def _fail(self, error: BaseException) -> None:
        """A verdict that was reached stands. Nothing here may hide the error itself."""
        cause = str(error) if isinstance(error, ReplaylakeError) else repr(error)
        with suppress(Exception):
            if self.entry.outcome == "running":
                self._conclude("failed", redact(cause) if isinstance(error, Exception) else "It was stopped.")
            self.report()


def _explained(step: Step) -> Step:
    def run() -> None:
        from ..tracking.store import explaining_outages

        with explaining_outages():
            step()

    return run
