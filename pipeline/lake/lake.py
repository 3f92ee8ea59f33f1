"""The lake's public interface."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

from ..core.arguments import checked
from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError, ReplaylakeError, suggest
from ..core.schema import EnvSpec, Schema
from ..core.spaces import as_space
from .dataset import Appended, Dataset, contents_of
from .maintenance.compaction import CompactionResult, compact
from .maintenance.garbage import GcResult, collect_garbage
from .maintenance.leases import leasing
from .maintenance.verification import VerificationResult, Verifier
from .query import selection
from .query.selection import START_TIME
from .query.views import Difference, difference
from .recorder import Recorder
from .storage.records import INFO_KEY, Commit, Hold, LakeInfo, lake_info
from .storage.store import LocalStore, ObjectStore
from .versions.commits import Append, Details, Part, commit_derived, commit_transformed
from .versions.contents import Contents, contents_at
from .versions.history import CommitHistory, check_name, dataset_names, is_name

Ref = str | Path | Dataset
DEFAULT_GRACE = timedelta(days=7)


class Lake:
    """A folder or S3 prefix of named, versioned datasets. Nothing is created until the first write.

    A ref is "name", "name@version" (its first few digits do), "name@tag", or the path of a snapshot.
    `storage_options` go to s3fs.
    """

    @checked
    def __init__(self, location: str | Path, storage_options: Mapping[str, Any] | None = None) -> None:
        self._store = _open_store(str(location), storage_options or {})
        self.location = self._store.root

    def __repr__(self) -> str:
        return f"Lake({self.location!r})"

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and is_name(name) and CommitHistory(self._store, name).log.last() > 0

    def names(self) -> list[str]:
        """Return the names of the lake's datasets."""
        return dataset_names(self._store)

    @checked
    def open(self, ref: Ref) -> Dataset:
        """Open one version, which later commits do not change. A bare name gives the newest."""
        if isinstance(ref, Dataset):
            return ref
        name, at, selector = str(ref).partition("@")
        if not isinstance(ref, str) or name not in self:
            return self._open_snapshot(str(ref))
        history = CommitHistory(self._store, name)
        commit = history.find(selector) if at else history.read(history.log.last())
        return Dataset(contents_at(history, commit))

    @checked
    def log(self, name: str) -> list[Commit]:
        """Return the dataset's commits, oldest first."""
        return self._history(name).commits()

    @checked
    def append(
        self,
        name: str,
        schema: Schema,
        batches: Iterable[EpisodeBatch],
        *,
        operation: str = "append",
        details: Details | None = None,
        key: str | None = None,
        drop: Callable[[Dataset], Iterable[str]] | None = None,
    ) -> Appended:
        """Commit all of `batches` or, on any error, none. Their arrays must not change meanwhile.

        With a `key` that was committed before, `batches` is not consumed. `drop` is asked, after the last
        batch, for the ids of the head's episodes that this commit supersedes; those offered again stay.
        """
        append = Append(
            history=CommitHistory(self._store, name),
            schema=schema,
            operation=operation,
            details=_as_json(details or {}),
            key=key,
            drop=None if drop is None else lambda head: drop(Dataset(head)),
        )
        with self._writing():
            head, *counts = append.run(batches)
        return Appended(Dataset(head), *counts)

    @checked
    def from_arrays(
        self,
        name: str,
        *,
        observations: Any,
        actions: Any = None,
        rewards: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        next_observations: Any = None,
        infos: Mapping[str, Any] | None = None,
        env: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
        replace: bool = False,
    ) -> Dataset:
        """Append the episodes in arrays that have a row per step. With `replace`, they are all there is.

        `env` is a Gymnasium env, its id, its class or a factory, and gives the spaces and the time limit.
        """
        arrays = {"observations": observations, "actions": actions, "rewards": rewards, "infos": infos}
        arrays |= {"terminations": terminations, "truncations": truncations}
        arrays |= {"next_observations": next_observations}
        spaces = {"observation_space": observation_space, "action_space": action_space}
        # The one call upwards, made by name: cutting arrays is the readers' work, and they build on the lake.
        importing = import_module("..stages.import_arrays", __package__)
        return importing.import_arrays(self, check_name(name), arrays, env, spaces, replace)

    @checked
    def has_key(self, name: str, key: str) -> bool:
        """Return whether an append with this idempotency key has been committed."""
        history = CommitHistory(self._store, name)
        return history.has_key(key, history.head())

    @checked
    def recorder(
        self,
        name: str,
        *,
        observation_space: Any,
        action_space: Any,
        env: EnvSpec | str | None = None,
        task: str | None = None,
        behaviour: str | None = None,
    ) -> Recorder:
        """Record episodes step by step. The spaces are Gymnasium's or those of `replaylake.core.spaces`."""
        actions = None if action_space is None else as_space(action_space)
        spec = EnvSpec(id=env) if isinstance(env, str) else env
        schema = Schema(observation_space=as_space(observation_space), action_space=actions, env=spec)
        return Recorder(
            check_name(name),
            schema,
            head=self.open(name) if name in self else None,
            append=lambda batches: self.append(name, schema, batches, operation="record"),
            task=task,
            behaviour=behaviour,
        )

    @checked
    def select(
        self,
        ref: Ref,
        *,
        into: str,
        where: str | None = None,
        top: float | None = None,
        exclude: int | str | Iterable[int | str] = (),
        last: timedelta | None = None,
        ids: Sequence[str] | None = None,
    ) -> Dataset:
        """Make a dataset of the episodes that meet the SQL `where`, or of their `top` fraction by return.

        `exclude` holds episodes' numbers or ids. `last` keeps those that start within it of the newest.
        With `ids`, only the episodes that have those whole ids are considered.
        """
        source = self._contents(ref)  # an unknown ref must not create the lake
        names = list(exclude) if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
        excluded = selection.find_episodes(source, names) if names else []
        details: Details = {"where": where, "top": None if top is None else float(top)}
        details |= {"exclude": list(excluded)} if excluded else {}
        details |= {} if ids is None else {"ids": len(ids)}
        details |= {} if last is None else {"last_seconds": last.total_seconds()}
        return self._derive(
            into,
            lambda: [selection.select(self._contents(ref), where, top, excluded, last, ids)],
            "select",
            details,
        )

    @checked
    def merge(self, refs: Sequence[Ref], *, into: str) -> Dataset:
        """Make a dataset of all episodes of `refs`. One that several have keeps its labels in the first."""
        if not [self.open(ref) for ref in refs]:
            raise ConfigError("Name at least one dataset to merge.")
        return self._derive(into, lambda: [self._whole(ref) for ref in refs], "merge", {})

    @checked
    def adopt(
        self,
        name: str,
        dataset: Dataset,
        *,
        operation: str = "adopt",
        parents: Sequence[str] = (),
        details: Details | None = None,
    ) -> Dataset:
        """Make a version from any lake or snapshot the head of `name`, copying what this lake lacks."""
        if name in self and (head := self.open(name)).version == dataset.version:
            return head
        return self._derive(name, lambda: [self._whole(dataset)], operation, _as_json(details or {}), parents)

    @checked
    def store_transformed(
        self,
        name: str,
        schema: Schema,
        batches: Iterable[EpisodeBatch],
        parents: Sequence[str],
        details: Callable[[], Details],
    ) -> Dataset:
        """Make `batches` the whole head of `name`. `details` is asked after the last batch."""
        history = CommitHistory(self._store, name)
        with self._writing():
            return Dataset(commit_transformed(history, schema, batches, parents, lambda: _as_json(details())))

    @checked
    def split(
        self,
        ref: Ref,
        *,
        into: tuple[str, str],
        holdout: float = 0.1,
        seed: int = 0,
        by_time: bool = False,
        time_column: str = START_TIME,
        at: str | None = None,
        last: timedelta | None = None,
    ) -> tuple[Dataset, Dataset]:
        """Make two datasets: the rest, and a `holdout` fraction chosen at random, by time, or from `at` on.

        With `last`, the holdout is all that starts within that time of the newest episode.
        """
        source, names = self._contents(ref), [check_name(name) for name in into]
        if len(names) != 2 or len({source.name, *names}) < 3:
            raise ConfigError(f"A split of {source.name!r} needs two other names, got {', '.join(names)}.")
        sides, details = selection.split(
            source,
            float(holdout),
            int(seed),
            time_column if by_time or at or last is not None else None,
            at,
            last,
        )
        rest = self._derive(names[0], lambda: sides[:1], "split", details | {"side": "rest"})
        return rest, self._derive(names[1], lambda: sides[1:], "split", details | {"side": "holdout"})

    @checked
    def diff(self, old: Ref, new: Ref) -> Difference:
        """Return what changed between two versions."""
        return difference(self._contents(old), self._contents(new))

    @checked
    def tags(self, name: str) -> dict[str, str]:
        """Return the version that each of the dataset's tags names."""
        return {tag.name: tag.version for tag in self._history(name).holds("tags")}

    @checked
    def tag(self, ref: Ref, tag: str, *, move: bool = False) -> Dataset:
        """Name a version, and keep it from gc. A tag in use goes to another version only with `move`."""
        dataset = self.open(ref)
        history = self._history(dataset.name)
        with self._writing():
            history.tag(dataset.version, tag, move)
        return dataset

    @checked
    def untag(self, name: str, tag: str) -> None:
        """Remove a tag, which leaves its version to gc."""
        if tag not in (tags := self.tags(name)):
            raise ConfigError(f"The dataset {name!r} has no tag {tag!r}. {suggest(tag, tags)}")
        with self._writing():
            self._store.delete(self._history(name).hold_key("tags", tag))

    @checked
    def pins(self, name: str) -> list[Hold]:
        """Return the dataset's pins, each with its holder's name and the version that it keeps."""
        return self._history(name).holds("pins")

    @checked
    def pin(self, dataset: Ref, holder: str) -> None:
        """Keep a version from gc for `holder`, such as a model. One that this lake lacks needs no pin."""
        dataset = self.open(dataset)
        if dataset.name not in self:
            return
        with self._writing():
            try:
                self._history(dataset.name).pin(dataset.version, holder)
            except ConfigError:
                if contents_of(dataset).store.root == self.location:
                    raise

    @checked
    def lease(self, *refs: Ref) -> AbstractContextManager[None]:
        """Keep versions from gc during a `with` block. Those that this lake lacks need no lease."""
        held = []
        for ref in refs:
            with suppress(ReplaylakeError):
                if (dataset := self.open(ref)).name in self:
                    held.append(dataset.ref)
        info = lake_info(self._store) if held else None
        return leasing(self._store, held) if info and not info.snapshot_of else nullcontext()

    @checked
    def compact(self, name: str) -> CompactionResult:
        """Join the small shards of a dataset's head. `gc` then frees the old ones."""
        history = self._history(name)
        with self._writing():
            return compact(self._contents(history.name))

    @checked
    def gc(self, *, grace: timedelta = DEFAULT_GRACE, dry_run: bool = False) -> GcResult:
        """Delete what no head, tag, pin or lease needs, and no version needed within the last `grace`."""
        if grace < timedelta(0):
            raise ConfigError("The grace period cannot be negative.")
        if lake_info(self._store) is None:
            return GcResult([], 0, [])
        with self._writing(exclusive=True):
            return collect_garbage(self._store, grace, dry_run)

    @checked
    def verify(self, ref: Ref | None = None) -> VerificationResult:
        """Check one version, all versions of a dataset given by its bare name, or the whole lake."""
        if ref is not None and not (isinstance(ref, str) and ref in self):
            contents = self._contents(ref)
            verifier = Verifier(contents.store)
            verifier.check_version(contents.name, contents.version)
            return verifier.result()
        names = self.names() if ref is None else [str(ref)]
        with self._store.lock() if names else nullcontext():
            verifier = Verifier(self._store)
            for name in names:
                verifier.check_history(CommitHistory(self._store, name))
            return verifier.result()

    def _contents(self, ref: Ref) -> Contents:
        return contents_of(self.open(ref))

    def _whole(self, ref: Ref) -> Part:
        contents = self._contents(ref)
        return contents, contents.members

    def _history(self, name: str) -> CommitHistory:
        if name not in self:
            raise self._unknown(name)
        return CommitHistory(self._store, name)

    def _unknown(self, name: str) -> ConfigError:
        return ConfigError(f"There is no dataset {name!r} in {self.location}. {suggest(name, self.names())}")

    def _open_snapshot(self, path: str) -> Dataset:
        try:
            store = LocalStore(Path(path).expanduser().resolve())
            info = lake_info(store)
        except (OSError, ValueError, RuntimeError):  # not even a possible path
            info = None
        if info is None or info.snapshot_of is None:
            if is_name(name := path.partition("@")[0]):
                raise self._unknown(name)
            raise ConfigError(f"{path!r:.200} is neither the name of a dataset nor the folder of a snapshot.")
        history = CommitHistory(store, info.snapshot_of)
        return Dataset(contents_at(history, history.read(1)))

    def _derive(
        self,
        into: str,
        choose: Callable[[], Sequence[Part]],
        operation: str,
        details: Details,
        parents: Sequence[str] = (),
    ) -> Dataset:
        history = CommitHistory(self._store, into)
        with self._writing():
            return Dataset(commit_derived(history, choose, operation, details, parents))

    @contextmanager
    def _writing(self, *, exclusive: bool = False) -> Iterator[None]:
        info = lake_info(self._store)
        self._store.check_writable()
        if info is None:
            self._store.create(INFO_KEY, LakeInfo().encode())
        elif info.snapshot_of:
            raise ConfigError(f"{self.location} is a snapshot, which cannot be changed.")
        with self._store.lock(exclusive=exclusive):
            yield


def _as_json(details: Details) -> Details:
    try:
        return json.loads(json.dumps(dict(details), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A commit's details must be values that JSON can hold: {error}.") from None


def _open_store(location: str, options: Mapping[str, Any]) -> ObjectStore:
    scheme, found, _ = location.partition("://")
    if "\0" in location:
        raise ConfigError(f"A lake is a folder or an s3:// prefix, not {location!r}.")
    if not found:
        return LocalStore(Path(location).expanduser().resolve())
    if scheme != "s3":
        raise ConfigError(f"A lake is a folder or an s3:// prefix, not {location}.")
    from .storage.s3 import S3Store  # fsspec is slow to import

    return S3Store(location, options)
