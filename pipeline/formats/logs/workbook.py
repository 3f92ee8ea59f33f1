"""One sheet of an xlsx workbook. Formulas are not run: their saved results are read."""

import fnmatch
import re
import zipfile
from collections.abc import Set

import fastexcel
import polars as pl

from ...core.errors import DataError, suggest
from ..base import Notes, Source
from ..containers.archives import zip_names
from .table import HEADER_ROWS, LogTable, column_names, header_score, numbered

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 50_000_000


def is_workbook(source: Source) -> bool:
    return zipfile.is_zipfile(source.path) and "xl/workbook.xml" in zip_names(source)


def open_workbook(source: Source, sheet: str | None, expected: Set[str], notes: Notes) -> LogTable:
    _check_size(source)
    try:
        book = fastexcel.read_excel(source.path.read_bytes())
        if sheet is None:
            sheet = _likeliest_sheet(book, expected)
            if len(book.sheet_names) > 1:
                notes.say(f"Only the sheet {sheet!r} was read; file.sheet in a spec names another.")
        elif sheet not in book.sheet_names:
            raise DataError(f"{source.name} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
        cells = _cells(book, sheet)
    except fastexcel.FastExcelError as error:
        raise DataError(f"{source.name} is not a readable workbook: {str(error).splitlines()[0]}.") from error
    score, header = _find_header(cells, expected)
    if not score:
        raise DataError(f"{source.name} has no row of column names in the sheet {sheet!r}.")
    notes.count("lines above the header skipped", header)
    cells.columns = column_names(cells.row(header))
    return LogTable(source, iter([numbered(cells)[header + 1 :]]))


def _check_size(source: Source) -> None:
    """A sheet is held as a full grid, so one stray cell far away makes it huge."""
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DataError(f"{source.name} unpacks to over 2 GB, the limit for a workbook. Save it as CSV.")
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', sheet.read(4096))
            if corner and _column_number(corner[1]) * int(corner[2]) > MAX_CELLS:
                raise DataError(
                    f"A sheet of {source.name} reaches to {corner[1].decode()}{int(corner[2])}, past the "
                    f"limit of {MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _likeliest_sheet(book: fastexcel.ExcelReader, expected: Set[str]) -> str:
    def score(sheet: str) -> int:
        top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=HEADER_ROWS, dtypes="string")
        return _find_header(top.to_polars(), expected)[0]

    return book.sheet_names[0] if len(book.sheet_names) == 1 else max(book.sheet_names, key=score)


def _find_header(cells: pl.DataFrame, expected: Set[str]) -> tuple[int, int]:
    """The best score of a row, and the first row that has it."""
    scores = [header_score(row, expected) for row in cells.head(HEADER_ROWS).rows()] or [0]
    return max(scores), scores.index(max(scores))


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text. The library's own text rounds numbers to 9 places, so they are read again."""
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame([_unrounded(text, number) for text, number in zip(texts, numbers, strict=True)])


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return text.zip_with(~rounded, number.cast(pl.String))
