"""The commands that write: they derive, copy, tag and tidy datasets."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...project import Project
from ..options import parse_duration
from ..output import Output, table
from .read import brief, some

if TYPE_CHECKING:
    from ...lake import Dataset


def select(
    ref: str,
    /,
    *,
    into: str,
    where: str | None = None,
    top: float | None = None,
    exclude: str | None = None,
    last: str | None = None,
) -> Output:
    """Make a dataset of some of another's episodes. No step is copied.

    Args:
        into: The dataset whose new version this becomes.
        where: SQL over episode_return, length, task, behaviour, terminated, tags and last info values.
        top: Keep this fraction, such as 0.1, with the highest returns.
        exclude: Episodes to leave out, such as 12,40: numbers or ids, as `dataset episodes` lists them.
        last: Keep those that start within this time of the newest, such as 90d.
    """
    lake, excluded = Project.current().lake, exclude.split(",") if exclude else []
    span = None if last is None else parse_duration(last, "--last")
    return _made(lake.select(ref, into=into, where=where, top=top, exclude=excluded, last=span))


def merge(*refs: str, into: str) -> Output:
    """Make a dataset of all the episodes of others. No step is copied.

    Args:
        into: The dataset whose new version this becomes. Name it as a REF too to keep its episodes.
    """
    return _made(Project.current().lake.merge(refs, into=into))


def split(
    ref: str,
    /,
    *,
    into: str | None = None,
    holdout: float = 0.1,
    by: Literal["random", "time"] = "random",
    seed: int = 0,
    at: str | None = None,
    last: str | None = None,
    time_column: str = "start_time",
) -> Output:
    """Divide the episodes between NAME-train and NAME-test. No step is copied.

    Args:
        into: NAME; by default that of REF.
        holdout: The fraction for NAME-test.
        by: At random, where an episode keeps its side as the data grows, or the latest episodes.
        seed: Picks another random split.
        at: Hold out what starts at or after this ISO 8601 time, in place of a fraction.
        last: Hold out what starts within this time of the newest episode, such as 14d.
        time_column: The tag that says when an episode started.
    """
    lake = Project.current().lake
    source = lake.open(ref)
    names = f"{into or source.name}-train", f"{into or source.name}-test"
    train, test = lake.split(
        source,
        into=names,
        holdout=holdout,
        seed=seed,
        by_time=by == "time",
        time_column=time_column,
        at=at,
        last=None if last is None else parse_duration(last, "--last"),
    )
    data = {"version": train.version, "train": brief(train), "test": brief(test)}
    return Output(data, _line(train), _line(test))


def from_memory(policy: str, /, *, into: str, task: str | None = None) -> Output:
    """Write a continual policy's replay memory as a dataset, with the actions that it rehearses.

    Args:
        policy: Its folder, or a models:/ URI.
        task: A dataset name. By default, all.
    """
    from ...registry.loading import open_policy
    from ...stages.memory_export import export_memory

    project = Project.current()
    dataset = export_memory(project.lake, open_policy(project, policy), into, task)
    return Output(brief(dataset), f"{dataset.ref}: {dataset.steps:,} rows, each an episode of one step.")


def snapshot(ref: str, out: Path) -> Output:
    """Copy a version into a folder of its own, which serves as a REF anywhere."""
    dataset = Project.current().lake.open(ref)
    dataset.snapshot(out)
    return Output(brief(dataset) | {"path": out.absolute()}, f"Wrote {dataset.ref} to {out}")


def _line(dataset: "Dataset") -> str:
    return f"{dataset.ref}: {len(dataset):,} episodes, {dataset.steps:,} steps"


def _made(dataset: "Dataset") -> Output:
    return Output(brief(dataset), _line(dataset))


def tag(ref: str, name: str, /, *, move: bool = False, delete: bool = False) -> Output:
    """Name a version, so that DATASET@NAME opens it and gc keeps it.

    Args:
        move: Take the tag from the version that has it.
        delete: Remove the tag.
    """
    lake = Project.current().lake
    dataset = lake.open(ref)
    if delete:
        lake.untag(dataset.name, name)
        return Output({"name": dataset.name, "tag": name}, f"Removed {dataset.name}@{name}")
    lake.tag(dataset, name, move=move)
    return Output(brief(dataset) | {"tag": name}, f"{dataset.name}@{name} is {dataset.ref}")


def compact(name: str | None = None, /) -> Output:
    """Join the small shards of a dataset, or of all. Versions stay as they are; gc frees the old shards."""
    lake = Project.current().lake
    rows = [{"name": each} | asdict(lake.compact(each)) for each in ([name] if name else lake.names())]
    columns = ["dataset", "episodes moved", "shards before", "shards after"]
    version = {"version": lake.open(name).version} if name else {}
    return Output({"datasets": rows} | version, table(columns, (list(row.values()) for row in rows)))


def gc(*, dry_run: bool = False, grace: str = "7d") -> Output:
    """Delete the files that no head, tag or pin needs.

    Args:
        dry_run: Only say what would go.
        grace: Also keep all that was written or current this recently, such as 30m, 12h or 7d.
    """
    result = Project.current().lake.gc(grace=parse_duration(grace, "--grace"), dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    lines = [f"{verb} {len(result.files):,} files, {result.bytes / 1e6:,.1f} MB."]
    if result.versions:
        lines.append(f"Versions that {'would go' if dry_run else 'went'}: {some(result.versions)}")
    return Output(asdict(result) | {"dry_run": dry_run}, *lines)
