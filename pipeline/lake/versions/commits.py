"""The three ways to change a dataset, each one atomic commit: append, transform and derive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl
from pydantic import JsonValue

from ...core.episodes import EpisodeBatch
from ...core.errors import DataError
from ...core.schema import Schema
from ..storage.members import MoveIndex, concat_members, info_layout, merge_member_files, shard_files
from ..storage.pool import SCHEMAS, StagedFiles, encode_schema
from ..storage.records import Commit, DatasetVersion, content_hash, now
from .contents import Contents, contents_at
from .history import CommitHistory
from .identity import version_id
from .ingest import Ingest
from .validation import appended_schema, check_schema, merged_schema

TRANSFORM = "transform"  # the operation, and in its details the key of the kind

Details = dict[str, JsonValue]
Part = tuple[Contents, pl.DataFrame]  # a source, and the member rows taken from it


@dataclass(kw_only=True)
class Append:
    """Adds episodes. Steps are written once; only the commit is made again if another writer is first."""

    history: CommitHistory
    schema: Schema
    operation: str
    details: Details
    key: str | None
    drop: Callable[[Contents], Iterable[str]] | None
    _added: int = 0
    _dropped: int = 0
    _opened: dict[DatasetVersion, Contents] = field(default_factory=dict)

    def run(self, batches: Iterable[EpisodeBatch]) -> tuple[Contents, int, int, int]:
        """Return the new head, and how many episodes were added, were duplicates and were dropped."""
        check_schema(self.schema)
        head = self.history.head()
        if head and self._is_done(head):
            return self._open(head), 0, 0, 0
        if head and self.drop is None:  # refuse before a long import, not after
            appended_schema(self.history.name, self._open(head).schema, self.schema)
        ingest = Ingest(self.schema, self._open(head).members if head else concat_members([]))
        with StagedFiles(self.history.store) as staged:
            offered = ingest.write(staged, batches)
            commit = self.history.advance(lambda head: self._propose(head, offered, staged))
        return self._open(commit), self._added, ingest.offered - self._added, self._dropped

    def _open(self, commit: Commit) -> Contents:
        return self._opened.setdefault(commit.version, contents_at(self.history, commit))

    def _is_done(self, head: Commit) -> bool:
        return self.key is not None and self.history.has_key(self.key, head)

    def _propose(self, head: Commit | None, offered: pl.DataFrame, staged: StagedFiles) -> Commit | None:
        self._added = self._dropped = 0
        if head and self._is_done(head):
            return None
        version = self._version(self._open(head) if head else None, offered, staged)
        parents = [self._open(head).ref] if head else []
        return _next_commit(staged, head, version, self.operation, parents, self.details, self.key)

    def _version(self, head: Contents | None, offered: pl.DataFrame, staged: StagedFiles) -> DatasetVersion:
        files, loose = self._survivors(head, offered) if head else ({}, [])
        staying = concat_members([*files.values(), *loose])
        added = offered.filter(~offered["id"].is_in(staying["id"].implode()))
        before = head.members if head else staying
        relabelled = int(added["id"].is_in(before["id"].implode()).sum())
        self._added, self._dropped = len(added) - relabelled, len(before) - len(staying) - relabelled
        if staying.is_empty() and added.is_empty():
            raise DataError(f"There are no episodes to store in {self.history.name!r}.")
        schema = self.schema
        if head and not staying.is_empty():
            try:
                schema = appended_schema(head.name, head.schema, self.schema)
            except DataError:  # a correction that leaves only its own episodes may correct the schema too
                if self.drop is None or not staying["id"].is_in(offered["id"].implode()).all():
                    raise
        return _write_version(staged, schema, concat_members([*loose, added]), files, head)

    def _survivors(
        self, head: Contents, offered: pl.DataFrame
    ) -> tuple[dict[str, pl.DataFrame], list[pl.DataFrame]]:
        """Return the head's member files that lose no row, and what is left of the others."""
        files = head.member_files
        if self.drop is None:
            return files, []
        dropped = pl.Series(list(self.drop(head)), dtype=pl.String).implode()
        # One that is offered again stays; with other labels it has other sums, and its new row takes over.
        goes = pl.col("id").is_in(dropped) & ~pl.col("sum_high").is_in(offered["sum_high"].implode())
        left = {name: rows.filter(~goes) for name, rows in files.items()}
        whole = {name: rows for name, rows in files.items() if len(left[name]) == len(rows)}
        return whole, [rows for name, rows in left.items() if name not in whole]


