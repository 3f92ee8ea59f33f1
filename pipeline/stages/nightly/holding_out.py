"""Checking the night's datasets, and dividing each between learning and judging."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from ...config import NightlyConfig
from ...core.errors import ConfigError, DataError
from ...core.events import note
from ...lake import Dataset
from ...lake.query.provenance import SYNTHETIC, has_provenance
from ...lake.recorder import START_TIME
from ...project import Project


@dataclass(frozen=True)
class Split:
    train: list[str]  # a ref per task
    test: list[str]  # each as TASK=REF; none where a simulator judges


def ready_datasets(project: Project, config: NightlyConfig) -> list[Dataset]:
    """The tasks that have data enough, in the order of learning. The others wait."""
    lake, least = project.lake, config.nightly.holdout.min_episodes
    datasets = {name: lake.open(name) for name in config.logged_tasks if name in lake}
    by_simulator = _judged_by_simulator(config, list(datasets.values()))
    ready = []
    for name in config.logged_tasks:
        if name in datasets and (by_simulator or len(datasets[name]) >= least):
            ready.append(datasets[name])
        else:
            count = len(datasets.get(name, ()))
            note(
                f"{name} has {count} episodes, and waits until it has {least} (nightly.holdout.min_episodes)."
            )
    return ready


def verify(project: Project, datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        if problems := project.lake.verify(dataset).problems:
            raise DataError(
                f"{problems[0].file}, a file of {dataset.name!r}, is {problems[0].problem}. "
                "`replaylake dataset verify` lists all such files; restore them from a backup."
            )


def hold_out(project: Project, config: NightlyConfig, datasets: Sequence[Dataset]) -> Split:
    if _judged_by_simulator(config, datasets):
        return Split([dataset.ref for dataset in datasets], [])
    holdout, split = config.nightly.holdout, Split([], [])
    for dataset in datasets:
        if dataset.schema.reward_dtype is None:
            raise DataError(f"{dataset.name!r} has no rewards, so no policy can be judged on it.")
        train, test = project.lake.split(
            _within_window(project, config, dataset),
            into=(f"{dataset.name}-train", f"{dataset.name}-test"),
            holdout=holdout.share,
            last=timedelta(seconds=holdout.last) if holdout.last else None,
            by_time=holdout.by == "time" or (holdout.by == "auto" and _has_times(dataset)),
        )
        split.train.append(train.ref)
        split.test.append(f"{train.name}={test.ref}")
    return split


def _within_window(project: Project, config: NightlyConfig, dataset: Dataset) -> Dataset:
    if (window := config.nightly.window) is None:
        return dataset
    return project.lake.select(dataset, into=f"{dataset.name}-recent", last=timedelta(seconds=window))


def _judged_by_simulator(config: NightlyConfig, datasets: Sequence[Dataset]) -> bool:
    without = [dataset.name for dataset in datasets if dataset.schema.env is None]
    if config.nightly.judge == "simulator" and without:
        raise ConfigError(f"nightly.judge is simulator, but the dataset {without[0]!r} names none.")
    return config.nightly.judge != "logs" and not without


def _has_times(dataset: Dataset) -> bool:
    """Episodes that all began at one moment cannot be divided by time."""
    table = dataset.table()
    times = table.filter(~has_provenance(table, SYNTHETIC)).get_column(START_TIME, default=None)
    return times is not None and not times.null_count() and times.n_unique() > 1
