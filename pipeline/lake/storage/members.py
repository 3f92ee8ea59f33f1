"""The episode table, a row per member of a version, and the index of the episodes that have moved."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from .blocks import Layout, agree, decode_infos, widest
from .pool import FINALS, MEMBERS, MOVES, STEPS, Pool, StagedFiles, encode_table, read_table
from .records import IndexEntry, RecordLog, UnreadableFile, now
from .store import ObjectStore

PUBLIC: dict[str, Any] = {
    "id": pl.String,
    "origin": pl.String,
    "length": pl.Int64,
    "episode_return": pl.Float64,
    "terminated": pl.Boolean,
    "truncated": pl.Boolean,
    "has_final_observation": pl.Boolean,
    "task": pl.String,
    "behaviour": pl.String,
    "seed": pl.UInt64,
    "source": pl.String,
}
LOCATION: dict[str, Any] = {"shard": pl.String, "row": pl.Int64, "finals": pl.String, "slot": pl.Int64}
FIXED: dict[str, Any] = PUBLIC | {"infos": pl.String, "sum_high": pl.UInt64, "sum_low": pl.UInt64} | LOCATION
_REQUIRED = FIXED.keys() - {"episode_return", "task", "behaviour", "seed", "source", "infos"}

# Tags and last info values lie in columns such as "tag/int/rig", so files that differ in type still join.
LABEL_TYPES: dict[str, Any] = {"bool": pl.Boolean, "int": pl.Int64, "float": pl.Float64, "str": pl.String}

_MOVE_COLUMNS = {"id": pl.String} | LOCATION
_FAN_OUT = 4


def read_members(store: ObjectStore, name: str) -> pl.DataFrame:
    members = read_table(store, MEMBERS, name)
    types = members.schema
    if not types.keys() >= _REQUIRED or any(_dtype(column) != dtype for column, dtype in types.items()):
        raise UnreadableFile(store.url(MEMBERS.key(name)), "damaged")
    return members


def write_members(staged: StagedFiles, members: pl.DataFrame) -> str:
    nulls = members.null_count().row(0, named=True)
    columns = [*FIXED, *sorted(nulls.keys() - FIXED.keys())]
    used = [name for name in columns if nulls.get(name, len(members)) < len(members)]
    return staged.add(MEMBERS, encode_table(members.select_seq(pl.nth(*map(members.get_column_index, used)))))


def _dtype(column: str) -> Any:
    parts = column.split("/", 2)
    return LABEL_TYPES.get(parts[1]) if len(parts) == 3 else FIXED.get(column)


def concat_members(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return all rows, with every fixed column whether or not a file stored it."""
    return pl.concat([pl.DataFrame(schema=FIXED), *parts], how="diagonal")


