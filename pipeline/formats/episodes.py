"""From a file's arrays to batches of episodes: joining separate episodes, and cutting flat arrays."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import DataError
from ..core.spaces import Columns
from .arrays import LazyColumns, jumps, mask_absent, row_bytes, row_count, row_shapes, stack, take
from .base import Notes, Source
from .errors import check_size

BATCH_BYTES = 32 << 20
BATCH_EPISODES = 500  # few enough that reading the first batch twice costs little


@dataclass(frozen=True, kw_only=True)
class FileEpisode:
    source: Source
    position: int  # in its source
    observations: Columns
    actions: Columns
    rewards: np.ndarray | None
    final_observation: Columns | None = None  # one row
    terminated: bool = False
    truncated: bool = False
    infos: Columns = field(default_factory=dict)
    seed: int | None = None
    tags: Mapping[str, Tag] = field(default_factory=dict)
    task: str | None = None

    def __len__(self) -> int:
        return row_count(self.actions)

    @property
    def origin(self) -> str:
        """Return the episode's origin. A folder can grow, so its episodes go by their own values."""
        if not self.source.is_folder:
            return self.source.origin(self.position)
        digest = hashlib.sha256()
        for column in (*self.observations.values(), *self.actions.values(), self.rewards):
            digest.update(b"" if column is None else column.tobytes())
        return f"episode:{self.position:010d}({digest.hexdigest()[:32]})"  # the lake orders by origin

    def followed_by(self, next_observations: Columns | None, notes: Notes) -> Self:
        """Keep the last of the next observations. The others should repeat the following rows."""
        if next_observations is None:
            return self
        contradicted = jumps(self.observations, next_observations).sum()
        notes.count("next observations that differ from the following row, which was kept", contradicted)
        return replace(self, final_observation=take(next_observations, slice(-1, None)))


def last_flag(flags: np.ndarray, notes: Notes) -> bool:
    notes.count("end flags inside an episode ignored", flags[:-1].sum())
    return bool(flags[-1:].any())


def batched(episodes: Iterable[FileEpisode], notes: Notes) -> Iterator[EpisodeBatch]:
    """Gather separate episodes into batches of bounded size."""
    waiting: list[FileEpisode] = []
    size = 0
    for episode in _alike(episodes, notes):
        is_full = size >= BATCH_BYTES or len(waiting) >= BATCH_EPISODES
        if waiting and (is_full or not _may_share_batch(waiting[0], episode)):
            yield _joined(waiting)
            waiting, size = [], 0
        waiting.append(episode)
        size += len(episode) * row_bytes(episode.observations, episode.actions, episode.infos)
    if waiting:
        yield _joined(waiting)


def _alike(episodes: Iterable[FileEpisode], notes: Notes) -> Iterator[FileEpisode]:
    """The episodes that have steps, all laid out like the first."""
    expected = None
    for episode in episodes:
        if not len(episode):
            notes.count("episodes without steps skipped")
            continue
        layout = {
            "observations": row_shapes(episode.observations),
            "actions": row_shapes(episode.actions),
            "rewards": "absent" if episode.rewards is None else "present",
        }
        expected = expected or layout
        for name in (name for name in layout if layout[name] != expected[name]):
            raise DataError(
                f"{episode.source.name}, episode {episode.position}: its {name} are "
                f"{_text(layout[name])}, but those before it are {_text(expected[name])}."
            )
        yield episode


def _text(layout: object) -> str:
    return f"shaped {layout.get('', layout)}" if isinstance(layout, dict) else str(layout)


def _may_share_batch(first: FileEpisode, other: FileEpisode) -> bool:
    return (
        first.source is other.source
        and first.task == other.task
        and row_shapes(first.infos) == row_shapes(other.infos)
        and all(info.dtype.kind == other.infos[name].dtype.kind for name, info in first.infos.items())
    )


def _joined(episodes: list[FileEpisode]) -> EpisodeBatch:
    first = episodes[0]
    unknown = {path: np.zeros_like(column[:1]) for path, column in first.observations.items()}
    rewards = [episode.rewards for episode in episodes if episode.rewards is not None]
    return EpisodeBatch(
        lengths=np.array([len(episode) for episode in episodes]),
        observations=stack([episode.observations for episode in episodes]),
        actions=stack([episode.actions for episode in episodes]),
        rewards=np.concatenate(rewards) if rewards else None,
        terminated=np.array([episode.terminated for episode in episodes], bool),
        truncated=np.array([episode.truncated for episode in episodes], bool),
        final_observations=stack([episode.final_observation or unknown for episode in episodes]),
        has_final_observation=np.array([episode.final_observation is not None for episode in episodes]),
        origins=[episode.origin for episode in episodes],
        infos={name: _joined_info([episode.infos[name] for episode in episodes]) for name in first.infos},
        seeds=[episode.seed for episode in episodes],
        tags=[episode.tags for episode in episodes],
        task=first.task,
        source=first.source.file_name,
    )


