"""Unfinished work: a folder per stage key, and a lock that says whether a process is at it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.errors import ReplaylakeError
from ..project import Project


def pending_folder(project: Project) -> Path:
    return project.state / "pending"


@contextmanager
def working_on(project: Project, key: str, what: str) -> Iterator[None]:
    lock = FileLock(pending_folder(project) / f"{key}.lock")
    with _door(project):
        if not _take(lock):
            raise ReplaylakeError(f"Another process is running `{what}` with the same inputs.")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def no_new_work(project: Project) -> Iterator[set[str]]:
    """No stage begins while this is held. Yields the keys of those that are running."""
    with _door(project):
        running = set()
        for path in pending_folder(project).glob("*.lock"):
            if _take(lock := FileLock(path)):
                lock.release()
                path.unlink(missing_ok=True)
            else:
                running.add(path.stem)
        yield running


def _door(project: Project) -> FileLock:
    pending_folder(project).mkdir(parents=True, exist_ok=True)
    return FileLock(project.state / "pending.lock")


def _take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
