"""A dataset's episodes in small batches that know their ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from ..core.episodes import EpisodeBatch
from ..core.spaces import Columns
from ..lake import Dataset
from ..lake.dataset import contents_of, to_batches

BATCH_STEPS = 2**15


@dataclass(frozen=True, kw_only=True)
class Stored(EpisodeBatch):
    ids: Sequence[str]  # E

    def next_observations(self) -> Columns:
        """N: what followed each step. Zeros where an episode's final observation is unknown."""
        following = {path: np.roll(rows, -1, axis=0) for path, rows in self.observations.items()}
        for path, rows in following.items():
            rows[self.offsets[1:] - 1] = self.final_observations[path]
        return following


def stored_batches(dataset: Dataset) -> Iterator[Stored]:
    """Whole episodes, in the order of `table()` and `transitions()`, about `BATCH_STEPS` at a time."""
    for members, block in contents_of(dataset).blocks(ahead=False):
        starts = np.flatnonzero(np.diff(block.offsets[:-1] // BATCH_STEPS, prepend=-1)).tolist()
        for run in map(slice, starts, [*starts[1:], len(members)]):
            for ids, batch in to_batches(dataset.schema, members[run], block.part(run)):
                yield Stored(ids=ids, **{field.name: getattr(batch, field.name) for field in fields(batch)})
