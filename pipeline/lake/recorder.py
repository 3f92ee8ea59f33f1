"""Recording episodes step by step, from a robot or any other loop."""

import math
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self, SupportsFloat

import numpy as np

from ..core.arguments import checked
from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import DataError, ReplaylakeError
from ..core.schema import Schema
from ..core.spaces import Box, Columns, Leaf, Space, describe, flatten, in_range, join, label, leaves
from .dataset import Appended, Dataset, contents_of
from .query.selection import START_TIME
from .storage.blocks import DTYPES, INFO, Column, Layout, dtype_name, row_bytes, step_layout
from .storage.members import info_layout
from .storage.records import now
from .versions.ingest import plain_tags
from .versions.validation import MAX_NESTING, appended_schema, check_schema, is_storable

_MAX_WAITING_BYTES = 256 * 2**20  # past this, ending an episode waits for the disk
_REWARD, _FLAG = Box(shape=(), dtype="float64"), Box(shape=(), dtype="bool")


class InfoColumns:
    """Collects one episode's infos as nullable columns. A key keeps the shape and kind it has in `known`."""

    def __init__(self, known: Layout) -> None:
        self._known = known
        self._values: dict[str, dict[int, np.ndarray]] = {}

    def add(self, step: int, info: Mapping[str, Any]) -> list[str]:
        """Copy a step's values, with nested keys joined by "/", and return the keys that fit no column."""
        refused = []
        for key, value in _flat(info):
            if (array := _as_array(value)) is not None and is_storable(key) and self._fits(key, array):
                self._values.setdefault(key, {})[step] = array
            else:
                refused.append(key)
        return refused

    def arrays(self, length: int) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        for key, by_step in self._values.items():
            values = np.stack(list(by_step.values()))
            columns[key] = Column.of(values).absent(length)
            columns[key][list(by_step)] = values
        return columns

    def _fits(self, key: str, array: np.ndarray) -> bool:
        column = Column(dtype_name(array.dtype), array.shape)
        return self._known.setdefault(INFO + key, column).joins(column)


