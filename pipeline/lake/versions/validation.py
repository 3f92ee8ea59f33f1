"""What a schema and its episodes must satisfy to be stored, and which schemas may share a dataset."""

import re
from collections.abc import Iterator, Mapping
from typing import NoReturn

import numpy as np

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...core.schema import Schema
from ...core.spaces import (
    Box,
    Columns,
    Dict,
    Discrete,
    Leaf,
    Space,
    Tuple,
    describe,
    in_range,
    label,
    leaves,
)
from ..storage.blocks import DTYPES, INFO, REWARD, Column, EpisodeBlock, row_bytes, step_layout

MAX_NESTING = 16
MAX_DIMENSIONS = 16
MAX_COLUMNS = 4096
MAX_STEP_BYTES = 256 * 2**20
MAX_EPISODE_STEPS = 2**31 - 1


def check_schema(schema: Schema) -> None:
    for field, space in (("observation", schema.observation_space), ("action", schema.action_space)):
        if space and _nesting(space) > MAX_NESTING:
            raise DataError(f"The {field} space nests deeper than the limit of {MAX_NESTING} levels.")
        for path, leaf in leaves(space).items() if space else ():
            if isinstance(leaf, Discrete):
                limits = np.iinfo(leaf.dtype)
                if not limits.min <= leaf.start <= leaf.start + leaf.n - 1 <= limits.max:
                    raise DataError(
                        f"{label(field, path)} is {describe(leaf)}, which {leaf.dtype} cannot hold."
                    )
    check_layout(step_layout(schema))


def check_layout(layout: dict[str, Column]) -> None:
    if len(layout) > MAX_COLUMNS:
        raise DataError(f"A step has {len(layout):,} fields, over the limit of {MAX_COLUMNS:,}.")
    if (size := row_bytes(layout)) > MAX_STEP_BYTES:
        raise DataError(f"One step takes {size:,} bytes, over the limit of {MAX_STEP_BYTES // 2**20} MiB.")
    for name, column in layout.items():
        if not is_storable(name):
            raise DataError(f"{name!r:.80} cannot name a field; use text with no NUL or lone surrogate.")
        if len(column.shape) > MAX_DIMENSIONS:
            raise DataError(f"{name} has more than the limit of {MAX_DIMENSIONS} dimensions.")


def is_storable(name: str) -> bool:
    """Return whether Parquet and Arrow can hold this as the name of a column."""
    return not re.search("[\0\ud800-\udfff]", name)


def _nesting(space: Space) -> int:
    if not isinstance(space, Dict | Tuple):
        return 0
    members = space.members.values() if isinstance(space, Dict) else space.members
    return 1 + max(map(_nesting, members))


