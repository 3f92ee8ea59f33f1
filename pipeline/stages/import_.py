"""Importing files into a dataset, as one commit."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError
from ..core.events import OnProgress, silent
from ..core.schema import Schema
from ..core.settings import Settings
from ..formats import downloads, readers, sources
from ..formats.base import Notes, Request, Source
from ..formats.errors import errors_at

if TYPE_CHECKING:
    from ..lake import Dataset, Lake


class FilesConfig(Settings):
    """What to read, and how."""

    paths: tuple[str, ...] = Field(min_length=1)  # files, folders, globs, d4rl:NAME or minari:ID
    format: str | None = None
    spec: Path | None = None
    env: str | None = None
    env_args: dict[str, JsonValue] = {}
    time_limit: PositiveInt | None = None
    normalised_actions: bool = False

    @field_validator("paths", mode="before")
    @classmethod
    def _one_or_many(cls, paths: object) -> object:
        listed = [paths] if isinstance(paths, str | Path) else paths
        return [str(path) for path in listed] if isinstance(listed, list | tuple) else listed

    @model_validator(mode="after")
    def _check(self) -> Self:
        formats = readers.candidates(self.format)
        if self.spec and readers.LOG not in formats:
            raise ValueError(f"a spec describes a log, so it does not go with the format {self.format}")
        if self.env_args and not self.env:
            raise ValueError("env_args needs an env")
        return self


class ImportConfig(FilesConfig):
    into: str


@dataclass(frozen=True, kw_only=True)
class Imported:
    dataset: "Dataset"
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
    lake: "Lake",
    config: ImportConfig,
    *,
    cache_dir: Path,
    root: Path = Path(),
    on_progress: OnProgress = silent,
) -> Imported:
    """Relative paths start at `root`. On any error the lake is unchanged."""
    head = lake.open(config.into) if config.into in lake else None
    with _opened(config, head, cache_dir, root, on_progress) as (format_name, request):
        reading = readers.read(format_name, request, config.normalised_actions)
        tally, names = _Tally(on_progress), [source.name for source in request.sources]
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


def rehearse_import(
    config: FilesConfig, head: "Dataset | None", *, cache_dir: Path, on_progress: OnProgress = silent
) -> Rehearsed:
    """Read and check everything as an import into `head` would, and store nothing."""
    from ..lake.versions.validation import BatchCheck, check_schema

    with _opened(config, head, cache_dir, Path(), on_progress) as (format_name, request):
        reading, tally = readers.read(format_name, request, config.normalised_actions), _Tally(on_progress)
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
    """A draft of a spec for logs, as YAML."""
    from ..formats.logs import draft

    with _opened(config, None, cache_dir, Path(), silent) as (format_name, request):
        if format_name != readers.LOG:
            raise ConfigError(f"{request.sources[0].name} is in the format {format_name} and needs no spec.")
        with errors_at(request.sources[0].name):
            return draft.suggest(request)


@contextmanager
def _opened(
    config: FilesConfig, head: "Dataset | None", cache_dir: Path, root: Path, on_progress: OnProgress
) -> Iterator[tuple[str, Request]]:
    env, notes = _described_env(config), Notes()
    given: list[Source] = []
    for path in config.paths:
        if downloads.is_remote(path):
            given.append(downloads.download(path, cache_dir / "downloads", on_progress))
        else:
            given += sources.expand(path, root)
    formats = [readers.LOG] if config.spec else readers.candidates(config.format)
    with TemporaryDirectory(prefix="replaylake-") as scratch:
        format_name, found = sources.find(given, formats, Path(scratch), notes)
        limit = env.env.time_limit if env and env.env else config.time_limit
        spec = config.spec and root / config.spec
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
    on_progress: OnProgress
    episodes: int = 0
    steps: int = 0

    def counting(self, batches: Iterable[EpisodeBatch]) -> Iterator[EpisodeBatch]:
        for batch in batches:
            self.episodes += len(batch)
            self.steps += int(batch.lengths.sum())
            self.on_progress("Reading steps", self.steps, None)
            yield batch
