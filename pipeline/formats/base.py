"""What a reader is given, and what it gives back."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import JsonValue

from ..core.episodes import EpisodeBatch
from ..core.schema import Schema
from .errors import printable
from .logs.spec import LogSpec

if TYPE_CHECKING:
    from ..lake import Dataset


@dataclass(frozen=True)
class Source:
    """A source is one file of an import, downloaded and unpacked, or a folder that is one dataset."""

    path: Path  # may be a temporary copy, which keeps the inner file name
    name: str  # what messages call it

    @property
    def file_name(self) -> str:
        return Path(self.name).name

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    def origin(self, position: int | str) -> str:
        """Return the origin of the episode at `position` in this file."""
        return f"file:{self.digest}:{position}"

    def origins(self, position: int, offsets: np.ndarray, columns: Sequence[np.ndarray | None]) -> list[str]:
        """Return the origins of episodes from `position` on. A folder can grow, so there they go by value."""
        if not self.is_folder:
            return [self.origin(position + index) for index in range(len(offsets) - 1)]
        found = []
        for number, (start, stop) in enumerate(pairwise(offsets), position):
            digest = hashlib.sha256()
            for column in columns:
                digest.update(b"" if column is None else column[start:stop].tobytes())
            found.append(f"episode:{number:010d}({digest.hexdigest()[:32]})")  # the lake orders by origin
        return found

    def first_bytes(self, count: int = 4096) -> bytes:
        if self.is_folder:
            return b""
        with self.path.open("rb") as file:
            return file.read(count)

    @cached_property
    def digest(self) -> str:
        """Hash the file's content, so that a renamed or zipped copy gives the same origins."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]

    @property
    def size(self) -> int:
        return 0 if self.is_folder else self.path.stat().st_size


class MemorySource(Source):
    """Arrays in memory have no file. Their episodes are told apart by position and value."""

    is_folder, digest, size = False, "arrays", 1 << 50

    def __init__(self, name: str = "The arrays") -> None:
        super().__init__(Path("arrays"), name)


@dataclass(frozen=True)
class Rejection:
    """A rejection names the lines of a file that were left out, and why."""

    file: str
    first_line: int
    last_line: int
    reason: str


@dataclass
class Notes:
    """Notes say what an import assumed, corrected or left out. Reading its batches completes them."""

    remarks: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    rejections: list[Rejection] = field(default_factory=list)  # listed by a dry run

    def say(self, sentence: str) -> None:
        if (shown := printable(sentence)) not in self.remarks:
            self.remarks.append(shown)

    def count(self, what: str, number: int = 1) -> None:
        """Add to a count. `what` follows the number when printed, as in "3 blank rows skipped"."""
        if number:
            self.counts[what] += int(number)


@dataclass(frozen=True, kw_only=True)
class Request:
    sources: Sequence[Source]  # all the files of one import; they have one format
    head: Dataset | None = None  # the dataset being added to, if it exists
    spec: LogSpec = field(default_factory=LogSpec)
    env: Schema | None = None  # the spaces and time limit of the env that the user named
    time_limit: int | None = None  # the env's, unless the user gave another
    notes: Notes = field(default_factory=Notes)

    @property
    def usual_time_limit(self) -> int | None:
        """Return the time limit that was given, or else that of the dataset being added to."""
        env = self.head and self.head.schema.env
        return self.time_limit or (env.time_limit if env else None)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A reading holds the arguments of one `Lake.append`."""

    schema: Schema
    batches: Iterable[EpisodeBatch]  # consumed once
    drop: Callable[[Dataset], Iterable[str]] | None = None  # ids of the head's superseded episodes
    details: dict[str, JsonValue] = field(default_factory=dict)  # kept in the commit
