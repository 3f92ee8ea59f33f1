"""The train stage: packs of seeds in worker processes, each seed cached as it ends, and a policy per seed."""

import json
import math
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from ..continual.base import check_base
from ..continual.config import ContinualConfig
from ..continual.sequence import Learned, Scored, learn_sequence
from ..continual.shared_fits import SharedFits
from ..continual.state import kept_bytes, kept_steps
from ..core.cache import CacheSlot
from ..core.code import code_digest, only_in_memory
from ..core.errors import ConfigError, blaming
from ..core.events import Event, Metrics, Progress, emit, listening, note
from ..core.files import publishing, remove
from ..core.parallel import cores, current_cluster
from ..core.schema import Schema, with_keys
from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.logs import Log
from ..engine.runtime import Hardware, OutOfDeviceMemory, budget_on_device, explaining_device_memory
from ..engine.selection import SCORE
from ..envs.actions import check_fit
from ..evaluation.results import POLICY_FOLDER, Curve, SeedRecord, SeedResult, Training, references_for
from ..evaluation.summary import Summary
from ..learners.config import TrainConfig, ValidationConfig
from ..learners.training import Trained, plan_packs, train_pack
from ..learners.validation import Validate
from ..policy import Policy
from ..policy.config import ChainConfig
from ..project import Project
from ..runner.instructions import note_mixed_instructions
from ..runner.stage import Job, Stage
from ..runner.tasks import PinnedTask, Simulators, Validator, earlier_task, envs_code

if TYPE_CHECKING:
    from ..tracking.runs import Run

_SEEDS_FILE = "seeds.json"
_UNEVEN = 1.25  # how much longer than with an even split, before that is worth more processes


@dataclass(frozen=True)
class Evaluated(Event):
    """One seed has been scored during training."""

    seed: int
    task: str
    step: int
    figures: Mapping[str, float | None]


class TrainResult(Settings):
    updates_per_second: float = 0.0  # summed over seeds, the loop alone
    failures: dict[int, str] = {}  # by seed; only a comparison goes on after one


