"""The evaluate stages: one policy on one env, and all seeds of a method on all its tasks."""

import csv
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
from pydantic import JsonValue, NonNegativeInt, PositiveInt, field_validator

from ..config import EvaluationSection
from ..core.errors import ConfigError
from ..core.events import Progress, emit
from ..core.files import folder_digest
from ..core.schema import EnvSpec, ReferenceScores
from ..core.settings import Settings
from ..envs import describe_env
from ..envs.lockstep import Outcomes
from ..evaluation.config import EstimateConfig
from ..evaluation.results import Evaluation, Training, references_for
from ..evaluation.rollout import ActionRepeat, frequency_average, rollouts
from ..evaluation.statistics import mean_interval
from ..evaluation.summary import Summary
from ..evaluation.video import Video, record_video
from ..policy import Policy
from ..policy.policy import AUTO
from ..project import Project
from ..registry.loading import open_policy
from ..runner.stage import Stage
from ..runner.tasks import envs_code, mean_return

if TYPE_CHECKING:
    from ..tracking.runs import Run

VIDEO_EPISODES = 3  # at most


class EvaluateConfig(Settings):
    policy: str
    env: str | None = None  # by default, that of the task's dataset
    env_args: dict[str, JsonValue] = {}
    task: str | None = None  # an index or a dataset name; by default, all; "auto" plays all untold
    target: float | None = None
    goal: JsonValue = None  # by default, the one that the env sets
    settings: dict[str, JsonValue] = {}  # of how the policy acts, such as guidance
    episodes: PositiveInt = 10
    seed: NonNegativeInt = 1
    periods: list[PositiveInt] | None = None  # steps per decision, for the frequency-averaged score
    video: Path | None = None  # an mp4 of the first episodes; with several tasks, one for each

    @field_validator("video")
    @classmethod
    def _mp4(cls, path: Path | None) -> Path | None:
        if path is not None and (path.suffix.lower() != ".mp4" or path.is_dir()):
            raise ValueError(f"give a file that ends in .mp4, not {str(path)!r}")
        return path and path.resolve()

    @field_validator("periods")
    @classmethod
    def _rising(cls, periods: list[int] | None) -> list[int] | None:
        if periods is not None and len(set(periods)) < 2:
            raise ValueError(f"an average over periods needs two or more, such as 1,2,4, got {periods}")
        return periods and sorted(set(periods))


class FrequencyAveraged(Settings):
    mean_return: float
    interval: tuple[float, float] | None
    score: float | None  # normalised
    periods: list[int]
    returns: list[float]  # the mean at each period


class TaskScore(Settings):
    task: str
    env: str
    mean_return: float
    interval: tuple[float, float] | None
    score: float | None  # normalised
    returns: list[float]
    success_rate: float | None = None  # where the env reports success
    frequency_averaged: FrequencyAveraged | None = None
    video: Video | None = None  # where one was asked for


class Scores(Settings):
    mean_return: float  # over tasks
    tasks: list[TaskScore]
    success_rate: float | None = None  # over the tasks that have one

    def table(self) -> pl.DataFrame:
        """Return a row per task."""
        rows = [task.model_dump(exclude={"returns", "frequency_averaged", "video"}) for task in self.tasks]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def named_task(policy: Policy, wanted: str) -> int:
    """The task that a user's text means: a dataset name, or else an index."""
    is_index = wanted.isdecimal() and all(task.name != wanted for task in policy.spec.tasks)
    return policy.task_index(int(wanted) if is_index else wanted)


