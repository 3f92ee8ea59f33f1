"""Cutting steps that lie end to end into episodes, and gathering those into batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from ..core.episodes import EpisodeBatch, Tag, offsets_of
from ..core.errors import DataError
from ..core.spaces import Columns
from .arrays import LazyColumns, mask_absent, row_bytes, row_shapes, stack, take
from .base import Notes, Source
from .errors import check_size
from .resets import JUMPS, jumps

BATCH_BYTES = 32 << 20
BATCH_EPISODES = 500  # few enough that reading the first batch twice costs little


@dataclass(frozen=True, kw_only=True)
class FlatSteps:
    """Flat steps lie end to end, a row each. Their flags are read only on the rows that end an episode."""

    observations: LazyColumns  # may have a row more, which follows the last step
    actions: LazyColumns | None
    rewards: np.ndarray | None
    ends: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    closing: np.ndarray | None = None  # ends that are no step, but only hold the final observation
    next_observations: LazyColumns | None = None
    unknown_next: np.ndarray | None = None  # rows whose next observation is only a filler
    infos: LazyColumns = field(default_factory=dict)
    info_presence: LazyColumns = field(default_factory=dict)  # for infos that some steps lack
    tags: Callable[[np.ndarray], Sequence[Mapping[str, Tag]]] | None = None  # from episodes' last rows
    time_limit: int | None = None  # also cut after this many steps

    @property
    def step_bytes(self) -> int:
        return max(1, row_bytes(self.observations, self.next_observations, self.actions, self.infos))


@dataclass(frozen=True)
class _Block:
    """Rows from the start of an episode on. Those after the last end are read again with the next block."""

    start: int
    observations: Columns
    next_observations: Columns | None
    last_rows: np.ndarray  # of the whole episodes, counted from `start`
    timed_out: np.ndarray  # per episode: cut by the time limit alone


def cut(steps: FlatSteps, source: Source, notes: Notes, position: int = 0) -> Iterator[EpisodeBatch]:
    """Cut flat steps into episodes numbered from `position`, reading a block of rows at a time."""
    step_bytes = steps.step_bytes
    start, rows = 0, (usual_rows := max(1, BATCH_BYTES // step_bytes))
    while start < len(steps.ends):
        stop = min(start + rows, len(steps.ends))
        check_size(f"episode {position}", (stop - start, step_bytes), 1)
        block = _read_block(steps, start, stop)
        if not block.last_rows.size:
            rows *= 2
            continue
        _count_ends(steps, block, notes)
        if len(batch := _batch(steps, block, source, position)):
            yield batch
        start, rows, position = start + int(block.last_rows[-1]) + 1, usual_rows, position + len(batch)


def _read_block(steps: FlatSteps, start: int, stop: int) -> _Block:
    ahead = slice(start, stop + 1)  # one more row shows whether the last one is followed by a reset
    observations = take(steps.observations, ahead)
    following = steps.next_observations and take(steps.next_observations, ahead)
    ends = steps.ends[start:stop].copy()
    ends[-1] |= stop == len(steps.ends)
    if following:
        ends |= jumps(observations, following)[: len(ends)]
    timed_out = _time_outs(ends, steps.time_limit)
    if steps.closing is not None:
        timed_out &= ~np.append(steps.closing[start + 1 : stop + 1], False)[: len(ends)]
    last_rows = np.flatnonzero(ends | timed_out)
    return _Block(start, observations, following, last_rows, (timed_out & ~ends)[last_rows])


def _time_outs(ends: np.ndarray, time_limit: int | None) -> np.ndarray:
    if time_limit is None:
        return np.zeros_like(ends)
    rows = np.arange(1, len(ends) + 1)
    episode_starts = np.maximum.accumulate(np.append(0, np.where(ends, rows, 0)[:-1]))
    return (rows - episode_starts) % time_limit == 0


def _count_ends(steps: FlatSteps, block: _Block, notes: Notes) -> None:
    rows = block.start + block.last_rows
    if (unflagged := ~steps.ends[rows]).any():
        unflagged, at_file_end = unflagged & ~block.timed_out, rows == len(steps.ends) - 1
        notes.count("episodes cut at the time limit, as no flag marks time-outs", block.timed_out.sum())
        notes.count(JUMPS, (unflagged & ~at_file_end).sum())
        notes.count("unfinished episodes kept from the end of a file", (unflagged & at_file_end).sum())


def _batch(steps: FlatSteps, block: _Block, source: Source, position: int) -> EpisodeBatch:
    last, timed_out, length = block.last_rows, block.timed_out, int(block.last_rows[-1]) + 1
    rows, lengths = slice(block.start, block.start + length), np.diff(last, prepend=-1)
    kept: slice | np.ndarray = slice(length)
    closed = np.zeros(len(last), bool)
    if steps.closing is not None:
        kept, closed = np.flatnonzero(~steps.closing[rows]), steps.closing[block.start + last]
        lengths = lengths - closed
        last, timed_out, closed, lengths = (each[lengths > 0] for each in (last, timed_out, closed, lengths))
    last_rows = block.start + last
    finals, known = _final_observations(steps, block, last, closed)
    observations = take(block.observations, kept)
    actions = steps.actions and take(take(steps.actions, rows), kept)
    rewards = None if steps.rewards is None else steps.rewards[rows][kept]
    return EpisodeBatch(
        lengths=lengths,
        observations=observations,
        actions=actions,
        rewards=rewards,
        # A flag may stand on the last step or on the closing row after it.
        terminated=steps.terminated[last_rows] | steps.terminated[last_rows - closed],
        truncated=steps.truncated[last_rows] | steps.truncated[last_rows - closed] | timed_out,
        final_observations=finals,
        has_final_observation=known,
        origins=source.origins(
            position, offsets_of(lengths), [*observations.values(), *(actions or {}).values(), rewards]
        ),
        infos=take(mask_absent(take(steps.infos, rows), take(steps.info_presence, rows)), kept),
        tags=steps.tags(last_rows) if steps.tags else None,
        source=source.file_name,
    )


def _final_observations(
    steps: FlatSteps, block: _Block, last: np.ndarray, closed: np.ndarray
) -> tuple[Columns, np.ndarray]:
    """From the closing row, the last step's next observation, or the row beyond the last step."""
    rows = block.start + last
    if block.next_observations:
        finals, known = take(block.next_observations, last), np.ones(len(last), bool)
        for path, column in finals.items() if closed.any() else ():
            column[closed] = block.observations[path][last[closed]]
    else:
        has_row_more = len(next(iter(block.observations.values()))) > len(steps.ends) - block.start
        beyond = (rows == len(steps.ends) - 1) & has_row_more & ~closed
        finals, known = take(block.observations, last + beyond), closed | beyond
    if steps.unknown_next is not None:
        known &= ~steps.unknown_next[rows]
    for column in finals.values():
        column[~known] = 0
    return finals, known


