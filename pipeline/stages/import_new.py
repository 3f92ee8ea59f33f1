"""Bringing what is new into the project's lake. A bad file fails one run, and holds up no other file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import NightlyConfig
from ..core.errors import ConfigError, DataError
from ..core.events import note, progress_of
from ..core.settings import Settings
from ..lake.storage.records import UnreadableFile
from ..project import Project
from ..runner.run import run_stage, run_stages, worker_count
from ..runner.stage import Stage
from .collect import Collect, DatasetResult
from .import_ import FilesConfig, ImportConfig, import_files, rehearse_import
from .nightly.arrivals import Ledger, Seen, present_files

if TYPE_CHECKING:
    from ..tracking.runs import Run


class BadFiles(DataError):
    pass


class Taken(Settings):
    files: int


@dataclass(kw_only=True)
class ImportNew(Stage[Taken]):
    kind = "import"
    result_type = Taken

    project: Project
    name: str
    config: ImportConfig  # its paths are the files that are due
    ledger: Ledger
    present: dict[str, Seen]

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Taken:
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
        return Taken(files=len(files) - len(bad))

    def _import(self, files: tuple[str, ...]) -> str | None:
        """What is wrong with the files, if anything. The lake is then unchanged."""
        project, config = self.project, self.config.model_copy(update={"paths": files})
        try:
            imported = import_files(
                project.lake,
                config,
                cache_dir=project.cache,
                root=project.root,
                on_progress=progress_of(self.name),
            )
        except UnreadableFile:
            raise  # the lake's fault
        except (DataError, ConfigError) as error:
            return str(error)
        counts = (f"{number:,} {what}." for what, number in imported.notes.counts.items())
        for line in (f"{imported.added:,} episodes added.", *counts, *imported.notes.remarks):
            note(f"{self.name}: {line}")
        return None


def import_new(project: Project, config: NightlyConfig) -> None:
    """Raises for bad files once every dataset has had its turn."""
    faults = []
    for name, files in config.imports.items():
        try:
            _import_new(project, name, files, config.nightly.settle)
        except BadFiles as error:
            faults.append(str(error))
    if faults:
        raise DataError(" ".join(faults))


def collect_new(project: Project, config: NightlyConfig, night: int, workers: int | None) -> None:
    """A dataset keeps the episodes that it has, so an entry that has not changed adds none."""
    if not config.collect:
        return
    shift, count = night * config.nightly.fresh_episodes, worker_count(workers)
    each = count if len(config.collect) == 1 else 1
    stages = [
        Collect(project, name, entry.model_copy(update={"seed": entry.seed + shift}), each)
        for name, entry in config.collect.items()
    ]
    run_stages(project, stages, count)


def _import_new(project: Project, name: str, files: FilesConfig, settle: float) -> None:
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
