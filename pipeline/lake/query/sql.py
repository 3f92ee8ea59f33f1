"""The one way a user's SQL is run: a single expression over the named columns of a frame."""

import re

import polars as pl

from ...core.errors import ConfigError, suggest

MAX_LENGTH = 10_000
MAX_NESTING = 50
MAX_OPERATORS = 500

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_NOT_AN_EXPRESSION = re.compile(r"\bselect\b|\bcolumns\s*\(|\bread_\w+\s*\(|--|/\*|;|\$", re.IGNORECASE)
_OPERATOR = re.compile(r"[-+*/%|<>=]+|::|\b(?:and|or|not|is)\b", re.IGNORECASE)
_OPEN_WINDOW = re.compile(rf"{_QUOTED}|(\bover\s*\(\s*(?=rows\b))", re.IGNORECASE)
_SHIFT = re.compile(rf"{_QUOTED}|(\b(?:lag|lead)\s*\()", re.IGNORECASE)
_ROW = "row_7c1e9a42d5b8"  # no name that a user would give a column


def evaluate(text: str, frame: pl.DataFrame, *, what: str, per: str | None = None) -> pl.Series:
    """Return the value of `text` on each row. `what` names the expression in errors, such as "--where".

    Aggregates and windows see the rows that share a value of the column `per`, or else all rows. `LAG(x)`,
    `LEAD(x)` and `OVER (ROWS ...)` follow the frame's order. Null and non-finite results are returned as
    they are, since only the caller can name their rows.
    """
    expression = parse(text, what=what)
    for name in _columns(expression):
        if name not in frame.columns:
            hint = suggest(name, frame.columns)
            raise ConfigError(f"{what} {text!r} names the unknown column {name!r}. {hint}")
    if per is not None:
        expression = expression.over(per)
    try:
        return frame.with_row_index(_ROW).with_columns(expression.alias(_ROW))[_ROW].rename("value")
    except pl.exceptions.PolarsError as error:
        raise ConfigError(f"{what} {text!r} cannot be computed: {_first_line(error)}.") from None


def columns_in(text: str, *, what: str) -> list[str]:
    """Return the columns that `text` reads."""
    return _columns(parse(text, what=what))


def uses_order(text: str) -> bool:
    """Return whether the order of the rows can change the result."""
    return bool(re.search(r"\b(over|lag|lead|first|last)", text, re.IGNORECASE))


def parse(text: str, *, what: str) -> pl.Expr:
    code = re.sub(_QUOTED, "''", text)
    if len(text) > MAX_LENGTH or _nesting(code) > MAX_NESTING or len(_OPERATOR.findall(code)) > MAX_OPERATORS:
        raise ConfigError(
            f"{what} is over the limit of {MAX_LENGTH:,} characters, {MAX_OPERATORS} operators "
            f"or {MAX_NESTING} nested brackets."
        )
    if found := _NOT_AN_EXPRESSION.search(code):
        raise ConfigError(
            f"{what} {text!r} must be one expression over named columns, with no subquery, table function "
            f"or comment; found {found[0]!r}."
        )
    try:
        return pl.sql_expr(_in_row_order(text))
    except pl.exceptions.PolarsError as error:
        raise ConfigError(f"{what} {text!r} is not a valid SQL expression: {_first_line(error)}.") from None


def _in_row_order(text: str) -> str:
    """Spell out the ORDER BY that SQL demands of a window and that our frames already have."""
    order = f"ORDER BY {_ROW} "
    text = _OPEN_WINDOW.sub(lambda found: found[0] + order if found[1] else found[0], text)
    ends = [_call_end(text, found.end()) for found in _SHIFT.finditer(text) if found[1]]
    for end in sorted(ends, reverse=True):
        rest = re.sub(r"^\s*over\s*\(\s*\)", "", text[end:], flags=re.IGNORECASE)
        if not re.match(r"\s*over\b", rest, re.IGNORECASE):
            text = f"{text[:end]} OVER ({order}){rest}"
    return text


def _call_end(text: str, start: int) -> int:
    depth = 1
    for found in re.compile(rf"{_QUOTED}|[()]").finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth == 0:
            return found.end()
    return len(text)


def _nesting(code: str) -> int:
    depth = deepest = 0
    for character in code:
        depth += (character in "([") - (character in ")]")
        deepest = max(deepest, depth)
    return deepest


def _columns(expression: pl.Expr) -> list[str]:
    return [name for name in dict.fromkeys(expression.meta.root_names()) if name != _ROW]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
