"""A lake under an S3 prefix. A conditional put takes the place of the local hard link."""

import errno
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any

import fsspec

from ...core.errors import ConfigError, ReplaylakeError
from .store import Bytes, ObjectStore, StoredFile, temporary_key

_PAUSES = (0.1, 0.4, 1.6, 6.4)  # seconds at most, before each further attempt to create a file


class S3Store(ObjectStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.root, self._is_checked = url.rstrip("/"), False
        try:
            # Other writers change the bucket, so a remembered listing would hide their commits.
            self._s3 = fsspec.filesystem("s3", **{**options, "use_listings_cache": False})
        except ImportError:
            raise ConfigError(f"The lake {url} needs s3fs: pip install 'replaylake[s3]'.") from None

    def open(self, key: str) -> IO[bytes]:
        with self._explaining():
            return self._s3.open(self.url(key), "rb", cache_type="none")

    def read(self, key: str) -> bytes:
        with self._explaining():
            return self._s3.cat_file(self.url(key))

    def exists(self, key: str) -> bool:
        with self._explaining(), suppress(FileNotFoundError):
            return self._s3.info(self.url(key))["type"] == "file"
        return False

    def names(self, folder: str) -> list[str]:
        return sorted(_base_name(entry) for entry in self._entries(folder))

    def files(self, folder: str) -> list[StoredFile]:
        return [
            StoredFile(f"{folder}/{_base_name(entry)}", entry["size"], entry["LastModified"].timestamp())
            for entry in self._entries(folder)
            if entry["type"] == "file"
        ]

    def write(self, key: str, data: Bytes) -> None:
        with self._explaining(absent_is_a_fault=True):
            self._s3.pipe_file(self.url(key), bytes(data))

    def create(self, key: str, data: Bytes) -> bool:
        from botocore.exceptions import BotoCoreError

        pauses = list(_PAUSES)
        with self._explaining(absent_is_a_fault=True):
            while True:
                try:
                    self._s3.pipe_file(self.url(key), bytes(data), mode="create")
                    return True
                except (OSError, BotoCoreError) as error:
                    if getattr(error, "errno", None) == errno.ENOSYS:
                        raise self._unsafe("refuses") from error
                    # Servers word a lost race differently, and answer 409 while the winner is in flight.
                    # If the file is ours, the put went through and only its answer was lost.
                    with suppress(OSError, BotoCoreError):
                        return self._s3.cat_file(self.url(key)) == data
                    if not pauses or isinstance(error, PermissionError | FileNotFoundError):
                        raise
                    time.sleep(pauses.pop(0) * random.SystemRandom().uniform(0.5, 1))

    def check_writable(self) -> None:
        if not self._is_checked:
            key = temporary_key()
            self.create(key, b"first")
            overwritten = self.create(key, b"second")
            with suppress(ReplaylakeError):  # a writer may lack the right to delete
                self.delete(key)
            if overwritten:
                raise self._unsafe("ignores")
            self._is_checked = True

    def stage(self, data: Bytes) -> str:
        key = temporary_key()
        self.write(key, data)
        return key

    def move(self, source: str, target: str) -> None:
        with self._explaining(absent_is_a_fault=True):
            self._s3.cp_file(self.url(source), self.url(target))
        self.delete(source)

    def delete(self, key: str) -> None:
        with self._explaining(), suppress(FileNotFoundError):
            self._s3.rm_file(self.url(key))

    def lock(self, *, exclusive: bool = False) -> AbstractContextManager[None]:
        return nullcontext()

    def _unsafe(self, verb: str) -> ReplaylakeError:
        return ReplaylakeError(
            f"Cannot write to the lake at {self.root}: its server {verb} conditional writes (If-None-Match), "
            "without which two writers could lose each other's commits. Upgrade the server, or use a folder."
        )

    def _entries(self, folder: str) -> list[dict[str, Any]]:
        with self._explaining(), suppress(FileNotFoundError):
            return self._s3.ls(self.url(folder), detail=True)
        return []

    @contextmanager
    def _explaining(self, *, absent_is_a_fault: bool = False) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError

        try:
            yield
        except (OSError, BotoCoreError) as error:
            if isinstance(error, FileNotFoundError) and not absent_is_a_fault:
                raise
            raise ReplaylakeError(f"Cannot use the lake at {self.root}: {str(error).rstrip('.')}.") from error


def _base_name(entry: Mapping[str, Any]) -> str:
    return entry["name"].rstrip("/").rpartition("/")[2]
