"""From one dated dataset to a bounded sample of each regime in the lake, and to a policy for them all."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import ValidationError

from ..catalogue import PROCEDURES
from ..config import Holdout
from ..continual.regimes.config import RegimeConfig
from ..continual.regimes.timeline import Stretch, Timeline, cut, extended
from ..core.errors import ConfigError, DataError
from ..core.events import note
from ..core.files import publishing
from ..core.transitions import Transitions
from ..evaluation.config import EstimateConfig, GateConfig
from ..evaluation.held_out import read_logs, real_episodes
from ..lake import Dataset, Lake
from ..lake.query.selection import START_TIME, in_seconds
from ..learners.config import TrainConfig
from ..policy import Policy
from ..project import Project
from ..runner.tasks import pin_task
from ..stages.combine import Combine
from ..stages.train import Train
from . import StepRunner, run_directly, run_each
from .holdout import Split
from .promotion import candidates

_SECONDS = "start_seconds"


def check_learner(config: TrainConfig) -> None:
    """Refuse a method whose policy could not be one of several experts."""
    is_plain = config.learner_config.has_plain_actor and not config.encoder
    if hasattr(config, "strategy") or not (is_plain or config.learner in PROCEDURES):
        raise ConfigError(
            "Each regime gets an expert of its own, so regimes take no strategy and no encoder, and need "
            f"auto, model-based or an MLP actor of single actions, such as iql's. This is {config.learner}."
        )
    if config.validation.eval_every:
        raise ConfigError("The experts of regimes are judged on held-out logs, so they take no eval_every.")


def stored_timeline(project: Project, dataset: str, config: RegimeConfig) -> Timeline:
    """Return the timeline that the last search with these settings left, or else an empty one."""
    with suppress(OSError, ValidationError):
        stored = Timeline.model_validate_json(_timeline_file(project, dataset).read_bytes())
        if stored.config == config:
            return stored
    return Timeline(config=config)


def _timeline_file(project: Project, dataset: str) -> Path:
    return project.state / "regimes" / f"{dataset}.json"


@dataclass(frozen=True)
class DatedLogs:
    """A dataset's episodes in the order of time, and the regimes that they fall into."""

    lake: Lake
    dataset: Dataset
    episodes: pl.DataFrame
    timeline: Timeline

    @classmethod
    def sort(cls, project: Project, dataset: Dataset, config: RegimeConfig) -> Self:
        """Carry on from the timeline that the last call stored, as far as the logs still match it."""
        table = real_episodes(dataset)
        if START_TIME not in table.columns or table[START_TIME].null_count():
            raise DataError(
                f"Regimes follow each other in time, and episodes of {dataset.name!r} have no {START_TIME}. "
                "Import the logs with a spec that names their time column."
            )
        episodes = table.with_columns(pl.Series(_SECONDS, in_seconds(table[START_TIME]))).sort(_SECONDS, "id")
        known = stored_timeline(project, dataset.name, config)
        logs = cls(project.lake, dataset, episodes, known)
        seconds, lengths = (episodes[column].to_numpy() for column in (_SECONDS, "length"))
        stretches = list(cut(seconds, episodes[START_TIME].to_list(), lengths, config.stretch_steps))
        timeline = extended(known, stretches, logs.read)
        with publishing(_timeline_file(project, dataset.name)) as draft:
            draft.write_text(timeline.model_dump_json(), "utf-8")
        for regime, spell in timeline.spells():
            if regime and spell[0] not in known.stretches:
                note(f"{dataset.name} is in regime {regime} from {spell[0].began}.")
        return replace(logs, timeline=timeline)

    def read(self, stretches: Sequence[Stretch]) -> Transitions:
        return read_logs(self.dataset, self._within(stretches), EstimateConfig()).data

    def samples(self, share: float, window: float | None = None) -> "Samples":
        """Store each regime's two sides. `window` is the seconds before the newest episode that all count."""
        since, name = self.episodes[_SECONDS][-1] - window if window else math.inf, self.dataset.name
        sides = {regime: self.timeline.sides(regime, share, since) for regime in self.timeline.regimes}
        train, test = (
            {at: self.store(f"{name}-regime-{at}-{side}", own[k]) for at, own in sides.items() if own[k]}
            for k, side in enumerate(("train", "test"))
        )
        return Samples(self, train, test)

    def store(self, into: str, stretches: Sequence[Stretch]) -> Dataset:
        return self.select(into, self._within(stretches)["id"].to_list())

    def select(self, into: str, ids: Collection[str]) -> Dataset:
        """A sample that has not changed needs no commit."""
        if into in self.lake and set((head := self.lake.open(into)).table()["id"]) == set(ids):
            return head
        return self.lake.select(self.dataset, into=into, ids=list(ids))

    def _within(self, stretches: Sequence[Stretch]) -> pl.DataFrame:
        seconds = self.episodes[_SECONDS].to_numpy()
        inside = np.any([(seconds >= each.start) & (seconds <= each.stop) for each in stretches], 0)
        return self.episodes.filter(inside)


