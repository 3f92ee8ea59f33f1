"""What every kind of log file is read as: blocks of text, then named columns of cells with line numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self, TextIO

import polars as pl

from ...core.errors import DataError, suggest
from ..base import Notes, Source
from ..containers.text import encoding_of
from ..roles import match, normal_name, role_of

BLOCK_CHARACTERS = 8_000_000
MAX_LINE_CHARACTERS = 32_000_000
MAX_LINES_IN_A_CELL = 1000
LINE = "\0line"  # no column of a file has a NUL in its name
FAULT = "\0fault"  # why a line could not be split into cells
MAX_COLUMNS = 10_000
HEADER_ROWS = 100  # the header is looked for among this many
# What NumPy and torch print around numbers, as in "array([1., 2.], dtype=float32)" and "np.float32(1.5)".
WRAPPING = r"(np\.\w+|array|tensor)\(|,\s*((dtype|device|grad_fn)=[^,)]*|\{\})"
VECTOR = r"^\s*(\(?\[[-+.,\d\seEnNaAiIfF\[\]()]*\]\)*|\([-+.\deEnNaAiIfF)]+,([ )][-+.,\d\seEnNaAiIfF)]*))\s*$"


class EmptyTableError(DataError):
    """The file has nothing below its header, as a failed or unfinished export leaves it."""


class LogTable:
    """A table yields chunks of cells. Vectors and objects are spread over `name.0` and `name.key`."""

    def __init__(self, source: Source, chunks: Iterator[pl.DataFrame]) -> None:
        """Each of `chunks` has the columns LINE and FAULT."""
        self.source = source
        self._widths: dict[str, int] = {}
        self._rest = chunks
        if (first := next(chunks, None)) is None or first.is_empty():
            raise EmptyTableError(f"{source.name} has no rows of data.")
        self.first = self._flatten(first)
        self.columns = [name for name in self.first.columns if name not in (LINE, FAULT)]

    def add_later_columns(self, chunks: Iterable[pl.DataFrame]) -> None:
        """Look through a second reading of a file whose rows need not all have the same keys."""
        for chunk in islice(chunks, 1, None):
            known = {LINE, FAULT, *self.columns}
            self.columns += [name for name in self._flatten(chunk).columns if name not in known]
        self.first = self._complete(self.first)

    def find(self, names: Sequence[str | None], key: str) -> tuple[str, ...]:
        """Return the columns that the names under a spec's `key` mean."""
        found: list[str] = []
        for name in filter(None, names):
            if not (columns := match(name, self.columns)):
                raise DataError(
                    f"{self.source.name} has no column {name!r} for {key}. {suggest(name, self.columns)}"
                )
            if f"{columns[0]} #2" in self.columns:
                raise DataError(f"{self.source.name} has more than one column called {columns[0]!r}.")
            found += columns
        return tuple(dict.fromkeys(found))

    def chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the chunks, once only."""
        return chain([self.first], (self._complete(self._flatten(chunk)) for chunk in self._rest))

    def _complete(self, chunk: pl.DataFrame) -> pl.DataFrame:
        absent = set(self.columns).difference(chunk.columns)
        return chunk.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)

    def _flatten(self, chunk: pl.DataFrame) -> pl.DataFrame:
        columns = list(islice(chain.from_iterable(map(self._spread, chunk)), MAX_COLUMNS + 3))
        check_width(self.source, len(columns) - 2)
        names = distinct([column.name for column in columns])
        return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])

    def _spread(self, column: pl.Series) -> Iterator[pl.Series]:
        name = column.name
        if column.dtype == pl.String and (name in self._widths or _holds_vectors(column)):
            column = column.str.replace_all(WRAPPING, "").str.extract_all(r"[^\[\](),\s]+")
            column = column.cast(pl.List(pl.Float64), strict=False)
        elif isinstance(column.dtype, pl.Array):
            column = column.arr.to_list()
        if isinstance(column.dtype, pl.Struct):
            for member in column.struct.unnest():
                yield from self._spread(member.alias(f"{name}.{member.name}"))
        elif isinstance(column.dtype, pl.List):
            lengths = column.list.len()
            if name not in self._widths and (lengths > 0).any():
                self._widths[name] = lengths.filter(lengths > 0).mode().sort()[-1]
            width = self._widths.get(name, 0)
            check_width(self.source, width)
            whole = pl.select(pl.when(lengths == width).then(column)).to_series()
            for index in range(width):
                yield from self._spread(whole.list.get(index, null_on_oob=True).alias(f"{name}.{index}"))
        else:
            yield column


def _holds_vectors(column: pl.Series) -> bool:
    sample = column.drop_nulls().head(50)
    return sample.str.replace_all(WRAPPING, "").str.contains(VECTOR).sum() > len(sample) / 2


def numbered(cells: pl.DataFrame, first: int = 1) -> pl.DataFrame:
    """Make a chunk of rows that have no lines of their own, by numbering them from `first`."""
    rows = pl.int_range(first, first + len(cells))
    return cells.with_columns(rows.alias(LINE), pl.lit(None, pl.String).alias(FAULT))


def check_width(source: Source, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{source.name} has over {MAX_COLUMNS:,} values in a row, the limit for a log.")


def distinct(names: Sequence[str]) -> list[str]:
    """Make names distinct by adding " #2" and so on to a repeated one."""
    seen = Counter[str]()
    unique: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            seen[name] += 1
            candidate = f"{name} #{seen[name] + 1}"
        unique[candidate] = None
    return list(unique)


def column_names(header: Sequence[str | None]) -> list[str]:
    """Strip a header's names of padding, a comment sign, and the ^ that Polars would take for a pattern."""
    names = [re.sub(r"^[#^\s\ufeff]+|\0", "", cell or "").strip() for cell in header]
    return distinct([name if name.strip("*") else f"column {at}" for at, name in enumerate(names, 1)])


