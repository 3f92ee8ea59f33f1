"""Carrying a job, with the files that it names, to a node that does not see the project's folder."""

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle

from ..core.files import publishing
from ..project import Project


@dataclass(frozen=True)
class Transfer:
    """A pickled value whose paths are relative to a project, and files to put into that project."""

    value: bytes
    files: dict[Path, bytes]

    @classmethod
    def of_job(cls, job: Any, project: Project) -> Self:
        """Pack a job with the project's Python modules, and the files and folders whose paths it holds."""
        root = project.root
        value, named = _dumps(job, root)
        packages = [path.parent for path in root.glob("*/__init__.py")]
        wanted = {*named, *root.glob("*.py"), *packages} - {root, project.state, project.cache}
        return cls(value, {name: data for path in wanted for name, data in _read(path, project)})

    def unpack(self, project: Project) -> Any:
        """Write the files into a project, and return the value with its paths leading there."""
        for name, data in self.files.items():
            with publishing(project.root / name) as draft:
                draft.write_bytes(data)
        return _Unpickler(self.value, project.root).load()

    def reply(self, result: Any, project: Project) -> "Transfer":
        """Pack this job's result with every file that it wrote."""
        written = {name: data for name, data in _read(project.root, project) if self.files.get(name) != data}
        return Transfer(_dumps(result, project.root)[0], written)


def _read(path: Path, project: Project) -> Iterator[tuple[Path, bytes]]:
    for file in (path, *path.rglob("*")):
        remade = file.is_relative_to(project.cache) or file.suffix in (".lock", ".pyc")
        if file.is_file() and not remade:
            yield file.relative_to(project.root), file.read_bytes()


def _dumps(value: Any, root: Path) -> tuple[bytes, set[Path]]:
    """Return the pickle, and the paths inside `root` that it holds."""
    named, buffer = set(), io.BytesIO()

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, each: Any) -> str | None:
            if not (isinstance(each, Path) and each.is_relative_to(root)):
                return None
            named.add(each)
            return each.relative_to(root).as_posix()

    Pickler(buffer).dump(value)
    return buffer.getvalue(), named


class _Unpickler(pickle.Unpickler):
    def __init__(self, value: bytes, root: Path) -> None:
        super().__init__(io.BytesIO(value))
        self._root = root

    def persistent_load(self, name: str) -> Path:
        return self._root / name
