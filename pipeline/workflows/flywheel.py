"""The flywheel: round after round, collect with the champion, append, retrain and gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import PositiveInt

from ..collect.collection import check
from ..collect.config import CollectConfig
from ..config import CONFIG_FILE, FlywheelSection, ModelName, ProjectConfig, all_but, read_config
from ..core.errors import ConfigError
from ..core.events import note
from ..core.settings import Settings
from ..core.trust import is_trusted
from ..envs import make_env
from ..envs.actions import check_fit
from ..envs.lockstep import episode_seeds
from ..lake import Dataset
from ..lake.versions.commits import appended_schema
from ..lake.versions.history import check_name
from ..learners.config import TrainConfig
from ..learners.training import plan_packs
from ..project import Project
from ..registry import promote as releasing
from ..runner.journal import Journal
from ..runner.run import run_stage, worker_count, working_on
from ..runner.tasks import pin_task
from ..stages.collect import Collect
from ..stages.train import Train
from . import StepRunner, run_directly
from .promotion import Attempt, Outcome, Promotion, candidates


class FlywheelConfig(FlywheelSection):
    """The section with its gaps filled."""

    data: str
    model: ModelName
    steps: PositiveInt

    @property
    def dataset(self) -> str:
        return self.into or f"{self.model}-flywheel"

    @property
    def training(self) -> TrainConfig:
        return TrainConfig(learner=self.learner, steps=self.steps, settings=self.settings)


def read_flywheel_config(project: Project, path: Path | None, given: Mapping[str, Any]) -> FlywheelConfig:
    """Lay `given` over the file's section, and that over the rest of the file: by default, params.yaml."""
    file, stored = path or project.root / CONFIG_FILE, {}
    # A file without the section is about something else.
    if (path or file.exists()) and read_config(file, skip=all_but("flywheel")).flywheel:
        stored = _section(read_config(file, skip=["compare"]), given.get("learner"))
    values = stored | dict(given)
    for key in ("settings", "gate"):
        if key in stored and isinstance(given.get(key), dict):
            values[key] = stored[key] | given[key]
    if missing := [key for key in ("data", "model", "steps") if values.get(key) is None]:
        flags = ", ".join(f"--{key}" for key in missing)
        raise ConfigError(f"The flywheel needs {flags}, or the same under `flywheel:` in {file.name}.")
    return FlywheelConfig.parse(values, f"{file.name}, flywheel" if stored else "flywheel")


def _section(config: ProjectConfig, learner: str | None) -> dict[str, Any]:
    own = config.model_dump(exclude_unset=True, include={"flywheel"})["flywheel"]
    shared = config.model_dump(include={"runner", "ray"}) | {"trust": sorted(config.envs)}
    shared |= config.training.model_dump(include={"learner", "steps", "settings", "seeds"})
    if (learner or own.get("learner", shared["learner"])) != shared["learner"]:
        del shared["settings"]  # they are another learner's
    if config.evaluation.metric != "return":
        own["gate"] = {"metric": config.evaluation.metric} | own.get("gate", {})
    return shared | {"model": config.registry and config.registry.model} | own


class RoundCollection(Settings):
    """What a round collects. It is fixed as the round begins, so that a second attempt adds nothing."""

    version: int  # of the model
    episodes: int
    noise: float
    seed: int


class Round(Attempt):
    """Once it has an outcome, `champion` is the version that reigns after it."""

    format: Literal[1] = 1
    number: int
    source: str  # the version of the starting data that it takes in
    outing: RoundCollection | None  # None where there is no policy yet
    data: str | None = None  # the dataset version after collecting
    episodes: int | None = None  # in it
    collected_return: float | None = None  # the mean of the new episodes
    trained: str | None = None  # a folder, from the project's
    outcome: Outcome | None = None

    def row(self) -> dict[str, Any]:
        """Return the round as the command and the flow show it."""
        found = self.decision.tasks[0] if self.decision and self.decision.tasks else None
        return {
            "round": self.number,
            **self.model_dump(include={"data", "episodes", "collected_return"}),
            "challenger_return": found.challenger.estimate if found and found.challenger else None,
            "return_to_beat": found.bar.estimate if found and found.bar else None,
            **{"outcome": self.outcome, "version": self.version, "champion": self.champion},
            "reasons": self.decision.reasons if self.decision else [],
        }


