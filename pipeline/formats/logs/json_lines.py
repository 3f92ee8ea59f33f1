"""JSON Lines with one object per step, or one JSON array of such objects."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from ...core.errors import DataError
from ..base import Source
from ..containers.text import as_columns, without_comments
from .table import BLOCK_CHARACTERS, FAULT, LINE, LogTable, TextFile, column_names, numbered

MAX_NESTING = 32
NOT_FINITE = r"([:,\[]\s*)(NaN|-?Infinity)\b"  # as Python writes them, which is not JSON


def is_json(start: str) -> bool:
    """Say whether text starts with a JSON object. Comment lines and code fences may come first."""
    return bool(re.match(r'\s*+(\[\s*)?\{\s*"', without_comments(start.replace("\r", "\n"))))


def open_json(text: TextFile, start: str) -> LogTable:
    if without_comments(start).lstrip().startswith("["):
        return LogTable(text.source, iter([_array(text)]))
    if re.match(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"', start) and "\n{" not in start:
        with suppress(ValueError):
            if (columns := as_columns(whole := json.loads("".join(text.blocks())))) is not whole:
                return LogTable(text.source, iter([numbered(_renamed(pl.DataFrame(columns, strict=False)))]))
    table = LogTable(text.source, _chunks(text))
    if text.source.path.stat().st_size > BLOCK_CHARACTERS:
        table.add_later_columns(_chunks(text))
    return table


def _array(text: TextFile) -> pl.DataFrame:
    """Its records are numbered in place of lines."""
    content = re.sub(NOT_FINITE, r'\1"\2"', without_comments("".join(text.blocks())))
    _check_nesting(text.source, pl.Series([content]))
    try:
        records = _renamed(pl.read_json(io.BytesIO(content.encode()), infer_schema_length=None))
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{text.source.name} is not a whole JSON array of like objects.") from error
    return numbered(records)


def _chunks(text: TextFile) -> Iterator[pl.DataFrame]:
    first_line = 1
    for block in text.blocks():
        ended = block.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
        lines = pl.Series([ended]).str.split("\n").explode().str.strip_chars(" \t,\ufeff")
        _check_nesting(text.source, lines)
        objects = _objects(lines)
        fault = pl.when(objects.is_null() & (lines != "")).then(pl.lit("not a JSON object"))
        chunk = pl.select(pl.int_range(first_line, first_line + len(lines)).alias(LINE), fault.alias(FAULT))
        if objects.count():
            chunk = chunk.hstack(_renamed(objects.str.json_decode(infer_schema_length=None).struct.unnest()))
        yield chunk
        first_line += len(lines)


def _objects(lines: pl.Series) -> pl.Series:
    """The lines that are JSON objects, and null for the others."""
    valid = lines.str.json_path_match("$").is_not_null()
    if not valid.all():
        mended = lines.str.replace_all(NOT_FINITE, '$1"$2"').str.replace_all(r",\s*([\]}])", "$1")
        lines = lines.zip_with(valid, mended)
        valid = lines.str.json_path_match("$").is_not_null()
    return pl.select(pl.when(valid & lines.str.contains(r'^\{\s*"')).then(lines)).to_series()


def _renamed(records: pl.DataFrame) -> pl.DataFrame:
    records.columns = column_names(records.columns)
    return records


def _check_nesting(source: Source, lines: pl.Series) -> None:
    """The parser recurses, and deep nesting would overflow its stack."""
    crowded = lines.filter(lines.str.count_matches(r"[\[{]") > MAX_NESTING)
    for brackets in crowded.str.replace_all(r'"(?:[^"\\]|\\.)*"|[^\[\]{}"]+', "").unique():
        opens = np.isin(np.frombuffer(brackets.encode(), np.uint8), list(b"[{"))
        if np.cumsum(np.where(opens, 1, -1)).max(initial=0) > MAX_NESTING:
            raise DataError(f"{source.name} nests JSON over {MAX_NESTING} levels deep, the limit.")
