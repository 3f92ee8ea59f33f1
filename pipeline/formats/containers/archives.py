"""Unpacking zip, tar, gz, bz2 and xz, within limits and never outside the given folder."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..base import Source
from ..errors import ExpansionLimit, MalformedError

MAX_MEMBERS = 1_000_000
_CHUNK_BYTES = 1 << 20
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}


def zip_names(source: Source) -> set[str]:
    """Return the names in a zip file, or none if this is another kind of file."""
    if source.first_bytes(4) != b"PK\x03\x04":
        return set()
    with zipfile.ZipFile(source.path) as archive:
        return set(archive.namelist())


def is_torch(names: set[str]) -> bool:
    """Say whether these are the names in a zip file of `torch.save`."""
    return {"data.pkl", "version"} <= {name.partition("/")[2] for name in names}


def is_archive(source: Source) -> bool:
    if names := zip_names(source):
        is_workbook, is_npz = "[Content_Types].xml" in names, all(name.endswith(".npy") for name in names)
        return not (is_workbook or is_npz or is_torch(names))
    return _decompressor(source) is not None or _is_tar(source)


def unpack(source: Source, folder: Path, limit: ExpansionLimit) -> Path:
    """Unpack an archive into `folder`. Return the one file that was compressed, or else `folder`."""
    if decompress := _decompressor(source):
        has_suffix = source.path.suffix.lower() in (".gz", ".tgz", ".bz2", ".xz")
        target = folder / (source.path.stem if has_suffix else source.path.name)
        _decompress(source.path, decompress, target, limit)
        return target
    if _is_tar(source):
        _untar(source.path, folder, limit)
    else:
        unzip(source.path, folder, limit)
    return folder


def unzip(path: Path, folder: Path, limit: ExpansionLimit) -> None:
    with zipfile.ZipFile(path) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
        _check_count(len(files))
        limit.spend(sum(member.file_size for member in files))  # zipfile reads no more than is declared
        for member in files:
            if member.flag_bits & 1:
                raise MalformedError("the archive is encrypted. Unpack it first.")
            with archive.open(member) as content:
                _write(content, folder, member.filename)


def _untar(path: Path, folder: Path, limit: ExpansionLimit) -> None:
    with tarfile.open(path, "r:") as archive:
        for count, member in enumerate(archive, 1):
            _check_count(count)
            if member.isdir():
                continue
            if not member.isfile() or (content := archive.extractfile(member)) is None:
                raise MalformedError(f"its member {member.name!r} is a link or a device, not a file.")
            limit.spend(member.size)
            _write(content, folder, member.name)


def _decompress(path: Path, decompress: Callable[..., Any], target: Path, limit: ExpansionLimit) -> None:
    so_far = ExpansionLimit()  # of the part read, so that a large bomb is refused as soon as a small one
    with path.open("rb") as packed, decompress(packed) as content, target.open("wb") as file:
        while chunk := content.read(_CHUNK_BYTES):
            so_far.stored_bytes = packed.tell()
            so_far.spend(len(chunk))
            limit.spend(len(chunk))
            file.write(chunk)


def _write(content: IO[bytes], folder: Path, name: str) -> None:
    inside = PurePosixPath(name.replace("\\", "/"))
    target = folder.joinpath(*inside.parts)
    if ".." in inside.parts or not target.resolve().is_relative_to(folder.resolve()):
        raise MalformedError(f"its member {name!r} has a path that leads outside the archive.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file, _CHUNK_BYTES)


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise MalformedError(f"it has more than the limit of {MAX_MEMBERS:,} members.")


def _decompressor(source: Source) -> Callable[..., Any] | None:
    start = source.first_bytes(8)
    return next((opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic)), None)


def _is_tar(source: Source) -> bool:
    return source.first_bytes(263)[257:] in (b"ustar\x00", b"ustar ")