def _flat(info: Mapping[str, Any], path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        if isinstance(value, Mapping) and depth < MAX_NESTING:
            yield from _flat(value, join(path, key), depth + 1)
        elif value is not None:
            yield join(path, key), value


def _as_array(value: Any) -> np.ndarray | None:
    try:
        array = np.array(value)
    except (ValueError, TypeError, RuntimeError):  # ragged, or a tensor that NumPy cannot reach
        return None
    return array if array.dtype.kind != "O" and dtype_name(array.dtype) in DTYPES else None


class Recorder:
    """Records episodes. A thread commits them as they end, so the control loop never waits for the disk.

    A failed commit is raised when the next episode ends, and its episodes are tried again with that one.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        *,
        head: Dataset | None,
        append: Callable[[Sequence[EpisodeBatch]], Appended],
        task: str | None,
        behaviour: str | None,
    ) -> None:
        check_schema(schema)
        if head:  # refuse now, not after the first episode
            appended_schema(name, head.schema, schema)
        self.schema, self.task, self.behaviour = schema, task, behaviour
        self.dataset = head  # as of this recorder's last commit
        self._append = append
        self._session = f"recorded/{now():%Y%m%dT%H%M%S.%fZ}/{uuid.uuid4().hex}"
        self._count = 0
        self._known_infos = info_layout(contents_of(head).members) if head else {}
        self._writer = ThreadPoolExecutor(1)
        self._commits: deque[Future[None]] = deque()
        self._waiting: list[EpisodeBatch] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @checked
    def episode(
        self, observation: Any, *, tags: Mapping[str, Tag] | None = None, seed: int | None = None
    ) -> "OpenEpisode":
        """Start an episode at its first observation. Several may be open at once."""
        try:
            labels = plain_tags({START_TIME: now().isoformat(timespec="microseconds"), **(tags or {})})
        except ValueError as problem:
            raise DataError(f"Cannot record: {problem}.") from None
        if seed is not None and not 0 <= seed < 2**64:
            raise DataError(f"Cannot record: the seed {seed} is not from 0 to 2**64 - 1.")
        return OpenEpisode(
            self.schema, observation, labels, seed, InfoColumns(self._known_infos), self._submit
        )

    def flush(self) -> None:
        """Return once every episode that has ended is safely in the lake."""
        wait(self._commits)
        self._commits.clear()  # what they failed to store is still waiting
        self._commit_waiting()

    def close(self) -> None:
        """Flush, and stop the thread. Leaving a `with` block does this."""
        self._writer.shutdown()
        self.flush()

    def _submit(self, fields: dict[str, Any]) -> None:
        origin, self._count = f"{self._session}/{self._count}", self._count + 1
        batch = EpisodeBatch(**fields, origins=[origin], task=self.task, behaviour=self.behaviour)
        self._waiting.append(batch)
        try:
            self._commits.append(self._writer.submit(self._commit_waiting))
        except RuntimeError:  # closed, or the interpreter is on its way out
            self.flush()
        steps = sum(waiting.lengths[0] for waiting in self._waiting.copy())
        if steps * row_bytes(step_layout(self.schema)) > _MAX_WAITING_BYTES:
            self.flush()
        while self._commits and self._commits[0].done():
            self._commits.popleft().result()

    def _commit_waiting(self) -> None:
        """Episodes that ended during the previous commit share this one."""
        if batches := self._waiting.copy():
            self.dataset = self._append(batches).dataset
            del self._waiting[: len(batches)]


class OpenEpisode:
    """An episode being recorded. It ends at a terminal or truncated step, at `end`, or with its block."""

    def __init__(
        self,
        schema: Schema,
        observation: Any,
        tags: dict[str, Tag],
        seed: int | None,
        infos: InfoColumns,
        submit: Callable[[dict[str, Any]], None],
    ) -> None:
        self._schema, self._tags, self._seed, self._infos, self._submit = schema, tags, seed, infos, submit
        self._rewards: list[float] = []
        self._observations = [self._copy("observation", schema.observation_space, observation)]
        self._actions: list[Columns] = []
        self.ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.end()
        else:
            self.discard()

    def step(
        self,
        action: Any,
        reward: SupportsFloat,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a step. Values are copied, so buffers may be reused, and a refused step changes nothing."""
        if self.ended:
            raise ReplaylakeError("This episode has ended; start another with recorder.episode().")
        if not (info is None or isinstance(info, Mapping)):
            raise DataError(f"Step {len(self._rewards)}: info must be a dict, got {info!r:.80}.")
        terminated, truncated = self._flag("terminated", terminated), self._flag("truncated", truncated)
        actions = self._copy("action", self._schema.action_space, action) if self._schema.action_space else {}
        observation = self._copy("observation", self._schema.observation_space, next_observation)
        paid = float(self._copy("reward", _REWARD, reward)[""])
        for key in self._infos.add(len(self._rewards), info or {}):
            warnings.warn(
                f"The info {key!r} is left out where it is not numbers or text of one shape.", stacklevel=2
            )
        self._actions.append(actions)
        self._rewards.append(paid)
        self._observations.append(observation)
        if terminated or truncated:
            self.end(terminated=terminated, truncated=truncated)

    @checked
    def end(self, *, terminated: bool = False, truncated: bool = True) -> None:
        """Store the steps so far, if any. By default they count as cut short."""
        if not self.ended and self._rewards:
            self.ended = True
            self._submit(self._fields(bool(terminated), bool(truncated)))
        self.discard()

    def discard(self) -> None:
        """End the episode and store nothing."""
        self.ended = True
        self._observations, self._actions, self._rewards = [], [], []

    def _fields(self, terminated: bool, truncated: bool) -> dict[str, Any]:
        return {
            "lengths": np.array([len(self._rewards)]),
            "observations": _stacked(self._observations[:-1]),
            "final_observations": _stacked(self._observations[-1:]),
            "has_final_observation": np.array([True]),
            "actions": _stacked(self._actions) or None,
            "rewards": np.array(self._rewards),
            "terminated": np.array([terminated]),
            "truncated": np.array([truncated]),
            "infos": self._infos.arrays(len(self._rewards)),
            "seeds": [self._seed],
            "tags": [self._tags],
        }

    def _flag(self, name: str, value: Any) -> bool:
        return (
            value
            if isinstance(value, bool)
            else value is not None and bool(self._copy(name, _FLAG, value)[""])
        )

    def _copy(self, field: str, space: Space, value: Any) -> Columns:
        columns = flatten(space, value, field)
        return {at: self._cast(label(field, at), columns[at], leaf) for at, leaf in leaves(space).items()}

    def _cast(self, name: str, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        """Floats are rounded to the space's precision. Nothing else may change a value."""
        place = f"Step {len(self._rewards)}: {name}"
        if value.dtype.kind not in "biuf" or value.size != math.prod(leaf.shape):
            raise DataError(
                f"{place} is {value.dtype} of shape {value.shape}, expected {leaf.shape} numbers."
            )
        if value.shape != leaf.shape and value.size != 1:
            raise DataError(f"{place} has shape {value.shape}, expected {leaf.shape}.")
        with np.errstate(all="ignore"):
            copy = np.array(value, leaf.dtype, order="C")
        if copy.dtype.kind == "f" and not np.isfinite(copy).all():
            raise DataError(f"{place} is not finite.")
        if copy.dtype.kind != "f" and copy.dtype != value.dtype and (copy != value).any():
            raise DataError(f"{place} cannot be stored exactly as {leaf.dtype}.")
        if not isinstance(leaf, Box) and not in_range(leaf, copy).all():
            raise DataError(f"{place} is outside {describe(leaf)}: {value}.")
        return copy.reshape(leaf.shape)


def _stacked(steps: list[Columns]) -> Columns:
    return {path: np.stack([step[path] for step in steps]) for path in steps[0]}
