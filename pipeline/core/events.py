"""The one channel on which work reports as it goes. Whoever started it may listen, also across processes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


class Event:
    """Something that work reports. A listener ignores the kinds that it does not know."""


@dataclass(frozen=True)
class Progress(Event):
    subject: str  # if empty, the runner fills in the stage's name
    activity: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Note(Event):
    text: str


@dataclass(frozen=True)
class Metrics(Event):
    values: Mapping[str, float | None]
    step: int = 0


Listener = Callable[[Event], None]
OnProgress = Callable[[str, int, int | None], None]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda event: None)


def listener() -> Listener:
    """Return the function that hears what is emitted here."""
    return _listener.get()


@contextmanager
def listening(new: Callable[[Any], object], only: type[Event] = Event) -> Iterator[None]:
    """Hand the events of the kind `only` to `new`. Other kinds, and those that `new` emits, pass outward."""
    outer = listener()

    def hear(event: Event) -> None:
        with _using(outer):
            (new if isinstance(event, only) else outer)(event)

    with _using(hear):
        yield


def emit(event: Event) -> None:
    """Report an event to whoever listens."""
    listener()(event)


def note(text: str) -> None:
    """Tell the user something that is no error."""
    emit(Note(text))


def progress(activity: str, done: int, total: int | None = None) -> None:
    """Report how far an activity is."""
    emit(Progress("", activity, done, total))


@contextmanager
def _using(new: Listener) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)
