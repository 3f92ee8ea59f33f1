"""NumPy's npy files, alone, in a folder or zipped as npz. Arrays of objects go through the safe unpickler."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..base import Source
from ..errors import ExpansionLimit
from . import archives, pickles


def npz_names(source: Source) -> set[str]:
    """Return the names of an npz file's arrays, or none if this is another kind of file."""
    return {name.removesuffix(".npy") for name in archives.zip_names(source) if name.endswith(".npy")}


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, Any]]:
    with TemporaryDirectory(prefix="replaylake-", ignore_cleanup_errors=True) as folder:
        archives.unzip(path, Path(folder), ExpansionLimit(path.stat().st_size))
        yield NpyFolder(Path(folder))


class NpyFolder(Mapping[str, Any]):
    """A folder's arrays go by their files' names, less a prefix that all share, as in `run3_state.npy`."""

    def __init__(self, folder: Path, drop_prefix: bool = False) -> None:
        files = sorted(folder.glob("[!.]*.npy" if drop_prefix else "**/[!.]*.npy"))  # an npz's may be obs/pos
        paths = {path.relative_to(folder).with_suffix("").as_posix(): path for path in files}
        shared = os.path.commonprefix(list(paths)) if drop_prefix else ""  # noqa: RUF071
        prefix = shared.rfind("_") + 1
        self._paths = {name[prefix:]: path for name, path in paths.items()}
        self._loaded: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:  # pickled infos often hold the env's own classes
            self._loaded[name] = load(self._paths[name], with_objects=name != "infos")
        return self._loaded[name]


def load(path: Path, with_objects: bool = True) -> Any:
    with path.open("rb") as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            return pickles.load(file).tolist() if with_objects else np.empty((), object)
    array = NpyArray(path, shape, dtype)
    if dtype.names:
        return {name: array.mapped()[name] for name in dtype.names}
    return array if path.stat().st_size > 1 << 20 else array[()]


class NpyArray:
    """A large array is mapped only while rows are copied from it, so that its pages do not pile up."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._path, self.shape, self.dtype = path, shape, dtype

    def mapped(self) -> np.ndarray:
        return np.load(self._path, mmap_mode="r", allow_pickle=False)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(self.mapped()[rows])
