"""Importing arrays that are in memory, which are cut into episodes and checked as those in files are."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.schema import Schema
from ..core.spaces import as_space
from ..formats.assembly import read_arrays
from ..formats.base import MemorySource, Notes, Request
from ..formats.logs.spec import LogSpec
from ..lake import Dataset, Lake


def import_arrays(
    lake: Lake, name: str, arrays: Mapping[str, Any], env: Any, spaces: Mapping[str, Any], replace: bool
) -> Dataset:
    """Do the work of `Lake.from_arrays`. Arrays and spaces that are None were not given."""
    given = {role: _as_numpy(value, role) for role, value in arrays.items() if value is not None}
    head, source = lake.open(name) if name in lake else None, MemorySource()
    known = _env_schema(env)
    limit = known.env.time_limit if known and known.env else None
    # A spec that names the observations allows steps with no action.
    spec = LogSpec() if "actions" in given else LogSpec.parse({"observation": ["observations"]}, "The arrays")
    request = Request(sources=[source], head=head, spec=spec, env=known, time_limit=limit)
    reading = read_arrays(given, request)
    if stated := {field: as_space(space) for field, space in spaces.items() if space is not None}:
        request = dataclasses.replace(request, env=reading.schema.model_copy(update=stated), notes=Notes())
        reading = read_arrays(given, request)
    dataset = lake.append(
        name,
        reading.schema,
        reading.batches,
        operation="import",
        details={"format": "arrays"},
        drop=(lambda old: old.table()["id"]) if replace else None,
    ).dataset
    for what, number in request.notes.counts.items():
        warnings.warn(f"{name}: {number:,} {what}.", stacklevel=4)
    return dataset


def _env_schema(env: Any) -> Schema | None:
    if env is None:
        return None
    from ..envs.factory import schema_of  # it imports Gymnasium

    return schema_of(env)


def _as_numpy(value: Any, what: str) -> Any:
    """Take tensors and data frames for the arrays that they hold."""
    if isinstance(value, Mapping):
        return {key: _as_numpy(member, f"{what}/{key}") for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_numpy(member, what) for member in value)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        return np.asanyarray(value) if hasattr(value, "__array__") else value
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} is not an array of numbers: {error}.") from None
