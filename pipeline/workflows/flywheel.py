"""Running a model's rounds. Each step is safe to repeat, and only `promote` moves the champion."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ..core.errors import ReplaylakeError
from ..core.events import note
from ..envs.lockstep import episode_seeds
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy
from ..runner.run import run_stage, worker_count, working_on
from ..runner.tasks import pin_task
from ..stages.collect import Collect
from ..stages.flywheel.checking import collection, starting_data
from ..stages.flywheel.config import FlywheelConfig
from ..stages.flywheel.rounds import Outcome, Outing, Round, Rounds
from ..stages.gate import Decision, Gate
from ..stages.nightly.updating import candidates
from ..stages.train import Train

Step = Callable[[], None]


@dataclass
class Flywheel:
    """Building one checks its config, data and champion."""

    project: Project
    config: FlywheelConfig
    workers: int | None = None

    def __post_init__(self) -> None:
        self.model, self.rounds = self.config.model, Rounds(self.project, self.config.model)
        worker_count(self.workers)
        self.source = starting_data(self.project, self.config)

    def turn(self, run: Callable[[Step, str], None] = lambda step, name: step()) -> dict[str, Any]:
        """`run` carries out each step, given with its name. A flow makes tasks of them."""
        with working_on(self.project, f"flywheel-{self.model}", f"flywheel --model {self.model}"):
            if not self._next_round():
                note(f"{self.model} has had {len(self.rounds.read())} rounds. Raise `rounds` for more.")
            while begun := self._next_round():
                self.round = self.rounds.save(begun)
                for step in (self.collect, self.train, self.gate, self.register, self.promote):
                    run(step, f"round-{begun.number}-{step.__name__}")
                note(f"Round {begun.number}: {self.round.outcome}. {' '.join(self._decision.reasons)}")
                if self.round.outcome == "awaiting-approval":
                    break
            rows = [record.row() for record in self.rounds.read()]
        return {"model": self.model, "champion": self._reigning(), "data": rows[-1]["data"], "rounds": rows}

    def _next_round(self) -> Round | None:
        """The unfinished one, or else a new one. While no policy has passed the gate, the latest collects."""
        past = self.rounds.read()
        self.last = last = next((record for record in reversed(past) if record.outcome), None)
        if past and past[-1] is not last:
            return past[-1] if len(past) <= self.config.rounds else None
        if (number := len(past) + 1) > self.config.rounds:
            return None
        config, outing = self.config, None
        if version := self._reigning() or (last.version if last else None):
            [seed] = episode_seeds(config.seed, "flywheel", [number])  # new episodes from an old champion too
            outing = Outing(version=version, episodes=config.episodes, noise=config.noise, seed=seed)
        return Round(number=number, source=self.source.ref, outing=outing)

    def collect(self) -> None:
        if self.round.data:
            return
        lake, name = self.project.lake, self.config.dataset
        if name not in lake:
            lake.adopt(name, self.source, operation="flywheel")
        elif not (self.last and self.last.source == self.source.ref):
            lake.merge([name, self.source], into=name)
        if outing := self.round.outing:
            fields = outing.model_dump(exclude={"version"})
            planned = collection(self.source, behaviour=self._uri(outing.version), **fields)
            run_stage(self.project, Collect(self.project, name, planned, worker_count(self.workers)))
        dataset = lake.open(name)
        table = dataset.table()
        new = table.filter(pl.col("origin").str.contains(f" seed={outing.seed} #")) if outing else table[:0]
        mean = new["episode_return"].mean()
        self._record(source=self.source.ref, data=dataset.ref, episodes=len(dataset), collected_return=mean)

    def train(self) -> None:
        project, config = self.project, self.config
        if self.round.trained and (project.root / self.round.trained).is_dir():
            return
        assert self.round.data is not None
        stage = Train(
            project=project,
            name=self.model,
            config=config.training,
            tasks=[pin_task(project, self.round.data, config.trust)],
            seeds=config.seeds,
            workers=worker_count(self.workers),
            start=releasing.champion(project, self.model) if config.warm_start else None,
        )
        folder = stage.output(run_stage(project, stage, stage.workers).key)
        candidates([folder])  # if all diverged, the next run trains again, perhaps with other settings
        self._record(trained=self._relative(folder), decision=None, version=None)

    def gate(self) -> None:
        """On other episodes each round, so that no lucky few can favour challenger after challenger."""
        record, reigning, config = self.round, self._reigning(), self.config.gate
        if reigning and reigning == record.version:
            return  # it was stopped just after promoting
        stage = Gate(
            project=self.project,
            name=self.model,
            config=config.model_copy(update={"seed": config.seed + record.number}),
            candidates=candidates([self.project.root / str(record.trained)]),
            champion=open_policy(self.project, self._uri(reigning)) if reigning else None,
            barred=releasing.rolled_back(self.project, self.model),
            trusted=self.config.trust,
        )
        decision = run_stage(self.project, stage).result
        decision = decision.model_copy(update={"chosen": self._relative(Path(decision.chosen))})
        self._record(decision=decision, champion=reigning, version=None)

    def register(self) -> None:
        if self.round.version is None:
            folder, decision = (
                self.project.root / self._decision.chosen,
                self._decision.model_dump(mode="json"),
            )
            self._record(version=releasing.register_challenger(self.project, self.model, folder, decision))

    def promote(self) -> None:
        record, verdict, reigning = self.round, self._decision.verdict, self._reigning()
        outcome: Outcome = "promoted"
        if verdict != "promote":
            outcome = "rejected" if verdict == "reject" else "not-enough-evidence"
        elif reigning not in (record.champion, record.version):
            raise ReplaylakeError("The champion changed during this round. Run it again to judge anew.")
        elif reigning != record.version and self.config.gate.approval:
            outcome = "awaiting-approval"
            note(f"To approve: replaylake model promote {self.model} {record.version}")
        elif reigning != record.version:
            reason = f"flywheel round {record.number}"
            releasing.promote(self.project, self.model, record.version, reason, unattended=True)
        self._record(outcome=outcome, champion=self._reigning())

    @property
    def _decision(self) -> Decision:
        assert self.round.decision is not None
        return self.round.decision

    def _reigning(self) -> int | None:
        return releasing.champion_version(self.project, self.model)

    def _uri(self, version: int) -> str:
        return f"models:/{self.model}/{version}"

    def _relative(self, folder: Path) -> str:
        return folder.relative_to(self.project.root).as_posix()

    def _record(self, **changes: Any) -> None:
        self.round = self.rounds.save(self.round.model_copy(update=changes))
