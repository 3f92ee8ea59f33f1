"""Opening the files of one import and reading their rows into one spool."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import polars as pl

from ...core.schema import Schema
from ..base import Notes, Request, Source
from ..containers.arrow import is_parquet, parquet_pieces
from ..containers.nested import holds_arrays
from ..containers.text import start_of
from ..readers import ANY_LAYOUT, detect
from ..roles import VECTORS, role_of
from .cells import as_names, as_numbers
from .delimited import open_delimited
from .from_arrays import END, open_arrays
from .json_lines import is_json, open_json
from .layout import FLAGS, LogLayout, layout_like, layout_of, text_sensors
from .long import resampled
from .rows import RowReader, SkippedRows
from .spec import MAX_GUESSED_CHOICES, LogSpec, named_in
from .table import FAULT, EmptyTableError, LogTable, TextFile, column_names, numbered
from .workbook import is_workbook, open_workbook

GROUP_BYTES = 32 << 20
STREAM = ["scope", "unit", "episode"]


class Spool:
    """Rows wait here on disk until all files are read, then return in groups of whole streams.

    A stream is the rows of one unit and episode id: of one file, or of all where the log is one timeline.
    """

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="replaylake-log-")  # also removed when this is collected
        self._paths: list[Path] = []
        self._spans: list[pl.DataFrame] = []

    def __bool__(self) -> bool:
        return bool(self._paths)

    def add(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self._paths.append(Path(self._folder.name, str(len(self._paths))))
        rows.write_ipc(self._paths[-1], compression="lz4")
        size = pl.len() * (rows.estimated_size() / len(rows))
        self._spans.append(
            rows.group_by("file", *STREAM).agg(
                first=pl.min("order"), last=pl.max("later"), size=size, rows=pl.len()
            )
        )

    def spans(self) -> pl.DataFrame:
        """Return the first and last position of each stream in each file."""
        return (
            pl.concat(self._spans)
            .group_by("file", *STREAM)
            .agg(pl.min("first"), pl.max("last"), pl.sum("size", "rows"))
        )

    def distinct(self, key: str, limit: int) -> pl.Series:
        """Return up to `limit` of the values that a column has in the rows that are not broken."""
        found = (_load(path, [key, "broken"]).filter(~pl.col("broken"))[key] for path in self._paths)
        return pl.concat(values.drop_nulls().unique().head(limit) for values in found).unique().head(limit)

    def groups(self) -> Iterator[pl.DataFrame]:
        """Yield the groups, once only. The column `stream` numbers the streams in the order of their ids."""
        with self._folder:
            for paths in self._regrouped():
                yield pl.concat(map(_load, paths), how="diagonal")

    def _regrouped(self) -> list[list[Path]]:
        ids = [key for name in STREAM[1:] for key in (pl.col(name).cast(pl.Float64, strict=False), name)]
        streams = (
            self.spans().group_by(STREAM).agg(pl.sum("size")).sort("scope", *ids).with_row_index("stream")
        )
        before = pl.col("size").cum_sum() - pl.col("size")
        streams = streams.select(*STREAM, "stream", group=(before // GROUP_BYTES).cast(pl.Int64))
        groups: dict[int, list[Path]] = {}
        for path in self._paths:
            rows = _load(path).join(streams, STREAM, maintain_order="left")
            for (group,), part in rows.partition_by("group", as_dict=True, include_key=False).items():
                groups.setdefault(group, []).append(path.with_suffix(f".{group}"))
                part.write_ipc(groups[group][-1], compression="lz4")
            path.unlink()
        return [groups[group] for group in sorted(groups)]


def _load(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_ipc(path.read_bytes(), columns=columns)


@dataclass(frozen=True)
class RowSource:
    """A row's `file` stands for one of these: a file of this import, or an episode that was read back."""

    name: str
    digests: frozenset[str]


@dataclass
class LoadedLog:
    layout: LogLayout
    has_dates: bool
    skips: SkippedRows
    row_sources: list[RowSource]
    spool: Spool = field(default_factory=Spool)

    @property
    def is_timeline(self) -> bool:
        """Say whether unit and position name the same moment in every file, so that overlaps show."""
        spec = self.layout.spec
        return self.has_dates or bool((spec.unit or spec.unit_from_file) and (spec.time or spec.step))

    @property
    def is_new(self) -> pl.Expr:
        """Return an expression that says whether a row is from one of this import's files."""
        return pl.col("file") < len(self.skips.files)


