"""Spaces from data, and data into spaces. No value changes on the way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..core.spaces import Box, Columns, Dict, Discrete, Leaf, MultiDiscrete, Space, Tuple, join, leaves
from .errors import MalformedError

MAX_CHOICES = 1 << 16  # whole numbers that range wider are quantities
FIRST_CHOICES = 4  # as are those that never take one of the first few values


def box_space(samples: Iterable[Columns]) -> Space:
    """Return the space that holds all of `samples`. It has no bounds, so that later files fit it too."""
    first, *others = samples
    found: dict[str, Leaf] = {}
    for path, column in first.items():
        dtype = np.result_type(column, *(sample[path] for sample in others if path in sample))
        bounds = (0, 255) if dtype == np.uint8 else ()
        found[path] = Box.of(column.shape[1:], dtype, *bounds)
    return _nested(found)


def integer_paths(space: Space) -> list[str]:
    return [path for path, leaf in leaves(space).items() if np.dtype(leaf.dtype).kind in "biu"]


def with_choices(space: Space, actions: Iterable[Columns]) -> Space:
    """Make the integer members discrete, with the choices in `actions`, unless they are quantities."""
    found = leaves(space)
    lows = {path: np.zeros(found[path].shape, np.int64) for path in integer_paths(space)}
    highs = {path: np.ones_like(low) for path, low in lows.items()}
    least = {path: np.full(low.shape, np.inf) for path, low in lows.items()}
    for columns in actions:
        for path, rows in reshaped(space, columns).items():
            if path in lows:
                least[path] = np.minimum(least[path], smallest := rows.min(axis=0))
                lows[path] = np.minimum(lows[path], smallest)
                highs[path] = np.maximum(highs[path], rows.max(axis=0))
    for path in lows:
        if highs[path].size and least[path].min() >= FIRST_CHOICES:
            found[path] = Box.of(found[path].shape or [1], np.promote_types(found[path].dtype, "float32"))
        elif highs[path].size and (highs[path].astype(float) - lows[path]).max() < MAX_CHOICES:
            found[path] = _choices(lows[path].astype(np.int64), highs[path].astype(np.int64))
    return _nested(found)


def _choices(low: np.ndarray, high: np.ndarray) -> Leaf:
    counts, starts = (high - low + 1).ravel().tolist(), low.ravel().tolist()
    if low.size == 1:
        return Discrete(n=counts[0], start=starts[0])
    return MultiDiscrete(shape=low.shape, nvec=counts, start=starts)


def _nested(found: Mapping[str, Leaf]) -> Space:
    """The inverse of `leaves`. Members numbered from 0 make a Tuple."""
    if "" in found:
        return found[""]
    groups: dict[str, dict[str, Leaf]] = {}
    for path, leaf in found.items():
        segment, _, rest = path.partition("/")
        groups.setdefault("" if segment == "%" else unquote(segment), {})[rest] = leaf
    numbers = [str(number) for number in range(len(groups))]
    if groups.keys() == set(numbers):
        return Tuple(members=tuple(_nested(groups[number]) for number in numbers))
    return Dict(members={key: _nested(group) for key, group in groups.items()})


def fits(space: Space, found: Space) -> bool:
    """Say whether values of `found` have the members and shapes of `space`, or those shapes flattened."""
    wanted, given = leaves(space), _renamed(space, leaves(found))
    return wanted.keys() == given.keys() and all(
        _same_layout(wanted[path].shape, given[path].shape) for path in wanted
    )


def widened(space: Space, found: Space) -> Space:
    """Return `space` with each Box's dtype wide enough for the values of `found`, which fits it."""
    given = _renamed(space, leaves(found))

    def wide(leaf: Leaf, path: str) -> Leaf:
        dtype = np.promote_types(leaf.dtype, given[path].dtype).name
        return leaf.model_copy(update={"dtype": dtype}) if isinstance(leaf, Box) else leaf

    return mapped(space, wide)


def mapped(space: Space, change: Callable[[Leaf, str], Leaf], path: str = "") -> Space:
    """Return `space` with each leaf replaced by `change(leaf, path)`."""
    if isinstance(space, Dict):
        return Dict(
            members={key: mapped(each, change, join(path, key)) for key, each in space.members.items()}
        )
    if isinstance(space, Tuple):
        return Tuple(
            members=tuple(mapped(each, change, join(path, at)) for at, each in enumerate(space.members))
        )
    return change(space, path)


def reshaped(space: Space, columns: Columns) -> Columns:
    """Return `columns` with the paths and shapes of `space`."""
    wanted, given = leaves(space), _renamed(space, columns)
    if wanted.keys() != given.keys():
        raise MalformedError(f"it has the members {sorted(given)} where {sorted(wanted)} are expected.")
    for path, leaf in wanted.items():
        if not _same_layout(leaf.shape, found := given[path].shape[1:]):
            raise MalformedError(f"it has rows shaped {found} where {leaf.shape} is expected.")
    return {path: given[path].reshape(len(given[path]), *leaf.shape) for path, leaf in wanted.items()}


def _renamed(space: Space, by_path: Mapping[str, Any]) -> Mapping[str, Any]:
    """A lone member matches a lone member whatever their names."""
    paths = leaves(space)
    return dict(zip(paths, by_path.values(), strict=True)) if len(paths) == len(by_path) == 1 else by_path


def _same_layout(wanted: tuple[int, ...], found: tuple[int, ...]) -> bool:
    sides, found_sides = ([side for side in shape if side != 1] for shape in (wanted, found))
    return found_sides in (sides, [np.prod(wanted)])
