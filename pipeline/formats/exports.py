"""What an export adds to another tool's format, so that importing it again loses nothing.

That is the schema, the provenance tags of made-up episodes, and stand-ins for unknown observations.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.spaces import Columns
from ..core.transitions import ISOLATED
from ..lake.query.provenance import PROVENANCE_TAGS
from .base import Source
from .errors import MalformedError

KEY = "replaylake"
PROVENANCE_KEY = "marks"
REPEATED = "unknown final observations written as a repeat of the one before"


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


def next_observations(batch: EpisodeBatch) -> Columns:
    following = {path: np.roll(column, -1, axis=0) for path, column in batch.observations.items()}
    for path, finals in final_observations(batch).items():
        following[path][batch.offsets[1:] - 1] = finals
    return following
