"""Leases, which keep versions from gc for as long as a process uses them."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from pydantic import AwareDatetime

from ...core.errors import ReplaylakeError
from ...core.files import has_ended, process_id
from ..storage.records import LakeRecord, UnreadableFile, now
from ..storage.store import ObjectStore, StoredFile

_TERM = timedelta(days=1)
_RENEWAL_SECONDS = 3600.0


class Lease(LakeRecord):
    """Lapses at `until`, or sooner if gc runs on the holder's machine and finds that it has ended."""

    refs: tuple[str, ...]
    process: str
    until: AwareDatetime


@contextmanager
def leasing(store: ObjectStore, refs: Sequence[str]) -> Iterator[None]:
    """Hold a lease on `refs`, and renew it from a thread. A lake that cannot be written gives none."""
    key, released = f"leases/{uuid.uuid4().hex}.json", threading.Event()

    def write() -> None:
        with suppress(ReplaylakeError), store.lock():
            store.write(key, Lease(refs=tuple(refs), process=process_id(), until=now() + _TERM).encode())

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            write()

    write()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(ReplaylakeError):
            store.delete(key)


def read_leases(store: ObjectStore) -> tuple[set[str], list[StoredFile]]:
    """Return the refs that are leased now, and the files of the leases that have lapsed."""
    refs, lapsed = set[str](), []
    for file in store.files("leases"):
        try:
            lease = Lease.read(store, file.key)
        except UnreadableFile as error:
            if error.problem == "missing":  # released meanwhile
                continue
            if file.modified > (now() - _TERM).timestamp():
                raise
            lapsed.append(file)
        else:
            if lease.until > now() and not has_ended(lease.process):
                refs.update(lease.refs)
            else:
                lapsed.append(file)
    return refs, lapsed