class BatchCheck:
    """Turns a batch into a block of the schema's dtypes, or says what is wrong and where."""

    def __init__(self, schema: Schema, batch: EpisodeBatch, first_episode: int) -> None:
        self._schema, self._batch, self._first = schema, batch, first_episode

    def block(self) -> EpisodeBlock:
        batch, schema = self._batch, self._schema
        self._check_episode_fields()
        steps = self._space("observation", schema.observation_space, batch.observations)
        steps |= self._space("action", schema.action_space, batch.actions)
        steps |= self._rewards() | dict(self._infos())
        finals = self._space("observation", schema.observation_space, self._known_finals(), final=True)
        block = EpisodeBlock(np.asarray(batch.lengths, np.int64), steps, finals)
        if batch.infos:
            check_layout(block.layout)
        return block

    def fail(self, problem: str, episode: int | None = None, step: int | None = None) -> NoReturn:
        if episode is None and len(self._batch) == 1:
            episode = 0
        place = [self._batch.source or "The data"]
        if episode is not None:
            place.append(f"episode {self._first + episode}")
        if step is not None:
            place.append(f"step {step}")
        raise DataError(f"{', '.join(place)}: {problem}.")

    def _check_episode_fields(self) -> None:
        batch, lengths = self._batch, np.asarray(self._batch.lengths)
        for field in ("observations", "actions", "final_observations", "infos"):
            if not isinstance(getattr(batch, field), Mapping) and (
                field != "actions" or batch.actions is not None
            ):
                self.fail(f'{field} must be a dict of arrays; a single array has the key ""')
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
            self.fail("lengths must be one integer per episode")
        for field in ("terminated", "truncated", "has_final_observation", "origins", "seeds", "tags"):
            if (values := getattr(batch, field)) is not None and len(values) != len(lengths):
                self.fail(f"{field} has {len(values)} entries for {len(lengths)} episodes")
        if (wrong := (lengths < 1) | (lengths > MAX_EPISODE_STEPS)).any():
            episode = int(wrong.argmax())
            self.fail(f"it has {lengths[episode]} steps; 1 to {MAX_EPISODE_STEPS:,} are allowed", episode)

    def _known_finals(self) -> Columns:
        """Blank the unknown ones, so that whatever stood in for them cannot change an episode's id."""
        unknown = ~np.asarray(self._batch.has_final_observation, bool)
        finals = dict(self._batch.final_observations)
        for path, values in finals.items():
            if unknown.any() and np.shape(values)[:1] == unknown.shape:
                finals[path] = np.array(values)
                finals[path][unknown] = 0
        return finals

    def _space(self, field: str, space: Space | None, given: Columns | None, final: bool = False) -> Columns:
        expected = leaves(space) if space else {}
        if expected.keys() != (given or {}).keys():
            wanted, found = ([label(field, path) for path in paths or ()] for paths in (expected, given))
            self.fail(f"expected {', '.join(wanted) or f'no {field}s'}, found {', '.join(found) or 'none'}")
        return {
            label(field, path): self._leaf(label(field, path), leaf, (given or {})[path], final)
            for path, leaf in expected.items()
        }

    def _rewards(self) -> Columns:
        rewards, dtype = self._batch.rewards, self._schema.reward_dtype
        if rewards is None and dtype is None:
            return {}
        if rewards is None or dtype is None:
            self.fail("rewards are missing" if dtype else "expected no rewards, found some")
        return {REWARD: self._leaf(REWARD, Box(shape=(), dtype=dtype), rewards, final=False)}

    def _leaf(self, name: str, leaf: Leaf, given: np.ndarray, final: bool) -> np.ndarray:
        name = f"the final {name}" if final else name
        rows = len(self._batch) if final else int(self._batch.offsets[-1])
        values = np.asarray(given)
        if values.shape != (rows, *leaf.shape):
            self.fail(f"{name} has shape {values.shape}, expected {(rows, *leaf.shape)}")
        if values.dtype.kind not in "biuf":
            self.fail(f"{name} holds {values.dtype}, not numbers")
        if values.dtype.kind == "f":
            self._require(np.isfinite(values), values, name, "is not finite", final)
        with np.errstate(all="ignore"):
            stored = np.ascontiguousarray(values, leaf.dtype)
            if stored.dtype != values.dtype:
                exact = (stored == values) & (stored.astype(values.dtype) == values)
                self._require(exact, values, name, f"cannot be stored exactly as {leaf.dtype}", final)
        if not isinstance(leaf, Box):
            inside = in_range(leaf, stored)
            if final:
                inside[~np.asarray(self._batch.has_final_observation, bool)] = True
            self._require(inside, values, name, "is outside its space", final)
        return stored

    def _require(self, good: np.ndarray, values: np.ndarray, name: str, problem: str, final: bool) -> None:
        if good.all():
            return
        row, *element = map(int, np.unravel_index(good.argmin(), good.shape))
        problem = f"{name}{element or ''} is {values[(row, *element)]}, which {problem}"
        if final:
            self.fail(problem, row)
        episode = int(np.searchsorted(self._batch.offsets, row, side="right")) - 1
        self.fail(problem, episode, row - int(self._batch.offsets[episode]))

    def _infos(self) -> Iterator[tuple[str, np.ndarray]]:
        infos: Mapping[str, np.ndarray] = self._batch.infos
        if odd := [key for key in infos if not (isinstance(key, str) and is_storable(key))]:
            self.fail(f"{odd[0]!r:.80} cannot name an info; use text with no NUL or lone surrogate")
        for key in sorted(infos):
            name, given = INFO + key, np.asanyarray(infos[key])
            if given.shape[:1] != (self._batch.offsets[-1],):
                self.fail(f"{name} has shape {given.shape}, expected {self._batch.offsets[-1]} rows")
            mask = np.ma.getmaskarray(given)
            absent = mask.reshape(len(given), -1).all(axis=1)
            if absent.all():
                continue
            if mask[~absent].any():
                self.fail(f"{name} lacks a part of its value on some steps")
            values = self._info_values(name, np.ma.getdata(given), mask)
            yield name, np.ma.masked_array(values, mask) if absent.any() else values

    def _info_values(self, name: str, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "S":
            values = np.char.decode(values, "utf-8", "replace")
        if values.dtype.kind in "OUT":
            values = values.astype(object)
            if not all(isinstance(text, str) for text in values[~mask]):
                self.fail(f"{name} holds objects that are neither numbers nor text")
            return values
        if values.dtype.name not in DTYPES:
            self.fail(f"{name} holds {values.dtype}; an info is numbers or text")
        return np.ascontiguousarray(values, values.dtype.name)


def appended_schema(name: str, old: Schema, new: Schema) -> Schema:
    """Return the schema after an append, which may supply an env or reference scores but not another env."""
    schema = _same_spaces(f"The dataset {name!r}", old, "the new data", new)
    if old.env and new.env and old.env != new.env:
        was, now = (f"{env} with time limit {env.time_limit}" for env in (old.env, new.env))
        raise DataError(
            f"The dataset {name!r} is of {was}, and the new data of {now}. "
            "Use another dataset; `replaylake dataset merge` can then join the two."
        )
    return schema.model_copy(
        update={"env": old.env or new.env, "references": new.references or old.references}
    )


def merged_schema(schemas: Mapping[str, Schema]) -> Schema:
    """Return the schema of a merge. It keeps an env and reference scores only if they hold for all parts."""
    (first_name, schema), *others = schemas.items()
    for name, other in others:
        schema = _same_spaces(first_name, schema, name, other)
    envs, references = (
        [getattr(part, field) for part in schemas.values()] for field in ("env", "references")
    )
    one_env = all(env == envs[0] for env in envs)
    known = [scores for scores in references if scores or not envs[0]]
    one_scale = one_env and known and all(scores == known[0] for scores in known)
    return schema.model_copy(
        update={"env": envs[0] if one_env else None, "references": known[0] if one_scale else None}
    )


def _same_spaces(first_name: str, first: Schema, second_name: str, second: Schema) -> Schema:
    for field in ("observation_space", "action_space"):
        ours, theirs = getattr(first, field), getattr(second, field)
        if ours != theirs:
            found = describe(theirs)
            if found == describe(ours):
                found = "one that differs in its bounds, names, labels or dtype"
            raise DataError(
                f"{first_name} has the {field.replace('_', ' ')} {describe(ours)}, but {second_name} has "
                f"{found}. Other spaces need another dataset."
            )
    if (first.reward_dtype is None) != (second.reward_dtype is None):
        ours, theirs = ("rewards", "none") if first.reward_dtype else ("no rewards", "some")
        raise DataError(f"{first_name} has {ours}, but {second_name} has {theirs}. Use another dataset.")
    return first.model_copy(update={"reward_dtype": "float64"}) if second.reward_dtype == "float64" else first