def header_score(row: Sequence[str | None], expected: Set[str]) -> int:
    """Score how much a row looks like a header: many different words, and above all the expected ones."""
    words = {cell.strip() for cell in row if cell and re.match(r"[\s#\ufeff]*[^\W\d]", cell)}
    return sum(3 if normal_name(word) in expected or role_of(word) else 1 for word in words)


@dataclass(frozen=True)
class TextFile:
    source: Source
    encoding: str

    @classmethod
    def open(cls, source: Source, encoding: str | None, notes: Notes) -> Self:
        if (found := encoding_of(source.path)) == "cp1252" and not encoding:
            notes.say(
                "Text that is not UTF-8 was read as Windows-1252; file.encoding in a spec names another."
            )
        # A spec's encoding serves the files whose bytes leave it open, not those with a byte-order mark.
        return cls(source, encoding if encoding and found in ("utf-8", "cp1252") else found)

    def blocks(self, *, quoted: bool = False) -> Iterator[str]:
        """Yield blocks of whole lines. With `quoted`, a block does not end inside a quoted cell."""
        try:
            with self.source.path.open(encoding=self.encoding, newline="") as file:
                while block := file.read(BLOCK_CHARACTERS):
                    block += self._rest_of_line(file)
                    if quoted and block.count('"') % 2:
                        block += self._rest_of_cell(file)
                    yield block
        except UnicodeError as error:
            raise DataError(
                f"{self.source.name} is not {self.encoding} text. If it is a log, name its encoding "
                "under file.encoding in a spec."
            ) from error

    def _rest_of_line(self, file: TextIO) -> str:
        line = file.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise DataError(f"{self.source.name} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
        return line

    def _rest_of_cell(self, file: TextIO) -> str:
        lines = [self._rest_of_line(file)]
        while lines[-1].count('"') % 2 == 0 and len(lines) < MAX_LINES_IN_A_CELL:
            lines.append(self._rest_of_line(file))
        return "".join(lines)
