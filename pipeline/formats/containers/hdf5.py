"""Reading HDF5 without following it into other files, and the little writing that formats share.

This uses h5py's low-level calls: the high-level ones cost several times more for each of the many small
arrays in a file of short episodes.
"""

import io
import math
import mmap
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s, h5t

from ..base import Source
from ..errors import ExpansionLimit, MalformedError, check_size

_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_HEADER = struct.Struct("<8xQ")  # the collection's size
_HEAP_OBJECT = struct.Struct("<H6xQ")  # index and size; index 0 is free space, whose size includes this
_BYTES_OF_ANY_LENGTH = h5t.vlen_create(h5t.STD_U8LE)


@contextmanager
def open_file(path: Path) -> Iterator["Hdf5Group"]:
    with h5py.File(path, "r", locking="best-effort") as file:
        yield Hdf5Group(h5g.open(file.id, b"/"), "", _FileChecks(path))


def has(source: Source, *names: str) -> bool:
    """Say whether this is an HDF5 file with all of `names` at its root."""
    if not (source.path.is_file() and h5py.is_hdf5(source.path)):
        return False
    with open_file(source.path) as root:
        return all(name in root for name in names)


class _FileChecks:
    """The checks that all members of one open file share."""

    def __init__(self, path: Path) -> None:
        self.limit = ExpansionLimit(path.stat().st_size)
        self._check_heaps = cache(partial(_check_heaps, path))

    def before_reading(self, stored: h5d.DatasetID | h5a.AttrID) -> None:
        if not stored.dtype.hasobject:
            return
        kind = stored.get_type()
        # The library crashes on a damaged type of variable length, which only its encoding gives away.
        if kind.get_class() != h5t.STRING and kind.encode()[3:] != _BYTES_OF_ANY_LENGTH.encode()[3:]:
            raise MalformedError("it holds values of varying length that are neither text nor bytes.")
        self._check_heaps()  # it passes over the whole file, so it waits until it is needed


class Hdf5Group(Mapping[str, Any]):
    """A group maps names to `Hdf5Group` or `Hdf5Array`, and checks each link before it follows it."""

    def __init__(self, identifier: h5g.GroupID, name: str, checks: _FileChecks) -> None:
        self._id, self._name, self._checks = identifier, name, checks
        names: list[bytes] = []
        identifier.links.iterate(names.append)  # iterating the group itself takes quadratic time
        self._names = dict.fromkeys(name.decode() for name in names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        path = f"{self._name}/{name}"
        # A soft link is refused too, as its target may lie behind an external one.
        if self._id.links.get_info(name.encode()).type != h5l.TYPE_HARD:
            raise MalformedError(f"{path} is an external or symbolic link, and links are never followed.")
        member = h5o.open(self._id, name.encode())
        if isinstance(member, h5g.GroupID):
            return Hdf5Group(member, path, self._checks)
        return Hdf5Array(member, path, self._checks)

    def attribute(self, name: str) -> Any:
        """Return an attribute as a plain Python value, or None if it is absent."""
        if not h5a.exists(self._id, name.encode()):
            return None
        self._checks.before_reading(h5a.open(self._id, name.encode()))
        return _plain(h5py.Group(self._id).attrs[name])

    def numbered(self, prefix: str) -> list[int]:
        """Return the numbers of the members named `prefix` and a number, in rising order."""
        matches = (re.fullmatch(rf"{prefix}(0|[1-9]\d*)", name, re.ASCII) for name in self)
        return sorted(int(match[1]) for match in matches if match)


class Hdf5Array:
    """An array stays on disk until rows are sliced from it. Text reads as NumPy strings."""

    def __init__(self, identifier: h5d.DatasetID, name: str, checks: _FileChecks) -> None:
        layout = identifier.get_create_plist()
        if layout.get_layout() == h5d.VIRTUAL or layout.get_external_count():
            raise MalformedError(
                f"{name} is virtual or stored in another file, and other files are never read."
            )
        self._id, self._name, self._stored, self._checks = identifier, name, identifier.dtype, checks
        self._is_text = self._stored.kind in "OS" and h5py.check_string_dtype(self._stored) is not None
        self.shape: tuple[int, ...] = identifier.shape or ()
        self.dtype = np.dtype("U1") if self._is_text else self._stored.newbyteorder("=")
        checks.limit.spend(math.prod(self.shape) * self._stored.itemsize)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        check_size(self._name, (stop - start, *self.shape[1:]), self._stored.itemsize)
        self._checks.before_reading(self._id)
        if self._is_text:
            return h5py.Dataset(self._id).asstr(errors="replace")[rows].astype(str)
        if self.dtype.kind not in "biuf":
            return h5py.Dataset(self._id)[rows]
        if stop - start < self.shape[0]:
            return h5py.Dataset(self._id)[rows].astype(self.dtype, copy=False)
        values = np.empty(self.shape, self.dtype)
        self._id.read(h5s.ALL, h5s.ALL, values)
        return values

    def item(self) -> Any:
        if self.shape:
            raise MalformedError(f"{self._name} must be a single value.")
        self._checks.before_reading(self._id)
        return _plain(h5py.Dataset(self._id)[()])


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class _PatientFile(io.FileIO):
    """This keeps a failed write from the library, which crashes on one while it closes the file."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        with self._remembering():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._remembering():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def create_file(path: Path, **options: Any) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Open a new file. Call the function that comes with it now and then: it raises if a write failed."""
    with _PatientFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", **options) as file:
                yield file, raw.check
        finally:
            raw.check()


def storable(values: np.ndarray) -> np.ndarray:
    """Convert an array so that h5py can write it: text as UTF-8, and masked values as zero or empty."""
    if values.dtype.kind in "biuf":
        return np.ma.filled(values, 0)
    return np.ma.filled(values, "").astype(h5py.string_dtype())


def _check_heaps(path: Path) -> None:
    """Refuse a damaged heap of text, on which the library would loop for ever, deaf to Ctrl-C.

    A "global heap collection" has a signature and a size, then objects that each give their own size. The
    library steps from object to object without checking that it advances.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_HEAP_SIGNATURE)
        while 0 <= start <= len(content) - _HEAP_HEADER.size:
            end = start + _HEAP_HEADER.unpack_from(content, start)[0]
            # Pixels can spell the signature by chance, but hardly a size that fits the file as well.
            if end <= len(content):
                _check_objects(content, start + _HEAP_HEADER.size, end)
            start = content.find(_HEAP_SIGNATURE, start + 1)


def _check_objects(content: mmap.mmap, position: int, end: int) -> None:
    while position + _HEAP_OBJECT.size <= end:
        index, size = _HEAP_OBJECT.unpack_from(content, position)
        step = _HEAP_OBJECT.size + (size + 7) // 8 * 8 if index else size
        if not _HEAP_OBJECT.size <= step <= end - position:
            raise MalformedError("the part of it that holds text is damaged.")
        position += step
