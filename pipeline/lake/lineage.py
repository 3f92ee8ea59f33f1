"""Tracing what a dataset version was made from."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ..core.errors import ReplaylakeError
from .dataset import Dataset
from .lake import Lake
from .query.provenance import FITTED_ON, provenance_values
from .storage.records import Commit
from .versions.commits import TRANSFORM


def ancestor_commits(lake: Lake, ref: str) -> Iterator[tuple[str, Commit]]:
    """Yield the commit that made `ref`, then those that made its parents in other datasets, and so on.

    Of a dataset's own earlier commits, only those that drew on another dataset count: appends are endless.
    """

    @cache
    def log(name: str) -> dict[str, Commit]:
        commits = reversed(lake.log(name)) if name in lake else ()
        return {f"{name}@{commit.version.id}": commit for commit in commits}

    found: dict[str, Commit] = {}
    waiting, counted = [ref], {ref}
    for at in waiting:
        name = at.partition("@")[0]
        if at not in found and (commit := log(name).get(at)):
            found[at] = commit
            waiting += commit.parents
            if others := [parent for parent in commit.parents if parent.partition("@")[0] != name]:
                counted.update([at, *others])
    return ((at, commit) for at, commit in found.items() if at in counted)


def transform_inputs(lake: Lake, dataset: Dataset) -> list[Dataset]:
    """Return the versions, still in the lake, that any transform on the way to `dataset` read."""
    commits = (commit for _, commit in ancestor_commits(lake, dataset.ref) if TRANSFORM in commit.details)
    refs = [parent for commit in commits for parent in commit.parents]
    found = []
    for ref in dict.fromkeys([*refs, *provenance_values(dataset.table(), FITTED_ON)]):
        with suppress(ReplaylakeError):
            found.append(lake.open(ref))
    return found