def _joined_info(parts: list[np.ndarray]) -> np.ndarray:
    return np.ma.concatenate(parts) if any(map(np.ma.is_masked, parts)) else np.concatenate(parts)


@dataclass(frozen=True, kw_only=True)
class FlatSteps:
    """Flat steps lie end to end, a row each. Their flags are read only on the rows that end an episode."""

    observations: LazyColumns
    actions: LazyColumns
    rewards: np.ndarray | None
    ends: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: LazyColumns | None = None
    unknown_next: np.ndarray | None = None  # rows whose next observation is only a filler
    infos: LazyColumns = field(default_factory=dict)
    info_presence: LazyColumns = field(default_factory=dict)  # for infos that some steps lack
    tags: Callable[[np.ndarray], Sequence[Mapping[str, Tag]]] | None = None  # from episodes' last rows
    time_limit: int | None = None  # also cut after this many steps


@dataclass(frozen=True)
class _Block:
    """Rows from the start of an episode on. Those after the last end are read again with the next block."""

    start: int
    observations: Columns
    next_observations: Columns | None
    last_rows: np.ndarray  # of the whole episodes, counted from `start`
    timed_out: np.ndarray  # per episode: cut by the time limit alone


def cut(steps: FlatSteps, source: Source, notes: Notes) -> Iterator[EpisodeBatch]:
    """Cut flat steps into episodes, reading a block of rows at a time."""
    step_bytes = max(1, row_bytes(steps.observations, steps.next_observations, steps.actions, steps.infos))
    usual_rows = max(1, BATCH_BYTES // step_bytes)
    start, rows, episodes = 0, usual_rows, 0
    while start < len(steps.ends):
        stop = min(start + rows, len(steps.ends))
        check_size(f"episode {episodes}", (stop - start, step_bytes), 1)
        block = _read_block(steps, start, stop)
        if not block.last_rows.size:
            rows *= 2
            continue
        _count_ends(steps, block, notes)
        yield _batch(steps, block, source, episodes)
        start, rows = start + int(block.last_rows[-1]) + 1, usual_rows
        episodes += len(block.last_rows)


def _read_block(steps: FlatSteps, start: int, stop: int) -> _Block:
    ahead = slice(start, stop + 1)  # one more row shows whether the last one is followed by a reset
    observations = take(steps.observations, ahead)
    following = steps.next_observations and take(steps.next_observations, ahead)
    ends = steps.ends[start:stop].copy()
    ends[-1] |= stop == len(steps.ends)
    if following:
        ends |= jumps(observations, following)[: len(ends)]
    timed_out = _time_outs(ends, steps.time_limit)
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
    unflagged = ~steps.ends[rows] & ~block.timed_out
    at_file_end = rows == len(steps.ends) - 1
    notes.count("episodes cut at the time limit, as no flag marks time-outs", block.timed_out.sum())
    notes.count("unflagged ends found where the next observation jumps", (unflagged & ~at_file_end).sum())
    notes.count("unfinished episodes kept from the end of a file", (unflagged & at_file_end).sum())


def _batch(steps: FlatSteps, block: _Block, source: Source, first_position: int) -> EpisodeBatch:
    count, length = len(block.last_rows), int(block.last_rows[-1]) + 1
    rows, last_rows = slice(block.start, block.start + length), block.start + block.last_rows
    known = np.full(count, block.next_observations is not None)
    if steps.unknown_next is not None:
        known &= ~steps.unknown_next[last_rows]
    finals = take(block.next_observations or block.observations, block.last_rows)
    for column in finals.values():
        column[~known] = 0
    return EpisodeBatch(
        lengths=np.diff(block.last_rows, prepend=-1),
        observations=take(block.observations, slice(length)),
        actions=take(steps.actions, rows),
        rewards=None if steps.rewards is None else steps.rewards[rows],
        terminated=steps.terminated[last_rows],
        truncated=steps.truncated[last_rows] | block.timed_out,
        final_observations=finals,
        has_final_observation=known,
        origins=[source.origin(first_position + index) for index in range(count)],
        infos=mask_absent(take(steps.infos, rows), take(steps.info_presence, rows)),
        tags=steps.tags(last_rows) if steps.tags else None,
        source=source.file_name,
    )
