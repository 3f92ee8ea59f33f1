"""CSV and its relatives: any common separator, with whatever stands above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import chain, islice

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ...core.errors import DataError
from ..base import Notes
from .spec import FileSpec
from .table import (
    FAULT,
    HEADER_ROWS,
    LINE,
    EmptyTableError,
    LogTable,
    TextFile,
    check_width,
    column_names,
    header_score,
)

SEPARATORS = ",;\t|"
NUMBER = r"\s*\[*[-+]?[\d.,]+(e[-+]?\d+)?[\s\]]*$|\s*\[[-\d ]"
LINE_END = r"\r\n|\r|\n"


@dataclass(frozen=True)
class Header:
    separator: str
    cells: list[str]  # as many as most rows have
    last_line: int
    score: int
    is_table: bool  # numbers follow, as they do not in a program or in prose


def open_delimited(text: TextFile, options: FileSpec, expected: Set[str], notes: Notes) -> LogTable:
    blocks = text.blocks(quoted=True)
    first = next(blocks, "")
    if not first.strip():
        raise EmptyTableError(f"{text.source.name} is empty.")
    by_position = bool(expected) and all(re.fullmatch(r"column_\d+", name) for name in expected)
    has_header = not by_position if options.header is None else options.header
    if not (header := find_header(first, options.separator, expected, has_header)):
        raise DataError(f"{text.source.name} has no table with two columns or more.")
    check_width(text.source, len(header.cells))
    notes.count("lines above the header skipped", max(0, header.last_line - 1))
    below = (
        re.split(LINE_END, first, maxsplit=header.last_line)[header.last_line :]
        if header.last_line
        else [first]
    )
    return LogTable(text.source, _chunks(chain(below, blocks), header, notes))


def find_header(
    start: str, separator: str | None, expected: Set[str], has_header: bool = True
) -> Header | None:
    """Find the separator and the row of names. Where there is none, the columns go by their positions."""
    for separators in (separator or SEPARATORS, separator or " "):
        text = _unpadded(start[:1_000_000], " ") if separators == " " else start
        headers = filter(None, (_header(text, each, expected, has_header) for each in separators))
        if best := max(headers, key=lambda header: (header.score, len(header.cells)), default=None):
            return best
    return None


def _header(start: str, separator: str, expected: Set[str], has_header: bool) -> Header | None:
    rows = [(line, cells) for line, cells in _first_rows(start, separator) if len(cells) > 1]
    if not rows:
        return None
    widths = Counter(len(cells) for _, cells in rows)
    usual = max(widths, key=lambda width: widths[width] * width)
    # Only one of header and data may end in a separator.
    candidates = [(line, cells) for line, cells in rows if abs(len(cells) - usual) <= 1]
    line, cells = max(candidates, key=lambda row: header_score(row[1], expected))
    below = Counter(len(row) for at, row in rows if at > line and abs(len(row) - len(cells)) <= 1)
    if not any(cell.strip() for cell in cells[-1:]) or _all_end_empty(rows, line):
        cells = [*cells, ""][: max(below, key=below.__getitem__, default=len(cells))]
    data = [row for at, row in rows if at > line and len(row) >= len(cells) - 1]
    is_table = sum(any(re.match(NUMBER, cell) for cell in row) for row in data) > (rows[-1][0] - line) / 2
    if has_header and (score := header_score(cells, expected)):
        return Header(separator, cells, line, score, is_table)
    # Decimal commas beside semicolons split a row into more cells, but not into more numbers.
    is_plain = not any(other in cell for cell in cells for other in ";\t|")
    return Header(separator, [""] * usual, 0, 0, is_table or len(rows) == 1) if is_plain else None


def _all_end_empty(rows: list[tuple[int, list[str]]], header_line: int) -> bool:
    width = next(len(cells) for line, cells in rows if line == header_line)
    longer = [cells for line, cells in rows if line > header_line and len(cells) > width]
    return bool(longer) and not any(cells[-1].strip() for cells in longer)


def _first_rows(start: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(start, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in islice(reader, HEADER_ROWS):
            yield reader.line_num, cells
    except csv.Error:
        return  # a cell too long to belong to a header


def _chunks(blocks: Iterator[str], header: Header, notes: Notes) -> Iterator[pl.DataFrame]:
    names, line = column_names(header.cells), header.last_line + 1
    for block in filter(None, blocks):
        chunk = _split(_unpadded(block, header.separator), header.separator, names)
        spans = _lines_spanned(chunk, names) if '"' in block else pl.repeat(1, len(chunk), eager=True)
        notes.count("lines read as part of a quoted cell above them", int(spans.sum()) - len(chunk))
        yield chunk.with_columns((line + spans.cum_sum() - spans).cast(pl.Int64).alias(LINE))
        line += int(spans.sum())


def _unpadded(block: str, separator: str) -> str:
    """Arrow sees no quotes behind a space. Whole cells are matched, so that their own text stays as it is."""
    if separator == " ":
        return re.sub(r"(?m)^[# ]+| +(?=[ \r\n])", "", block)
    if f'{separator} "' not in block:
        return block
    cell_start = rf"(?<={re.escape(separator)}) ?|(?<![^\r\n])"
    return re.sub(rf'(?:{cell_start})("[^"]*+(?:""[^"]*+)*+"?)', r"\1", block)


def _lines_spanned(chunk: pl.DataFrame, names: list[str]) -> pl.Series:
    return chunk.select(1 + pl.sum_horizontal(pl.col(names).str.count_matches(LINE_END))).to_series()


def _split(block: str, separator: str, names: list[str]) -> pl.DataFrame:
    """One row per record, blank and ragged ones included, so that line numbers can be told."""
    ragged: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    data = block.encode()
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    chunk = pl.DataFrame(table).with_columns(pl.lit(None, pl.String).alias(FAULT))
    if not ragged:
        return chunk
    mended = [_fit(record, separator, len(names)) for record in ragged.values()]
    positions = pl.int_range(len(chunk) + len(ragged), eager=True)
    regular = positions.filter(~positions.is_in(list(ragged)))
    order = pl.concat([regular, pl.Series(list(ragged))]).arg_sort()
    return pl.concat([chunk, pl.DataFrame(mended, chunk.schema, orient="row")])[order]


def _fit(record: str, separator: str, width: int) -> list[str | None]:
    """A ragged record's cells and its fault. The cells still tell which episode it interrupts."""
    try:
        cells = next(csv.reader(io.StringIO(record, newline=""), delimiter=separator), [])
    except csv.Error:
        cells = [record]
    harmless = not any(cell.strip() for cell in (cells[width:] if len(cells) > width else cells))
    fault = None if harmless else f"{'more' if len(cells) > width else 'fewer'} cells than the header"
    return [*(cell or None for cell in cells[:width]), *[None] * (width - len(cells)), fault]
