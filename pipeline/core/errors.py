"""Errors that a user can act on. The command line prints them as one paragraph and exits with 2."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Self


class ReplaylakeError(Exception):
    """A mistake in what was asked for or supplied, as opposed to a bug."""


class ConfigError(ReplaylakeError):
    """An unknown name, or a setting that cannot work."""


class DataError(ReplaylakeError):
    """A file, episode or observation that is not what it has to be."""


class Alert(ReplaylakeError):
    """A job ran to its end, and found something that a person must look at. It fails a flow's run."""

    result: dict[str, Any]

    @classmethod
    def unless_clear(cls, result: dict[str, Any]) -> dict[str, Any]:
        """Return a job's result, or raise it if it has `alerts`."""
        if not result["alerts"]:
            return result
        alert = cls(" ".join(result["alerts"]))
        alert.result = result
        raise alert


class StorageError(ReplaylakeError, OSError):
    """A disk that is full, or a place that may not be read or written. `errno` says which."""

    @classmethod
    def of(cls, action: str, code: int, advice: str = "") -> Self:
        """Build the error "Cannot ACTION: REASON. ADVICE" for the system's error number `code`."""
        error = cls(f"Cannot {action}: {os.strerror(code)}. {advice}".rstrip())
        error.errno, error.strerror = code, os.strerror(code)
        return error

    def __str__(self) -> str:
        return str(self.args[0])


@contextmanager
def blaming(key: object) -> Iterator[None]:
    """Put the config key that is at fault before the message of a mistake made inside."""
    try:
        yield
    except (ConfigError, DataError) as error:
        if type(error) not in (ConfigError, DataError):
            raise  # such as a damaged file, which is the lake's fault
        raise type(error)(f"{key}: {error}") from error


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not names:
        return "There are none yet."
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
