"""Writing local files and folders so that a crash leaves the old one or the new one, never half."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`. The file or folder made there replaces `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.{end}") for end in ("tmp", "old"))
    try:
        yield draft
        for path in (*draft.rglob("*"), draft):
            sync(path)
        if draft.is_dir() and target.exists():
            target.rename(old)  # a rename cannot replace a folder that has files
        draft.replace(target)
        sync(target.parent)
    finally:
        remove(draft)
        if target.exists():
            remove(old)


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
