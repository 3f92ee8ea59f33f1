"""What a stage says while it works. Whoever started it may listen, also across processes and flows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

OnProgress = Callable[[str, int, int | None], None]  # label, done, total where known


@dataclass(frozen=True)
class Progress:
    subject: str
    activity: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Metrics:
    values: Mapping[str, float | None]
    step: int = 0


Event = Progress | Note | Metrics
Listener = Callable[[Event], None]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda event: None)


def listener() -> Listener:
    return _listener.get()


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)


def emit(event: Event) -> None:
    listener()(event)


def note(text: str) -> None:
    emit(Note(text))


def progress_of(subject: str) -> OnProgress:
    return lambda activity, done, total: emit(Progress(subject, activity, done, total))


def silent(label: str, done: int, total: int | None) -> None:
    """For callers that show no progress."""