@dataclass(frozen=True)
class Samples:
    """The datasets to learn from and to judge on, by regime."""

    logs: DatedLogs
    train: dict[int, Dataset]
    test: dict[int, Dataset]

    @property
    def refs(self) -> list[str]:
        return [each.ref for each in (*self.train.values(), *self.test.values())]

    @property
    def split(self) -> Split:
        together = self.together()
        return Split([together.ref], [f"{together.name}={each.ref}" for each in self.test.values()])

    def together(self) -> Dataset:
        """Return all that is learned from, which is the policy's one task."""
        ids = [episode for each in self.train.values() for episode in each.table()["id"]]
        return self.logs.select(f"{self.logs.dataset.name}-regimes", ids)

    def that_can_be_judged(self, gate: GateConfig, champion: Policy | None) -> Self:
        """Leave out a new regime whose holdout supports no verdict yet, or it would hold up the others."""

        def is_ready(regime: int) -> bool:
            if (test := self.test.get(regime)) is None or len(test) < gate.min_episodes:
                return False
            judge = read_logs(test, real_episodes(test), gate).judge
            return bool(judge and not judge.doubt)

        known = champion.experts if champion else {}
        ready = [at for at in self.train if at in known or len(self.train) == 1 or is_ready(at)]
        ready = ready or [max(self.train, key=lambda at: self.train[at].steps)]
        for regime in self.train.keys() - ready:
            note(f"Regime {regime} has too little held-out data to be judged, and gets no expert yet.")
        train, test = ({at: side[at] for at in ready if at in side} for side in (self.train, self.test))
        return replace(self, train=train, test=test)

    def combining(
        self, project: Project, name: str, config: TrainConfig, seeds: Sequence[int], workers: int,
        start: Policy | None, gate: GateConfig, step: StepRunner = run_directly,
    ) -> Combine:  # fmt: skip
        """Train each regime's experts, and return the stage that puts them together.

        Finished seeds are cached, so only a regime whose sample has changed takes any time.
        """
        stages = [
            Train(project, f"{name}-regime-{regime}", config, [pin_task(project, sample)], seeds, workers)
            for regime, sample in self.train.items()
        ]
        experts = {}
        for regime, stage, done in zip(
            self.train, stages, run_each(step, project, stages, workers), strict=True
        ):
            policies = map(Policy.load, candidates(project, [str(stage.output(done.key))]))
            experts[regime] = {policy.spec.seed: policy for policy in policies}
        assert self.logs.timeline.regressors
        return Combine(
            project, name, config, [pin_task(project, self.together())], seeds, workers, start=start,
            regressors=self.logs.timeline.regressors, samples=self.train, experts=experts, gate=gate,
            held_out={regime: self.test.get(regime) for regime in self.train},
        )  # fmt: skip


def continual_stage(
    project: Project, refs: Sequence[str | Dataset], wanted: object, given: dict[str, Any],
    seeds: Sequence[int], workers: int, start: Policy | None,
) -> Combine:  # fmt: skip
    """Return the last stage of `continual --regimes`, having run those before it."""
    if not refs:
        raise ConfigError("Name the dated dataset whose regimes are to be found.")
    dataset, regimes = project.lake.open(refs[0]), RegimeConfig.parse(wanted, "regimes")
    config = TrainConfig.parse({"learner": "auto"} | given, "continual")
    check_learner(config)
    config.check(dataset.schema, dataset.name)
    if start and not (start.experts and start.spec.tasks[0].name == f"{dataset.name}-regimes"):
        raise ConfigError(
            f"This policy holds no experts for the regimes of {dataset.name!r}. Add the new logs to the "
            "dataset that it was trained on with --regimes, and name that."
        )
    logs = DatedLogs.sort(project, dataset, regimes)
    if not logs.timeline.regimes:
        raise DataError(
            f"{dataset.name!r} has {dataset.steps:,} steps, too few for a regime of min_steps, "
            f"{regimes.min_steps:,}, in whole stretches. Add logs, or use `train`."
        )
    samples = logs.samples(Holdout().share)
    return samples.combining(project, dataset.name, config, seeds, workers, start, GateConfig())
