"""Writing local files and folders so that a crash leaves the old one or the new one, never half."""

import errno
import hashlib
import os
import platform
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from .errors import ReplaylakeError, StorageError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DRAFT = re.compile(r"\.(?P<target>.+)\.(?P<process>[0-9a-f]{8}-\d{1,9})\.[0-9a-f]{8}\.(tmp|old)")


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a StorageError that names `place`."""
    try:
        yield
    except ReplaylakeError:
        raise
    except Exception as error:
        # Libraries written in Rust or C++ give the system's reason as text, in errors of their own.
        for code in (*NO_ROOM, errno.EROFS, errno.EACCES):
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                file = str(getattr(error, "filename", None) or place)
                if code != errno.EACCES or place.name in file or place.is_relative_to(file):  # not an input
                    parts = (
                        _DRAFT.sub(r"\g<target>", part) for part in place.parts
                    )  # a draft is gone by now
                    raise StorageError.of(f"write {Path(*parts)}", code) from error
        raise


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`. The file or folder made there replaces `target` on success."""
    stem = f".{target.name}.{process_id()}.{uuid.uuid4().hex[:8]}"
    draft, old = target.with_name(f"{stem}.tmp"), target.with_name(f"{stem}.old")
    with writing_to(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_dead_drafts(target.parent)
        try:
            yield draft
            for path in (*draft.rglob("*"), draft):
                sync(path)
            if draft.is_dir() and target.exists():
                target.rename(old)  # a rename cannot replace a folder that has files
            draft.replace(target)
            sync(target.parent)
        finally:
            _clear_up(draft, target)


def remove_dead_drafts(folder: Path) -> None:
    """Clear up after the processes that were killed while they published into `folder`."""
    for name in os.listdir(folder):  # noqa: PTH208 (far quicker than iterdir)
        if name[0] == "." and (found := _DRAFT.fullmatch(name)) and has_ended(found["process"]):
            _clear_up((folder / name).with_suffix(".tmp"), folder / found["target"])


def _clear_up(draft: Path, target: Path) -> None:
    old = draft.with_suffix(".old")
    with suppress(OSError):  # what stays is tried again by the next to publish here
        if old.exists() and draft.exists() and not target.exists():  # it stopped between the two renames
            old.rename(target)
        remove(old)
        remove(draft)


def process_id() -> str:
    """Return a name for this process, by which others can ask whether it `has_ended`."""
    return f"{_machine()}-{os.getpid()}"


def has_ended(process: str) -> bool:
    """Return True only if that is certain, which it never is for a process of another machine."""
    machine, _, pid = process.partition("-")
    if machine == _machine() and os.name != "nt":  # on Windows, signal 0 is no question
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


@cache
def _machine() -> str:
    """Containers may share a host's name, and still number their processes apart."""
    pids = Path("/proc/self/ns/pid")
    return hashlib.sha256(f"{platform.node()}{pids.exists() and pids.readlink()}".encode()).hexdigest()[:8]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def folder_digest(folder: Path) -> str:
    """Hash the names and bytes of all files in a folder."""
    return files_digest((path for path in folder.rglob("*") if path.is_file()), folder)


def files_digest(files: Iterable[Path], root: Path) -> str:
    """Hash the bytes of `files`, and their names as seen from `root`."""
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(path.relative_to(root).as_posix().encode())
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
