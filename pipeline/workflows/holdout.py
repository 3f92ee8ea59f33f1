"""Dividing a night's datasets between learning and judging."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ..config import NightlySection, ProjectConfig
from ..core.errors import ConfigError, DataError
from ..core.events import note
from ..lake import Dataset, Lake
from ..lake.query.provenance import SYNTHETIC, has_provenance
from ..lake.recorder import START_TIME
from .datasets import Datasets


@dataclass(frozen=True)
class Split:
    train: list[str]  # a ref per task
    test: list[str]  # each as TASK=REF; none where a simulator judges


def logged_tasks(config: ProjectConfig) -> list[str]:
    """Return the tasks, with a transform's result replaced by the dataset that its chain starts from."""
    return list(dict.fromkeys(map(config.root_of, config.training.tasks)))


def check_names(config: ProjectConfig) -> None:
    """Refuse a config that gives a dataset the name of one side of a split."""
    sides = ["train", "test", "recent"] if config.nightly.window else ["train", "test"]
    if config.nightly.regimes:
        numbers = range(1, 1 + config.nightly.regimes.most)
        sides = ["regimes", *(f"regime-{at}-{side}" for at in numbers for side in ("train", "test"))]
    for name in (f"{task}-{side}" for task in logged_tasks(config) for side in sides):
        if name.lower() in map(str.lower, config.datasets):
            raise ConfigError(f"The nightly job splits a task into {name!r}, so name that dataset otherwise.")


def ready_datasets(lake: Lake, config: ProjectConfig) -> list[Dataset]:
    """Return the logged tasks that have data enough, in the order of learning. The others wait."""
    least, names = config.nightly.holdout.min_episodes, logged_tasks(config)
    datasets = {name: lake.open(name) for name in names if name in lake}
    by_simulator = _judged_by_simulator(config.nightly, list(datasets.values()))
    ready = []
    for name in names:
        count = len(datasets.get(name, ()))
        if name in datasets and (by_simulator or count >= least):
            ready.append(datasets[name])
        else:
            note(
                f"{name} has {count} episodes, and waits until it has {least} (nightly.holdout.min_episodes)."
            )
    return ready


def side_inputs(lake: Lake, config: ProjectConfig, logged: Sequence[Dataset]) -> dict[str, str]:
    """Return the versions and file hashes that the transforms read besides `logged`. A change is new data."""
    found: dict[str, str] = {}
    for name in config.upstream(_ready_tasks(config, logged)):
        if entry := config.transforms.get(name):
            from ..transforms.apply import file_hashes  # it imports torch

            files = {key: Path(path).expanduser() for key, path in entry.side_files().items()}
            found |= {f"{name}.{key}": digest for key, digest in file_hashes(files).items()}
        elif all(name != dataset.name for dataset in logged):
            found[name] = lake.open(name).ref
    return found


def verify(lake: Lake, datasets: Iterable[Dataset]) -> None:
    """Refuse datasets with a damaged file."""
    for dataset in datasets:
        if problems := lake.verify(dataset).problems:
            raise DataError(
                f"{problems[0].file}, a file of {dataset.name!r}, is {problems[0].problem}. "
                "`replaylake dataset verify` lists all such files; restore them from a backup."
            )


def hold_out(lake: Lake, config: NightlySection, logged: Sequence[Dataset]) -> Split:
    """Verify the datasets' files, and split each into the lake unless a simulator judges."""
    verify(lake, logged)
    if _judged_by_simulator(config, logged):
        return Split([dataset.ref for dataset in logged], [])
    holdout, split = config.holdout, Split([], [])
    for dataset in logged:
        name, recent = dataset.name, dataset
        if dataset.schema.reward_dtype is None:
            raise DataError(f"{name!r} has no rewards, so no policy can be judged on it.")
        if config.window:
            recent = lake.select(dataset, into=f"{name}-recent", last=timedelta(seconds=config.window))
        train, test = lake.split(
            recent,
            into=(f"{name}-train", f"{name}-test"),
            holdout=holdout.share,
            last=timedelta(seconds=holdout.last) if holdout.last else None,
            by_time=holdout.by == "time" or (holdout.by == "auto" and _has_times(dataset)),
        )
        split.train.append(train.ref)
        split.test.append(f"{train.name}={test.ref}")
    return split


def transform_split(datasets: Datasets, logged: Sequence[Dataset], split: Split) -> Split:
    """Turn a split of `logged` into one of the tasks, each judged on the start of its chain.

    The transforms read the training side alone, so no held-out episode shapes a label.
    """
    config, names = datasets.config, [dataset.name for dataset in logged]
    tasks, refs = _ready_tasks(config, logged), dict(zip(names, split.train, strict=True))
    for name in config.upstream(tasks):
        if name in config.transforms:
            refs[name] = f"{name}@{datasets.transform(name, refs).result.version}"
    held_out = {name: test.partition("=")[2] for name, test in zip(names, split.test, strict=False)}
    tests = [f"{refs[task].partition('@')[0]}={held_out[config.root_of(task)]}" for task in tasks if held_out]
    return Split([refs[task] for task in tasks], tests)


def _ready_tasks(config: ProjectConfig, logged: Sequence[Dataset]) -> list[str]:
    ready = {dataset.name for dataset in logged}
    return [task for task in config.training.tasks if config.root_of(task) in ready]


def _judged_by_simulator(config: NightlySection, datasets: Sequence[Dataset]) -> bool:
    without = [dataset.name for dataset in datasets if dataset.schema.env is None]
    if config.judge == "simulator" and without:
        raise ConfigError(f"nightly.judge is simulator, but the dataset {without[0]!r} names none.")
    return config.judge != "logs" and not (without or config.regimes)


def _has_times(dataset: Dataset) -> bool:
    """Episodes that all began at one moment cannot be divided by time."""
    table = dataset.table()
    times = table.filter(~has_provenance(table, SYNTHETIC)).get_column(START_TIME, default=None)
    return times is not None and not times.null_count() and times.n_unique() > 1
