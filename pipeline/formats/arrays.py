"""From the nested values in a file to checked columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..core.spaces import Columns, join, label
from .base import Notes
from .errors import MAX_FIELDS, MAX_LIST_ITEMS, MalformedError, check_depth, check_rows, check_size

# Columns whose members may still be on disk: each has `shape` and `dtype`, and a slice of it is an array.
LazyColumns = dict[str, Any]


class Leaves(dict[str, Any]):
    """These columns are keyed by path already, so their keys are not escaped again."""


def required(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of `names` that is present, or say what is there instead."""
    if (value := optional(fields, *names)) is None:
        found = ", ".join(str(name)[:40] for name in islice(fields, 12))
        raise MalformedError(f"{names[0]!r} is missing; there is {found or 'nothing'}.")
    return value


def optional(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def members(value: Any, what: str) -> dict[str, Any]:
    """Return the leaves of nested dicts and tuples, by path."""
    if hasattr(value, "dtype") and not value.dtype.hasobject:
        return {"": value}
    found = list(islice(_walk(value, what, "", 0), MAX_FIELDS + 1))
    if len(found) > MAX_FIELDS:
        raise MalformedError(f"{what} has more than the limit of {MAX_FIELDS:,} members.")
    return {path: leaf for path, leaf in found if leaf is not None}


def unescaped(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Key the columns by their names as stored. Only the paths in a space are escaped, not those of infos."""
    return {unquote(path): column for path, column in columns.items()}


def _walk(value: Any, what: str, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    check_depth(what, depth)
    if isinstance(value, Leaves):
        yield from (("/".join(filter(None, (path, inner))), leaf) for inner, leaf in value.items())
        return
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = list(value)
    if isinstance(value, list) and value and all(isinstance(step, dict) for step in value):
        shared = [key for key in value[0] if all(key in step for step in value)]
        value = {key: [step[key] for step in value] for key in shared}
    if isinstance(value, Mapping | tuple):
        yield path, None  # groups count towards the limit too
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(member, what, join(path, key), depth + 1)
    else:
        yield path, value


def as_array(value: Any, what: str) -> Any:
    """Convert a value to an array. Nested lists are measured first, since they can share their members."""
    if not isinstance(value, list):
        return value if hasattr(value, "shape") else np.asarray(value)
    shape, first = [], value
    while isinstance(first, list | tuple) and first:
        shape.append(len(first))
        check_depth(what, len(shape))
        first = first[0]
    if math.prod(shape) > MAX_LIST_ITEMS:
        raise MalformedError(f"{what} has more than the limit of {MAX_LIST_ITEMS:,} numbers in nested lists.")
    check_size(what, [*shape, *getattr(first, "shape", ())], getattr(first, "itemsize", 8))
    try:
        return np.asarray(value)
    except ValueError:
        raise MalformedError(f"the rows of {what} differ in shape.") from None


def tensors(value: Any, what: str, rows: int | None = None) -> LazyColumns:
    """Return observations or actions as columns of numbers that all have as many rows."""
    columns = {path: as_array(leaf, label(what, path)) for path, leaf in members(value, what).items()}
    if not columns:
        raise MalformedError(f"{what} is empty.")
    for path, column in columns.items():
        if column.dtype.kind == "U" and isinstance(column, np.ndarray):
            with suppress(ValueError):  # some programs write JSON's numbers in quotes
                columns[path] = column = column.astype(float)
        if column.dtype.kind in "SU":
            raise MalformedError(
                f"{label(what, path)} must be an array of numbers, but holds text. If that is the paths of "
                "images: paths inside files are never followed."
            )
        if column.dtype.kind not in "biuf" or not column.shape:
            raise MalformedError(f"{label(what, path)} must be an array of numbers with one row per step.")
        rows = column.shape[0] if rows is None else rows
        check_rows(label(what, path), column.shape[0], rows)
    return columns


def vector(value: Any, what: str, rows: int | None = None) -> np.ndarray:
    """Read rewards or flags whole, as one number per step. Some tools store them as (N, 1)."""
    column = tensors(value, what, rows).get("")
    if column is None or any(side != 1 for side in column.shape[1:]):
        raise MalformedError(f"{what} must hold one number per step.")
    return np.asarray(column[:]).reshape(-1)


def is_sized(value: Any) -> bool:
    """Say whether a value has rows, as opposed to being one number or text."""
    return isinstance(value, list | tuple | Mapping) or bool(getattr(value, "shape", ()))


def scalar(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def flags(value: Any, what: str, rows: int) -> np.ndarray:
    """Read a column of zeros and ones as booleans. One value holds for the last row, and None for none."""
    if not is_sized(value):
        found = np.zeros(rows, bool)
        found[-1:] = bool(scalar(value))
        return found
    numbers = vector(value, what, rows)
    if numbers.dtype != bool and (odd := np.flatnonzero((numbers != 0) & (numbers != 1))).size:
        raise MalformedError(f"{what} must be 0 or 1, but row {odd[0]} is {numbers[odd[0]]}.")
    return numbers.astype(bool)


def per_step(fields: Mapping[str, Any], rows: int) -> tuple[LazyColumns, list[str]]:
    """Split extra fields into those with a number or text for each step, and the names of the others."""
    kept, others = {}, []
    for path, leaf in unescaped(members(fields, "infos")).items():
        try:
            column = as_array(leaf, path)
        except MalformedError:
            column = np.empty(0)
        if column.shape[:1] == (rows,) and column.dtype.kind in "biufU" and all(column.shape):
            kept[path] = column
        else:
            others.append(path)
    return kept, others


def step_infos(fields: Mapping[str, Any], rows: int, notes: Notes) -> LazyColumns:
    """Return the extra fields that have a value for each step, and name the others in a note."""
    infos, others = per_step(fields, rows)
    if others:
        notes.say(f"Left out, as they have no value per step: {', '.join(sorted(others))}.")
    return infos


def mask_absent(infos: Columns, presence: Columns) -> Columns:
    """Mask the steps that lack an info. `presence` has a flag per step, for some of the infos."""
    masked = dict(infos)
    for name in infos.keys() & presence.keys():
        if not presence[name].all():
            masked[name] = np.ma.masked_array(infos[name], False)
            masked[name][presence[name] == 0] = np.ma.masked
    return masked


def take(columns: Mapping[str, Any], rows: slice | np.ndarray) -> Columns:
    return {path: column[rows] for path, column in columns.items()}


def stack(parts: Sequence[Columns]) -> Columns:
    """Join columns end to end."""
    if len(parts) == 1:
        return parts[0]
    return {path: _concatenate([part[path] for part in parts]) for path in parts[0]}


def _concatenate(parts: list[np.ndarray]) -> np.ndarray:
    return np.ma.concatenate(parts) if any(map(np.ma.is_masked, parts)) else np.concatenate(parts)


def row_count(columns: Mapping[str, Any]) -> int:
    return int(next(iter(columns.values())).shape[0])


def row_shapes(columns: Mapping[str, Any] | None) -> dict[str, tuple[int, ...]]:
    return {path: tuple(column.shape[1:]) for path, column in (columns or {}).items()}


def row_bytes(*groups: Mapping[str, Any] | None) -> int:
    columns = (column for group in groups for column in (group or {}).values())
    return sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns)