def load(request: Request, known: Schema | None) -> LoadedLog:
    spec, notes = request.spec, request.notes
    row_sources = [_row_source(source, spec) for source in request.sources]
    tables: Iterable[tuple[int, LogTable]] = _tables(request)
    if spec.long:
        table, spec = resampled((table for _, table in tables), spec, notes)
        digests = frozenset[str]().union(*(source.digests for source in row_sources))
        tables, row_sources = [(0, table)], [RowSource(table.source.name, digests)]
    skips = SkippedRows([source.name for source in row_sources], notes)
    log: LoadedLog | None = None
    for file, table in tables:
        if END in table.columns:
            spec = spec.completed(table.columns, table.source.name, always=True)
            spec = spec.model_copy(update={"episode_end": END, "episode_start": None})
        layout = layout_like(log.layout, table, spec) if log else layout_of(table, spec, known)
        if not log and not known and (names := text_sensors(table, layout)):
            again = tables if spec.long else _tables(replace(request, notes=Notes()))
            found = _labels(names, (table for _, table in again), len(layout.columns("observation")), notes)
            layout = layout_of(
                table, spec := spec.model_copy(update={"categories": spec.categories | found}), known
            )
        reader = RowReader(table, layout, file, skips)
        log = log or LoadedLog(layout, reader.has_dates, skips, row_sources)
        for rows in reader:
            log.spool.add(rows.with_columns(scope=pl.lit(0 if log.is_timeline else file, pl.Int32)))
        _note_unused(table, layout, notes)
    if log is None or not log.spool:
        raise skips.nothing_left()
    return log


def _tables(request: Request) -> Iterator[tuple[int, LogTable]]:
    for file, source in enumerate(request.sources):
        try:
            is_arrays = (request.spec.needs_table and detect(source, ANY_LAYOUT)) or holds_arrays(source)
            yield (
                file,
                open_arrays(source, request)
                if is_arrays
                else open_table(source, request.spec, request.notes),
            )
        except EmptyTableError:
            if len(request.sources) == 1:
                raise
            request.notes.say(f"{source.name} was skipped, as it has no rows of data.")


def _labels(
    names: list[str], tables: Iterable[LogTable], sensors: int, notes: Notes
) -> dict[str, tuple[str, ...]]:
    """Read all files for the values of these sensors. One that has a number somewhere is a quantity."""
    seen = dict.fromkeys(names, pl.Series(dtype=pl.String))
    for table in tables:
        for chunk, name in ((chunk, name) for chunk in table.chunks() for name in names):
            cells = as_names(chunk.filter(pl.col(FAULT).is_null())[table.find([name], "observation")[0]])
            seen[name] = (
                pl.concat([seen[name], cells.filter(cells != name)]).unique().head(MAX_GUESSED_CHOICES + 1)
            )
    found = {
        name: tuple(cells.sort())
        for name, cells in seen.items()
        if (sensors == 1) < len(cells) <= MAX_GUESSED_CHOICES and not as_numbers(cells, ".").count()
    }
    for name, labels in found.items():
        notes.say(
            f"The sensor {name} holds text, and was taken to have the categories {', '.join(labels):.200}."
        )
    return found


def _note_unused(table: LogTable, layout: LogLayout, notes: Notes) -> None:
    used = {column for field in layout.fields for column in field.columns}
    telling = (*VECTORS, "reward", *FLAGS)
    if unused := [name for name in table.columns if name not in used and role_of(name) in telling]:
        notes.say(
            f"Not used, though named like a part of a step: {', '.join(unused):.300}. A spec can name them."
        )
    if both := sorted({*layout.columns("observation")} & {*layout.columns("action")}):
        notes.say(f"{', '.join(both)} is both an observation and the action, so a policy can just copy it.")
    spec = layout.spec
    if not (
        spec.episode
        or spec.unit
        or spec.time
        or spec.step
        or spec.single_step
        or layout.of("next_observation", *FLAGS)
    ):
        notes.say("No column marks where episodes end, so a file is one episode. A spec can name `episode`.")
    if "reward" in layout.spec.model_fields_set and not layout.of("reward"):
        notes.say("The spec's reward has no value, so the dataset has no rewards.")


def _row_source(source: Source, spec: LogSpec) -> RowSource:
    """Each sheet of a workbook counts as a file of its own, or one would supersede another."""
    sheet = f"#{quote(spec.file.sheet)}" if spec.file.sheet else ""
    return RowSource(source.name + sheet, frozenset([source.digest[:16] + sheet]))


def open_table(source: Source, spec: LogSpec, notes: Notes) -> LogTable:
    options, expected = spec.file, named_in(spec)
    if is_parquet(source):
        return LogTable(source, _parquet_chunks(source))
    if is_workbook(source):
        return open_workbook(source, options.sheet, expected, notes)
    text, start = TextFile.open(source, options.encoding, notes), start_of(source.path)
    if is_json(start):
        return open_json(text, start)
    return open_delimited(text, options, expected, notes)


def _parquet_chunks(source: Source) -> Iterator[pl.DataFrame]:
    first_row = 1
    for piece in parquet_pieces(source.path):
        yield numbered(pl.DataFrame(piece.rename_columns(column_names(piece.schema.names))), first_row)
        first_row += len(piece)
