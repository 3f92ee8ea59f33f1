"""The one cache of finished results: trained seeds, shared fits, scores and stage records.

An *entry* is a folder named after a recipe, which is all that decides a result besides code. It has a *slot*
for each seed, or just one. A slot's manifest holds the digest of the code that filled it and of each file, so
a result of other code, or a damaged one, is never taken for current.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .files import files_digest, publishing, remove

_MANIFEST, _PIN = "cached.json", "pinned"


def recipe_digest(recipe: object) -> str:
    """Hash a value that JSON can hold."""
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class CacheSlot:
    """The place of one result: a few values, and any files."""

    folder: Path
    code: str

    @cached_property
    def lock(self) -> Any:
        """Hold this to keep other processes from replacing the result, or to make them wait for it."""
        from filelock import FileLock  # a host that only acts or trains need not have it

        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.with_suffix(".lock"))

    def read(self, any_code: bool = False) -> dict[str, Any] | None:
        """Return the stored values, or None if the result is absent, damaged or from other code."""
        if not (self.folder / _MANIFEST).exists():  # the first release's comparisons have no manifests
            return {} if any_code and self.folder.is_dir() else None
        with suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((self.folder / _MANIFEST).read_bytes())
            files = [self.folder / name for name in manifest["files"]]
            is_usable = manifest["format"] == 1 and (any_code or manifest["code"] == self.code)
            if is_usable and manifest["digest"] == files_digest(files, self.folder):
                return dict(manifest["values"])
        return None

    @contextmanager
    def writing(self, values: Mapping[str, Any]) -> Iterator[Path]:
        """Yield an empty folder for the result's files. On success it replaces the slot in one step."""
        with self.lock, publishing(self.folder) as draft:
            draft.mkdir()
            yield draft
            files = sorted(path for path in draft.rglob("*") if path.is_file())
            names = [path.relative_to(draft).as_posix() for path in files]
            manifest = {"format": 1, "code": self.code, "files": names, "digest": files_digest(files, draft)}
            (draft / _MANIFEST).write_text(json.dumps(manifest | {"values": values}), "utf-8")

    def write(self, values: Mapping[str, Any]) -> None:
        """Store a result that has no files."""
        with self.writing(values):
            pass


@dataclass(frozen=True)
class ResultCache:
    root: Path

    def entry(self, kind: str, recipe: object, pin: bool = False) -> Path:
        """Return the folder of a recipe's slots. Maintenance never evicts an entry that was pinned."""
        folder = self.root / f"{kind}-{recipe_digest(recipe)[:24]}"
        if pin:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PIN).touch()
        return folder

    def slot(self, kind: str, recipe: object, code: str, pin: bool = False) -> CacheSlot:
        """Return the slot of a recipe that has just one."""
        return CacheSlot(self.entry(kind, recipe, pin) / "result", code)

    def values(self, kind: str) -> Iterator[dict[str, Any]]:
        """Yield the values of every sound slot of a kind, whatever code filled it."""
        slots = (CacheSlot(path.parent, "") for path in self.root.glob(f"{kind}-*/[!.]*/{_MANIFEST}"))
        return filter(None, (slot.read(any_code=True) for slot in slots))

    def clear(self, kind: str) -> None:
        """Delete all entries of a kind."""
        for folder in self.root.glob(f"{kind}-*"):
            remove(folder)

    def evictable(self) -> list[Path]:
        """Return the entries that are not pinned."""
        return [folder for folder in self.root.glob("*") if not (folder / _PIN).exists()]