def commit_transformed(
    history: CommitHistory,
    schema: Schema,
    batches: Iterable[EpisodeBatch],
    parents: Sequence[str],
    details: Callable[[], Details],
) -> Contents:
    """Make `batches` the whole head. Steps that the head already holds are not written again."""
    check_schema(schema)
    before = history.head()
    old = contents_at(history, before) if before else None
    held = old.members if old and old.schema == schema else concat_members([])
    with StagedFiles(history.store) as staged:
        members = Ingest(schema, held).write(staged, batches)
        if members.is_empty():
            raise DataError(f"There are no episodes to store in {history.name!r}.")
        version = _write_version(staged, schema, members, {})
        commit = history.advance(
            lambda head: _next_commit(staged, head, version, TRANSFORM, parents, details())
        )
    return contents_at(history, commit)


def commit_derived(
    history: CommitHistory,
    choose: Callable[[], Sequence[Part]],
    operation: str,
    details: Details,
    parents: Sequence[str] = (),
) -> Contents:
    """Make episodes of other versions the head. Within one lake no step is copied.

    If the head moves meanwhile, `choose` is asked again, since the head may be one of the sources.
    """
    with StagedFiles(history.store) as staged:

        def propose(head: Commit | None) -> Commit | None:
            parts = choose()
            schema = merged_schema({source.ref: source.schema for source, _ in parts})
            members = concat_members(_brought_in(staged, source, rows) for source, rows in parts)
            if len(parts) > 1:
                members = members.unique("id", keep="first", maintain_order=True)
            refs = parents or [source.ref for source, _ in parts]
            return _next_commit(
                staged, head, _write_version(staged, schema, members, {}), operation, refs, details
            )

        return contents_at(history, history.advance(propose))


def _brought_in(staged: StagedFiles, source: Contents, members: pl.DataFrame) -> pl.DataFrame:
    """Return the rows as they must be in the target lake, with the shards of another lake copied over."""
    if source.store.root == staged.store.root:
        CommitHistory(source.store, source.name).find(source.version.id)  # gc may have taken it by now
        return members
    members = MoveIndex.current(source.store).locate(members)
    for pool, name in shard_files(members):
        staged.add(pool, pool.read(source.store, name))
    return members


def _write_version(
    staged: StagedFiles,
    schema: Schema,
    fresh: pl.DataFrame,
    files: Mapping[str, pl.DataFrame],
    base: Contents | None = None,
) -> DatasetVersion:
    """Stage the version of the `fresh` rows and the stored member `files`. `base` is known to be stored."""
    members = concat_members([*files.values(), fresh])
    info_layout(members)  # refuses infos that no one column can hold
    encoded = encode_schema(schema)
    schema_file = content_hash(encoded)
    if base is None or base.version.schema_file != schema_file:
        staged.add(SCHEMAS, encoded)
    return DatasetVersion(
        id=version_id(schema_file, members),
        schema_file=schema_file,
        member_files=tuple(merge_member_files(staged, files, fresh)),
        episodes=len(members),
        steps=int(members["length"].sum()),
    )


def _next_commit(
    staged: StagedFiles,
    head: Commit | None,
    version: DatasetVersion,
    operation: str,
    parents: Sequence[str],
    details: Details,
    key: str | None = None,
) -> Commit | None:
    """Publish the staged files and return the commit that follows `head`, or None if it changes nothing."""
    if head and head.version.id == version.id and key is None:
        return None
    commit = Commit(
        number=head.number + 1 if head else 1,
        version=version,
        operation=operation,
        parents=tuple(dict.fromkeys(parents)),
        details=details,
        key=key,
        time=now(),
    )
    staged.publish()
    return commit
