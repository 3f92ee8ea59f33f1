"""Upkeep: check the lake, compact it, collect its garbage, and hold caches to a byte budget."""

import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ..config import MaintenanceSection
from ..core.events import note
from ..core.files import remove
from ..project import Project
from ..runner.run import no_new_work, pending_folder
from . import StepRunner, run_directly


@dataclass(frozen=True)
class _Entry:
    """What is dropped whole or not at all: one cached thing, or one stage's unfinished work."""

    path: Path
    bytes: int
    used: float


def maintain(
    project: Project, config: MaintenanceSection, dry_run: bool = False, step: StepRunner = run_directly
) -> dict[str, Any]:
    """Trim the caches, then verify, compact and gc the lake. A damaged lake is left exactly as it is."""
    lake = project.lake
    done = step("trim", _trim, project, int(config.budget), dry_run)  # first, since the others may need room
    done |= asdict(step("verify", lake.verify))
    if not done["problems"]:
        compacted = (
            step(f"compact {name}", lake.compact, name) for name in ([] if dry_run else lake.names())
        )
        done["episodes_moved"] = sum(each.episodes_moved for each in compacted)
        found = step("gc", lambda: lake.gc(grace=timedelta(seconds=config.grace), dry_run=dry_run))
        done |= {"gc_files": len(found.files), "gc_bytes": found.bytes, "gc_versions": found.versions}
    return done | {"ok": not done["problems"], "dry_run": dry_run}


def _trim(project: Project, budget: int, dry_run: bool) -> dict[str, Any]:
    """Least recently used first. A running stage keeps its own work, and any cache: it may be reading."""
    with no_new_work(project) as running:
        entries = sorted(map(_measured, _paths(project)), key=lambda entry: entry.used)
        held, dropped = sum(entry.bytes for entry in entries), list[_Entry]()
        for entry in entries:
            is_work = entry.path.parent == pending_folder(project)
            if held > budget and not (entry.path.name in running if is_work else running):
                held -= entry.bytes
                dropped.append(entry)
                if not dry_run:  # renamed first, so that a kill leaves no half under a name that is trusted
                    remove(entry.path.rename(entry.path.with_name(f".{uuid.uuid4().hex}.old")))
    if held > budget:
        note("The caches stay over their budget for now, because a stage is running.")
    return {
        "dropped": [entry.path.relative_to(project.state).as_posix() for entry in dropped],
        "dropped_bytes": sum(entry.bytes for entry in dropped),
        "cache_bytes": held,
        "budget": budget,
    }


def _paths(project: Project) -> Iterator[Path]:
    yield from (path for path in pending_folder(project).iterdir() if path.is_dir())
    for kind in project.cache.glob("*"):
        if not kind.is_symlink():  # what a user linked in is not ours to delete
            yield from kind.iterdir() if kind.is_dir() else [kind]
    yield from project.results.evictable()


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
