"""A record per run of the nightly job, saved after each step. A later run carries on from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import JsonValue, ValidationError

from ..core.errors import ReplaylakeError
from ..core.events import note
from ..core.files import publishing
from ..core.settings import Settings
from ..project import Project

Outcome = Literal[
    "running", "no-new-data", "promoted", "awaiting-approval", "rejected", "not-enough-evidence", "failed"
]
_JUDGED = ("promoted", "awaiting-approval", "rejected", "not-enough-evidence")


class Entry(Settings):
    format: Literal[1] = 1
    run: int
    started: datetime
    outcome: Outcome = "running"
    reasons: list[str] = []
    night: int = 0  # how many runs reached a verdict before this one
    data: dict[str, str] = {}  # each task's dataset version, before the split
    steps: int = 0  # in all of them
    side_inputs: dict[str, str] = {}  # what the transforms read besides
    basis: str | None = None  # a hash of the data and the config that it trains from
    champion: int | None = None  # the version that it set out to beat
    trained: list[str] = []  # folders, from the project's
    decision: dict[str, JsonValue] | None = None
    version: int | None = None  # the challenger's

    @property
    def is_judged(self) -> bool:
        return self.outcome in _JUDGED


@dataclass(frozen=True)
class Journal:
    project: Project
    model: str

    @property
    def folder(self) -> Path:
        return self.project.state / "nightly" / self.model

    @contextmanager
    def alone(self) -> Iterator[None]:
        """The system frees the lock when its process dies, so none is ever left behind."""
        self.project.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.project.state / "nightly.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ReplaylakeError(f"The nightly job is already running in {self.project.root}.") from None
        try:
            yield
        finally:
            lock.release()

    def entries(self) -> Iterator[Entry]:
        """Newest first."""
        for path in self._paths():
            try:
                yield Entry.model_validate_json(path.read_bytes())
            except ValidationError:
                note(f"{path} is damaged, and is passed over.")

    def last_judged(self) -> Entry | None:
        return next((entry for entry in self.entries() if entry.is_judged), None)

    def unfinished(self) -> Entry | None:
        """The last run that set out to train, if it reached no verdict."""
        last = next((entry for entry in self.entries() if entry.basis), None)
        return None if last is None or last.is_judged else last

    def begin(self) -> Entry:
        """Call when `alone`: a run that still counts as running was then killed."""
        if (last := next(self.entries(), None)) and last.outcome == "running":
            self.save(last.model_copy(update={"outcome": "failed", "reasons": ["It was killed."]}))
        run = max((int(path.stem) for path in self._paths()), default=0) + 1
        night = judged.night + 1 if (judged := self.last_judged()) else 0
        return self.save(Entry(run=run, started=datetime.now(UTC), night=night))

    def save(self, entry: Entry) -> Entry:
        with publishing(self.folder / f"{entry.run:06}.json") as draft:
            draft.write_text(entry.model_dump_json(indent=2), "utf-8")
        return entry

    def _paths(self) -> list[Path]:
        paths = (path for path in self.folder.glob("*.json") if path.stem.isdecimal())
        return sorted(paths, key=lambda path: int(path.stem), reverse=True)
