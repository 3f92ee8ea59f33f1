"""Upkeep: check the lake, compact it, collect its garbage, and hold caches to a byte budget."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from ..core.errors import DataError
from ..core.events import note
from ..core.files import remove
from ..project import Project
from ..runner.run import no_new_work, pending_folder
from ..stages.unattended_config import MaintenanceConfig

Step = Callable[[], None]


@dataclass(frozen=True)
class _Entry:
    """What is dropped whole or not at all: one cached thing, or one stage's unfinished work."""

    path: Path
    bytes: int
    used: float


@dataclass
class Maintenance:
    project: Project
    config: MaintenanceConfig
    dry_run: bool = False
    done: dict[str, Any] = field(default_factory=dict)

    def perform(self, run: Callable[[Step, str], None] = lambda step, name: step()) -> dict[str, Any]:
        """`run` carries out each step, given with its name. A damaged lake is left exactly as it is."""
        run(self.trim, "trim")  # first, since the others may need room
        run(self.verify, "verify")
        if not self.done["problems"]:
            run(self.compact, "compact")
            run(self.collect_garbage, "gc")
        return self.done | {"ok": not self.done["problems"], "dry_run": self.dry_run}

    def raise_for_damage(self) -> None:
        if problems := self.done["problems"]:
            first = problems[0]
            raise DataError(
                f"{len(problems):,} files of the lake are lost. {first['file']} is {first['problem']}."
            )

    def verify(self) -> None:
        self.done |= asdict(self.project.lake.verify())

    def compact(self) -> None:
        lake = self.project.lake
        names = [] if self.dry_run else lake.names()
        self.done["episodes_moved"] = sum(lake.compact(name).episodes_moved for name in names)

    def collect_garbage(self) -> None:
        found = self.project.lake.gc(grace=timedelta(seconds=self.config.grace), dry_run=self.dry_run)
        self.done |= {"gc_files": len(found.files), "gc_bytes": found.bytes, "gc_versions": found.versions}

    def trim(self) -> None:
        """Least recently used first. A running stage keeps its own work, and any cache: it may be reading."""
        with no_new_work(self.project) as running:
            entries = sorted(map(_measured, self._paths()), key=lambda entry: entry.used)
            held, dropped = sum(entry.bytes for entry in entries), list[_Entry]()
            for entry in entries:
                is_work = entry.path.parent == pending_folder(self.project)
                if held > self.config.budget and not (entry.path.name in running if is_work else running):
                    held -= entry.bytes
                    dropped.append(entry)
                    self._drop(entry.path)
        if held > self.config.budget:
            note("The caches stay over their budget for now, because a stage is running.")
        self.done |= {
            "dropped": [entry.path.relative_to(self.project.state).as_posix() for entry in dropped],
            "dropped_bytes": sum(entry.bytes for entry in dropped),
            "cache_bytes": held,
            "budget": int(self.config.budget),
        }

    def _paths(self) -> Iterator[Path]:
        yield from (path for path in pending_folder(self.project).iterdir() if path.is_dir())
        for kind in self.project.cache.glob("*"):
            if not kind.is_symlink():  # what a user linked in is not ours to delete
                yield from kind.iterdir() if kind.is_dir() else [kind]
        yield from self.project.results.evictable()

    def _drop(self, path: Path) -> None:
        """It is renamed first, so that a kill leaves no half of it under a name that is trusted."""
        if not self.dry_run:
            remove(path.rename(path.with_name(f".{uuid.uuid4().hex}.old")))


def _measured(path: Path) -> _Entry:
    size, used = 0, 0.0
    for file in [path, *([] if path.is_symlink() else path.rglob("*"))]:
        try:
            state = file.lstat()
        except FileNotFoundError:  # a running stage has replaced it
            continue
        if not file.is_dir():
            size, used = size + state.st_size, max(used, state.st_mtime, state.st_atime)
    return _Entry(path, size, used)
