"""Goals in hindsight (Andrychowicz et al., 2017): an episode is retold as an attempt at what it reached."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import ConfigError
from ..core.spaces import Box, Columns, Dict, Space
from ..engine.data.goals import DESIRED, GoalSpace
from ..engine.layout import Layout
from ..lake.storage.blocks import ranges
from .base import StoredBatch

_WRAPPED = "observation"
_POOL = 2**14


@dataclass(frozen=True)
class GoalForm:
    """Where an observation says what was reached, and where it is to say what is wanted."""

    old: Space
    goals: GoalSpace
    slots: Sequence[int] | None  # in a vector that holds a goal already

    def __post_init__(self) -> None:
        if self.goals.columns is None and self.goals.layout.images:
            raise ConfigError("A goal cannot hold an image. Name its numbers in goal_coordinates.")
        size = self.goals.size
        if self.slots is not None and not (
            self._is_vector
            and len(set(self.slots)) == len(self.slots) == size
            and max(self.slots) < self.goals.layout.vector_size
            and not set(self.slots) & set(self._columns)
        ):
            raise ConfigError(
                f"desired_coordinates must be {size} indices of a vector observation, none of them among "
                f"goal_coordinates; got {list(self.slots)}."
            )
        wanted = self.goals.layout.vectors.get(DESIRED)
        if wanted and not (isinstance(wanted, Box) and np.prod(wanted.shape) == size):
            raise ConfigError(
                f"{DESIRED} has the shape {list(wanted.shape)}, and the goal has {size} numbers."
            )

    @classmethod
    def of(cls, space: Space, reached: Sequence[int | str] | None, slots: Sequence[int] | None) -> "GoalForm":
        return cls(space, GoalSpace.named(Layout.of(space), reached), slots)

    @property
    def space(self) -> Space:
        """A vector gets the goal at its end, and any other observation a member."""
        old, columns = self.old, self._columns
        if self.slots is not None or DESIRED in self.goals.layout.vectors:
            return old
        if isinstance(old, Box) and self._is_vector:
            low, high = (np.append(bound, bound[columns]) for bound in old.bounds())
            names = old.names and (*old.names, *(f"goal_{old.names[at]}" for at in columns))
            return Box.of(low.shape, old.dtype, low, high, names=names)
        members = old.members if isinstance(old, Dict) else {_WRAPPED: old}
        return Dict(members=members | {DESIRED: Box(shape=(len(columns),))})

    def reached(self, observations: Columns, rows: int) -> np.ndarray:
        return self.goals.layout.vector(observations, rows)[:, self._columns]

    def wanting(self, observations: Columns, goals: np.ndarray) -> Columns:
        if self._is_vector:
            vector = observations[""]
            if self.slots is None:
                return {"": np.concatenate([vector, goals.astype(vector.dtype)], axis=1)}
            vector = vector.copy()
            vector[:, list(self.slots)] = goals
            return {"": vector}
        if not isinstance(self.old, Dict):
            observations = {f"{_WRAPPED}/{at}".rstrip("/"): rows for at, rows in observations.items()}
        like = observations.get(DESIRED, goals.astype(np.float32))
        return observations | {DESIRED: goals.astype(like.dtype).reshape(like.shape)}

    @property
    def _columns(self) -> list[int]:
        return list(self.goals.columns or range(self.goals.size))

    @property
    def _is_vector(self) -> bool:
        return isinstance(self.old, Box) and len(self.old.shape) == 1


def logged_goals(
    batches: Iterable[StoredBatch], form: GoalForm, steps: int, stream: np.random.Generator
) -> np.ndarray:
    """Return what was reached at an even sample of the dataset's `steps`."""
    pool = []
    for batch in batches:
        own = int(batch.offsets[-1])
        pool.append(form.reached(batch.observations, own)[stream.random(own) < _POOL / steps])
    return np.concatenate(pool)


def with_hindsight_goals(
    batch: StoredBatch,
    form: GoalForm,
    radius: float,
    pool: np.ndarray,
    random_share: float,
    stream: np.random.Generator,
) -> StoredBatch:
    """Give each episode a new goal, which pays 1 and terminates on arrival, and nothing until then."""
    count, steps, starts = len(batch), int(batch.offsets[-1]), batch.offsets[:-1]
    following, known = batch.next_observations(), batch.lengths - ~batch.has_final_observation
    reached = form.reached(following, steps)
    later = reached[starts + (stream.random(count) * known).astype(np.int64)]
    anywhere = pool[stream.integers(len(pool), size=count)]
    goals = np.where(((stream.random(count) < random_share) | (known == 0))[:, None], anywhere, later)

    step = np.arange(steps) - np.repeat(starts, batch.lengths)
    near = np.linalg.norm(reached - np.repeat(goals, batch.lengths, axis=0), axis=1) <= radius
    near &= step < np.repeat(known, batch.lengths)
    first = np.minimum.reduceat(np.where(near, step, steps), starts)
    arrived = first < steps
    lengths = np.where(arrived, first + 1, batch.lengths)
    rows = ranges(starts, lengths)

    def kept(columns: Columns) -> Columns:
        return {name: values[rows] for name, values in columns.items()}

    return replace(
        batch,
        lengths=lengths,
        observations=form.wanting(kept(batch.observations), np.repeat(goals, lengths, axis=0)),
        actions=batch.actions and kept(batch.actions),
        rewards=near[rows].astype(np.float64),
        terminated=arrived | batch.terminated,
        truncated=batch.truncated & (lengths == batch.lengths),
        final_observations=form.wanting(
            {at: after[starts + lengths - 1] for at, after in following.items()}, goals
        ),
        has_final_observation=arrived | batch.has_final_observation,
        infos=kept(dict(batch.infos)),
    )
