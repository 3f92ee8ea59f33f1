"""The train and continual stages: packs of seeds in worker processes, and a policy folder per seed."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..continual.config import ContinualConfig
from ..continual.sequence import Learned, Scored, learn_sequence
from ..continual.state import kept_steps
from ..core.errors import ConfigError
from ..core.events import Metrics, Progress, emit, note
from ..core.schema import with_keys
from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.logs import Log
from ..evaluation.results import Curve, SeedRecord, Training
from ..evaluation.summary import Summary
from ..learners.config import TrainConfig
from ..learners.training import Trained, plan_packs, train_pack
from ..policy import Policy
from ..project import Project
from ..runner.kept_seeds import KeptSeeds, Pack
from ..runner.stage import Job, Stage
from ..runner.tasks import PinnedTask, SequenceSimulators, earlier_task

if TYPE_CHECKING:
    from ..tracking.runs import Run


class Speed(Settings):
    updates_per_second: float  # summed over seeds, the loop alone


@dataclass(kw_only=True)
class Fit(Stage[Speed]):
    """What `Train` and `Continual` share."""

    kind = "train"
    result_type = Speed

    project: Project
    name: str
    config: TrainConfig
    tasks: Sequence[PinnedTask]
    seeds: Sequence[int]
    workers: int
    folder: Path | None = None  # by default, one named after the key

    def __post_init__(self) -> None:
        self.packs = plan_packs(self.config, list(self.seeds), self.workers)
        self.shown_tasks = [task.about for task in self.tasks]

    @property
    def parent(self) -> Policy | None:
        """The policy that training starts from."""
        return None

    def datasets(self) -> list[str]:
        return [task.about.ref for task in self.tasks]

    def inputs(self) -> dict[str, Any]:
        return {"seeds": list(self.seeds)}

    def output(self, key: str) -> Path:
        return self.folder or self.project.root / "policies" / f"{self.name}-{key[:8]}"

    def forget(self) -> None:
        for seed in self.seeds:
            self._kept.drop(seed)

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        """Each call replaces a given `folder`, so its seeds are kept, and only new ones are trained."""
        found = {seed: self._kept.restore(seed, draft) for seed in self.seeds if self.folder}
        self.restored = {seed: pack for seed, pack in found.items() if pack}
        if self.restored:
            note(f"{self}: reusing {_listed(list(self.restored))}")
        due = [seed for seed in self.seeds if seed not in self.restored]
        packs = plan_packs(self.config, due, self.workers) if due else []
        return [partial(self._fit, seeds, pending / f"pack-{seeds[0]}", draft) for seeds in packs]

    def finish(self, done: list[Pack], draft: Path, run: "Run") -> Speed:
        for pack in done if self.folder else ():
            self._kept.keep(pack, draft)
        packs = [*self.restored.values(), *done]
        seeds = {seed.seed: seed for pack in packs for seed in pack.training.seeds}
        training = packs[0].training.model_copy(update={"seeds": [seeds[seed] for seed in self.seeds]})
        training.save(draft)
        side_by_side = min(self.workers, len(done) or 1)  # more packs than workers take turns
        speed = Speed(updates_per_second=side_by_side * fmean(p.updates_per_second for p in done or packs))
        run.log_params({"seeds": list(self.seeds), "network": training.network, "runtime": packs[-1].runtime})
        if self.parent:
            run.log_params({"parent": self.parent.fingerprint})
        run.log_metrics(Summary(training).metrics() | speed.model_dump())
        run.log_file(draft / Training.FILE)
        return speed

    @abstractmethod
    def _fit(self, seeds: list[int], checkpoints: Path, draft: Path) -> Pack: ...

    @cached_property
    def _kept(self) -> KeptSeeds:
        return KeptSeeds(self.project.cache, self.key())

    def _data(self, task: PinnedTask) -> Transitions:
        return task.transitions(self.config.engine.data_budget, self.config.engine.observation_keys)

    def _shown_config(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json")

    def _on_log(self, log: Log) -> None:
        subject = f"{self.name}, {_listed(log.seeds)}"
        if log.steps > 1:
            activity = log.phase if log.task == self.name else f"{log.task}, {log.phase}"
            emit(Progress(subject, activity, log.step, log.steps))
        values = {
            f"{log.task}/{log.phase}/{name}/seed-{seed}": value
            for name, by_seed in log.values.items()
            for seed, value in zip(log.seeds, by_seed, strict=True)
        }
        emit(Metrics(values, log.step))

    def _save(self, fitted: Trained | Learned, seeds: list[SeedRecord], draft: Path, **more: Any) -> Pack:
        """A diverged seed gets no folder, so that nothing can register or serve it."""
        for seed, policy in zip(seeds, fitted.policies, strict=True):
            if seed.divergence is None:
                policy.save(draft / seed.folder)
        network = fitted.policies[0].spec.network
        training = Training(
            name=self.name,
            config=self._shown_config(),
            network={"kind": network.kind} | network.settings,
            parameters=fitted.policies[0].parameter_count,
            tasks=self.shown_tasks,
            seeds=seeds,
            **more,
        )
        return Pack(training=training, updates_per_second=fitted.updates_per_second, runtime=fitted.runtime)


@dataclass(kw_only=True)
class Train(Fit):
    """A policy per seed on one dataset."""

    warm_start: Policy | None = None

    def __post_init__(self) -> None:
        self.config.check(self.tasks[0].dataset.schema, self.name)
        super().__post_init__()

    @property
    def parent(self) -> Policy | None:
        return self.warm_start

    def inputs(self) -> dict[str, Any]:
        return super().inputs() | {"warm_start": self.warm_start and self.warm_start.fingerprint}

    def _fit(self, seeds: list[int], checkpoints: Path, draft: Path) -> Pack:
        data = self._data(self.tasks[0])
        trained = train_pack(
            data, self.config, seeds, checkpoints=checkpoints, warm_start=self.warm_start, on_log=self._on_log
        )
        return self._save(trained, _seeds(trained, seeds), draft)


@dataclass(kw_only=True)
class Continual(Fit):
    """A policy per seed on tasks in turn, scored after each where they have a simulator."""

    config: ContinualConfig
    score_episodes: int
    trusted: Collection[str] = ()
    start: Policy | None = None
    scored: Scored = "matrix"
    curve_points: int = 0
    shelf: Path | None = None  # where fits and scores that other runs share are kept

    def __post_init__(self) -> None:
        names = [task.about.name for task in self.tasks]
        if len(set(names)) < len(names):
            raise ConfigError(f"The tasks need datasets with different names, got {names}.")
        if self.score_episodes < 1:
            raise ConfigError(f"Scoring needs 1 episode or more, got {self.score_episodes}.")
        spec = self.start.spec if self.start else None
        keys = self.config.engine.observation_keys
        schemas = {t.about.name: with_keys(t.dataset.schema, keys, t.about.name) for t in self.tasks}
        self.config.check_tasks(schemas, spec)
        if self.config.needs_simulator and (offline := [t.about.name for t in self.tasks if not t.about.env]):
            raise ConfigError(f"{self.config.selector} needs a simulator, and {offline[0]!r} has none.")
        super().__post_init__()
        if spec:
            earlier = (task.name for task in spec.tasks if task.name not in names)
            self.shown_tasks[:0] = [earlier_task(spec, name, self.trusted) for name in earlier]

    @property
    def parent(self) -> Policy | None:
        return self.start

    def inputs(self) -> dict[str, Any]:
        envs = [str(task.about.env) for task in self.tasks]
        start = self.start and self.start.fingerprint
        scoring = [self.score_episodes, self.scored, self.curve_points]
        return super().inputs() | {"scoring": scoring, "envs": envs, "start": start}

    def _fit(self, seeds: list[int], checkpoints: Path, draft: Path) -> Pack:
        loaders = [partial(self._data, task) for task in self.tasks]
        simulators = SequenceSimulators(self.shown_tasks, self.score_episodes, self.trusted, self.shelf)
        curves = f"curves-{self.score_episodes}" if self.curve_points else "fits"
        learned = learn_sequence(
            loaders,
            self.config,
            seeds,
            start=self.start,
            score=simulators.score,
            scored=self.scored,
            curve_points=self.curve_points,
            explore=simulators.explore,
            shelf=self.shelf and self.shelf / curves,
            checkpoints=checkpoints,
            on_log=self._on_log,
        )
        scored = [
            simulators.with_scores(seed, learned, position)
            for position, seed in enumerate(_seeds(learned, seeds))
        ]
        return self._save(
            learned,
            scored,
            draft,
            kept_bytes=learned.kept_bytes,
            kept_steps=max(map(kept_steps, learned.policies)),
            score_episodes=self.score_episodes,
        )

    def _shown_config(self) -> dict[str, Any]:
        unused = {"selector", "replay_rows"} - self.config.memory_fields
        return self.config.model_dump(mode="json", exclude=unused)


def _listed(seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


def _seeds(fitted: Trained | Learned, seeds: list[int]) -> list[SeedRecord]:
    phases: dict[tuple[str, str], list[Log]] = {}
    for log in fitted.logs:
        phases.setdefault((log.task, log.phase), []).append(log)
    return [
        SeedRecord(seed=seed, divergence=divergence, curves=[_curve(logs, seed) for logs in phases.values()])
        for seed, divergence in zip(seeds, fitted.divergence, strict=True)
    ]


def _curve(logs: list[Log], seed: int) -> Curve:
    def value(log: Log, name: str) -> float | None:
        number = log.values[name][log.seeds.index(seed)] if name in log.values else math.nan
        return number if math.isfinite(number) else None

    names = dict.fromkeys(name for log in logs for name in log.values)
    values = {name: [value(log, name) for log in logs] for name in names}
    return Curve(task=logs[0].task, phase=logs[0].phase, steps=[log.step for log in logs], values=values)
