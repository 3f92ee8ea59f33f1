"""Immutable files, named by their hash and shared by all datasets of a lake."""

import io
import json
import re
from contextlib import suppress
from typing import NamedTuple, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import DataError, ReplaylakeError
from ...core.schema import Schema
from .records import HASH_PATTERN, UnreadableFile, content_hash, read_file
from .store import Bytes, ObjectStore


class Pool(NamedTuple):
    folder: str
    suffix: str

    def key(self, name: str) -> str:
        # Names are read from files, so this check is what keeps every path inside the lake.
        if not isinstance(name, str) or not re.fullmatch(HASH_PATTERN, name):
            raise DataError(f"The lake refers to {name!r:.80} in {self.folder}/, which is not a hash.")
        return f"{self.folder}/{name}{self.suffix}"

    def read(self, store: ObjectStore, name: str) -> bytes:
        data = read_file(store, self.key(name))
        if content_hash(data) != name:
            raise UnreadableFile(store.url(self.key(name)), "damaged")
        return data


SCHEMAS = Pool("schemas", ".json")
MEMBERS = Pool("members", ".parquet")
STEPS = Pool("steps", ".parquet")
FINALS = Pool("finals", ".parquet")
MOVES = Pool("moves", ".parquet")
POOLS = (SCHEMAS, MEMBERS, STEPS, FINALS, MOVES)


class StagedFiles:
    """The new files of a commit. Those not published by the end of the block leave no trace."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._staged: list[tuple[str, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for key, _target in self._staged:
            with suppress(ReplaylakeError, OSError):  # gc removes what cannot be removed now
                self.store.delete(key)

    def add(self, pool: Pool, data: Bytes) -> str:
        name = content_hash(data)
        self._staged.append((self.store.stage(data), pool.key(name)))
        return name

    def publish(self) -> None:
        # A file that is there already is replaced, which mends it and restarts its grace period.
        while self._staged:
            self.store.move(*self._staged[-1])
            self._staged.pop()


def encode_schema(schema: Schema) -> bytes:
    fields = json.loads(schema.model_dump_json())
    if schema.env:  # the order of a Dict space's members has meaning; that of arguments has none
        fields["env"] = json.loads(json.dumps(fields["env"], sort_keys=True))
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def read_schema(store: ObjectStore, name: str) -> Schema:
    url = store.url(SCHEMAS.key(name))
    try:
        return Schema.parse(json.loads(SCHEMAS.read(store, name)), url, DataError)
    except (ValueError, RecursionError):
        raise UnreadableFile(url, "damaged") from None


def encode_table(frame: pl.DataFrame) -> memoryview:
    """Encode a frame as Parquet. Equal rows give equal bytes, however Polars has chunked them."""
    sink = pa.BufferOutputStream()
    repetitive = [name for name in frame.columns if name not in ("id", "origin", "sum_high", "sum_low")]
    pq.write_table(
        pa.RecordBatchReader.from_stream(frame.rechunk()).read_all(),
        sink,
        compression="zstd",
        use_dictionary=repetitive if len(frame) > 1 else False,
        write_statistics=False,
        store_schema=False,
    )
    return memoryview(sink.getvalue())


def read_table(store: ObjectStore, pool: Pool, name: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(pool.read(store, name)))
    except pl.exceptions.PolarsError:
        raise UnreadableFile(store.url(pool.key(name)), "damaged") from None
