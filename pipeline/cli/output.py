"""How a command talks: its result on stdout, progress and notes on stderr.

A command returns an `Output` and prints nothing itself; `--json` and errors are handled for all in `app`.
Strings are printed as they are, never read as console markup.
"""

import json
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..core import events
from ..core.events import OnProgress
from ..core.secrets import redact

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


class Output:
    """A result in both forms: `data` for `--json`, and `text` (lines and tables) for people.

    `then` is the command that most often follows, as its words after `replaylake`.
    """

    def __init__(
        self, data: Mapping[str, Any], *text: RenderableType, exit_code: int = 0, then: Sequence[object] = ()
    ) -> None:
        step = [f"Next: replaylake {shlex.join(map(str, then))}"] if then else []
        self.data, self.text, self.exit_code = data, [*text, *step], exit_code

    def print(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(_plain(self.data), allow_nan=False), flush=True)
            return
        for part in self.text:
            stdout.print(_fitted(part) if isinstance(part, Table) else part, soft_wrap=isinstance(part, str))


def note(message: str) -> None:
    stderr.print(redact(message), soft_wrap=True)


def short(path: Path | str) -> Path:
    """From the working directory, if it lies below that."""
    whole = Path(path)
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def fields(values: Mapping[str, object]) -> Table:
    """Names and their values, one pair a line."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for name, value in values.items():
        grid.add_row(name, _cell(value))
    return grid


@contextmanager
def progress() -> Iterator[OnProgress]:
    """Yield `on_progress(label, done, total)`: a bar per label at work, or in a log a line as each ends."""
    label_column = TextColumn("{task.description}", markup=False)
    columns = (label_column, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bars = Progress(
        *columns, console=stderr, refresh_per_second=2, transient=True, disable=not stderr.is_terminal
    )
    ids: dict[str, TaskID] = {}

    def on_progress(label: str, done: int, total: int | None) -> None:
        if label not in ids:
            ids[label] = bars.add_task(label, total=total)
        bars.update(ids[label], completed=done, total=total)
        if done == total:
            bars.remove_task(ids.pop(label))
            if bars.disable and done > 1:
                note(f"{label}: {done:,} done")

    if bars.disable:
        yield on_progress
    else:
        with bars:
            yield on_progress


@contextmanager
def showing_events() -> Iterator[None]:
    """Show the progress and notes of the stages that run inside."""
    with progress() as on_progress:

        def show(event: events.Event) -> None:
            if isinstance(event, events.Progress):
                on_progress(f"{event.subject}: {event.activity}", event.done, event.total)
            elif isinstance(event, events.Note):
                note(event.text)

        with events.listening(show):
            yield


def _fitted(grid: Table) -> RenderableType:
    """Narrow a table only between words. If that is not enough, each row becomes a block of its own."""
    if not (grid.show_header and grid.rows):
        return grid
    columns = [[str(column.header), *map(str, column.cells)] for column in grid.columns]
    widths = [max(map(cell_len, texts)) for texts in columns]
    floors = [max(map(cell_len, " ".join(texts).split()), default=0) for texts in columns]
    room = stdout.width - (len(columns) - 1) * (1 + grid.padding[1] + grid.padding[3])
    if sum(floors) > room:
        headings, *rows = zip(*columns, strict=True)
        return Group(*(part for row in rows for part in (fields(dict(zip(headings, row, strict=True))), "")))
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda at: widths[at] - floors[at])] -= 1
    for column, width in zip(grid.columns, widths, strict=True):
        column.max_width, column.no_wrap = width, False
    return grid


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else str(value)


def _plain(value: Any) -> Any:
    """Only what strict JSON holds: NumPy values become Python's, NaN null, and anything else text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