def gathered(batches: Iterable[EpisodeBatch]) -> Iterator[EpisodeBatch]:
    """Join small batches, which must all be laid out like the first."""
    waiting: list[EpisodeBatch] = []
    size, expected = 0, None
    for batch in batches:
        layout = {
            "observations": row_shapes(batch.observations),
            "actions": row_shapes(batch.actions),
            "rewards": "absent" if batch.rewards is None else "present",
        }
        expected = expected or layout
        for name in (name for name in layout if layout[name] != expected[name]):
            raise DataError(
                f"{batch.source}, episode {int(batch.origins[0].rpartition(':')[2].partition('(')[0])}: its "
                f"{name} are {_text(layout[name])}, but those before it are {_text(expected[name])}."
            )
        if waiting and not _may_join(waiting[0], batch):
            yield _joined(waiting)
            waiting, size = [], 0
        waiting.append(batch)
        size += int(batch.lengths.sum()) * row_bytes(batch.observations, batch.actions, batch.infos)
        if size >= BATCH_BYTES // 2 or len(waiting) >= BATCH_EPISODES:
            yield _joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield _joined(waiting)


def _text(layout: object) -> str:
    return f"shaped {layout.get('', layout)}" if isinstance(layout, dict) else str(layout)


def _may_join(first: EpisodeBatch, other: EpisodeBatch) -> bool:
    return (
        (first.source, first.task) == (other.source, other.task)
        and row_shapes(first.infos) == row_shapes(other.infos)
        and all(info.dtype.kind == other.infos[name].dtype.kind for name, info in first.infos.items())
    )


def _joined(batches: list[EpisodeBatch]) -> EpisodeBatch:
    first = batches[0]
    if len(batches) == 1:
        return first
    joined: dict[str, Any] = {}
    for name in ("lengths", "rewards", "terminated", "truncated", "has_final_observation"):
        parts = [getattr(batch, name) for batch in batches]
        joined[name] = None if parts[0] is None else np.concatenate(parts)
    for name in ("observations", "actions", "final_observations", "infos"):
        joined[name] = getattr(first, name) and stack([getattr(batch, name) for batch in batches])
    for name in ("origins", "seeds", "tags"):
        joined[name] = list(chain.from_iterable(getattr(batch, name) for batch in batches))
    return replace(first, **joined)
