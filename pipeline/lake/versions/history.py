"""A dataset's commits, and the names that lead to them: version ids, keys, tags and pins."""

import random
import re
import time
from collections.abc import Callable
from itertools import count
from typing import Literal

from ...core.errors import ConfigError, suggest
from ..storage.records import HASH_PATTERN, Commit, Expiry, Hold, Pointer, RecordLog, canonical, content_hash
from ..storage.store import ObjectStore

HoldKind = Literal["tags", "pins"]

_PORTABLE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9_-])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def is_name(name: str) -> bool:
    """Return whether `name` is safe as one path segment on every file system and object store."""
    return bool(_PORTABLE.fullmatch(name)) and not _WINDOWS_DEVICE.fullmatch(name)


def check_name(name: str, kind: str = "dataset") -> str:
    if not is_name(name):
        raise ConfigError(
            f"{name!r:.120} cannot name a {kind}. Use up to 100 of A-Z, a-z, 0-9, '.', '_' and '-', "
            "start with a letter or digit, do not end with '.', and avoid Windows device names such as 'nul'."
        )
    return name


class CommitHistory:
    def __init__(self, store: ObjectStore, name: str) -> None:
        self.store, self.name = store, check_name(name)
        self.folder = f"datasets/{name}"
        self.log = RecordLog(store, f"{self.folder}/log")
        self.expiry_key = f"{self.folder}/expired.json"

    def read(self, number: int) -> Commit:
        return Commit.read(self.store, self.log.key(number))

    def head(self) -> Commit | None:
        number = self.log.last()
        return self.read(number) if number else None

    def commits(self) -> list[Commit]:
        return [self.read(number) for number in range(1, self.log.last_known() + 1)]

    def advance(self, propose: Callable[[Commit | None], Commit | None]) -> Commit:
        """Add what `propose(head)` returns, unless None; ask again whenever another writer gets in first."""
        attempts = count(1)
        while True:
            head = self.head()
            commit = propose(head)
            if commit is None:
                assert head is not None
                return head
            if head:
                self._mark(head)
            if self.log.create(commit.number, commit):
                return commit
            time.sleep(random.SystemRandom().uniform(0, 0.01 * min(next(attempts), 20)))

    def has_key(self, key: str, head: Commit | None) -> bool:
        return head is not None and (head.key == key or self.store.exists(self._key_marker(key)))

    def find(self, selector: str) -> Commit:
        """Return the commit that a tag, a version id or the start of one stands for."""
        if is_name(selector) and self.store.exists(self.hold_key("tags", selector)):
            selector = Hold.read(self.store, self.hold_key("tags", selector)).version
        head = self.head()
        version = self._only_version(selector, head)
        if head and head.version.id == version:
            return head
        commit = self.read(Pointer.read(self.store, self.version_marker(version)).number)
        if self.expiry().covers(commit.number):
            raise ConfigError(f"{self.name}@{version} was removed by gc, as no tag or pin held it.")
        return commit

    def expiry(self) -> Expiry:
        return Expiry.read(self.store, self.expiry_key) if self.store.exists(self.expiry_key) else Expiry()

    def tag(self, version: str, tag: str, move: bool) -> None:
        if re.fullmatch(HASH_PATTERN, check_name(tag, "tag")):
            raise ConfigError(f"The tag {tag!r} would be taken for a version id.")
        key, hold = self.hold_key("tags", tag), Hold(name=tag, version=self.find(version).version.id)
        if move:
            self.store.write(key, hold.encode())
        elif not self.store.create(key, hold.encode()) and (old := Hold.read(self.store, key)) != hold:
            raise ConfigError(f"{self.name}@{tag} is already {old.version}. Use --move to change it.")

    def pin(self, version: str, holder: str) -> None:
        hold = Hold(name=holder, version=self.find(version).version.id)
        self.store.write(self.hold_key("pins", content_hash(canonical([holder, version]))), hold.encode())

    def hold_key(self, kind: HoldKind, name: str) -> str:
        return f"{self.folder}/{kind}/{name}.json"

    def hold_keys(self, kind: HoldKind) -> list[str]:
        names = self.store.names(f"{self.folder}/{kind}")
        return [f"{self.folder}/{kind}/{name}" for name in names if name.endswith(".json") and name[0] != "."]

    def holds(self, kind: HoldKind) -> list[Hold]:
        return [Hold.read(self.store, key) for key in self.hold_keys(kind)]

    def _only_version(self, prefix: str, head: Commit | None) -> str:
        matches: set[str] = set()
        if re.fullmatch("[0-9a-f]{4,32}", prefix):
            known = [head.version.id] if head else []
            if len(prefix) < 32:
                known += [name.removesuffix(".json") for name in self.store.names(f"{self.folder}/versions")]
            elif self.store.exists(self.version_marker(prefix)):
                known.append(prefix)
            matches = {version for version in known if version.startswith(prefix)}
        if len(matches) == 1:
            return matches.pop()
        if matches:
            raise ConfigError(f"{self.name}@{prefix} could be any of {', '.join(sorted(matches))}.")
        tags = [tag.name for tag in self.holds("tags")]
        hint = suggest(prefix, tags) if tags else f"`replaylake dataset log {self.name}` lists its versions."
        raise ConfigError(f"The dataset {self.name!r} has no version or tag {prefix!r}. {hint}")

    def _mark(self, commit: Commit) -> None:
        """Every commit is marked before it gets a successor, so a look-up needs only markers and the head."""
        pointer = Pointer(number=commit.number).encode()
        self.store.write(self.version_marker(commit.version.id), pointer)
        if commit.key is not None:
            self.store.write(self._key_marker(commit.key), pointer)

    def version_marker(self, version: str) -> str:
        return f"{self.folder}/versions/{version}.json"

    def _key_marker(self, key: str) -> str:
        return f"{self.folder}/keys/{content_hash(key.encode(errors='surrogatepass'))}.json"


def dataset_names(store: ObjectStore) -> list[str]:
    """List the datasets. A folder without a log is what a first commit leaves when it is killed."""
    return [
        name for name in store.names("datasets") if is_name(name) and CommitHistory(store, name).log.last()
    ]
