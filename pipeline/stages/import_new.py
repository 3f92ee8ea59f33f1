"""Bringing what is new into the project's lake. A bad file fails one run, and holds up no other file."""

import glob
import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ValidationError

from ..core.errors import ConfigError, DataError
from ..core.events import note
from ..core.files import folder_digest, publishing
from ..core.settings import Settings, read_yaml
from ..formats import downloads, readers, sources
from ..formats.base import Source
from ..formats.config import FilesConfig, ImportConfig
from ..formats.containers import archives
from ..lake.storage.records import UnreadableFile
from ..project import Project
from ..runner.run import run_stage
from ..runner.stage import Stage
from . import DatasetResult
from .import_ import import_files, rehearse_import

if TYPE_CHECKING:
    from ..tracking.runs import Run


# In a folder, a file with such a name counts as data even if it is too damaged to be recognised.
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".h5", ".hdf5", ".npz")

Stamp = tuple[int, int]  # bytes, and the time of the last change in nanoseconds


class FileState(Settings):
    stamp: Stamp
    digest: str
    fault: str | None = None  # why it could not be imported


class Ledger(Settings):
    """The files that went into a dataset. It only saves work: importing a file again adds nothing."""

    format: Literal[1] = 1
    reading: str  # a hash of how they were read
    version: str | None = None  # of the dataset, after the last import
    files: dict[str, FileState] = {}

    @classmethod
    def load(cls, project: Project, name: str, config: FilesConfig) -> Self:
        """If the spec has changed, or the lake is not the one that was filled, all files count as new."""
        reading, lake = _reading(project, config), project.lake
        with suppress(FileNotFoundError, ValidationError):
            ledger = cls.model_validate_json(_path(project, name).read_bytes())
            versions = {commit.version.id for commit in lake.log(name)} if name in lake else {None}
            if ledger.reading == reading and ledger.version in versions:
                return ledger
            return cls(
                reading=reading, files={file: seen for file, seen in ledger.files.items() if seen.fault}
            )
        return cls(reading=reading)

    def save(self, project: Project, name: str, files: dict[str, FileState]) -> None:
        lake = project.lake
        version = lake.open(name).version if name in lake else None
        ledger = self.model_copy(update={"version": version, "files": self.files | files})
        with publishing(_path(project, name)) as draft:
            draft.write_text(ledger.model_dump_json(), "utf-8")

    def is_new(self, file: str, seen: FileState) -> bool:
        return file not in self.files or self.files[file].digest != seen.digest


class BadFiles(DataError):
    """Some files could not be imported, and all others were."""


class ImportedFiles(Settings):
    files: int


@dataclass(kw_only=True)
class ImportNew(Stage[ImportedFiles]):
    kind = "import"
    result_type = ImportedFiles

    project: Project
    name: str
    config: ImportConfig  # its paths are the files that are due
    ledger: Ledger
    present: dict[str, FileState]

    def finish(self, done: list[Any], draft: Path, run: "Run") -> ImportedFiles:
        files, faults = self.config.paths, dict[str, str | None]()
        if fault := self._import(files):
            faults = {file: self._import((file,)) if len(files) > 1 else fault for file in files}
        tried = {file: self.present[file].model_copy(update={"fault": faults.get(file)}) for file in files}
        self.ledger.save(self.project, self.name, self.present | tried)
        if self.name in self.project.lake:
            DatasetResult.of(self.project.lake.open(self.name)).logged(run)
        bad = {file: seen.fault for file, seen in tried.items() if seen.fault}
        if new := [file for file in bad if self.ledger.is_new(file, tried[file])]:
            more = f" and {len(new) - 1} more" if new[1:] else ""
            raise BadFiles(
                f"Cannot import {new[0]}{more} into {self.name!r}: {bad[new[0]]} "
                "The other files were imported. Later runs leave a bad file out until it is mended."
            )
        return ImportedFiles(files=len(files) - len(bad))

    def _import(self, files: tuple[str, ...]) -> str | None:
        """What is wrong with the files, if anything. The lake is then unchanged."""
        project, config = self.project, self.config.model_copy(update={"paths": files})
        try:
            imported = import_files(
                project.lake,
                config,
                cache_dir=project.cache,
                root=project.root,
            )
        except UnreadableFile:
            raise  # the lake's fault
        except (DataError, ConfigError) as error:
            return str(error)
        counts = (f"{number:,} {what}." for what, number in imported.notes.counts.items())
        for line in (f"{imported.added:,} episodes added.", *counts, *imported.notes.remarks):
            note(f"{self.name}: {line}")
        return None


