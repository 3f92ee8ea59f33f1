"""The one path from candidate policies to the champion: gate, register, promote."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from ..core.errors import ConfigError, ReplaylakeError
from ..core.settings import Settings
from ..evaluation.config import GateConfig
from ..evaluation.gate.verdict import TaskComparison
from ..evaluation.results import Training
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy, reading
from ..runner.run import run_stage
from ..stages.gate import Decision, Gate
from . import StepRunner

Outcome = Literal["promoted", "awaiting-approval", "rejected", "not-enough-evidence"]


class Attempt(Settings):
    """How far a challenger has come. A job's journal keeps it, so that a stopped job carries on."""

    champion: int | None = None  # the version that it set out to beat
    decision: Decision | None = None
    version: int | None = None  # the challenger's


class Review(Settings):
    """The champion against the incumbent, on the latest held-out data."""

    champion: int
    incumbent: int
    tasks: list[TaskComparison]
    reasons: list[str]

    @property
    def is_worse(self) -> bool:
        """Whether the champion is shown to be worse. An estimate in doubt shows nothing."""
        return any(
            not task.doubts and task.gain and task.gain.interval and task.gain.interval[1] < 0
            for task in self.tasks
        )


Record = TypeVar("Record", bound=Attempt)


@dataclass(frozen=True)
class Promotion:
    """Each step is safe to repeat, and only `promote` moves the champion."""

    project: Project
    model: str
    config: GateConfig
    data: Sequence[str] = ()  # held-out datasets; with none, each task's simulator
    trusted: Collection[str] = ()
    rollout: Sequence[str] = ()  # the units that alone get a winner, until a person promotes it

    def run(
        self,
        trained: Sequence[str],
        record: Record,
        save: Callable[[Record], Record],
        reason: str,
        step: StepRunner,
        prepare: Callable[[Sequence[Path]], list[Path]] = list,
    ) -> tuple[Record, Outcome, list[str]]:
        """Take the best policy of the `trained` folders through the steps that `record` has not had yet.

        `prepare` may put other folders in the place of the candidates'.
        """
        if record.decision is None:
            decision = step("gate", self.judge, prepare(candidates(self.project, trained)), record.champion)
            chosen = Path(decision.chosen).relative_to(self.project.root).as_posix()
            record = save(
                record.model_copy(update={"decision": decision.model_copy(update={"chosen": chosen})})
            )
        if record.version is None:
            version = step("register", self.register, record.decision)
            record = save(record.model_copy(update={"version": version}))
        return record, *step("promote", self.promote, record, reason)

    def challenge(self) -> tuple[Attempt, Outcome]:
        """Judge the registered challenger, and promote it if the gate says so."""
        from ..tracking import registry

        with reading(self.project) as store:
            versions = registry.known_versions(store, self.model)
            if (challenger := registry.with_alias(versions, registry.CHALLENGER)) is None:
                raise ConfigError(
                    f"The model {self.model!r} has no challenger. "
                    f"`replaylake model register FOLDER {self.model}` adds one."
                )
            champion = releasing.champion_version(self.project, self.model)
            with registry.downloaded_policy(store, challenger.uri) as folder:
                decision = self.judge([folder], champion).model_copy(update={"chosen": challenger.uri})
        releasing.record_decision(
            self.project, self.model, challenger.version, decision.model_dump(mode="json")
        )
        attempt = Attempt(champion=champion, decision=decision, version=challenger.version)
        return attempt, self.promote(attempt, "passed the gate")[0]

    def judge(self, folders: Sequence[Path], champion: int | None) -> Decision:
        """Judge candidates against the champion, and the best of them against the incumbent as well."""
        decision = self.gate(folders, champion)
        incumbent = releasing.incumbent_version(self.project, self.model)
        if incumbent in (None, champion) or not decision.tasks:
            return decision
        second = self.gate([Path(decision.chosen)], incumbent, shares_risk=False)
        return decision.model_copy(
            update={
                "verdict": second.verdict if decision.verdict == "promote" else decision.verdict,
                "reasons": list(dict.fromkeys([*decision.reasons, *_recast(second.reasons, "challenger")])),
                "against_incumbent": second.tasks,
            }
        )

    def review(self) -> Review | None:
        """Judge the champion against the incumbent, if the model has both and they differ."""
        from ..tracking.registry import downloaded_policy

        champion = releasing.champion_version(self.project, self.model)
        incumbent = releasing.incumbent_version(self.project, self.model)
        if champion is None or incumbent is None or champion == incumbent:
            return None
        with (
            reading(self.project) as store,
            downloaded_policy(store, f"models:/{self.model}/{champion}") as at,
        ):
            decision = self.gate([at], incumbent, shares_risk=False)
        reasons = _recast(decision.reasons, "champion")
        return Review(champion=champion, incumbent=incumbent, tasks=decision.tasks, reasons=reasons)

    def gate(self, folders: Sequence[Path], champion: int | None, shares_risk: bool = True) -> Decision:
        """Judge candidates against a version.

        The seed moves on with each policy that was judged before, so that no lucky episodes or refits can
        favour challenger after challenger, and those that failed against this champion share the risk.
        A comparison with the incumbent promotes nothing by itself, so it shares none. Judging the same policy
        again gives the same verdict.
        """
        from ..policy import Policy
        from ..tracking.registry import list_versions

        own = {Policy.load(folder).fingerprint for folder in folders}
        with reading(self.project) as store:
            versions = list_versions(store, self.model)
        earlier = [each for each in versions if "verdict" in each.tags and each.fingerprint not in own]
        failed = self.config.earlier_challengers + sum(each.version > (champion or 0) for each in earlier)
        stage = Gate(
            project=self.project,
            name=self.model,
            config=self.config.model_copy(
                update={"seed": self.config.seed + len(earlier), "earlier_challengers": failed * shares_risk}
            ),
            candidates=folders,
            champion=open_policy(self.project, f"models:/{self.model}/{champion}") if champion else None,
            data=self.data,
            barred=releasing.rolled_back(self.project, self.model),
            trusted=self.trusted,
        )
        return run_stage(self.project, stage).result

    def register(self, decision: Decision) -> int:
        """Register the chosen policy as the challenger, with the decision, and return its version."""
        folder = self.project.root / decision.chosen
        return releasing.register_challenger(
            self.project, self.model, folder, decision.model_dump(mode="json")
        )

    def promote(self, attempt: Attempt, reason: str) -> tuple[Outcome, list[str]]:
        """Act on the gate's decision. Return the outcome and its reasons."""
        project, model, version = self.project, self.model, attempt.version
        assert attempt.decision is not None
        verdict, reasons = attempt.decision.verdict, attempt.decision.reasons
        if verdict != "promote":
            return "rejected" if verdict == "reject" else "not-enough-evidence", reasons
        if (reigning := releasing.champion_version(project, model)) == version:
            return "promoted", reasons
        if reigning != attempt.champion:
            raise ReplaylakeError(
                "The champion changed during this run, so nothing moved. Run it again to judge anew."
            )
        if open_policy(project, f"models:/{model}/{version}").fingerprint in releasing.rolled_back(
            project, model
        ):
            return "rejected", ["This policy was rolled back, so only a person may promote it."]
        if self.rollout and not project.is_experiment:
            return "awaiting-approval", [*reasons, *self._roll_out(version, reason)]
        if self.config.approval or project.is_experiment:
            return "awaiting-approval", [*reasons, f"To approve: replaylake model promote {model} {version}"]
        releasing.promote(project, model, version, reason, unattended=True)
        return "promoted", reasons

    def _roll_out(self, version: int | None, reason: str) -> list[str]:
        """A trial that is running is left to gather its evidence."""
        how = f"To approve: replaylake model promote {self.model} {version}"
        if (on_trial := releasing.rollout_version(self.project, self.model)) not in (None, version):
            return [f"Version {on_trial} is still on trial, so this one was not rolled out.", how]
        if self.config.approval:
            return [f"To try it first: replaylake model rollout {self.model} {version} --units ...", how]
        releasing.roll_out(self.project, self.model, version, self.rollout, reason)
        return [f"It is rolled out to {', '.join(self.rollout)}.", how]


def _recast(reasons: Sequence[str], judged: str) -> list[str]:
    """The gate calls its two sides challenger and champion, whoever they are."""
    roles = {"challenger": judged, "champion": "incumbent"}
    return [
        re.sub(r"(?<=[Tt]he )(challenger|champion)\b", lambda word: roles[word[0]], each) for each in reasons
    ]


def candidates(project: Project, trained: Sequence[str]) -> list[Path]:
    """Return the policies of the seeds that did not diverge. The folders start at the project's."""
    trainings = {project.root / folder: Training.load(project.root / folder) for folder in trained}
    healthy = [folder / seed.folder for folder, training in trainings.items() for seed in training.healthy]
    if not healthy:
        cause = next(iter(trainings.values())).seeds[0].divergence
        raise ReplaylakeError(f"There is nothing to judge, because every seed diverged. The first: {cause}.")
    return healthy