class EvaluatePolicy(Stage[Scores]):
    kind = "evaluate"
    result_type = Scores
    config: EvaluateConfig

    def __init__(
        self,
        project: Project,
        config: EvaluateConfig,
        policy: Policy | None = None,
        env: EnvSpec | None = None,
    ) -> None:
        """`policy` and `env`, if given, are what the config names."""
        self.name, self.config = config.policy, config
        policy = policy or open_policy(project, config.policy)
        for key in config.settings:
            if key in EstimateConfig.model_fields and key not in policy.actor.adjustable:
                raise ConfigError(f"--set {key} changes an estimate from logs, so it needs --data.")
        self.policy = policy.adjusted(**config.settings)
        names = [task.name for task in self.policy.spec.tasks]
        self.untold = config.task == AUTO and AUTO not in names and bool(self.policy.task_models)
        if self.untold and config.periods:
            raise ConfigError("Inferring the task reads every step, so it cannot be scored over periods.")
        self.envs = {index: env or self._env(index) for index in self._task_indices()}

    def datasets(self) -> list[str]:
        return list(self.policy.spec.trained_on)

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Scores:
        tasks = []
        for index, env in self.envs.items():
            tasks.append(self._score(index, env))
            emit(Progress("evaluate", "tasks", len(tasks), len(self.envs)))
        mean = sum(task.mean_return for task in tasks) / len(tasks)
        run.log_metrics({"mean_return": mean} | {f"{t.task}/mean_return": t.mean_return for t in tasks})
        for task in tasks:
            if task.video and task.video.path:
                run.log_file(task.video.path)
            averaged = task.frequency_averaged.mean_return if task.frequency_averaged else None
            more = {"success_rate": task.success_rate, "frequency_averaged_return": averaged}
            run.log_metrics({f"{task.task}/{name}": value for name, value in more.items()})
        rates = [task.success_rate for task in tasks if task.success_rate is not None]
        return Scores(mean_return=mean, tasks=tasks, success_rate=sum(rates) / len(rates) if rates else None)

    def _task_indices(self) -> list[int]:
        if self.config.task is None or self.untold:
            return list(range(len(self.policy.spec.tasks)))
        return [named_task(self.policy, self.config.task)]

    def _env(self, index: int) -> EnvSpec:
        task, config = self.policy.spec.tasks[index], self.config
        env = task.dataset.env
        if config.env is not None and (env is None or env.id != config.env):
            named = describe_env(config.env, config.env_args).env
            is_same = env and named and env.registered_id == named.registered_id
            env = env.model_copy(update={"id": config.env}) if env and is_same else named
        if env is None:
            raise ConfigError(f"The dataset {task.name!r} names no simulator. Give one with --env.")
        return env.model_copy(update={"kwargs": env.kwargs | config.env_args})

    def _score(self, index: int, env: EnvSpec) -> TaskScore:
        task, played = self.policy.spec.tasks[index], self._play(self.policy, index, env)
        # They were measured on the env's own goals.
        references = references_for(task.dataset, env) if self.config.goal is None else None
        returns = played.returns
        return TaskScore(
            task=task.name,
            env=str(env),
            mean_return=returns.mean(),
            interval=mean_interval(returns),
            score=references.normalise(returns.mean()) if references else None,
            returns=returns.tolist(),
            success_rate=played.success_rate,
            frequency_averaged=self._over_periods(index, env, returns, references),
            video=self._video(index, env),
        )

    def _video(self, index: int, env: EnvSpec) -> Video | None:
        if (path := self.config.video) is None:
            return None
        if len(self.envs) > 1:
            name = re.sub(r"[^\w.-]", "_", self.policy.spec.tasks[index].name)
            path = path.with_stem(f"{path.stem}-{name}")
        options = self._options(index)
        options["episodes"] = min(self.config.episodes, VIDEO_EPISODES)
        return record_video(self.policy, env, path, **options)

    def _over_periods(
        self, index: int, env: EnvSpec, at_every_step: np.ndarray, references: ReferenceScores | None
    ) -> FrequencyAveraged | None:
        if (periods := self.config.periods) is None:
            return None
        returns = []
        for period in periods:
            holding = cast(Policy, ActionRepeat(self.policy, period))
            returns.append(at_every_step if period == 1 else self._play(holding, index, env).returns)
            emit(Progress("evaluate", "periods", len(returns), len(periods)))
        by_episode = frequency_average(periods, returns)
        return FrequencyAveraged(
            mean_return=by_episode.mean(),
            interval=mean_interval(by_episode),
            score=references.normalise(by_episode.mean()) if references else None,
            periods=periods,
            returns=np.mean(returns, axis=1).tolist(),
        )

    def _play(self, policy: Policy, index: int, env: EnvSpec) -> Outcomes:
        return rollouts(policy, env, **self._options(index))

    def _options(self, index: int) -> dict[str, Any]:
        given = self.config.model_dump(include={"target", "goal", "episodes", "seed"})
        return given | {"task": AUTO if self.untold else index, "trusted": self.config.env is not None}


class Figures(Settings):
    metrics: dict[str, float]


@dataclass(kw_only=True)
class EvaluateMethod(Stage[Figures]):
    """Scores the policies as saved, and writes the metrics and plot that DVC shows."""

    kind = "evaluate"
    result_type = Figures

    name: str
    config: EvaluationSection
    trained: Path
    folder: Path
    trusted: Collection[str] = ()

    def __post_init__(self) -> None:
        self.training = Training.load(self.trained)
        for task in self.training.tasks:
            given = self.config.references.get(task.name) if task.env and task.metric == "return" else None
            if task.metric != self.config.metric or given not in (None, task.references):
                raise ConfigError(
                    f"{self.name} was scored during training with another evaluation.metric or other "
                    "references. Train it again, as with `dvc repro --force train`."
                )

    def datasets(self) -> list[str]:
        return [task.ref for task in self.training.tasks]

    def inputs(self) -> dict[str, Any]:
        return {"trained": folder_digest(self.trained)}

    def code(self) -> list[object]:
        return [self.training.config, *envs_code(self.training.tasks)]

    def output(self, key: str) -> Path:
        return self.folder

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Figures:
        returns = {}
        for seed in self.training.healthy:
            returns[seed.seed] = self._returns(Policy.load(self.trained / seed.folder))
            emit(Progress(str(self), "seeds", len(returns), len(self.training.healthy)))
        evaluation = Evaluation(episodes=self.config.episodes, returns=returns)
        evaluation.save(draft)
        summary = Summary(self.training, evaluation)
        (draft / "metrics.json").write_text(json.dumps(summary.metrics(), indent=2) + "\n", "utf-8")
        _write_plot(summary, draft / "scores.csv")
        run.log_metrics(summary.metrics())
        return Figures(metrics=summary.metrics())

    def _returns(self, policy: Policy) -> list[float | None]:
        return [
            mean_return(policy, task, self.config.episodes, self.config.seed, self.trusted)
            for task in self.training.tasks
        ]


def _write_plot(summary: Summary, path: Path) -> None:
    """A row per task learned, with the scores then of the first task and of all so far."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["tasks_learned", "mean_score", "first_task_score"])
        for after in range(len(summary.training.tasks)):
            scores = [score for task in range(after + 1) if (score := summary.score(after, task)) is not None]
            if len(scores) > after:
                writer.writerow([after + 1, sum(scores) / len(scores), scores[0]])
