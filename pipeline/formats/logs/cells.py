"""Reading a column of cells as numbers, flags, names or times. What cannot be read becomes null."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from ...core.errors import DataError
from ..base import Notes
from .spec import TimeSpec
from .table import LINE

TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "np.true_", "tensor(true)")
FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "np.false_", "tensor(false)")
SAMPLE_ROWS = 2000
MICROSECONDS = 1_000_000
TICKS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}
SPREADSHEET_DAYS_TO_1970 = 25569
LATEST = 2.5e17  # the year 9892
YEAR_2001 = 1e15
DAY_FIRST, MONTH_FIRST = ("%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y")
YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
MONTH_NAMED = ("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y")
DATES = (*YEAR_FIRST, "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", *MONTH_NAMED, *DAY_FIRST, *MONTH_FIRST)
TIMES = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S%.f %p", " %I:%M %p", "")


def as_text(cells: pl.Series) -> pl.Series:
    """Read cells as text without padding, and as null where they are empty."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    return cells.cast(pl.String).str.strip_chars(" \t\r\n\0\xa0").replace("", None)


def as_names(cells: pl.Series) -> pl.Series:
    """Read ids and labels in one spelling: 12.0 is 12, and accents and spaces have one encoding."""
    return as_text(cells).str.normalize("NFKC").str.replace(r"^(-?\d+)[.,]0$", "$1")


