"""Zarr folders, of format 2 or 3, as nested dicts of arrays that stay on disk."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from ...core.errors import ConfigError
from ..base import Source
from ..errors import ExpansionLimit, MalformedError, check_depth, check_size

# An array names its own codecs, and one of Zarr's is pickle. So they are checked before the library runs.
_CODECS = {"blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma", "delta", "shuffle", "bytes", "transpose"}
_CODECS |= {"crc32c", "sharding_indexed"}


def is_group(source: Source) -> bool:
    return source.is_folder and any((source.path / name).is_file() for name in (".zgroup", "zarr.json"))


def load(folder: Path) -> dict[str, Any]:
    if not find_spec("zarr"):
        raise ConfigError("Reading Zarr needs its library: pip install 'replaylake[zarr]'.")
    stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return _members(folder, ExpansionLimit(stored), 0)


def _members(folder: Path, limit: ExpansionLimit, depth: int) -> dict[str, Any]:
    import zarr

    check_depth("the folder", depth)
    found: dict[str, Any] = {}
    for path in sorted(path for path in folder.iterdir() if path.is_dir()):
        version: Literal[2, 3] = 3 if (path / "zarr.json").is_file() else 2
        described = "zarr.json" if version == 3 else ".zarray"
        metadata = json.loads((path / described).read_bytes()) if (path / described).is_file() else {}
        if "shape" not in metadata:
            found[path.name] = _members(path, limit, depth + 1)
        elif unknown := sorted(set(_codecs(metadata)) - _CODECS):
            raise MalformedError(
                f"its array {path.name} is stored with {unknown[0]}. Only numbers under a general "
                "compressor, such as Blosc or Zstandard, are read."
            )
        else:
            array = zarr.open_array(zarr.storage.LocalStore(path, read_only=True), zarr_format=version)
            check_size(f"a chunk of {path.name}", array.chunks, array.dtype.itemsize)
            # Chunks that hold only the fill value are not stored, so this counts for less than its size.
            limit.spend(array.nbytes // 10)
            found[path.name] = array if array.shape else array[()]
    return found


def _codecs(metadata: dict[str, Any]) -> Iterator[str]:
    listed = [metadata.get("compressor"), *(metadata.get("filters") or ())]
    for codec in filter(None, [*listed, *metadata.get("codecs", ()), *metadata.get("index_codecs", ())]):
        yield str(codec.get("id") or codec.get("name")).removeprefix("numcodecs.")
        yield from _codecs(codec.get("configuration", {}))