@dataclass(eq=False)
class Train(Stage[TrainResult]):
    """Trains a policy per seed: a plain learner on one task, or with a `ContinualConfig` on tasks in turn.

    Every command and workflow trains through this stage, so a seed that one has finished serves the others.
    """

    kind = "train"
    result_type = TrainResult
    shares_fits: ClassVar[bool] = False  # and the scores of its single-task learners

    project: Project
    name: str
    config: TrainConfig
    tasks: Sequence[PinnedTask]
    seeds: Sequence[int]
    workers: int = 1
    folder: Path | None = None  # by default, one named after the key
    start: Policy | None = None  # a warm start, or the continual policy that takes these tasks
    score_episodes: int | None = None  # None leaves the policies unscored
    trusted: Collection[str] = ()
    scored: Scored = "matrix"
    curve_points: int = 0
    validation: Sequence[PinnedTask] = ()  # a dataset for each task, to score on during training
    validate_in_simulator: bool = True
    base: Policy | None = None  # what a continual run's learners start from

    def __post_init__(self) -> None:
        self._check()
        note_mixed_instructions(self.tasks)
        if self.curve_points and not isinstance(self.config, ContinualConfig) and self.tasks[0].about.env:
            every = {"eval_every": math.ceil(self.config.steps / self.curve_points)}
            self.config = self.config.model_copy(update={"settings": self.config.settings | every})
        self.task_records = [task.about for task in self.tasks]
        if self.start and isinstance(self.config, ContinualConfig):
            spec, names = self.start.spec, [task.name for task in self.task_records]
            metric = self.task_records[0].metric
            earlier = (task.name for task in spec.tasks if task.name not in names)
            self.task_records[:0] = [earlier_task(spec, name, self.trusted, metric) for name in earlier]
        stays_here = only_in_memory(self.config.model_dump(mode="json"), self.code())
        survey = Hardware.here if stays_here else Hardware.of_workers
        self.hardware = survey(self.config.engine, self.config.learner_config.widest_layer)
        self.entry = self.project.results.entry("seeds", self.recipe())
        self.digest = code_digest(self.recipe()["training"], self.code())

    def recipe(self) -> dict[str, Any]:
        """Return all that decides a seed's result, besides its number and code. Names are no part of that."""
        config, recorded = self.config, self.config.recorded_settings()
        shared = {ChainConfig: config.chain, ValidationConfig: config.validation}
        parts = (
            (shared.get(kind) or config.part(kind)).model_dump(mode="json", exclude_defaults=True)
            for kind in config.part_kinds()
        )
        settings = {key: value for part in parts for key, value in part.items() if key in recorded}
        scoring: dict[str, Any] = {"score_episodes": self.score_episodes}
        if isinstance(config, ContinualConfig):
            scoring |= {"scored": self.scored, "curve_points": self.curve_points}
        if measures := self._measures():
            scoring["measures"] = measures
        return {
            "training": config.model_dump(mode="json") | {"settings": settings},
            "tasks": [{"ref": task.ref, "env": str(task.env)} for task in self.task_records],
            "scoring": scoring,
            "start": self.start and self.start.start_key,
            **({"base": self.base.fingerprint} if self.base else {}),
            **config.encoders.model_digests(),
            "log_every": config.engine.log_every,
            "arithmetic": self.hardware.arithmetic,
        }

    def _measures(self) -> list[Any]:
        """Return what the user has changed about scoring. It is empty by default, as in the first release."""
        held_out = [[task.about.ref, self.validate_in_simulator] for task in self.validation]
        return held_out + [
            [about.name, about.metric, about.references and about.references.model_dump(mode="json")]
            for about, dataset in ((task.about, task.dataset) for task in self.tasks)
            if about.env and about.references != references_for(dataset.schema, about.env)
        ]

    def slot(self, seed: int) -> CacheSlot:
        """Return the place of a seed's policy and result in the cache."""
        return CacheSlot(self.entry / f"seed-{seed}", self.digest)

    def run_name(self) -> str:
        own_learner = isinstance(self.config, ContinualConfig) and self.config.strategy_class.learner_class
        learner = self.config.learner.rpartition(":")[2]
        return str(self) if own_learner or learner in self.name.split() else f"{self} ({learner})"

    def datasets(self) -> list[str]:
        return [task.about.ref for task in (*self.tasks, *self.validation)]

    def inputs(self) -> dict[str, Any]:
        return {"recipe": self.recipe(), "seeds": list(self.seeds)}

    def code(self) -> list[object]:
        return envs_code(self.task_records)

    def output(self, key: str) -> Path:
        return self.folder or self.project.root / "policies" / f"{self.name}-{key[:8]}"

    def most_workers(self, workers: int) -> int:
        """Allow one worker on each GPU, since more would only take turns, each with a copy of the data.

        Where seeds do not divide evenly among all cores, more workers take turns so that no core ends idle.
        """
        if self.hardware.gpus:
            return min(workers, self.hardware.gpus)
        seeds = len(self.seeds)
        is_uneven = seeds > workers and math.ceil(seeds / workers) * workers > _UNEVEN * seeds
        uses_every_core = self.workers == workers == cores() and not current_cluster()
        return min(seeds, workers + workers // 2) if is_uneven and uses_every_core else workers

    def forget(self) -> None:
        for seed in self.seeds:
            remove(self.slot(seed).folder)

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        """Return a job per pack of missing seeds. An interrupted pack stays whole, as its checkpoints are."""
        due = [seed for seed in self.seeds if self.slot(seed).read() is None]
        if finished := [seed for seed in self.seeds if seed not in due]:
            note(f"{self}: reusing {_listed(finished)}")
        packs = []
        for path in sorted(pending.glob(f"pack-*/{_SEEDS_FILE}")):
            if set(seeds := json.loads(path.read_bytes())) <= set(due):
                packs.append(seeds)
                due = [seed for seed in due if seed not in seeds]
        packs += plan_packs(self.config, due, self.most_workers(self.workers)) if due else []
        return [partial(self._train, seeds, pending / f"pack-{seeds[0]}") for seeds in packs]

    def finish(self, done: list[TrainResult], draft: Path, run: "Run") -> TrainResult:
        parts, values = [], []
        for slot in map(self.slot, self.seeds):
            with slot.lock:
                if (stored := slot.read()) is None:
                    raise ConfigError(f"Another process replaced {slot.folder}. Run this again.")
                values.append(stored)
                parts.append(SeedResult.load(slot.folder).training)
                if parts[-1].healthy:
                    shutil.copytree(slot.folder / POLICY_FOLDER, draft / slot.folder.name)
        whole = {"name": self.name, "config": self._shown_config(), "seeds": [p.seeds[0] for p in parts]}
        for size in ("kept_bytes", "kept_steps") if parts[0].kept_bytes else ():
            whole[size] = max(getattr(part, size) for part in parts)
        training = parts[0].model_copy(update=whole)
        training.save(draft)
        speeds = [pack.updates_per_second for pack in done] or [values[0]["updates_per_second"]]
        speed = min(self.most_workers(self.workers), len(speeds)) * fmean(speeds)  # further packs take turns
        run.log_params({"seeds": list(self.seeds), "network": training.network})
        run.log_params({"runtime": values[-1]["runtime"]})
        resolved = self.config.recorded_settings()
        run.log_params({"settings": {k: v for k, v in resolved.items() if k not in self.config.settings}})
        for step, means in _mean_curves(training).items():
            run.log_metrics(means, step)
        if self.start:
            run.log_params({"parent": self.start.fingerprint})
        if self.base:
            run.log_params({"base": self.base.fingerprint})
        run.log_metrics(Summary(training).metrics() | {"updates_per_second": speed})
        run.log_file(draft / Training.FILE)
        return TrainResult(updates_per_second=speed)

    def _check(self) -> None:
        config, names = self.config, [task.about.name for task in self.tasks]
        if len(set(names)) < len(names):
            raise ConfigError(f"The tasks need datasets with different names, got {names}.")
        if self.score_episodes is not None and self.score_episodes < 1:
            raise ConfigError(f"Scoring needs 1 episode or more, got {self.score_episodes}.")
        keys = config.engine.observation_keys
        schemas = {t.about.name: with_keys(t.dataset.schema, keys, t.about.name) for t in self.tasks}
        self._check_tasks(schemas)
        offline = [task.about.name for task in self.tasks if not task.about.env]
        if isinstance(config, ContinualConfig) and config.needs_simulator and offline:
            raise ConfigError(f"{config.selector} needs a simulator, and {offline[0]!r} has none.")
        plan_packs(config, self.seeds, self.workers)  # refuses bad seeds
        self._check_validation(offline)

    def _check_tasks(self, schemas: Mapping[str, Schema]) -> None:
        start = self.start.spec if self.start else None
        if isinstance(self.config, ContinualConfig):
            check_base(self.base, self.config, schemas, start)
        self.config.check_tasks(schemas, start)

    def _check_validation(self, offline: Sequence[str]) -> None:
        if not self.config.validation.eval_every:
            if self.validation:
                raise ConfigError("Validation data is scored during training, so it needs eval_every.")
            return
        if self.curve_points:
            raise ConfigError("eval_every and compare.curve_points both score during training. Give one.")
        if offline and not self.validation:
            raise ConfigError(
                f"eval_every has nothing to score on, since {offline[0]!r} has no simulator. Name one with "
                "--env, or held-out episodes with --validation."
            )
        if self.validation and len(self.validation) != len(self.tasks):
            raise ConfigError(
                f"Give one validation dataset for each of the {len(self.tasks)} tasks, in order."
            )
        for task, held_out in zip(self.tasks, self.validation, strict=False):
            learned, other = task.dataset, held_out.dataset
            with blaming(f"The validation dataset {other.name!r}"):
                if not (learned.schema.action_space and other.schema.action_space):
                    raise ConfigError("It has no actions to compare with.")
                check_fit(learned.schema.observation_space, learned.schema.action_space, other.schema)
            if shared := len({*learned.table()["id"]} & {*other.table()["id"]}):
                raise ConfigError(
                    f"{shared:,} episodes of the validation dataset {other.name!r} are also in "
                    f"{learned.name!r}. `replaylake dataset split` makes two that share none."
                )

    def _train(self, seeds: list[int], pending: Path) -> TrainResult:
        """Train one pack, or its halves in turn if the GPU cannot hold it."""
        here = Hardware.here(self.config.engine, self.config.learner_config.widest_layer).arithmetic
        if here != self.hardware.arithmetic:
            raise ConfigError(
                f"{self} was planned for {' in '.join(self.hardware.arithmetic)}, but a node would train on "
                f"{' in '.join(here)}. Name a device and a precision that all nodes have."
            )
        try:
            with explaining_device_memory():
                return self._train_pack(seeds, pending)
        except OutOfDeviceMemory:
            if len(seeds) == 1:
                raise
        note(f"{self}: the GPU cannot hold {len(seeds)} seeds at once, so they train in two halves.")
        remove(pending)
        halves = plan_packs(self.config, seeds, 2)
        done = [self._train(half, pending.with_name(f"pack-{half[0]}")) for half in halves]
        return TrainResult(
            updates_per_second=fmean(half.updates_per_second for half in done),
            failures=done[0].failures | done[1].failures,
        )

    def _train_pack(self, seeds: list[int], pending: Path) -> TrainResult:
        """Train one pack and cache its seeds. A diverged seed gets no policy, so nothing can serve it."""
        started = time.monotonic()
        with publishing(pending / _SEEDS_FILE) as draft:
            draft.write_text(json.dumps(seeds))
        results = self.project.results if self.shares_fits else None
        simulators = Simulators(self.task_records, self.score_episodes or 1, self.trusted, results)
        with listening(self._report, Log):
            trained = self._fit(seeds, pending, simulators)
        for sentence in trained.policies[0].spec.why:
            note(sentence)
        seconds = (time.monotonic() - started) / len(seeds)
        values = {"updates_per_second": trained.updates_per_second, "runtime": trained.runtime}
        drawn = next(
            (policy for policy in trained.policies if not policy.spec.divergence), None
        )  # in reports
        for position, (seed, policy) in enumerate(zip(_seeds(trained, seeds), trained.policies, strict=True)):
            if isinstance(trained, Learned):
                seed = simulators.with_scores(seed, trained, position)
            elif self.score_episodes and not seed.divergence:
                seed = seed.model_copy(update={"returns": [[simulators.score(policy, 0)]]})
            result = SeedResult(code=self.digest, seconds=seconds, training=self._training(policy, seed))
            with self.slot(seed.seed).writing(values) as draft:
                if not seed.divergence:
                    policy.save(draft / POLICY_FOLDER)
                    result = self._judged(result, policy)
                is_scored = seed.returns and seed.returns[-1][0] is not None
                if policy is drawn and is_scored and (states := simulators.states(policy)):
                    states.save(draft)
                result.save(draft)
        remove(pending)
        return TrainResult(updates_per_second=trained.updates_per_second)

    def _fit(self, seeds: list[int], checkpoints: Path, simulators: Simulators) -> Trained:
        config, engine = self.config, self.config.engine
        budget = budget_on_device(engine)
        loaders = [partial(task.transitions, budget, engine.observation_keys) for task in self.tasks]
        held_out = {
            task.about.name: cache(partial(other.transitions, budget, engine.observation_keys))
            for task, other in zip(self.tasks, self.validation, strict=False)
        }
        played = self.task_records if self.validate_in_simulator else []
        validate = Validator(played, held_out, config.validation.eval_episodes, self.trusted)
        if not isinstance(config, ContinualConfig):
            return self._fit_plain(loaders, seeds, checkpoints, validate)
        envs = [task.env for task in self.task_records]
        scoring = f"{self.score_episodes} {envs} {self._measures()} {code_digest(self.code())}"
        return learn_sequence(
            loaders,
            config,
            seeds,
            start=self.start,
            base=self.base,
            score=simulators.score if self.score_episodes else None,
            scored=self.scored,
            curve_points=self.curve_points,
            explore=simulators.explore,
            validate=validate,
            shared_fits=SharedFits(simulators.cache, scoring) if simulators.cache else None,
            checkpoints=checkpoints,
        )

    def _fit_plain(
        self,
        loaders: Sequence[Callable[[], Transitions]],
        seeds: list[int],
        checkpoints: Path,
        validate: Validate,
    ) -> Trained:
        return train_pack(
            loaders[0](),
            self.config,
            seeds,
            checkpoints=checkpoints,
            warm_start=self.start,
            validate=validate,
        )

    def _training(self, policy: Policy, seed: SeedRecord) -> Training:
        network = policy.spec.network
        return Training(
            name=self.name,
            config=self._shown_config(),
            network={"kind": network.kind} | network.settings,
            parameters=policy.parameter_count,
            kept_bytes=kept_bytes(policy) if self.score_episodes else None,
            kept_steps=kept_steps(policy) if self.score_episodes else None,
            score_episodes=self.score_episodes,
            tasks=self.task_records,
            seeds=[seed],
        )

    def _judged(self, result: SeedResult, policy: Policy) -> SeedResult:
        """Add whatever else a subclass measures of a healthy seed."""
        return result

    def _shown_config(self) -> dict[str, Any]:
        used = self.config.memory_fields if isinstance(self.config, ContinualConfig) else set()
        return self.config.model_dump(mode="json", exclude={"selector", "replay_rows"} - used)

    def _report(self, log: Log) -> None:
        if log.steps > 1:
            fitted = "student" if log.phase == "keeper" else log.phase  # stored logs keep the older word
            activity = fitted if log.task in ("", self.name) else f"{log.task}, {fitted}"
            emit(Progress(f"{self.name}, {_listed(log.seeds)}", activity, log.step, log.steps))
        values = {
            f"{log.task}/{log.phase}/{name}/seed-{seed}": value
            for name, by_seed in log.values.items()
            for seed, value in zip(log.seeds, by_seed, strict=True)
        }
        emit(Metrics(values, log.step))
        for index, seed in enumerate(log.seeds if SCORE in log.values else ()):
            figures = {name: each[index] for name, each in log.values.items()}
            emit(Evaluated(seed, log.task, log.step, figures))
        if SCORE in log.values:
            scores = ", ".join(f"{score:.4g}" for score in log.values[SCORE])
            note(f"{log.task}, {_listed(log.seeds)}: score {scores} after {log.step:,} updates")


def _listed(seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


def _mean_curves(training: Training) -> dict[int, dict[str, float]]:
    """Return by step the mean over healthy seeds of each `PHASE/NAME`. Steps count on from task to task."""
    found: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in training.healthy:
        before = Counter[str]()
        for curve in seed.curves:
            for name, values in curve.values.items():
                for step, value in zip(curve.steps, values, strict=True):
                    if value is not None:
                        found[before[curve.phase] + step][f"{curve.phase}/{name}"].append(value)
            before[curve.phase] += curve.steps[-1]
    return {step: {key: fmean(values) for key, values in found[step].items()} for step in sorted(found)}


def _seeds(fitted: Trained, seeds: list[int]) -> list[SeedRecord]:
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