def as_flags(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Boolean:
        return cells
    text = as_text(cells).str.to_lowercase()
    number = text.cast(pl.Float64, strict=False)
    true, false = text.is_in(TRUE) | (number == 1), text.is_in(FALSE) | (number == 0)
    return pl.select(pl.when(true).then(True).when(false).then(False)).to_series()


def is_filled(cells: pl.Series) -> pl.Series:
    return (as_text(cells) if cells.dtype == pl.String else cells).is_not_null()


def holds_numbers(cells: pl.Series) -> bool:
    """Say whether a column is one of numbers, though some of its cells may be empty or bad."""
    text = as_text(cells).drop_nulls().head(SAMPLE_ROWS)
    readable = as_numbers(text, ".").is_not_null() | as_numbers(text, ",").is_not_null()
    return readable.sum() >= len(text) / 2


def as_numbers(cells: pl.Series, decimal: str, dtype: pl.DataType | None = None) -> pl.Series:
    dtype = dtype or pl.Float64()
    if dtype == pl.Boolean:
        return as_flags(cells)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(dtype, strict=False)
    text = cells if cells.dtype == pl.String else as_text(cells)
    if decimal == ".":
        numbers = text.cast(dtype, strict=False)
    else:
        numbers = text.str.replace_many([".", ","], ["?", "."]).cast(dtype, strict=False)
    unread = (numbers.is_null() & text.is_not_null()).arg_true()
    if len(unread):
        numbers.scatter(unread, _as_plain_number(text[unread], decimal).cast(dtype, strict=False))
    return numbers


def _as_plain_number(cells: pl.Series, decimal: str) -> pl.Series:
    """Undo the ways in which people and spreadsheets write numbers."""
    group = "[ ',]" if decimal == "." else "[ '.]"
    text = pl.first().str.normalize("NFKC").str.strip_chars().str.replace_all("[\u2212\u2013]", "-")
    text = text.str.replace(r"^(?:np\.\w+|array|tensor)\(([^,()]*)(,.*)?\)$", "$1").str.replace(
        r"^np\.(\w+)_$", "$1"
    )
    text = text.str.replace(r"^\(([\d.,' ]+)\)$", "-$1").str.replace(r"^([\d.,' ]+)-$", "-$1")
    text = text.str.replace("^(?i)true$", "1").str.replace("^(?i)false$", "0")
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?$")
    text = pl.when(grouped).then(text.str.replace_all(group, "")).otherwise(text)
    if decimal == ",":
        text = text.str.replace_many([".", ","], ["?", "."])
    return cells.to_frame().select(text).to_series()


def find_decimal(
    chunk: pl.DataFrame,
    columns: list[str],
    file: str,
    remedy: str = 'Give the decimal mark in a spec, as file: {decimal: ","} or file: {decimal: "."}.',
) -> str | None:
    """Return the decimal mark that these columns show, or None if they hold whole numbers only."""
    texts = [chunk[name] for name in columns if chunk[name].dtype == pl.String]
    marked = [text.filter(text.str.contains(r"\d[.,]\d")).head(SAMPLE_ROWS) for text in texts]
    sample = pl.concat([pl.Series(dtype=pl.String), *marked])
    as_point, as_comma = (as_numbers(sample, mark).is_not_null() for mark in ".,")
    points, commas = (as_point & ~as_comma).sum(), (as_comma & ~as_point).sum()
    if points or commas:
        return "." if points >= commas else ","
    either = sample.filter(as_point & sample.str.contains(","))
    if len(either):
        line = chunk.filter(pl.any_horizontal(text == either[0] for text in texts))[LINE][0]
        raise DataError(
            f"{file}, line {line}: the comma in {either[0]!r} may mark decimals or thousands. {remedy}"
        )
    return "." if as_point.any() else None


class TimeParser:
    """This reads one file's time column as microseconds: since 1970 in UTC for dates, or else elapsed."""

    def __init__(self, spec: TimeSpec, cells: pl.Series, file: str, notes: Notes) -> None:
        self._spec, self._notes = spec, notes
        self._date: str | None = None
        self.format = spec.format
        if cells.dtype in (pl.Datetime, pl.Date):
            self.format = "native"
        elif self.format is None and holds_numbers(cells):
            self.format = _tick_of(as_numbers(cells, "."), spec, file)
        elif self.format is None:
            self._date = _find_date_format(_tidy(cells).drop_nulls().unique(maintain_order=True), file)
        ticks = as_numbers(cells, ".") * TICKS[self.format] if self.format in TICKS else None
        self.has_dates = ticks is None or bool((ticks > YEAR_2001).any())

    def read(self, cells: pl.Series, decimal: str) -> tuple[pl.Series, pl.Series]:
        """Return the earlier and later instant that each cell can mean. They differ when clocks go back."""
        if self.format in TICKS:
            instants = _plausible((as_numbers(cells, decimal) * TICKS[self.format]).round())
            return instants, instants
        times = self._datetimes(cells, decimal)
        if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
            return _microseconds(times), _microseconds(times)
        if self._spec.zone is None:
            self._notes.say("Times without a zone were read as UTC; time.zone in a spec names another.")
        zone = self._spec.zone or "UTC"
        return (
            _microseconds(times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")),
            _microseconds(times.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")),
        )

    def _datetimes(self, cells: pl.Series, decimal: str) -> pl.Series:
        if self.format == "native":
            return cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells
        if self.format == "spreadsheet":
            milliseconds = ((as_numbers(cells, decimal) - SPREADSHEET_DAYS_TO_1970) * 86_400_000).round()
            return _plausible(milliseconds * 1000).cast(pl.Int64).cast(pl.Datetime("us"))
        if self._date is None:
            return as_text(cells).str.to_datetime(self.format, time_unit="us", strict=False)
        return _parse(_tidy(cells), self._date)


def time_cells(chunk: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Join a date and a time of day. A workbook gives a date a time of day, and a time of day a date."""
    date, *time = (chunk[column] for column in columns)
    if not time:
        return date
    day = as_text(date).str.replace(r"[ T]00:00:00(\.0+)?$", "")
    return day + " " + as_text(time[0]).str.replace(r"^1899-12-3\d ", "")


def iso_time(microseconds: float) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)).isoformat()


def _microseconds(times: pl.Series) -> pl.Series:
    return _plausible(times.dt.epoch("us").cast(pl.Float64))


def _plausible(instants: pl.Series) -> pl.Series:
    return pl.select(pl.when(instants.is_between(-LATEST / 5, LATEST)).then(instants)).to_series()


def _tick_of(numbers: pl.Series, spec: TimeSpec, file: str) -> str:
    """Seconds, unless the numbers are so large that only a finer Unix time makes them a recent date."""
    typical = numbers.cast(pl.Float64).to_frame().select(pl.first().median().fill_null(0)).item()
    tick = next((name for name, size in TICKS.items() if 1 <= typical * size / YEAR_2001 < 5), None)
    if tick is None and spec.zone:
        raise DataError(
            f"{file}: the time column holds numbers such as {typical:g}, which are no Unix times, "
            "yet the spec gives a zone. Set time.format to spreadsheet (days since 1900) "
            f"or one of {', '.join(TICKS)}."
        )
    return tick or "seconds"


def _tidy(cells: pl.Series) -> pl.Series:
    text = as_text(cells).str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"(:\d\d),(\d)", "$1.$2")
    return text.str.replace(r" ?(UTC|GMT)$", "Z").str.replace(r"(:\d\d(?:\.\d+)?) ([-+]\d)", "$1$2")


def _parse(text: pl.Series, date: str) -> pl.Series:
    """The time of day may be spelled differently from row to row: spreadsheets leave out midnight."""
    zoned = text.str.contains(r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$").sum() > text.count() / 2
    times = None
    for time in (time for time in TIMES if ("z" in time) == zoned):
        parsed = text.str.to_datetime(date + time, time_unit="us", strict=False)
        times = parsed if times is None else times.fill_null(parsed)
        if times.count() == text.count():
            break
    assert times is not None
    return pl.select(pl.when(times.dt.year() >= 1000).then(times)).to_series()  # %Y also takes "24"


def _find_date_format(text: pl.Series, file: str) -> str:
    sample = text.gather_every(len(text) // 2000 + 1)
    read: dict[str, int] = {}
    for date in DATES:
        read[date] = _parse(sample, date).count()
        if read[date] == len(sample) and date not in DAY_FIRST:
            break
    best = max(read, key=read.__getitem__)
    if not read[best]:
        raise DataError(
            f"{file}: cannot read times such as {sample[-1]!r:.60}. Give their form in a spec, as in "
            'time: {column: ..., format: "%d.%m.%Y %H:%M"}.'
        )
    if best in DAY_FIRST and read[MONTH_FIRST[DAY_FIRST.index(best)]] == read[best]:
        raise DataError(
            f"{file}: in times such as {sample[-1]!r:.60}, the day or the month may come first. Give their "
            'form in a spec, as in time: {column: ..., format: "%d/%m/%Y %H:%M"}.'
        )
    return best
