"""The Python API: each function does what the command of its name does, in the current project."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gymnasium
import polars as pl

from .catalogue import NEED_NO_STEPS
from .collect.finetuning.config import FinetuneConfig
from .config import CONFIG_FILE, EvaluationSection, RegistrySection
from .continual.base import defaults_from
from .continual.config import ContinualConfig
from .core.arguments import checked
from .core.errors import ConfigError
from .core.events import listening
from .core.resolve import name_of
from .core.schema import EnvSpec, Schema
from .core.trust import trusting
from .engine.selection import SCORE
from .envs import describe_env
from .envs.factory import schema_of
from .evaluation.results import Training
from .lake import Dataset
from .learners.config import TrainConfig
from .policy import Policy
from .project import Project
from .registry.loading import open_policy
from .report.notebook import curves_table, training_html
from .runner.instructions import split_by_instruction
from .runner.run import record_run, run_stage, worker_count
from .runner.tasks import PinnedTask, pin_task
from .stages import import_ as importing
from .stages.evaluate import EvaluateConfig, EvaluateMethod, EvaluatePolicy, Scores
from .stages.finetune import Finetune, logs_of
from .stages.pretrain import Pretrain
from .stages.register import Register
from .stages.report import MethodFolders
from .stages.train import Evaluated, Train
from .stages.transform import TransformStage, run_transform
from .transforms.config import TransformConfig
from .workflows.compare.grid import read_comparison
from .workflows.compare.study import ComparisonResult, Study
from .workflows.regimes import continual_stage

File = str | os.PathLike[str]
Data = Dataset | File  # a dataset, its name or ref, or a snapshot's folder
Env = gymnasium.Env | str | Callable[..., gymnasium.Env]


@dataclass(frozen=True)
class TrainingResult:
    """What a training left. Jupyter shows it as a table of its seeds and a chart of its losses."""

    folder: Path  # holds the policies, and what `replaylake report` reads
    policies: list[Path]  # a folder per seed that did not diverge
    diverged: dict[int, str]  # the cause, by seed
    updates_per_second: float  # summed over seeds, the loop alone
    run_id: str  # in MLflow
    model: str | None  # the champion's URI, if one was registered
    kept_bytes: int | None  # all that a continual policy carries to its next task
    scores: list[list[list[float | None]]] | None  # continual returns: seed x after task x on task

    def table(self) -> pl.DataFrame:
        """Return a row per seed, with its policy's folder or the cause of its divergence."""
        seeds = Training.load(self.folder).seeds
        folders = [None if seed.divergence else str(self.folder / seed.folder) for seed in seeds]
        columns = {"seed": [seed.seed for seed in seeds], "policy": folders}
        return pl.DataFrame(columns | {"divergence": [seed.divergence for seed in seeds]})

    def curves(self) -> pl.DataFrame:
        """Return a row per seed and logged step, with a column per loss and other diagnostic."""
        return curves_table(Training.load(self.folder))

    def _repr_html_(self) -> str:
        return training_html(Training.load(self.folder), self.table())