def merge_member_files(
    staged: StagedFiles, files: Mapping[str, pl.DataFrame], fresh: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """Add `fresh` to `files`, merging those of like size as a counter carries its digits.

    So n episodes lie in O(log n) files, and a row is rewritten O(log n) times in its life.
    """
    files = dict(files)
    if fresh.is_empty():
        return files
    while True:
        peers = [name for name, rows in files.items() if _tier(rows) <= _tier(fresh)]
        if len(peers) < _FAN_OUT - 1:
            return files | {write_members(staged, fresh): fresh}
        fresh = concat_members([*(files.pop(name) for name in peers), fresh])


def _tier(members: pl.DataFrame) -> int:
    return (len(members).bit_length() - 1) // (_FAN_OUT.bit_length() - 1)


def in_order(members: pl.DataFrame) -> pl.DataFrame:
    """Sort by origin, with a number at its end compared as a number, then by id."""
    origin = pl.col("origin")
    return members.sort(origin.str.strip_chars_end("0123456789"), origin.str.len_bytes(), origin, "id")


def shard_files(members: pl.DataFrame) -> list[tuple[Pool, str]]:
    """List the files of steps and of final observations that the rows point to."""
    return [
        (pool, name) for pool, at in ((STEPS, "shard"), (FINALS, "finals")) for name in members[at].unique()
    ]


def info_layout(members: pl.DataFrame) -> Layout:
    return widest(map(decode_infos, members["infos"].drop_nulls().unique().sort()))


def by_info_layout(members: pl.DataFrame) -> list[pl.DataFrame]:
    """Divide the rows into a few groups, in each of which an info has one dtype. Rows keep their order."""
    layouts: list[Layout] = [{}]
    group_of = {"": 0}
    for text in members["infos"].drop_nulls().unique().sort():
        own = decode_infos(text)
        group_of[text] = next((at for at, layout in enumerate(layouts) if agree(layout, own)), len(layouts))
        layouts += [{}] * (group_of[text] == len(layouts))
        layouts[group_of[text]] |= own
    if len(layouts) == 1:
        return [members]
    groups = members["infos"].fill_null("").replace_strict(group_of)
    return [members.filter(groups == group) for group in range(len(layouts))]


def label_columns(members: pl.DataFrame, kind: str) -> dict[str, list[pl.Series]]:
    """Return each key of `kind` "tag" or "info", with one column per type that its values have."""
    found: dict[str, list[pl.Series]] = {}
    for name in sorted(members.columns):
        if name.startswith(f"{kind}/") and members[name].null_count() < len(members):
            found.setdefault(name.split("/", 2)[2], []).append(members[name])
    return dict(sorted(found.items()))


def public_table(members: pl.DataFrame) -> pl.DataFrame:
    """Return the table that users query. A tag or info whose name is taken is "tag/name" or "info/name"."""
    columns = {name: members[name] for name in PUBLIC}
    for kind in ("tag", "info"):
        for key, typed in label_columns(members, kind).items():
            values = typed[0] if len(typed) == 1 else pl.select(pl.coalesce(typed)).to_series()
            columns[free_name(key, kind, columns)] = values
    return pl.DataFrame(columns)


def free_name(name: str, kind: str, taken: Container[str]) -> str:
    """Prefix "kind/" until the name is not `taken`, and is not one that Polars reads as a pattern."""
    while name in taken or name == "*" or (name.startswith("^") and name.endswith("$")):
        name = f"{kind}/{name}"
    return name


def tags_of(members: pl.DataFrame) -> list[dict[str, Any]]:
    tags: list[dict[str, Any]] = [{} for _ in range(len(members))]
    for key, typed in label_columns(members, "tag").items():
        for column in typed:
            for own, value in zip(tags, column.to_list(), strict=True):
                if value is not None:
                    own[key] = value
    return tags


@dataclass(frozen=True)
class MoveIndex:
    """Where `compact` has put episodes. A member row says only where one was first written."""

    number: int
    moves: pl.DataFrame
    entry: IndexEntry | None = None  # None until the first compaction

    @classmethod
    def current(cls, store: ObjectStore) -> Self:
        log = RecordLog(store, "index")
        while True:
            number = log.last()
            try:
                return cls.read(store, number)
            except UnreadableFile:
                if log.last() == number:  # or else gc has just replaced it
                    raise

    @classmethod
    def read(cls, store: ObjectStore, number: int) -> Self:
        if number == 0:
            return cls(0, pl.DataFrame(schema=_MOVE_COLUMNS))
        entry = index_entry(store, number)
        return cls(number, read_table(store, MOVES, entry.file), entry)

    def locate(self, members: pl.DataFrame) -> pl.DataFrame:
        """Return `members` with the present location of each episode."""
        if self.moves.is_empty():
            return members
        return members.update(self.moves, on="id", maintain_order="left")

    def replace(self, staged: StagedFiles, moves: pl.DataFrame) -> bool:
        """Publish `staged` with `moves` as the next index. Return False if another writer got in first."""
        file = staged.add(MOVES, encode_table(moves.select(list(_MOVE_COLUMNS))))
        staged.publish()
        return RecordLog(staged.store, "index").create(self.number + 1, IndexEntry(file=file, time=now()))


def index_entry(store: ObjectStore, number: int) -> IndexEntry:
    return IndexEntry.read(store, RecordLog(store, "index").key(number))
