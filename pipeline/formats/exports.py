"""What an export adds to another tool's format, so that importing it again loses nothing.

That is the schema, the provenance tags of made-up episodes, and stand-ins for unknown observations.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.spaces import Columns
from ..core.transitions import ISOLATED
from ..lake import Dataset
from ..lake.query.provenance import PROVENANCE_TAGS
from .arrays import row_bytes, take
from .base import Source
from .errors import MalformedError

KEY = "replaylake"
PROVENANCE_KEY = "marks"
REPEATED = "unknown final observations written as a repeat of the one before"
WINDOW_ROWS, WINDOW_BYTES = 50_000, 8 << 20


class _StoredSchema(Settings):
    format: Literal[1]
    dataset: Schema


def encode_schema(schema: Schema) -> str:
    return _StoredSchema(format=1, dataset=schema).model_dump_json()


def decode_schema(text: str | bytes, source: Source) -> Schema:
    values = json.loads(text)
    if values["format"] != 1:
        raise MalformedError("a newer replaylake exported it. Upgrade to read it.")
    return _StoredSchema.parse(values, source.name, DataError).dataset


def provenance_tags(batch: EpisodeBatch) -> Iterator[dict[str, Tag]]:
    for tags in batch.tags or [{}] * len(batch):
        yield {name: tags[name] for name in (*PROVENANCE_TAGS, ISOLATED) if name in tags}


def encode_tags(value: Any) -> np.ndarray:
    return np.array(np.bytes_(json.dumps(value).encode()))


def decode_tags(extras: Mapping[str, Any]) -> Any:
    return json.loads(extras[PROVENANCE_KEY].item()) if PROVENANCE_KEY in extras else None


def final_observations(batch: EpisodeBatch) -> Columns:
    """Return each episode's final observation. If it is unknown, the last known one stands in."""
    known, finals = batch.has_final_observation, {}
    for path, column in batch.observations.items():
        finals[path] = column[batch.offsets[1:] - 1]
        finals[path][known] = batch.final_observations[path][known]
    return finals


@dataclass(frozen=True)
class RowWindow:
    """A window is some rows of a batch, few enough to spread out as a table however long an episode is."""

    batch: EpisodeBatch
    rows: slice
    episode: np.ndarray  # of each row, counted in the batch
    step: np.ndarray
    last: np.ndarray  # whether the row ends its episode
    first_episode: int  # the batch's, counted in the dataset

    def on_last(self, flags: np.ndarray) -> np.ndarray:
        """Spread one flag for each episode over the rows, so that it is set on the last row only."""
        return self.last & flags[self.episode]

    def next_observations(self) -> Columns:
        after = np.minimum(np.arange(self.rows.start, self.rows.stop) + 1, self.batch.offsets[-1] - 1)
        following = take(self.batch.observations, after)
        for path, finals in final_observations(self.batch).items():
            following[path][self.last] = finals[self.episode[self.last]]
        return following


def row_windows(dataset: Dataset) -> Iterator[RowWindow]:
    first_episode = 0
    for batch in dataset.batches():
        size = 1 + min(
            WINDOW_ROWS, WINDOW_BYTES // max(1, row_bytes(batch.observations, batch.actions, batch.infos))
        )
        for start in range(0, batch.offsets[-1], size):
            rows = np.arange(start, stop := min(start + size, batch.offsets[-1]))
            episode = np.searchsorted(batch.offsets, rows, "right") - 1
            step = rows - batch.offsets[episode]
            yield RowWindow(
                batch, slice(start, stop), episode, step, step == batch.lengths[episode] - 1, first_episode
            )
        first_episode += len(batch)
