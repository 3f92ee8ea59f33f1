"""Data checks: values that can be stored, but are probably not what the user meant to train on."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.episodes import EpisodeBatch
from ...core.schema import Schema
from ...core.spaces import Box, Discrete, Leaf, label, leaves

_LARGEST_VECTOR = 1024
_CHUNK_VALUES = 2**19  # small enough for the processor's cache
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 2**21
_FEWEST_ROWS = 50  # fewer say nothing about what is usual
_MOST_LABELS = 10_000
_MOST_LISTED = 12
_MOST_OF_A_KIND = 5

# What loggers write for "no reading", beside the largest floats.
_SENTINELS = {sign * code for sign in (1, -1) for code in (999, 999.9, 999.25, 9999, 9999.9, 99999, 999999)}
_SENTINELS |= {-99, -99.9, -32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1}
_OUTLIER_GAP = 10  # times the range of the other values
_REWARD_GAP = 1000  # a rare large reward is often the task itself
_STUCK_STEPS = 30
_PAST = re.compile(r"prev|last|lag|past|old", re.IGNORECASE)


def is_image_like(leaf: Leaf) -> bool:
    """Return whether a leaf is judged as a whole, rather than element by element."""
    return math.prod(leaf.shape) > _LARGEST_VECTOR or (leaf.dtype == "uint8" and len(leaf.shape) > 1)


def element_name(name: str, leaf: Leaf, index: int) -> str:
    """Return what messages call one element of the leaf `name`."""
    if isinstance(leaf, Box) and leaf.names:
        return leaf.names[index]
    return f"{name}{list(map(int, np.unravel_index(index, leaf.shape))) or ''}"


def named_leaves(schema: Schema) -> dict[str, Leaf]:
    """Return the leaves of the observation, action and reward that have any elements."""
    spaces = {"observation": schema.observation_space, "action": schema.action_space}
    spaces["reward"] = Box(shape=(), dtype=schema.reward_dtype) if schema.reward_dtype else None
    named = {
        label(name, at): leaf for name, space in spaces.items() if space for at, leaf in leaves(space).items()
    }
    return {name: leaf for name, leaf in named.items() if math.prod(leaf.shape)}


def named_columns(batch: EpisodeBatch) -> dict[str, np.ndarray]:
    """Return a batch's arrays under the names of `named_leaves`."""
    parts = {"observation": batch.observations, "action": batch.actions or {}}
    parts["reward"] = {} if batch.rewards is None else {"": batch.rewards}
    return {label(name, at): rows for name, columns in parts.items() for at, rows in columns.items()}


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


@dataclass
class _Extreme:
    value: float = math.nan
    count: int = 0
    first_row: int = 0


@dataclass
class _Signal:
    """One element of a leaf, with its extremes and its runs of one value."""

    name: str
    role: str  # "observation", "action" or "reward"
    is_continuous: bool
    extremes: tuple[_Extreme, _Extreme]
    changes: int = 0
    run_start: int = 0
    long_runs: int = 0
    steps_in_long_runs: int = 0
    longest: tuple[int, int, float] = (0, 0, 0.0)  # its length, first row and value

    def end_runs(self, ends: np.ndarray, values: np.ndarray) -> None:
        """Close a run before each of the rows `ends`. `values` are the runs' own."""
        lengths = np.diff(ends, prepend=self.run_start)
        long = lengths[lengths >= _STUCK_STEPS]
        self.long_runs, self.steps_in_long_runs = (
            self.long_runs + len(long),
            self.steps_in_long_runs + long.sum(),
        )
        if lengths[at := lengths.argmax()] > self.longest[0]:
            self.longest = int(lengths[at]), int(ends[at] - lengths[at]), float(values[at])
        self.changes, self.run_start = self.changes + len(ends), int(ends[-1])


