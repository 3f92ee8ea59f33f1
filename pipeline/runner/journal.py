"""A job's numbered records, each saved after every step, so that a stopped job carries on from there."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from ..core.events import note
from ..core.files import publishing
from ..core.settings import Settings

Record = TypeVar("Record", bound=Settings)


@dataclass(frozen=True)
class Journal(Generic[Record]):
    folder: Path
    kind: type[Record]
    numbered_by: str  # the record's field that names its file

    def records(self) -> Iterator[Record]:
        """Yield the records, newest first, and pass over a damaged one with a note."""
        for path in self._paths():
            try:
                yield self.kind.model_validate_json(path.read_bytes())
            except ValidationError:
                note(f"{path} is damaged, and is passed over.")

    def next_number(self) -> int:
        """Return the number after the highest in use."""
        return max((int(path.stem) for path in self._paths()), default=0) + 1

    def save(self, record: Record, **changes: Any) -> Record:
        """Write `record` with these changes, and return what was written."""
        record = record.model_copy(update=changes)
        with publishing(self.folder / f"{getattr(record, self.numbered_by):06}.json") as draft:
            draft.write_text(record.model_dump_json(indent=2), "utf-8")
        return record

    def _paths(self) -> list[Path]:
        paths = (path for path in self.folder.glob("*.json") if path.stem.isdecimal())
        return sorted(paths, key=lambda path: int(path.stem), reverse=True)