@checked
def train(
    dataset: Data,
    *,
    steps: int | None = None,
    learner: str | type = "td3bc",
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    warm_start: str | os.PathLike[str] | None = None,
    env: Env | None = None,
    env_args: Mapping[str, Any] | None = None,
    trust: Sequence[str] = (),
    eval_every: int | None = None,
    validation: Data | None = None,
    keep: str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    register: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainingResult:
    """Train a policy per seed on a dataset, as `replaylake train` does. `auto` and `flow` need no `steps`.

    With `eval_every`, each score's figures go to `callback` as a dict.
    """
    project, registration = Project.current(), _registration(register)
    given = {"learner": name_of(learner, "learner"), "settings": _settings(settings, eval_every, keep)}
    if steps is None and given["learner"] not in NEED_NO_STEPS:
        raise ConfigError(
            f"Say how many updates {given['learner']} takes, with --steps. Only auto and flow need none."
        )
    config = TrainConfig.parse(given if steps is None else given | {"steps": steps}, "train")
    simulator, trusted = _simulator(env, env_args, trust)
    task = pin_task(project, _ref(dataset), trusted, simulator=simulator)
    is_played = env is not None or (config.validation.eval_every and validation is None)
    stage = Train(
        project=project,
        name=task.about.name,
        config=config,
        tasks=[task],
        seeds=list(map(int, seeds)),
        workers=worker_count(workers),
        start=open_policy(project, os.fspath(warm_start)) if warm_start else None,
        score_episodes=EvaluationSection().episodes if is_played else None,
        trusted=trusted,
        validation=[] if validation is None else [pin_task(project, _ref(validation), trusted)],
        validate_in_simulator=env is not None or validation is None,
    )
    return _run(stage, registration, force, callback)


@checked
def pretrain(
    datasets: Sequence[Data],
    *,
    steps: int,
    learner: str | type = "td3bc",
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    warm_start: str | os.PathLike[str] | None = None,
    by_instruction: bool = True,
    env: Env | None = None,
    env_args: Mapping[str, Any] | None = None,
    trust: Sequence[str] = (),
    eval_every: int | None = None,
    validation: Sequence[Data] = (),
    keep: str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    register: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainingResult:
    """Train one network per seed on many datasets at once, as a base for `continual_train`.

    `warm_start` is an earlier base. With `by_instruction`, each instruction in a dataset is a task.
    """
    project, registration = Project.current(), _registration(register)
    if not datasets:
        raise ConfigError("A base needs at least one dataset.")
    given = {"learner": name_of(learner, "learner"), "steps": steps}
    simulator, trusted = _simulator(env, env_args, trust)
    stage = Pretrain(
        project=project,
        name="base",
        config=TrainConfig.parse(given | {"settings": _settings(settings, eval_every, keep)}, "pretrain"),
        tasks=_tasks(project, datasets, trusted, by_instruction, simulator),
        seeds=list(map(int, seeds)),
        workers=worker_count(workers),
        start=open_policy(project, os.fspath(warm_start)) if warm_start else None,
        trusted=trusted,
        validation=_tasks(project, validation, trusted, by_instruction),
        validate_in_simulator=env is not None or not validation,
    )
    return _run(stage, registration, force, callback)


@checked
def continual_train(
    datasets: Sequence[Data],
    *,
    steps: int | None = None,
    regimes: str | Mapping[str, Any] | None = None,
    strategy: str | type | None = None,
    selector: str | type | None = None,
    replay_rows: int | None = None,
    learner: str | type | None = None,
    start: str | os.PathLike[str] | None = None,
    base: str | os.PathLike[str] | None = None,
    by_instruction: bool = False,
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    score_episodes: int = 10,
    env: Env | None = None,
    env_args: Mapping[str, Any] | None = None,
    trust: Sequence[str] = (),
    eval_every: int | None = None,
    validation: Sequence[Data] = (),
    keep: str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    register: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainingResult:
    """Learn datasets one after another, as `replaylake continual` does. `steps` is per task.

    What is not given is as in the policy `start`, or else graft and td3bc. Any word on a memory
    makes the default oer, with mbes and 1,000 rows. A `base` gives the learner and its sizes.
    With `regimes="auto"`, the tasks are found in one dated dataset, and the learner is by default auto.
    """
    project, registration = Project.current(), _registration(register)
    fields = {"strategy": strategy, "selector": selector, "learner": learner}
    given: dict[str, Any] = {key: name_of(value, key) for key, value in fields.items() if value is not None}
    given |= {} if replay_rows is None else {"replay_rows": replay_rows}
    given |= {} if steps is None else {"steps": steps}
    given |= {"settings": _settings(settings, eval_every, keep)}
    policy = open_policy(project, os.fspath(start)) if start else None
    if regimes is not None:
        others = {"second dataset": datasets[1:], "base": base, "env": env, "validation": validation}
        if unfit := [name for name, value in others.items() if value] + list(
            given.keys() - TrainConfig.model_fields
        ):
            raise ConfigError(f"regimes finds the tasks in one dated dataset, so it takes no {unfit[0]}.")
        refs, numbers = list(map(_ref, datasets)), list(map(int, seeds))
        last = continual_stage(project, refs, regimes, given, numbers, worker_count(workers), policy)
        return _run(last, registration, force, callback)
    if steps is None:
        raise ConfigError("Say how many updates each task takes, with --steps.")
    pretrained = open_policy(project, os.fspath(base)) if base else None
    if pretrained and not policy:
        given = defaults_from(pretrained.spec.learner, pretrained.spec.settings, given)
    config = (
        ContinualConfig.following(policy.spec, given) if policy else ContinualConfig.parse(given, "continual")
    )
    simulator, trusted = _simulator(env, env_args, trust)
    stage = Train(
        project=project,
        name=config.strategy.rpartition(":")[2],
        config=config,
        tasks=_tasks(project, datasets, trusted, by_instruction, simulator),
        seeds=list(map(int, seeds)),
        workers=worker_count(workers),
        score_episodes=score_episodes,
        start=policy,
        base=pretrained,
        trusted=trusted,
        validation=_tasks(project, validation, trusted, by_instruction),
        validate_in_simulator=env is not None or not validation,
    )
    return _run(stage, registration, force, callback)


def _tasks(
    project: Project,
    datasets: Sequence[Data],
    trusted: Sequence[str],
    by_instruction: bool,
    simulator: Schema | None = None,
) -> list[PinnedTask]:
    tasks = [pin_task(project, _ref(dataset), trusted, simulator=simulator) for dataset in datasets]
    return split_by_instruction(project, tasks) if by_instruction else tasks


@checked
def finetune(
    policy: File,
    *,
    steps: int,
    env: Env | None = None,
    env_args: Mapping[str, Any] | None = None,
    data: Data | None = None,
    into: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    trust: Sequence[str] = (),
    eval_every: int | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    register: str | None = None,
    force: bool = False,
) -> TrainingResult:
    """Carry a policy on in a simulator for `steps` env steps, as `replaylake finetune` does.

    Half of each batch comes from `data`, by default the logs that it learned from. The new episodes go into
    the dataset `into`, by default LOGS-online. The result's curves hold the scores before and after.
    """
    project, registration = Project.current(), _registration(register)
    simulator, trusted = _simulator(env, env_args, trust)
    with trusting(trust):
        start = open_policy(project, os.fspath(policy))
        config = FinetuneConfig.following(start, steps, _settings(settings, eval_every, None))
        logs = logs_of(start, project.lake) if data is None else _ref(data)
        stage = Finetune.of(project, start, config, logs, simulator, into, seed, trusted)
        return _run(stage, registration, force, callback)


def _ref(dataset: Data) -> str | Dataset:
    return dataset if isinstance(dataset, Dataset) else os.fspath(dataset)


def _settings(given: Mapping[str, Any] | None, eval_every: int | None, keep: str | None) -> dict[str, Any]:
    named = {"eval_every": eval_every, "keep": keep}
    return dict(given or {}) | {key: value for key, value in named.items() if value is not None}


def _simulator(
    env: Env | None, env_args: Mapping[str, Any] | None, trust: Sequence[str]
) -> tuple[Schema | None, list[str]]:
    """Describe the env that the user named, which is thereby trusted."""
    if isinstance(trust, str):
        raise ConfigError(f"trust takes a list of names, such as [{trust!r}].")
    if env is None:
        if env_args:
            raise ConfigError("env_args are for the env that you name. Give env too.")
        return None, list(trust)
    if isinstance(env, gymnasium.Env):
        schema = schema_of(env)
    else:
        schema = describe_env(name_of(env, "env"), dict(env_args or {}))
    if schema.env is None or (env_args and isinstance(env, gymnasium.Env)):
        raise ConfigError(
            "An env that is already made takes no env_args, and must come from gymnasium.make with no "
            "further wrappers. Pass its class, or a function that builds it."
        )
    return schema, [*trust, schema.env.id]


def _registration(model: str | None) -> RegistrySection | None:
    return None if model is None else RegistrySection.parse({"model": model}, "register")


def _run(
    stage: Train, registration: RegistrySection | None, force: bool, callback: Callable[..., object] | None
) -> TrainingResult:
    if callback and not stage.config.validation.eval_every:
        raise ConfigError("callback is called with each score during training, so it needs eval_every.")
    told = set()

    def tell(event: Evaluated) -> None:
        if callback and (at := (event.seed, event.task, event.step)) not in told:
            told.add(at)
            callback({"seed": event.seed, "task": event.task, "step": event.step, **event.figures})

    # The lease lasts until registering has pinned the datasets.
    with stage.project.lake.lease(*stage.datasets()), listening(tell, Evaluated):
        outcome = run_stage(stage.project, stage, stage.workers, force)
        folder = stage.output(outcome.key)
        with trusting([stage.config.encoder]):
            model = _register(stage, folder, registration) if registration else None
    training = Training.load(folder)
    for seed in training.seeds:  # those that were reused have told nothing yet
        for curve in seed.curves:
            for at, score in enumerate(curve.values.get(SCORE, ())):
                if score is not None:
                    figures = {name: values[at] for name, values in curve.values.items()}
                    tell(Evaluated(seed.seed, curve.task, curve.steps[at], figures))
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
        EvaluateMethod(
            name=stage.name,
            config=EvaluationSection(),
            trained=folder,
            folder=method.evaluated,
            trusted=stage.trusted,
        ),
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


@checked
def transform(
    kind: str | type,
    dataset: Data,
    *,
    into: str,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    force: bool = False,
) -> TransformResult:
    """Make the dataset `into` from another, as `replaylake transform` does."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in (settings or {}).items()}
    config = TransformConfig.parse(
        {"kind": name_of(kind, "transform"), "seed": seed, "settings": given}, "transform"
    )
    stage = TransformStage(project=Project.current(), name=into, config=config, source=_ref(dataset))
    outcome = run_transform(stage, force)
    made = outcome.result
    return TransformResult(
        made.dataset, made.version, made.episodes, made.steps, made.parents, made.report, outcome.run_id
    )


@checked
def import_files(
    *paths: File,
    into: str,
    format: str | None = None,
    spec: File | None = None,
    env: str | Callable[..., gymnasium.Env] | None = None,
    env_args: Mapping[str, Any] | None = None,
    time_limit: int | None = None,
    normalised_actions: bool = False,
) -> Dataset:
    """Add files to a dataset, as `replaylake import` does. What was assumed or corrected is a warning."""
    if not paths:
        raise ConfigError('Name what to import, as in import_files("demos.hdf5", into="demos").')
    values = {
        "paths": [os.fspath(path) for path in paths],
        "into": into,
        "format": format,
        "spec": spec and os.fspath(spec),
        "env": env and name_of(env, "env"),
        "env_args": dict(env_args or {}),
        "time_limit": time_limit,
        "normalised_actions": normalised_actions,
    }
    project, config = Project.current(), importing.ImportConfig.parse(values, "import_files")
    imported = importing.import_files(project.lake, config, cache_dir=project.cache)
    record_run(project, "import", config, imported.dataset, episodes_added=imported.added)
    counts = (f"{number:,} {what}." for what, number in imported.notes.counts.items())
    for line in (*counts, *imported.notes.remarks):
        warnings.warn(f"{into}: {line}", stacklevel=3)
    return imported.dataset


@checked
def evaluate(
    policy: Policy | File,
    env: Env | None = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    task: str | int | None = None,
    target: float | None = None,
    goal: Any = None,
    episodes: int = 10,
    seed: int = 1,
    settings: Mapping[str, Any] | None = None,
    video: File | None = None,
) -> Scores:
    """Score a policy in a simulator, as `replaylake evaluate` does. By default that is its data's env.

    An env that is already made stands for its id and arguments, since episodes are played in fresh copies.
    """
    made = None
    if isinstance(env, gymnasium.Env):
        made = cast(EnvSpec, cast(Schema, _simulator(env, env_args, ())[0]).env)
        env, env_args = made.id, made.kwargs
    values = {
        "policy": policy.fingerprint if isinstance(policy, Policy) else os.fspath(policy),
        "env": env and name_of(env, "env"),
        "env_args": dict(env_args or {}),
        "task": None if task is None else str(task),
        "target": target,
        "goal": _plain(goal),
        "video": video,
        "episodes": episodes,
        "seed": seed,
        "settings": dict(settings or {}),
    }
    project, config = Project.current(), EvaluateConfig.parse(values, "evaluate")
    stage = EvaluatePolicy(project, config, policy if isinstance(policy, Policy) else None, made)
    return run_stage(project, stage).result


@checked
def compare(
    config: Mapping[str, Any] | File | None = None,
    *,
    out: File | None = None,
    workers: int | None = None,
    force: bool = False,
) -> ComparisonResult:
    """Train a grid of methods and rank them, as `replaylake compare` does.

    `config` is a file, by default the project's params.yaml, or a dict with the same sections. A dict may
    hold datasets and classes in place of their names.
    """
    project = Project.current()
    if isinstance(config, Mapping):
        name, settings = "comparison", read_comparison(_plain(config))
    else:
        path = Path(config or project.root / CONFIG_FILE)
        name, settings = path.stem, read_comparison(path)
    with settings.running(project):
        study = Study(project, settings)
        return study.report(name, study.run(workers, force), Path(out) if out else None)


def _plain(value: Any) -> Any:
    """Turn Python's objects into what a config file would hold for them."""
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, Dataset):
        return value.ref
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return name_of(value, "class")
    return value.tolist() if hasattr(value, "tolist") else value
