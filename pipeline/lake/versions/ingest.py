"""Turning a stream of batches of any size into full shards, and into rows of the episode table."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from ...core.episodes import EpisodeBatch, Tag
from ...core.errors import DataError
from ...core.schema import Schema
from ..storage.blocks import (
    BLOCK_BYTES,
    INFO,
    REWARD,
    Column,
    EpisodeBlock,
    Layout,
    agree,
    concatenate,
    cuts,
    encode_infos,
    present_rows,
    row_bytes,
    widest,
)
from ..storage.members import FIXED, LABEL_TYPES, LOCATION, concat_members
from ..storage.pool import StagedFiles
from ..storage.shards import write_shards
from .identity import episode_ids, member_sums
from .validation import BatchCheck

MAX_TAGS = 256

Rows = dict[str, list[Any]]  # of the episode table, as plain lists until a shard's worth has gathered

_KINDS = {"b": "bool", "i": "int", "u": "int", "f": "float", "O": "str"}


class Ingest:
    """Writes the episodes that a dataset lacks. The steps of its members `held` are not written again."""

    def __init__(self, schema: Schema, held: pl.DataFrame) -> None:
        self._schema, self._held = schema, held
        self._held_ids = set(held["id"].to_list())
        self._seen: set[str] = set()
        self._repeats: list[Rows] = []
        self._counts: Counter[str | None] = Counter()

    @property
    def offered(self) -> int:
        return self._counts.total()

    def write(self, staged: StagedFiles, batches: Iterable[EpisodeBatch]) -> pl.DataFrame:
        """Store `batches`, and return one row, with its location, for each distinct episode."""
        parts = list(write_shards(staged, _full_blocks(self._new_episodes(batches))))
        if self._repeats:
            parts.append(_to_frame(self._repeats).join(self._held.select("id", *LOCATION), on="id"))
        return concat_members(parts)

    def _new_episodes(self, batches: Iterable[EpisodeBatch]) -> Iterator[tuple[Rows, EpisodeBlock]]:
        for batch in filter(_is_filled, batches):
            check = BatchCheck(self._schema, batch, self._counts[batch.source])
            self._counts[batch.source] += len(batch)
            block = check.block()
            rows = _member_rows(batch, block, check)
            first_time = np.array([self._is_first(episode) for episode in rows["id"]])
            held = np.array([episode in self._held_ids for episode in rows["id"]])
            if (repeated := first_time & held).any():
                self._repeats.append(_where(rows, repeated))
            if (new := first_time & ~held).all():
                yield rows, block
            elif new.any():
                yield _where(rows, new), block.where(new)

    def _is_first(self, episode: str) -> bool:
        first = episode not in self._seen
        self._seen.add(episode)
        return first


def _is_filled(batch: EpisodeBatch) -> bool:
    if not isinstance(batch, EpisodeBatch):
        raise DataError(f"Expected an EpisodeBatch, got {batch!r:.80}. Lake.from_arrays takes plain arrays.")
    return len(batch) > 0


def _where(rows: Rows, wanted: np.ndarray) -> Rows:
    positions = np.flatnonzero(wanted).tolist()
    return {name: [values[position] for position in positions] for name, values in rows.items()}


@dataclass
class _OpenShard:
    layout: Layout = field(default_factory=dict)
    rows: list[Rows] = field(default_factory=list)
    blocks: list[EpisodeBlock] = field(default_factory=list)
    size: int = 0

    def joined(self) -> tuple[pl.DataFrame, EpisodeBlock]:
        return _to_frame(self.rows), concatenate(self.blocks)


def _full_blocks(parts: Iterable[tuple[Rows, EpisodeBlock]]) -> Iterator[tuple[pl.DataFrame, EpisodeBlock]]:
    """Cut large parts and join small ones, but never two that have an info in different dtypes."""
    shards: list[_OpenShard] = []
    seen: Layout = {}
    for rows, block in parts:
        layout = block.layout
        seen, width = widest([seen, layout]), row_bytes(layout)  # refuses text in one and numbers in another
        for cut in cuts(block.lengths, width):
            if not (shard := next((shard for shard in shards if agree(shard.layout, layout)), None)):
                shards.append(shard := _OpenShard())
            shard.layout |= layout
            shard.rows.append({name: values[cut] for name, values in rows.items()})
            shard.blocks.append(block.part(cut))
            shard.size += width * sum(shard.rows[-1]["length"])
            if sum(shard.size for shard in shards) >= BLOCK_BYTES:
                shards.sort(key=lambda shard: shard.size)
                yield shards.pop().joined()
    yield from (shard.joined() for shard in shards)


def _member_rows(batch: EpisodeBatch, block: EpisodeBlock, check: BatchCheck) -> Rows:
    count = len(batch)
    flags = ("terminated", "truncated", "has_final_observation")
    ends = np.stack([np.asarray(getattr(batch, flag), bool) for flag in flags], axis=1)
    origins = [_text(origin) for origin in batch.origins]
    ids = list(episode_ids(block, origins, ends))
    seeds, tags = _seeds(batch, check), _tags(batch, check)
    task, behaviour, source = (text and _text(text) for text in (batch.task, batch.behaviour, batch.source))
    high, low = member_sums(ids, task, behaviour, seeds, tags).T.tolist()
    rows: Rows = {"id": ids, "origin": origins, "length": block.lengths.tolist(), "seed": seeds}
    rows |= {"task": [task] * count, "behaviour": [behaviour] * count, "source": [source] * count}
    rows |= {"sum_high": high, "sum_low": low} | dict(zip(flags, ends.T.tolist(), strict=True))
    if REWARD in block.steps:
        rewards = block.steps[REWARD].astype(np.float64)
        rows["episode_return"] = np.add.reduceat(rewards, block.offsets[:-1]).tolist()
    return rows | _tag_rows(tags) | _info_rows(block)


def _to_frame(parts: Sequence[Rows]) -> pl.DataFrame:
    columns = []
    for name in dict.fromkeys(name for rows in parts for name in rows):
        values = [value for rows in parts for value in rows.get(name) or [None] * len(rows["id"])]
        columns.append(pl.Series(name, values, FIXED.get(name) or LABEL_TYPES[name.split("/")[1]]))
    return pl.DataFrame(columns)


def _text(text: str) -> str:
    """File names can hold bytes that are not UTF-8, and Parquet cannot."""
    return str(text).encode(errors="backslashreplace").decode()


def _seeds(batch: EpisodeBatch, check: BatchCheck) -> list[int | None]:
    if batch.seeds is None:
        return [None] * len(batch)
    for episode, seed in enumerate(batch.seeds):
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
            check.fail(f"the seed {seed!r} is not an integer from 0 to 2**64 - 1", episode)
    return [None if seed is None else int(seed) for seed in batch.seeds]


def _tags(batch: EpisodeBatch, check: BatchCheck) -> list[dict[str, Tag]]:
    checked = []
    for episode, given in enumerate(batch.tags or [{}] * len(batch)):
        try:
            checked.append(plain_tags(given))
        except ValueError as problem:
            check.fail(str(problem), episode)
    return checked


def plain_tags(given: Mapping[str, Any]) -> dict[str, Tag]:
    """Return tags as built-in values, without those that are None, or raise ValueError for a bad one."""
    if len(given) > MAX_TAGS:
        raise ValueError(f"{len(given):,} tags are over the limit of {MAX_TAGS}")
    tags: dict[str, Tag] = {}
    for key, value in given.items():
        value = value.item() if isinstance(value, np.generic) else value
        if value is None:
            continue
        if not (isinstance(key, str) and key and "\0" not in key and _is_tag(value)):
            raise ValueError(
                f"the tag {key!r} is {value!r:.40}; a tag has a name, and is text, a truth value, "
                "a 64-bit integer or a finite number"
            )
        tags[_text(key)] = _text(value) if isinstance(value, str) else value
    return tags


def _is_tag(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str) or (isinstance(value, int) and -(2**63) <= value < 2**63)


def _tag_rows(tags: Sequence[Mapping[str, Tag]]) -> Rows:
    rows: Rows = {}
    for episode, own in enumerate(tags):
        for key, value in own.items():
            kind = next(kind for kind in (bool, int, float, str) if isinstance(value, kind))
            name = f"tag/{kind.__name__}/{key}"
            if name not in rows:
                rows[name] = [None] * len(tags)
            rows[name][episode] = value
    return rows


def _info_rows(block: EpisodeBlock) -> Rows:
    """List each episode's infos, and the last value of each scalar one, so that filters read no steps."""
    infos = {name: values for name, values in block.steps.items() if name.startswith(INFO)}
    if not infos:
        return {}
    rows: Rows = {}
    has: list[list[bool]] = []
    for name, values in infos.items():
        numbered = np.where(present_rows(values), np.arange(len(values)), -1)
        last = np.maximum.reduceat(numbered, block.offsets[:-1])
        has.append((last >= 0).tolist())
        if values.ndim == 1:
            kind = "float" if values.dtype == np.uint64 else _KINDS[values.dtype.kind]
            ending = np.ma.masked_array(np.ma.getdata(values)[last], last < 0)
            rows[f"{INFO}{kind}/{name.removeprefix(INFO)}"] = ending.tolist()
    patterns = list(zip(*has, strict=True))
    layouts = {
        pattern: encode_infos({n: Column.of(infos[n]) for n, on in zip(infos, pattern, strict=True) if on})
        for pattern in set(patterns)
    }
    return rows | {"infos": [layouts[pattern] for pattern in patterns]}