def import_new(project: Project, name: str, files: FilesConfig, settle: float) -> None:
    """Import the files that are new or changed. `BadFiles` is raised once the others are in."""
    ledger = Ledger.load(project, name, files)
    present = present_files(project, files, ledger, settle)
    due = tuple(
        file
        for file, seen in present.items()
        if ledger.is_new(file, seen) or (seen.fault and _reads_now(project, files, file))
    )
    if due:
        config = ImportConfig(into=name, **dict(files) | {"paths": due})
        run_stage(
            project, ImportNew(project=project, name=name, config=config, ledger=ledger, present=present)
        )
    elif any(seen != ledger.files[file] for file, seen in present.items()):
        ledger.save(project, name, present)  # touched, with the same content


def _reads_now(project: Project, files: FilesConfig, file: str) -> bool:
    """The cause may have lain outside the file: in its permissions, say, or in the spec."""
    try:
        rehearse_import(files.model_copy(update={"paths": (file,)}), None, cache_dir=project.cache)
    except (DataError, ConfigError) as error:
        note(f"{file} is still left out: {error}")
        return False
    return True


def present_files(
    project: Project, config: FilesConfig, ledger: Ledger, settle: float
) -> dict[str, FileState]:
    """By name, in the order of import. One that is empty or still being written is left for a later run."""
    found: dict[str, FileState] = {}
    changed: list[tuple[Source, Stamp]] = []
    for pattern in config.paths:
        if downloads.is_remote(pattern):
            found[pattern] = ledger.files.get(pattern, FileState(stamp=(0, 0), digest=""))
            continue
        for source in (
            file for match in _matches(project, pattern) for file in _files(project, match, config, ledger)
        ):
            stamp, known = _stamp(source.path), ledger.files.get(source.name)
            found[source.name] = known or FileState(stamp=stamp, digest="")
            if known is None or known.stamp != stamp:
                changed.append((source, stamp))
    newest = max((stamp[1] for _, stamp in changed), default=0) / 1e9
    time.sleep(min(settle, max(0, newest + settle - time.time())))
    for source, stamp in dict(changed).items():
        if stamp[0] == 0 or _stamp(source.path) != stamp:
            note(f"{source.name} is empty or still being written, so it waits for the next run.")
            found.pop(source.name, None)
            continue
        digest = folder_digest(source.path) if source.is_folder else source.digest
        fault = found[source.name].fault if found[source.name].digest == digest else None
        found[source.name] = FileState(stamp=stamp, digest=digest, fault=fault)
    return found


def _matches(project: Project, pattern: str) -> list[Source]:
    """A glob may match nothing yet. A folder that is not there is a mistake, or a share that is down."""
    try:
        return sources.expand(pattern, project.root)
    except ConfigError:
        fixed = Path(*takewhile(lambda part: glob.escape(part) == part, Path(pattern).expanduser().parts))
        if not (project.root / fixed).is_dir():
            raise
        note(f"No file matches {pattern!r}.")
        return []


def _files(project: Project, source: Source, config: FilesConfig, ledger: Ledger) -> Iterator[Source]:
    """A folder's files, unless the folder is itself one dataset."""
    if not source.is_folder or source.name in ledger.files or _is_data(source, config):
        yield source
        return
    pattern = f"{glob.escape(source.name)}/*"
    for member in sources.expand(pattern, project.root) if any(source.path.glob("[!.]*")) else ():
        if member.file_name.startswith(("__MACOSX", "~$")):
            continue
        if member.is_folder or member.name in ledger.files or _is_data(member, config):
            yield from _files(project, member, config, ledger)


def _is_data(source: Source, config: FilesConfig) -> bool:
    formats = readers.candidates(config.format, bool(config.spec))
    try:
        if not source.is_folder and (archives.is_archive(source) or _has_data_suffix(source, config)):
            return True
        return readers.detect(source, formats) is not None
    except DataError:
        return True  # the import will say what is wrong with it


def _has_data_suffix(source: Source, config: FilesConfig) -> bool:
    suffix = source.path.suffix.lower()
    return suffix in _DATA_SUFFIXES and config.format in (None, readers.LOG, suffix[1:])


def _stamp(path: Path) -> Stamp:
    try:
        states = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    except FileNotFoundError:  # renamed by whatever is copying it
        states = []
    return sum(state.st_size for state in states), max((state.st_mtime_ns for state in states), default=0)


def _reading(project: Project, config: FilesConfig) -> str:
    digest = hashlib.sha256(config.model_dump_json(exclude={"paths", "spec"}).encode())
    if config.spec:
        digest.update(repr(read_yaml(project.root / config.spec)).encode())  # a comment changes nothing
    return digest.hexdigest()


def _path(project: Project, name: str) -> Path:
    return project.state / "imported" / f"{name}.json"