class DataChecks:
    """Finds sentinels, outliers, stuck sensors, near-duplicate labels and leaks, in one bounded pass.

    Extremes and runs are exact. What is usual, and which columns are equal, comes from a seeded sample.
    """

    def __init__(self, schema: Schema) -> None:
        every = named_leaves(schema)
        self.leaves = {name: leaf for name, leaf in every.items() if not is_image_like(leaf)}
        self._signals = [
            _Signal(
                element_name(name, leaf, index),
                name.partition("/")[0],
                isinstance(leaf, Box),
                (_Extreme(), _Extreme()),
            )
            for name, leaf in self.leaves.items()
            for index in range(math.prod(leaf.shape))
        ]
        self._labels: dict[str, set[str]] = defaultdict(set)
        for name, leaf in every.items():
            self._labels[name].update((isinstance(leaf, Discrete) and leaf.labels) or ())
        self._lengths: list[np.ndarray] = []
        self._waiting: list[tuple[list[np.ndarray], np.ndarray]] = []
        self._waiting_rows = self._rows = 0
        self._chunk_rows = max(1, _CHUNK_VALUES // max(1, len(self._signals)))
        self._last = np.full(len(self._signals), np.nan)
        self._sample = np.empty((2, len(self._signals), 0))  # rows, and the next of each or NaN
        self._share, self._random = 1.0, np.random.default_rng(0)

    def watching(self, batches: Iterable[EpisodeBatch]) -> Iterator[EpisodeBatch]:
        """Yield the batches. Each is looked at once the consumer, who may refuse it, asks for the next."""
        for batch in batches:
            yield batch
            self.add_labels("task", [batch.task])
            self.add_labels("behaviour", [batch.behaviour])
            for tags in batch.tags or ():
                for key, value in tags.items():
                    self.add_labels(f"the tag {key}", [value])
            if len(batch):
                self.add_steps(np.asarray(batch.lengths), named_columns(batch))

    def add_labels(self, name: str, values: Iterable[object]) -> None:
        if len(self._labels[name]) < _MOST_LABELS:
            self._labels[name].update(value for value in values if isinstance(value, str))

    def add_steps(self, lengths: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Take whole episodes, with an array for each of `leaves`."""
        self._lengths.append(lengths)
        continues = np.ones(lengths.sum(), bool)
        continues[lengths.cumsum() - 1] = False
        flat = [np.asarray(columns[name]).reshape(len(continues), -1) for name in self.leaves]
        for start in range(0, len(continues) if flat else 0, self._chunk_rows):
            part = slice(start, start + self._chunk_rows)
            self._waiting.append(([rows[part] for rows in flat], continues[part]))
            self._waiting_rows += len(continues[part])
            if self._waiting_rows >= self._chunk_rows:
                self._scan()

    def warnings(self) -> list[str]:
        """Return a sentence for each finding. Call it once, after the last batch."""
        self._scan()
        kinds = [self._similar_labels()]
        if self._rows > 1:
            kinds.append(self._constants())
        if self._rows >= _FEWEST_ROWS:
            kinds += [self._strays(), self._stuck(), self._leaks()]
        found = []
        for sentences in map(list, kinds):
            found += sentences[:_MOST_OF_A_KIND]
            if len(sentences) > _MOST_OF_A_KIND:
                found[-1] += f" There are {len(sentences) - _MOST_OF_A_KIND:,} more findings of this kind."
        return found

    def _scan(self) -> None:
        if not self._waiting:
            return
        columns = [np.concatenate(parts) for parts in zip(*(flat for flat, _ in self._waiting), strict=True)]
        values = np.empty((len(self._signals), self._waiting_rows))  # a signal's values lie together
        np.concatenate([rows.T for rows in columns], out=values)
        self._track_extremes(values)
        self._track_runs(values)
        self._add_to_sample(values, np.concatenate([continues for _, continues in self._waiting]))
        self._rows, self._waiting, self._waiting_rows = self._rows + values.shape[1], [], 0

    def _track_extremes(self, values: np.ndarray) -> None:
        for side, (sign, found) in enumerate(((-1, values.min(axis=1)), (1, values.max(axis=1)))):
            for signal, own, value in zip(self._signals, values, found.tolist(), strict=True):
                extreme = signal.extremes[side]
                if not sign * value < sign * extreme.value:
                    equal = own == value
                    if value != extreme.value:
                        extreme.value, extreme.count = value, 0
                        extreme.first_row = self._rows + int(equal.argmax())
                    extreme.count += int(np.count_nonzero(equal))

    def _track_runs(self, values: np.ndarray) -> None:
        """A run carries on into the next episode, as a frozen sensor does."""
        for signal, own, last in zip(self._signals, values, self._last, strict=True):
            if signal.role == "observation" and signal.is_continuous:
                if self._rows and own[0] != last:
                    signal.end_runs(np.array([self._rows]), np.array([last]))
                if (changed := own[1:] != own[:-1]).all() and signal.run_start == self._rows:
                    signal.changes += len(changed)
                    signal.run_start += len(changed)
                elif changed.any():
                    lasts = np.flatnonzero(changed)
                    signal.end_runs(self._rows + lasts + 1, own[lasts])
        self._last = values[:, -1]

    def _add_to_sample(self, values: np.ndarray, continues: np.ndarray) -> None:
        most = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // len(values), 500))
        while (self._rows + len(continues)) * self._share > most:
            self._share /= 2
            kept = np.flatnonzero(self._random.random(self._sample.shape[2]) < 0.5)
            self._sample = self._sample.take(kept, axis=2)
        rows = np.flatnonzero(self._random.random(len(continues)) < self._share)
        after = np.minimum(rows + 1, len(continues) - 1)
        following = np.where(continues[rows] & (after > rows), values.take(after, axis=1), np.nan)
        self._sample = np.concatenate([self._sample, [values.take(rows, axis=1), following]], axis=2)

    def _place(self, row: int) -> str:
        lengths = np.concatenate(self._lengths)
        episode = int(np.searchsorted(lengths.cumsum(), row, side="right"))
        return f"episode {episode:,}, step {row - lengths[:episode].sum():,}"

    def _similar_labels(self) -> Iterator[str]:
        for name, labels in self._labels.items():
            alike = defaultdict(list)
            for text in sorted(labels):
                alike[" ".join(text.casefold().split()).rstrip(".")].append(repr(text))
            for texts in alike.values():
                if len(texts) > 1:
                    yield (
                        f"The values {listed(texts)} of {name} differ only in case, spaces or a full stop, "
                        "and count as different."
                    )

    def _constants(self) -> Iterator[str]:
        if names := [each.name for each in self._signals if each.extremes[0].value == each.extremes[1].value]:
            yield f"Constant on every step: {listed(names)}."

    def _strays(self) -> Iterator[str]:
        for signal, sample in zip(self._signals, self._sample[0], strict=True):
            for sign, extreme in zip((-1, 1), signal.extremes, strict=True):
                others = np.sort(sign * sample[sample != extreme.value])
                if not signal.is_continuous or len(others) < _FEWEST_ROWS / 2:
                    continue
                gap = _REWARD_GAP if signal.role == "reward" else _OUTLIER_GAP
                if verdict := _judge_extreme(sign * extreme.value, others, gap, _is_sentinel(extreme.value)):
                    low, high = np.sort(sign * np.quantile(others, [0.01, 0.99], method="nearest"))
                    yield (
                        f"{signal.name} is {extreme.value:g} on {extreme.count:,} of {self._rows:,} steps, "
                        f"first in {self._place(extreme.first_row)}, and usually from {low:.4g} to "
                        f"{high:.4g}. {verdict}"
                    )

    def _stuck(self) -> Iterator[str]:
        """Many long runs are a sensor's nature, as with a contact force or an object at rest."""
        episodes = sum(map(len, self._lengths))
        for signal, last in zip(self._signals, self._last, strict=True):
            if signal.changes < _STUCK_STEPS:
                continue
            signal.end_runs(np.array([self._rows]), np.array([last]))
            length, start, value = signal.longest
            usual = (self._rows - signal.steps_in_long_runs) / max(1, signal.changes - signal.long_runs)
            is_rare = signal.long_runs <= max(3, min(episodes, signal.changes / 100) / 20)
            if is_rare and length >= _STUCK_STEPS * max(1, usual) and not _is_sentinel(value):
                yield (
                    f"{signal.name} stays at {value:g} for {length:,} steps from {self._place(start)}, "
                    "though it changes often elsewhere. The sensor may be stuck."
                )

    def _leaks(self) -> Iterator[str]:
        with np.errstate(over="ignore"):
            now, following = self._sample.astype(np.float32) + 0.0  # columns may differ in precision
        known = ~np.isnan(following[0])
        observed = {
            rows.tobytes(): signal
            for signal, values in zip(self._signals, now, strict=True)
            for rows in (values, values[known])
            if signal.role == "observation" and (rows != rows[:1]).any()
        }
        for signal, values, later in zip(self._signals, now, following, strict=True):
            if signal.role == "action" and (twin := observed.get(values.tobytes())):
                yield (
                    f"The observation {twin.name} equals the action {signal.name} of the same step. A policy "
                    "would learn to copy it, and cannot know it when acting: leave it out."
                )
            moves = known.sum() >= _FEWEST_ROWS / 2 and (later[known] != values[known]).any()
            is_suspect = signal.role == "observation" and moves and not _PAST.search(signal.name)
            if is_suspect and (twin := observed.get(later[known].tobytes())):
                yield (
                    f"The observation {twin.name} holds what {signal.name} reads one step later. If it is a "
                    "next state, a policy cannot know it when acting: leave it out."
                )


def _is_sentinel(value: float) -> bool:
    return abs(value) >= 1e30 or any(math.isclose(value, code, rel_tol=1e-7) for code in _SENTINELS)


def _judge_extreme(highest: float, others: np.ndarray, gap: float, is_code: bool) -> str | None:
    """`others` ascend. An outlier is in the last hundredth, beyond a gap far wider than all before it."""
    tail = max(1, len(others) // 100)
    low, top = others[tail], np.append(others[-tail - 1 :], highest)
    if is_code and highest - others[-1] > (others[-1] - low) / 2:
        return "That looks like a code for a missing reading."
    with np.errstate(over="ignore"):
        is_apart = top[0] > low and (np.diff(top) > gap * (top[:-1] - low)).any()
    return "That looks like a glitch." if is_apart else None
