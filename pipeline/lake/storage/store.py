"""The few storage operations that a lake needs, and their form on a local disk."""

import errno
import os
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from filelock import FileLock

from ...core.errors import StorageError
from ...core.files import sync

if sys.platform != "win32":
    import fcntl

Bytes = bytes | memoryview

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EMLINK)


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: float  # seconds since the epoch


class ObjectStore(ABC):
    """Holds files by key, a relative path with "/". Reading an absent key raises FileNotFoundError.

    A write is atomic, and durable once it returns.
    """

    root: str

    def url(self, key: str) -> str:
        return f"{self.root}/{key}"

    @abstractmethod
    def open(self, key: str) -> IO[bytes]: ...

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Return the sorted names that lie directly in `folder`, or none if it is absent."""

    @abstractmethod
    def files(self, folder: str) -> list[StoredFile]: ...

    @abstractmethod
    def write(self, key: str, data: Bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: Bytes) -> bool:
        """Write only if `key` is absent. Of many who try at once, exactly one gets True."""

    @abstractmethod
    def stage(self, data: Bytes) -> str:
        """Write under a new key in tmp/, where no reader looks, and return that key."""

    @abstractmethod
    def move(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def lock(self, *, exclusive: bool = False) -> AbstractContextManager[None]:
        """Keep gc (exclusive) apart from writers (shared), where the store can lock at all."""

    def check_writable(self) -> None:  # noqa: B027
        """Raise if `create` could let two writers win."""


def temporary_key() -> str:
    return f"tmp/{uuid.uuid4().hex}"


class LocalStore(ObjectStore):
    def __init__(self, root: Path) -> None:
        self.root = str(root)

    def __reduce__(self) -> tuple[type["LocalStore"], tuple[Path]]:
        return LocalStore, (Path(self.root),)  # as a path, which a job for another machine takes along

    def open(self, key: str) -> IO[bytes]:
        return self._path(key).open("rb")

    def read(self, key: str) -> bytes:
        return self._path(key).read_bytes()

    def exists(self, key: str) -> bool:
        with self._explaining("read"):
            return self._path(key).is_file()

    def names(self, folder: str) -> list[str]:
        path = self._path(folder)
        with self._explaining("read"):
            return sorted(os.listdir(path)) if path.is_dir() else []  # noqa: PTH208 (quicker than iterdir)

    def files(self, folder: str) -> list[StoredFile]:
        found = []
        for key in filter(self.exists, (f"{folder}/{name}" for name in self.names(folder))):
            with suppress(FileNotFoundError):  # deleted meanwhile
                status = self._path(key).stat()
                found.append(StoredFile(key, status.st_size, status.st_mtime))
        return found

    def write(self, key: str, data: Bytes) -> None:
        staged = self.stage(data)
        try:
            self.move(staged, key)
        finally:
            self.delete(staged)

    def create(self, key: str, data: Bytes) -> bool:
        staged = self.stage(data)
        try:
            with self._writing(key) as path:
                created = self._place_if_absent(self._path(staged), path)
                sync(path.parent)
            return created
        finally:
            self.delete(staged)

    def stage(self, data: Bytes) -> str:
        key = temporary_key()
        try:
            with self._writing(key) as path, path.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            with suppress(StorageError):
                self.delete(key)
            raise
        return key

    def move(self, source: str, target: str) -> None:
        with self._writing(target) as path:
            self._path(source).replace(path)
            sync(path.parent)

    def delete(self, key: str) -> None:
        with self._explaining("write to"), suppress(FileNotFoundError, NotADirectoryError):
            self._path(key).unlink()

    @contextmanager
    def lock(self, *, exclusive: bool = False) -> Iterator[None]:
        if sys.platform == "win32":
            yield
            return
        with self._explaining("read"):
            folder = os.open(self.root, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems cannot lock; gc's grace period remains
                fcntl.flock(folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_UN)  # closing is not enough if a forked child has a copy
            os.close(folder)

    def _path(self, key: str) -> Path:
        return Path(self.url(key))

    def _place_if_absent(self, source: Path, target: Path) -> bool:
        try:
            os.link(source, target)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            with FileLock(self._path("create.lock")):  # a rename would replace the winner's file
                if target.exists():
                    return False
                source.rename(target)
        return True

    @contextmanager
    def _writing(self, key: str) -> Iterator[Path]:
        with self._explaining("write to", "What was committed is intact."):
            _make_folder(self._path(key).parent)
            yield self._path(key)

    @contextmanager
    def _explaining(self, verb: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError.of(
                f"{verb} the lake at {self.root}", error.errno or errno.EIO, advice
            ) from error


def _make_folder(path: Path) -> None:
    """A new folder survives a power cut only once its parent is synced."""
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
