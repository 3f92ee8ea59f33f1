"""Observation and action spaces as plain data, so that reading a dataset never builds an env.

A value of any space is held as `Columns`: one array per leaf, keyed by the leaf's path. A bare Box has
the one path "", and a nested member has a path such as "arm/joints".
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from .errors import DataError
from .settings import Settings

Columns = dict[str, np.ndarray]

Integer = Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
Numeric = Literal[Integer, "bool", "float16", "float32", "float64"]


class Box(Settings):
    """A tensor. A bound is one number for all elements, or one per element in C order."""

    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["box"] = "box"
    shape: tuple[NonNegativeInt, ...]
    dtype: Numeric = "float32"
    low: float | tuple[float, ...] = -math.inf
    high: float | tuple[float, ...] = math.inf
    names: tuple[str, ...] | None = None  # one per element, such as sensor names
    channels: Literal["first", "last"] | None = None  # of an image, where declared

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        low: ArrayLike = -math.inf,
        high: ArrayLike = math.inf,
        **fields: Any,
    ) -> Self:
        """Build from NumPy values, in the one form that makes equal boxes compare equal."""
        values = {"shape": tuple(shape), "dtype": np.dtype(dtype).name}
        return cls.parse(values | {"low": _bound(low), "high": _bound(high)} | fields, "Box", DataError)

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = math.prod(self.shape)
        for field in ("low", "high", "names"):
            if isinstance(values := getattr(self, field), tuple) and len(values) != size:
                raise ValueError(f"{field} has {len(values)} entries for the {size} of shape {self.shape}")
        if not np.all(np.less_equal(self.low, self.high)):
            raise ValueError("low must not exceed high, and neither may be NaN")
        return self

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return low and high as float64 arrays of this shape."""
        size = math.prod(self.shape)
        low, high = (np.full(size, bound, np.float64).reshape(self.shape) for bound in (self.low, self.high))
        return low, high


def _bound(values: ArrayLike) -> float | tuple[float, ...]:
    flat = np.asarray(values, np.float64).ravel()
    return float(flat[0]) if flat.size and (flat == flat[0]).all() else tuple(flat.tolist())


class Discrete(Settings):
    """One of the integers `start` to `start + n - 1`."""

    kind: Literal["discrete"] = "discrete"
    n: PositiveInt
    start: int = 0
    dtype: Integer = "int64"
    labels: tuple[str, ...] | None = None  # what a log calls each value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.n:
            raise ValueError(f"{self.n} values need {self.n} different labels")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


class MultiDiscrete(Settings):
    """A tensor of choices. `nvec` and `start` list its elements in C order."""

    kind: Literal["multi_discrete"] = "multi_discrete"
    shape: tuple[PositiveInt, ...]
    nvec: tuple[PositiveInt, ...]
    start: tuple[int, ...]
    dtype: Integer = "int64"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.nvec) == len(self.start) == math.prod(self.shape):
            raise ValueError(f"nvec and start need one entry per element of shape {self.shape}")
        return self


class MultiBinary(Settings):
    kind: Literal["multi_binary"] = "multi_binary"
    shape: tuple[PositiveInt, ...]
    dtype: Literal["int8"] = "int8"


class Dict(Settings):
    """Named members. Their order is kept, but they match by name."""

    kind: Literal["dict"] = "dict"
    members: dict[str, Space] = Field(min_length=1)


class Tuple(Settings):
    kind: Literal["tuple"] = "tuple"
    members: tuple[Space, ...] = Field(min_length=1)


Leaf = Box | Discrete | MultiDiscrete | MultiBinary
Space = Annotated[Leaf | Dict | Tuple, Field(discriminator="kind")]
Dict.model_rebuild()
Tuple.model_rebuild()


def leaves(space: Space, path: str = "") -> dict[str, Leaf]:
    """Return the leaves by path, sorted by key so that the order of a Dict's members changes nothing."""
    if not isinstance(space, Dict | Tuple):
        return {path: space}
    members = sorted(_members(space), key=lambda pair: pair[0])
    return {at: leaf for key, member in members for at, leaf in leaves(member, join(path, key)).items()}


