"""Importing files into a dataset, as one commit."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import JsonValue

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError
from ..core.events import note, progress
from ..core.files import remove
from ..core.schema import Schema
from ..formats import downloads, readers, sources
from ..formats.base import Notes, Request, Source
from ..formats.config import FilesConfig, ImportConfig
from ..formats.errors import errors_at
from ..formats.logs.spec import LogSpec
from ..lake import Dataset, Lake
from ..project import Project
from ..runner.stage import Job, Stage
from . import DatasetResult

if TYPE_CHECKING:
    from ..tracking.runs import Run


@dataclass(frozen=True, kw_only=True)
class Imported:
    dataset: Dataset
    format: str
    sources: list[str]
    episodes: int  # in the files, as are the steps
    steps: int
    added: int
    duplicates: int
    superseded: int
    notes: Notes


@dataclass(frozen=True, kw_only=True)
class Rehearsed:
    """What an import would read."""

    format: str
    sources: list[str]
    schema: Schema
    episodes: int
    steps: int
    notes: Notes


def import_files(
    lake: Lake,
    config: ImportConfig,
    *,
    cache_dir: Path,
    root: Path = Path(),
) -> Imported:
    """Add files to a dataset. Relative paths start at `root`. On any error the lake is unchanged."""
    head = lake.open(config.into) if config.into in lake else None
    with _opened(config, head, cache_dir, root) as (format_name, request):
        reading = readers.read(format_name, request, config.normalised_actions)
        tally, names = _Tally(), [source.name for source in request.sources]
        details: dict[str, JsonValue] = {
            "format": format_name,
            "paths": list(config.paths),
            **reading.details,
        }
        appended = lake.append(
            config.into,
            reading.schema,
            tally.counting(reading.batches),
            operation="import",
            details=details,
            drop=reading.drop,
        )
    return Imported(
        dataset=appended.dataset,
        format=format_name,
        sources=names,
        episodes=tally.episodes,
        steps=tally.steps,
        added=appended.added,
        duplicates=appended.duplicates,
        superseded=appended.dropped,
        notes=request.notes,
    )


def rehearse_import(config: FilesConfig, head: Dataset | None, *, cache_dir: Path) -> Rehearsed:
    """Read and check everything as an import into `head` would, and store nothing."""
    from ..lake.versions.validation import BatchCheck, check_schema

    with _opened(config, head, cache_dir, Path()) as (format_name, request):
        reading, tally = readers.read(format_name, request, config.normalised_actions), _Tally()
        check_schema(reading.schema)
        checked: Counter[str | None] = Counter()
        for batch in tally.counting(reading.batches):
            BatchCheck(reading.schema, batch, checked[batch.source]).block()
            checked[batch.source] += len(batch)
    return Rehearsed(
        format=format_name,
        sources=[source.name for source in request.sources],
        schema=reading.schema,
        episodes=tally.episodes,
        steps=tally.steps,
        notes=request.notes,
    )


def suggest_spec(config: FilesConfig, *, cache_dir: Path) -> str:
    """Draft a spec for a log or a file of arrays, as YAML."""
    from ..formats.readers import arrays, log

    with (
        _opened(config, None, cache_dir, Path()) as (format_name, request),
        errors_at(request.sources[0].name),
    ):
        if format_name not in (readers.LOG, *readers.ANY_LAYOUT):
            raise ConfigError(f"{request.sources[0].name} is in the format {format_name} and needs no spec.")
        return (log if format_name == readers.LOG else arrays).draft_spec(request)


@contextmanager
def _opened(
    config: FilesConfig, head: Dataset | None, cache_dir: Path, root: Path
) -> Iterator[tuple[str, Request]]:
    env, notes = _described_env(config), Notes()
    given: list[Source] = []
    for path in config.paths:
        if downloads.is_remote(path):
            given.append(downloads.download(path, cache_dir / "downloads"))
        else:
            given += sources.expand(path, root)
    spec = LogSpec.load(root / config.spec) if config.spec else LogSpec()
    formats = readers.candidates(config.format, bool(config.spec))
    with TemporaryDirectory(prefix="replaylake-") as scratch:
        format_name, found = sources.find(given, formats, Path(scratch), notes, bool(config.spec))
        if spec.needs_table and format_name in readers.ANY_LAYOUT:
            format_name = readers.LOG
        elif spec.has_table_keys and format_name != readers.LOG:
            raise ConfigError(f"{config.spec} has keys for tables, which {format_name} files are not.")
        limit = env.env.time_limit if env and env.env else config.time_limit
        yield (
            format_name,
            Request(sources=found, head=head, spec=spec, env=env, time_limit=limit, notes=notes),
        )


def _described_env(config: FilesConfig) -> Schema | None:
    if config.env is None:
        return None
    from ..envs import describe_env

    return describe_env(config.env, config.env_args, config.time_limit)


@dataclass
class _Tally:
    episodes: int = 0
    steps: int = 0

    def counting(self, batches: Iterable[EpisodeBatch]) -> Iterator[EpisodeBatch]:
        for batch in batches:
            self.episodes += len(batch)
            self.steps += int(batch.lengths.sum())
            progress("Reading steps", self.steps)
            yield batch


class Import(Stage[DatasetResult]):
    """Reads a pipeline task's files into a lake of its own, and publishes that as a snapshot."""

    kind = "import"
    result_type = DatasetResult
    skippable = False  # the files may have changed; if not, the snapshot's bytes repeat
    config: ImportConfig

    def __init__(self, project: Project, name: str, files: FilesConfig, snapshot: Path) -> None:
        self.project, self.name, self.snapshot = project, name, snapshot
        self.config = ImportConfig(into=name, **dict(files))

    def output(self, key: str) -> Path:
        return self.snapshot

    def jobs(self, pending: Path, draft: Path) -> list[Job]:
        return [partial(self._import, pending / "lake", draft)]

    def finish(self, done: list[DatasetResult], draft: Path, run: "Run") -> DatasetResult:
        return done[0].logged(run)

    def _import(self, scratch: Path, draft: Path) -> DatasetResult:
        remove(scratch)
        imported = import_files(Lake(scratch), self.config, cache_dir=self.project.cache)
        counts = (f"{number:,} {what}." for what, number in imported.notes.counts.items())
        for line in (*counts, *imported.notes.remarks):
            note(f"{self.name}: {line}")
        dataset = imported.dataset
        dataset.snapshot(draft)
        return DatasetResult.of(dataset)