@dataclass(frozen=True)
class Flywheel:
    """Each step of a round is safe to repeat."""

    project: Project
    config: FlywheelConfig
    workers: int | None = None
    step: StepRunner = run_directly

    def check(self) -> None:
        """Refuse what would stop a round, before the first one writes anything."""
        config, source, lake = self.config, self._source, self.project.lake
        worker_count(self.workers)
        config.check_runner()
        if (env := source.schema.env) is None:
            raise ConfigError(
                f"The flywheel collects in a simulator, and {source.name!r} names none. Import it with --env."
            )
        try:
            make_env(env, is_trusted(env.id, config.trust)).close()
        except ConfigError as error:
            raise ConfigError(str(error).replace("--env ", "--trust ")) from None
        schema = check(self._collection(episodes=config.episodes, noise=config.noise))
        for held in (source, *([lake.open(config.dataset)] if check_name(config.dataset) in lake else [])):
            appended_schema(held.name, held.schema, schema)
        config.training.check(source.schema, source.name)
        plan_packs(config.training, config.seeds, 1)
        if champion := releasing.champion(self.project, config.model):
            if len(champion.spec.tasks) > 1:
                raise ConfigError(
                    f"The champion of {config.model!r} has several tasks, and the flywheel trains for one. "
                    "Name another model."
                )
            check_fit(*champion.spaces(), schema)

    def run(self) -> dict[str, Any]:
        """Run the rounds that the model has yet to have, and return all of its rounds."""
        self.check()
        model = self.config.model
        with working_on(self.project, f"flywheel-{model}", f"flywheel --model {model}"):
            if not self._next_round():
                note(f"{model} has had {len(self._rounds())} rounds. Raise `rounds` for more.")
            while begun := self._next_round():
                if self._round(self._journal.save(begun)).outcome == "awaiting-approval":
                    break
            rows = [record.row() for record in self._rounds()]
        return {"model": model, "champion": self._reigning(), "data": rows[-1]["data"], "rounds": rows}

    def _round(self, record: Round) -> Round:
        project, config, save, number = self.project, self.config, self._journal.save, record.number

        def step(name: str, work: Any, /, *arguments: Any) -> Any:
            return self.step(f"round-{number}-{name}", work, *arguments)

        if not record.data:
            record = save(record, **step("collect", self._collect, record))
        if not (record.trained and (project.root / record.trained).is_dir()):
            record = save(
                record, trained=step("train", self._train, record.data), decision=None, version=None
            )
        reigning = self._reigning()
        if not (reigning and reigning == record.version):  # else it was stopped just after promoting
            record = record.model_copy(update={"champion": reigning, "decision": None, "version": None})
        promotion = Promotion(project, config.model, config.gate, trusted=config.trust)
        record, outcome, reasons = promotion.run(
            [str(record.trained)], record, save, f"flywheel round {number}", step
        )
        note(f"Round {number}: {outcome}. {' '.join(reasons)}")
        return save(record, outcome=outcome, champion=self._reigning())

    def _next_round(self) -> Round | None:
        """The unfinished one, or else a new one. While no policy has passed the gate, the latest collects."""
        config, past, planned = self.config, self._rounds(), None
        if past and not past[-1].outcome:
            return past[-1] if len(past) <= config.rounds else None
        if (number := len(past) + 1) > config.rounds:
            return None
        if version := self._reigning() or (past[-1].version if past else None):
            [seed] = episode_seeds(config.seed, "flywheel", [number])  # new episodes from an old champion too
            planned = RoundCollection(
                version=version, episodes=config.episodes, noise=config.noise, seed=seed
            )
        return Round(number=number, source=self._source.ref, outing=planned)

    def _collect(self, record: Round) -> dict[str, Any]:
        lake, name, source, planned = self.project.lake, self.config.dataset, self._source, record.outing
        last = next((each for each in reversed(self._rounds()) if each.outcome), None)
        if name not in lake:
            lake.adopt(name, source, operation="flywheel")
        elif not (last and last.source == source.ref):
            lake.merge([name, source], into=name)
        if planned:
            behaviour = f"models:/{self.config.model}/{planned.version}"
            config = self._collection(behaviour=behaviour, **planned.model_dump(exclude={"version"}))
            run_stage(self.project, Collect(self.project, name, config, worker_count(self.workers)))
        dataset = lake.open(name)
        new = dataset.table().filter(
            pl.col("origin").str.contains(f" seed={planned.seed} #") if planned else False
        )
        mean = new["episode_return"].mean()
        return {"source": source.ref, "data": dataset.ref, "episodes": len(dataset), "collected_return": mean}

    def _train(self, data: str) -> str:
        project, config, workers = self.project, self.config, worker_count(self.workers)
        start = releasing.champion(project, config.model) if config.warm_start else None
        tasks = [pin_task(project, data, config.trust)]
        stage = Train(project, config.model, config.training, tasks, config.seeds, workers, start=start)
        folder = stage.output(run_stage(project, stage, workers).key).relative_to(project.root).as_posix()
        candidates(
            project, [folder]
        )  # if all diverged, the next run trains again, perhaps with other settings
        return folder

    def _collection(self, **fields: Any) -> CollectConfig:
        """In the simulator that the starting data came from."""
        env = self._source.schema.env
        assert env is not None
        return CollectConfig(env=env.id, env_args=env.kwargs, time_limit=env.time_limit, **fields)

    def _rounds(self) -> list[Round]:
        """Oldest first, up to the first that is missing or damaged, which is then run again."""
        records = reversed(list(self._journal.records()))
        return [record for number, record in enumerate(records, 1) if record.number == number]

    def _reigning(self) -> int | None:
        return releasing.champion_version(self.project, self.config.model)

    @cached_property
    def _source(self) -> Dataset:
        return self.project.lake.open(self.config.data)

    @cached_property
    def _journal(self) -> Journal[Round]:
        return Journal(self.project.state / "flywheel" / self.config.model, Round, "number")
