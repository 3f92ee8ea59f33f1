"""The lake's small JSON records, each with a format and a checksum, and the logs that number them."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, JsonValue, NonNegativeInt, PositiveInt, StringConstraints

from ...core.errors import DataError, ReplaylakeError
from ...core.settings import Settings
from .store import Bytes, ObjectStore

FORMAT = 1
HASH_PATTERN = "[0-9a-f]{32}"
INFO_KEY = "lake.json"

Hash = Annotated[str, StringConstraints(pattern=f"^{HASH_PATTERN}$")]


def content_hash(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def now() -> datetime:
    return datetime.now(UTC)


class UnreadableFile(DataError):
    """A file of the lake is missing or damaged."""

    def __init__(self, url: str, problem: Literal["missing", "damaged"]) -> None:
        super().__init__(url, problem)
        self.url, self.problem = url, problem

    def __str__(self) -> str:
        return (
            f"The lake file {self.url} is {self.problem}. "
            "`replaylake dataset verify` lists the versions that this affects."
        )


def read_file(store: ObjectStore, key: str) -> bytes:
    try:
        return store.read(key)
    except FileNotFoundError:
        raise UnreadableFile(store.url(key), "missing") from None
    except OSError as error:
        raise DataError(f"Cannot read the lake file {store.url(key)}: {error.strerror}.") from error


class LakeRecord(Settings):
    def encode(self) -> bytes:
        fields = {"format": FORMAT} | self.model_dump(mode="json")
        return canonical(fields | {"checksum": content_hash(canonical(fields))}) + b"\n"

    @classmethod
    def read(cls, store: ObjectStore, key: str) -> Self:
        try:
            fields = json.loads(read_file(store, key))
            if fields.pop("checksum") != content_hash(canonical(fields)):
                raise ValueError("wrong checksum")
            if (found := fields.pop("format")) != FORMAT:
                raise DataError(f"{store.url(key)} has lake format {found}; upgrade replaylake to read it.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise UnreadableFile(store.url(key), "damaged") from None


class LakeInfo(LakeRecord):
    snapshot_of: str | None = None  # the one dataset of a read-only lake


def lake_info(store: ObjectStore) -> LakeInfo | None:
    return LakeInfo.read(store, INFO_KEY) if store.exists(INFO_KEY) else None


class DatasetVersion(Settings):
    """What a dataset holds. `id` depends on that alone, not on the files that list it."""

    id: Hash
    schema_file: Hash
    member_files: tuple[Hash, ...]
    episodes: PositiveInt
    steps: PositiveInt


class Commit(LakeRecord):
    """How a dataset came to hold a version."""

    number: PositiveInt
    version: DatasetVersion
    operation: str
    parents: tuple[str, ...] = ()  # as "name@version"
    details: dict[str, JsonValue] = {}
    key: str | None = None
    time: AwareDatetime | None = None  # None in a snapshot, whose bytes must not depend on a clock


class Pointer(LakeRecord):
    """The number of a log entry."""

    number: PositiveInt


class Hold(LakeRecord):
    """A tag or a pin: a name that keeps a version from gc."""

    name: str
    version: Hash


class Expiry(LakeRecord):
    """Says that gc has let go of the commits up to `through`, except for those in `kept`."""

    through: NonNegativeInt = 0
    kept: frozenset[int] = frozenset()

    def covers(self, number: int) -> bool:
        return number <= self.through and number not in self.kept


class IndexEntry(LakeRecord):
    """Names the table of episodes that `compact` has moved."""

    file: Hash
    time: AwareDatetime


class RecordLog:
    """A numbered sequence of records. Creating the next entry is the lake's only atomic decision."""

    def __init__(self, store: ObjectStore, folder: str) -> None:
        self._store, self._folder = store, folder
        self._hint = f"{folder}/last.json"

    def key(self, number: int) -> str:
        return f"{self._folder}/{number:010d}.json"

    def last(self) -> int:
        """Return the newest entry's number, or 0. The hint may lag, so this looks past it."""
        number = self._hinted() or self._listed()
        while self._store.exists(self.key(number + 1)):
            number += 1
        return number

    def last_known(self) -> int:
        """Return the highest number listed or hinted. Unlike `last`, a lost entry does not stop it short."""
        return max(self._hinted(), self._listed())

    def create(self, number: int, record: LakeRecord) -> bool:
        """Add the entry `number`, and return False if another writer took that number first."""
        if not self._store.create(self.key(number), record.encode()):
            return False
        with suppress(ReplaylakeError):  # the entry stands, so a full disk must not report it as failed
            self._store.write(self._hint, Pointer(number=number).encode())
        return True

    def _hinted(self) -> int:
        try:
            return Pointer.read(self._store, self._hint).number
        except UnreadableFile:
            return 0

    def _listed(self) -> int:
        entries = (re.fullmatch(r"(\d{10})\.json", name) for name in self._store.names(self._folder))
        return max((int(entry[1]) for entry in entries if entry), default=0)
