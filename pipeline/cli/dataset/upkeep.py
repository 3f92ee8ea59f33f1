"""The commands that look after the lake."""

from dataclasses import asdict

from ...project import Project
from ..options import parse_duration
from ..output import Output, table
from .wording import brief, some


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


def verify(ref: str | None = None, /) -> Output:
    """Check the files of a version, of all versions of a NAME, or of the whole lake. Damage exits with 1."""
    result = Project.current().lake.verify(ref)
    lines = [f"{fault.problem}: {fault.file}\n  affects {some(fault.versions)}" for fault in result.problems]
    verdict = f"{len(lines):,} damaged or missing" if lines else "all intact"
    total = f"Checked {result.files:,} files of {result.versions:,} versions: {verdict}."
    return Output(asdict(result) | {"ok": not lines}, *lines, total, exit_code=int(bool(lines)))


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