def flatten(space: Space, value: Any, field: str = "value", path: str = "") -> Columns:
    """Split a nested value, or a batch of them, into one array per leaf. Copies and checks no array."""
    if not isinstance(space, Dict | Tuple):
        try:
            return {path: np.asarray(value)}
        except (ValueError, TypeError, RuntimeError) as error:  # ragged, or a tensor that NumPy cannot reach
            cause = "" if isinstance(error, ValueError) else f" {error}"
            raise DataError(f"{label(field, path)} is not a regular array of numbers.{cause}") from None
    if isinstance(space, Dict):
        if not isinstance(value, Mapping) or not space.members.keys() <= value.keys():
            found = sorted(map(str, value)) if isinstance(value, Mapping) else type(value).__name__
            raise DataError(f"{label(field, path)} needs the keys {sorted(space.members)}, found {found}.")
    elif not isinstance(value, Sequence | np.ndarray) or len(value) != len(space.members):
        raise DataError(f"{label(field, path)} must be a tuple of {len(space.members)} members.")
    return {
        at: array
        for key, member in _members(space)
        for at, array in flatten(member, value[key], field, join(path, key)).items()
    }


def nest(space: Space, columns: Mapping[str, Any], path: str = "") -> Any:
    """Build a nested value from one array per leaf: the inverse of `flatten`."""
    if not isinstance(space, Dict | Tuple):
        return columns[path]
    members = {key: nest(member, columns, join(path, key)) for key, member in _members(space)}
    return members if isinstance(space, Dict) else tuple(members.values())


def in_range(leaf: Discrete | MultiDiscrete | MultiBinary, values: np.ndarray) -> np.ndarray:
    """Return True for each element in the space. A Box has no such check: logged values do stray."""
    if isinstance(leaf, Discrete):
        return (values >= leaf.start) & (values < leaf.start + leaf.n)
    if isinstance(leaf, MultiDiscrete):
        start = np.reshape(leaf.start, leaf.shape)
        return (values >= start) & (values < start + np.reshape(leaf.nvec, leaf.shape))
    return (values == 0) | (values == 1)


def describe(space: Space | None) -> str:
    """Return a short form of the space for messages and tables."""
    match space:
        case None:
            return "none"
        case Dict():
            members = (f"{key}: {describe(member)}" for key, member in space.members.items())
            return f"Dict({', '.join(members)})"
        case Tuple():
            return f"Tuple({', '.join(map(describe, space.members))})"
        case Discrete():
            return f"Discrete({space.n}{f', start={space.start}' if space.start else ''})"
        case MultiDiscrete():
            return f"MultiDiscrete({list(space.nvec)})"
        case MultiBinary():
            return f"MultiBinary({list(space.shape)})"
    return f"Box({list(space.shape)}, {space.dtype}, {np.min(space.low):g} to {np.max(space.high):g})"


def join(path: str, key: str | int) -> str:
    """Return the path of the member `key` under `path`. Escaping keeps "a/b" apart from b inside a."""
    segment = str(key).replace("%", "%25").replace("/", "%2F") or "%"
    return f"{path}/{segment}" if path else segment


def label(field: str, path: str) -> str:
    """Return a leaf's full name, such as "observation" or "observation/wrist"."""
    return f"{field}/{path}" if path else field


def _members(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    return list(space.members.items() if isinstance(space, Dict) else enumerate(space.members))


def as_space(space: Any) -> Space:
    """Convert a Gymnasium space, without importing Gymnasium. One of ours is returned as it is."""
    if isinstance(space, Leaf | Dict | Tuple):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in kinds:
        return Dict(members={str(key): as_space(member) for key, member in space.spaces.items()})
    if "Tuple" in kinds:
        return Tuple(members=tuple(map(as_space, space.spaces)))
    if "Box" in kinds:
        return Box.of(space.shape, space.dtype, space.low, space.high)
    if "Discrete" in kinds:
        return Discrete(n=int(space.n), start=int(space.start), dtype=space.dtype.name)
    if "MultiBinary" in kinds:
        return MultiBinary(shape=space.shape)
    if "MultiDiscrete" in kinds:
        nvec, start = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return MultiDiscrete(shape=space.shape, nvec=nvec, start=start, dtype=space.dtype.name)
    raise DataError(
        f"Cannot store the space {space!r:.200}: "
        "use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
    )


def difference(first: Space, second: Space) -> str | None:
    """Say why one network cannot serve both spaces, or return None. Bounds and float types may differ."""
    ours, theirs = leaves(first), leaves(second)
    if ours.keys() != theirs.keys() or any(_form(leaf) != _form(theirs[at]) for at, leaf in ours.items()):
        return f"{describe(first)} against {describe(second)}"
    for path, leaf in ours.items():
        for field in ("names", "labels", "channels"):  # one that is not declared matches any
            one, other = getattr(leaf, field, None), getattr(theirs[path], field, None)
            if one and other and one != other:
                return f"the {field} {one} against {other}"
    return None


def _form(leaf: Leaf) -> Any:
    if isinstance(leaf, Box):
        return leaf.shape, leaf.dtype == "uint8"
    return leaf.model_dump(exclude={"dtype", "labels"})
