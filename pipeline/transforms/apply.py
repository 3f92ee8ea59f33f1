"""Running one transform, from pinned inputs to a committed version."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError, DataError
from ..lake import Dataset, Lake
from ..lake.lake import Ref
from ..lake.query.provenance import SYNTHETIC
from ..lake.storage.records import canonical, content_hash
from ..lake.versions.commits import TRANSFORM
from ..lake.versions.history import check_name
from .base import StoredBatch, Transform, TransformJob
from .config import TransformConfig


@dataclass(frozen=True)
class Transformed:
    dataset: Dataset
    report: dict[str, float]
    details: dict[str, JsonValue]


def apply_transform(
    lake: Lake, kind: str, source: Ref, into: str, *, seed: int = 0, **settings: Any
) -> Transformed:
    """Run a transform with no stage around it, so that nothing is tracked, skipped or resumed."""
    given = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    config = TransformConfig.parse({"kind": kind, "seed": seed, "settings": given}, "The transform")
    return commit(lake, prepare(lake, config, source, into), into)


def prepare(
    lake: Lake, config: TransformConfig, source: Ref, into: str, refs: Mapping[str, str] | None = None
) -> Transform:
    """Pin the inputs, and refuse those that cannot work. `refs` stand for the datasets of those names."""

    def pinned(ref: Ref, what: str = "") -> Dataset:
        try:
            return lake.open((refs or {}).get(ref, ref) if isinstance(ref, str) else ref)
        except ConfigError as error:
            raise ConfigError(f"{what}{error}") from None

    check_name(into)
    own, dataset = config.own.model_dump(mode="json"), pinned(source)
    datasets = {key: pinned(ref, f"{key}: ") for key, ref in config.side_datasets().items()}
    if into in {each.name for each in (dataset, *datasets.values())}:
        raise ConfigError(f"{into!r} is an input of this transform, so its result needs another name.")
    files = {key: Path(path).expanduser().absolute() for key, path in config.side_files().items()}
    own |= {key: each.version for key, each in datasets.items()} | file_hashes(files)
    job = TransformJob(
        kind=config.kind, source=dataset, datasets=datasets, files=files, seed=config.seed,
        engine=config.engine, key=content_hash(canonical([config.kind, config.seed, own, dataset.version])),
    )  # fmt: skip
    return config.build(job)


def commit(
    lake: Lake, transform: Transform, into: str, on_steps: Callable[[int], None] = lambda steps: None
) -> Transformed:
    """Fit, and make the new episodes the head of `into`. After an error no dataset has changed."""
    parents = [dataset.ref for dataset in transform.job.inputs]
    with transform.trainer.runtime.active() if transform.needs.torch else nullcontext():
        transform.fit()
        dataset = lake.store_transformed(
            into,
            transform.schema(),
            _with_provenance(transform, on_steps),
            parents,
            lambda: _details(transform),
        )
    return Transformed(dataset, _report(transform), _details(transform))


def file_hashes(files: Mapping[str, Path]) -> dict[str, str]:
    hashes = {}
    for key, path in files.items():
        try:
            with path.open("rb") as file:
                hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError as error:
            raise DataError(f"Cannot read the {key} file {path}: {error.strerror}.") from None
    return hashes


def _with_provenance(transform: Transform, on_steps: Callable[[int], None]) -> Iterator[EpisodeBatch]:
    """Episodes that a plug-in built by itself are synthetic too."""
    steps = 0
    for batch in transform.episodes():
        if isinstance(batch, StoredBatch) or (batch.tags and all(SYNTHETIC in own for own in batch.tags)):
            yield batch
        else:
            yield transform.synthetic(**{field.name: getattr(batch, field.name) for field in fields(batch)})
        on_steps(steps := steps + int(batch.lengths.sum()))


def _details(transform: Transform) -> dict[str, Any]:
    """No folder is named, so that a snapshot's record is the same wherever the project lies."""
    job, hashes = transform.job, file_hashes(transform.job.files)
    settings = transform.config.model_dump(mode="json")
    settings |= {key: dataset.ref for key, dataset in job.datasets.items()}
    settings |= {key: f"{path.name}@{hashes[key]}" for key, path in job.files.items()}
    return {TRANSFORM: job.kind, "seed": job.seed, "settings": settings, "report": _report(transform)}


def _report(transform: Transform) -> dict[str, float]:
    """A figure that could not be measured is left out."""
    return {name: float(value) for name, value in transform.report.items() if math.isfinite(value)}
