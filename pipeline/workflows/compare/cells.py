"""The stage that trains a cell's missing seeds. Each pack publishes its own seeds as soon as it ends."""

import hashlib
import json
import shutil
import time
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from ...continual.config import ContinualConfig
from ...continual.state import kept_bytes, kept_steps, stored_observations
from ...core.errors import DataError, ReplaylakeError
from ...core.events import Event, Metrics, listener, listening, note
from ...core.files import publishing, remove
from ...core.settings import Settings
from ...evaluation.config import EstimateConfig
from ...evaluation.results import OffPolicy
from ...evaluation.rollout import visited_observations
from ...learners.training import plan_packs
from ...policy import Policy
from ...project import Project
from ...report.ranking import POLICY_FOLDER, Entry, SeedResult
from ...report.task_charts import States
from ...runner.stage import Job, Stage
from ...runner.tasks import SCORE_SEED, mean_return
from ...stages.estimate import CannotEstimate, estimate
from ...stages.train import Continual, Fit, Train
from .config import Scoring
from .data import Source
from .grid import Cell

if TYPE_CHECKING:
    from ...tracking.runs import Run

_PACK = "seeds-"


class Recipe(Settings):
    """All that decides a cell's results, but for the seed and the code. Its name is no part of that."""

    training: dict[str, JsonValue]
    tasks: list[dict[str, JsonValue]]
    scoring: dict[str, JsonValue]


class Failures(Settings):
    by_seed: dict[int, str]


