"""Limits on what a file may hold, and how its faults reach the user."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

from ..core.errors import DataError, ReplaylakeError
from ..core.files import writing_to

MAX_DEPTH = 16  # of groups, dicts, lists and spaces
MAX_FIELDS = 10_000  # of one observation or info
MAX_LIST_ITEMS = 50_000_000  # in one array that is stored as nested lists
MAX_ARRAY_BYTES = 8 << 30  # held in memory at once
MAX_EXPANSION = 500  # times the stored size...
FREE_EXPANSION_BYTES = 256 << 20  # ...once past this much


class MalformedError(Exception):
    """Code that does not know which file it is reading raises this, and `errors_at` adds the file."""


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Turn whatever goes wrong while reading `place` into one paragraph that names it."""
    try:
        with writing_to(Path(gettempdir())):  # reading writes nowhere else
            yield
    except ReplaylakeError as error:
        error.args = (printable(str(error)),)
        raise
    except MalformedError as fault:
        raise DataError(printable(f"{place}: {fault}")) from None
    except MemoryError:
        raise DataError(printable(f"There is not enough memory to read {place}.")) from None
    except PermissionError as error:
        raise DataError(printable(f"Cannot read {place}: {error.strerror}.")) from None
    except Exception as error:  # on damaged bytes, the libraries beneath raise errors of every type
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        message = f"{place} cannot be read; it may be damaged or cut short ({cause})."
        raise DataError(printable(message)) from error


def printable(text: str) -> str:
    """Escape the line breaks and terminal controls that names quoted from a file can hold."""
    return (
        text
        if text.isprintable()
        else "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    )


class ExpansionLimit:
    """This counts the bytes that a file expands to, so that a small one cannot fill the memory or disk."""

    def __init__(self, stored_bytes: int = 0) -> None:
        self.stored_bytes, self.expanded_bytes = stored_bytes, 0

    def spend(self, size: int) -> None:
        self.expanded_bytes += size
        if self.expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * self.stored_bytes):
            raise MalformedError(
                f"it expands to more than {FREE_EXPANSION_BYTES >> 20} MiB and more than {MAX_EXPANSION} "
                "times its stored size, which is the limit."
            )


def check_size(what: str, shape: Sequence[int], item_bytes: int) -> None:
    if math.prod(shape) * item_bytes > MAX_ARRAY_BYTES:
        raise MalformedError(
            f"{what} has the shape {tuple(shape)}, past the limit of {MAX_ARRAY_BYTES >> 30} GiB in memory."
        )


def check_depth(what: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise MalformedError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels.")


def check_rows(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise MalformedError(f"{what} has the wrong number of rows: {expected} expected, {found} found.")
