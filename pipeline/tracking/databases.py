"""The SQLite files in which a project keeps MLflow's and Prefect's records.

Both tools make their tables in place, by migrations that cannot be repeated once they were interrupted. So a
database is built aside, and gets its name when it is whole.
"""

import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL

from ..core.errors import ReplaylakeError
from ..core.files import sync

_SIDE_FILES = ("-journal", "-wal", "-shm")
_FAULTS = {
    sqlite3.SQLITE_FULL: "its disk is full. Free some space, and run the command again",
    sqlite3.SQLITE_IOERR: "its disk refused a read or a write, and may be full",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. Its folder may be read-only, or its disk full",
    sqlite3.SQLITE_BUSY: "another process keeps it locked",
    sqlite3.SQLITE_CORRUPT: "it is damaged. Restore it from a backup",
    sqlite3.SQLITE_NOTADB: "it is not an SQLite file. Restore it from a backup",
}


class DatabaseFault(ReplaylakeError):
    """A database's file or disk has failed, as opposed to a statement."""


def database_uri(path: Path, driver: str = "sqlite") -> str:
    """Return the URI by which SQLAlchemy opens exactly this file, whatever characters its path has."""
    return URL.create(driver, database=path.as_posix()).render_as_string()


def create_database(path: Path, build: Callable[[Path], object]) -> None:
    """Have `build` make a database aside, then move it to `path`. The caller holds that database's lock.

    A file that is there already is kept, under a name that ends in `.half-made`.
    """
    with scratch_database(path) as draft, naming_faults(path):
        build(draft)
        whole = draft.with_name("whole")
        copy_database(draft, whole)  # one closed file, even if `build` left a connection or a log open
        sync(whole)
        for ending in ("", *_SIDE_FILES):  # SQLite would apply an old journal to the new file
            if (old := path.with_name(path.name + ending)).exists():
                old.replace(path.with_name(f"{path.name}.half-made{ending}"))
        whole.replace(path)
        sync(path.parent)


@contextmanager
def scratch_database(beside: Path) -> Iterator[Path]:
    """Yield a free path, and then clear it away, with whatever a killed process left. It needs the lock."""
    folder = beside.with_name(f".{beside.name}.tmp")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    try:
        yield folder / uuid.uuid4().hex  # both tools cache their connections by path
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def copy_database(source: Path, target: Path) -> None:
    """Copy what is committed in a database, even while another process writes to it."""
    with connected(source) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def has_rows(path: Path, *tables: str) -> bool:
    """Tell whether any of these tables has a row. A missing file or table has none."""
    if not path.exists():
        return False
    with naming_faults(path), connected(path) as connection:
        present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        return any(
            connection.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in present & {*tables}
        )


@contextmanager
def connected(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection whose changes are committed together at the end."""
    with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
        yield connection


def fault_behind(error: BaseException | None, path: Path | None = None) -> DatabaseFault | None:
    """Return the fault among the causes of `error`. Given `path`, SQLite's own errors become one."""
    while error is not None and not isinstance(error, DatabaseFault):
        if path and (cause := _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)):
            return DatabaseFault(f"Cannot use the database {path}: {cause}.")
        error = error.__cause__
    return error


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turn a failure of the database's file or disk into one message that names `path`."""
    try:
        yield
    except Exception as error:
        if fault := fault_behind(error, path):
            raise fault from None
        raise
