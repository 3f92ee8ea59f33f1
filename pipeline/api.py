"""Training outside the pipeline: what the commands, the flows and the Python API share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .config import EvaluationSection, RegistrySection
from .continual.config import ContinualConfig
from .evaluation.results import Training
from .learners.config import TrainConfig
from .project import Project
from .registry.loading import open_policy
from .runner.run import run_stage, worker_count
from .runner.tasks import pin_task
from .stages.evaluate import EvaluateMethod
from .stages.register import Register
from .stages.report import MethodFolders
from .stages.train import Train
from .stages.transform import TransformStage, run_transform
from .transforms.config import TransformConfig


@dataclass(frozen=True)
class TrainingResult:
    folder: Path  # holds the policies, and what `replaylake report` reads
    policies: list[Path]  # a folder per seed that did not diverge
    diverged: dict[int, str]  # the cause, by seed
    updates_per_second: float  # summed over seeds, the loop alone
    run_id: str  # in MLflow
    model: str | None  # the champion's URI, if one was registered
    kept_bytes: int | None  # all that a continual policy carries to its next task
    scores: list[list[list[float | None]]] | None  # continual returns: seed x after task x on task


def train(
    dataset: str | os.PathLike[str],
    *,
    steps: int | None = None,
    learner: str = "td3bc",
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    warm_start: str | os.PathLike[str] | None = None,
    register: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainingResult:
    """Train a policy per seed on a dataset, as `replaylake train` does. `auto` needs no `steps`."""
    project, registration = Project.current(), _registration(register)
    given = {"learner": learner, "settings": dict(settings or {})}
    config = TrainConfig.parse(given if steps is None else given | {"steps": steps}, "train")
    task = pin_task(project, os.fspath(dataset))
    stage = Train(
        project=project,
        name=task.about.name,
        config=config,
        tasks=[task],
        seeds=seeds,
        workers=worker_count(workers),
        start=open_policy(project, os.fspath(warm_start)) if warm_start else None,
    )
    return _run(stage, registration, force)


def continual_train(
    datasets: Sequence[str | os.PathLike[str]],
    *,
    steps: int,
    strategy: str | None = None,
    selector: str | None = None,
    replay_rows: int | None = None,
    learner: str | None = None,
    start: str | os.PathLike[str] | None = None,
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    score_episodes: int = 10,
    register: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainingResult:
    """Learn datasets one after another, as `replaylake continual` does. `steps` is per task.

    What is not given is as in the policy `start`, or else graft and td3bc. Any word on a memory
    makes the default oer, with mbes and 1,000 rows.
    """
    project, registration = Project.current(), _registration(register)
    fields = {"strategy": strategy, "selector": selector, "replay_rows": replay_rows, "learner": learner}
    given: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    given |= {"steps": steps, "settings": dict(settings or {})}
    policy = open_policy(project, os.fspath(start)) if start else None
    config = (
        ContinualConfig.following(policy.spec, given) if policy else ContinualConfig.parse(given, "continual")
    )
    stage = Train(
        project=project,
        name=config.strategy.rpartition(":")[2],
        config=config,
        tasks=[pin_task(project, os.fspath(dataset)) for dataset in datasets],
        seeds=seeds,
        workers=worker_count(workers),
        score_episodes=score_episodes,
        start=policy,
    )
    return _run(stage, registration, force)


def _registration(model: str | None) -> RegistrySection | None:
    return None if model is None else RegistrySection.parse({"model": model}, "register")


def _run(stage: Train, registration: RegistrySection | None, force: bool) -> TrainingResult:
    with stage.project.lake.lease(*stage.datasets()):  # until registering has pinned them
        outcome = run_stage(stage.project, stage, stage.workers, force)
        folder = stage.output(outcome.key)
        model = _register(stage, folder, registration) if registration else None
    training = Training.load(folder)
    is_scored = any(task.env for task in training.tasks) and stage.score_episodes
    return TrainingResult(
        folder=folder,
        policies=[folder / seed.folder for seed in training.healthy],
        diverged={seed.seed: seed.divergence for seed in training.seeds if seed.divergence},
        updates_per_second=outcome.result.updates_per_second,
        run_id=outcome.run_id,
        model=model,
        kept_bytes=training.kept_bytes,
        scores=[seed.returns or [] for seed in training.healthy] if is_scored else None,
    )


def _register(stage: Train, folder: Path, registration: RegistrySection) -> str:
    project = stage.project
    method = MethodFolders.of(project, folder)
    run_stage(
        project,
        EvaluateMethod(name=stage.name, config=EvaluationSection(), trained=folder, folder=method.evaluated),
    )
    return run_stage(project, Register(project=project, config=registration, methods=[method])).result.model


@dataclass(frozen=True)
class TransformResult:
    name: str
    version: str
    episodes: int
    steps: int
    parents: list[str]  # the source, then any other dataset that was read
    report: dict[str, float]  # how well the model fits, by the kind's own figures
    run_id: str  # in MLflow

    @property
    def ref(self) -> str:
        """NAME@VERSION."""
        return f"{self.name}@{self.version}"


def transform(
    kind: str,
    dataset: str | os.PathLike[str],
    *,
    into: str,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    force: bool = False,
) -> TransformResult:
    """Make the dataset `into` from another, as `replaylake transform` does."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in (settings or {}).items()}
    config = TransformConfig.parse({"kind": kind, "seed": seed, "settings": given}, "transform")
    stage = TransformStage(project=Project.current(), name=into, config=config, source=os.fspath(dataset))
    outcome = run_transform(stage, force)
    made = outcome.result
    return TransformResult(
        made.dataset, made.version, made.episodes, made.steps, made.parents, made.report, outcome.run_id
    )