@dataclass(kw_only=True)
class CellStage(Stage[Failures]):
    kind = "train"
    result_type = Failures
    name = ""

    project: Project
    cell: Cell
    sources: Sequence[Source]
    trusted: Collection[str]
    estimating: EstimateConfig
    shelf: Path | None = None
    due: list[int] = field(default_factory=list)
    packs: int = 1
    turn: str = ""  # such as "3 of 20"

    def __post_init__(self) -> None:
        self._fit(list(self.cell.seeds))  # refuses what cannot be trained
        self.judge = Judge(self.project, self.sources, self.cell.scoring, self.trusted, self.estimating)
        self.config = self._recipe()
        recipe = json.dumps(self.config.model_dump(mode="json"), sort_keys=True)
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:24]
        self.folder = self.project.state / "compare" / "cells" / digest
        self.code = self.key()

    def __str__(self) -> str:
        return f"train {self.cell}"

    def datasets(self) -> list[str]:
        return [source.task.about.ref for source in self.sources]

    def entry(self, seeds: Sequence[int], keep_outdated: bool = False) -> Entry:
        """What is stored. A damaged result counts as missing."""
        stored = {}
        for seed in seeds:
            with suppress(DataError):
                stored[seed] = SeedResult.load(self.folder / f"seed-{seed}")
        results = {seed: found for seed, found in stored.items() if keep_outdated or found.code == self.code}
        cell, outdated = self.cell, tuple(seed for seed in stored if seed not in results)
        return Entry(cell.method, cell.sequence, cell.axes, tuple(seeds), results, self.folder, {}, outdated)

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        """A pack that was interrupted stays together, since its checkpoints hold just its seeds."""
        packs, rest = [], list(self.due)
        for folder in sorted(pending.glob(f"{_PACK}*/seeds.json")):
            if set(seeds := json.loads(folder.read_bytes())) <= set(rest):
                packs.append(seeds)
                rest = [seed for seed in rest if seed not in seeds]
        packs += plan_packs(self.cell.config, rest, self.packs) if rest else []
        return [partial(self._try, seeds, pending / f"{_PACK}{seeds[0]}") for seeds in packs]

    def finish(self, done: list[dict[int, str]], draft: Path, run: "Run") -> Failures:
        failures = {seed: cause for failed in done for seed, cause in failed.items()}
        run.log_params({"method": self.cell.method, "sequence": self.cell.sequence, "seeds": self.due})
        entry = self.entry([seed for seed in self.due if seed not in failures])
        if summary := entry.summary:
            scores = {
                f"final_score/seed-{seed}": value for seed, value in summary.final_score.by_seed.items()
            }
            run.log_metrics(summary.metrics() | scores | {"estimated_return": entry.estimated_return.mean})
        score = "" if entry.score.mean is None else f", with {entry.score.mean:.4g}"
        note(f"Cell {self.turn} {'failed' if failures else 'is done'}{score}: {self.cell}")
        return Failures(by_seed=failures)

    def _try(self, seeds: list[int], pending: Path) -> dict[int, str]:
        """The cause of each failure. Diagnostics go into the results and not, a write each, into MLflow."""
        outer = listener()

        def hear(event: Event) -> None:
            if not isinstance(event, Metrics):
                outer(event)

        try:
            with listening(hear):
                self._train(seeds, pending)
        except Exception as error:  # a plug-in may raise anything, and the other cells go on
            expected = isinstance(error, ReplaylakeError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            note(f"{self.cell} failed. {cause if expected else traceback.format_exc()}")
            return dict.fromkeys(seeds, cause)
        return {}

    def _train(self, seeds: list[int], pending: Path) -> None:
        started, trained = time.monotonic(), pending / "trained"
        with publishing(pending / "seeds.json") as draft:
            draft.write_text(json.dumps(seeds))
        remove(trained)
        (job,) = self._fit(seeds).jobs(pending / "checkpoints", trained)
        training = job().training
        seconds = (time.monotonic() - started) / len(seeds)
        for seed in training.seeds:
            own = training.model_copy(update={"seeds": [seed]})
            with publishing(self.folder / seed.folder) as draft:
                draft.mkdir()
                result = SeedResult(code=self.code, seconds=seconds, training=own)
                is_first = [seed] == training.healthy[:1]  # the report draws one seed's states
                self.judge.complete(result, trained / seed.folder, draft, is_first).save(draft)
        remove(pending)

    def _fit(self, seeds: list[int]) -> Fit:
        cell = self.cell
        shared: dict[str, Any] = {
            "project": self.project,
            "name": str(cell),
            "tasks": [source.task for source in self.sources],
            "seeds": seeds,
            "workers": 1,
        }
        if not isinstance(cell.config, ContinualConfig):
            return Train(config=cell.config, **shared)
        return Continual(
            config=cell.config, trusted=self.trusted, shelf=self.shelf, **shared, **dict(cell.scoring)
        )

    def _recipe(self) -> Recipe:
        """Settings at their defaults are left out, so that spelling one out changes nothing."""
        config, scoring = self.cell.config, self.cell.scoring
        recorded = config.recorded_settings()
        parts = (
            config.part(kind).model_dump(mode="json", exclude_defaults=True) for kind in config.part_kinds()
        )
        settings = {key: value for part in parts for key, value in part.items() if key in recorded}
        estimating = self.estimating.model_dump(mode="json", exclude_defaults=True, exclude={"device"})
        tasks: list[dict[str, Any]] = [
            {"ref": source.task.about.ref, "env": str(source.task.about.env)}
            | ({"held_out": source.held_out.version, "estimate": estimating} if source.held_out else {})
            for source in self.sources
        ]
        used = None if isinstance(config, ContinualConfig) else {"score_episodes"}
        return Recipe(
            training=config.model_dump(mode="json") | {"settings": settings},
            tasks=tasks,
            scoring=scoring.model_dump(include=used),
        )


@dataclass(frozen=True)
class Judge:
    project: Project
    sources: Sequence[Source]
    scoring: Scoring
    trusted: Collection[str]
    estimating: EstimateConfig

    def complete(self, result: SeedResult, trained: Path, folder: Path, with_states: bool) -> SeedResult:
        """Move the policy from `trained` into `folder`. A diverged seed has none."""
        training, (seed,) = result.training, result.training.seeds
        if seed.divergence:
            return result
        policy = Policy.load(shutil.move(trained, folder / POLICY_FOLDER))
        episodes = self.scoring.score_episodes
        if seed.returns is None:  # a plain learner
            played = mean_return(policy, training.tasks[0], episodes, SCORE_SEED, self.trusted)
            seed = seed.model_copy(update={"returns": [[played]]})
        if with_states and (states := self._states(policy)):
            states.save(folder)
        figures = {
            "seeds": [seed],
            "kept_bytes": kept_bytes(policy),
            "kept_steps": kept_steps(policy),
            "score_episodes": episodes,
        }
        off_policy = [self._estimate(policy, source) for source in self.sources]
        return result.model_copy(
            update={"training": training.model_copy(update=figures), "off_policy": off_policy}
        )

    def _estimate(self, policy: Policy, source: Source) -> OffPolicy | None:
        if source.held_out is None:
            return None
        try:
            found = estimate(self.project, policy, source.held_out, source.task.about.name, self.estimating)
        except CannotEstimate as cause:
            return OffPolicy(estimate=None, doubt=str(cause))
        doubt = f"The policy {found.doubts[0]}." if found.doubts else None
        return OffPolicy(estimate=found.estimate, interval=found.interval, doubt=doubt)

    def _states(self, policy: Policy) -> States | None:
        env, stored = self.sources[0].task.about.env, stored_observations(policy, 0)
        if env is None or stored is None or not stored.size:
            return None
        columns = visited_observations(policy, env, 0, 1, SCORE_SEED, env.id in self.trusted)
        rows = len(next(iter(columns.values())))
        return States(stored, policy.scalers[0].observations.layout.vector(columns, rows))
