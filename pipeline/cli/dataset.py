"""`replaylake dataset ...`: the commands that inspect, derive and tidy datasets."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import App, Parameter

from ..core.errors import ConfigError
from ..project import Project
from .options import parse_duration
from .output import Output, fields, short, table

if TYPE_CHECKING:
    from ..lake import Dataset

_SHORT_ID = 12
_LISTED = 10  # ids or versions in a line of text; --json has all
_LISTED_EPISODES = 20


def ls() -> Output:
    """List the datasets."""
    lake = Project.current().lake
    rows: list[dict[str, Any]] = [
        _brief(lake.open(name)) | {"tags": lake.tags(name)} for name in lake.names()
    ]
    if not rows:
        return Output({"datasets": []}, f"There are no datasets in {lake.location} yet.")
    cells = (
        [r["name"], r["version"][:_SHORT_ID], r["episodes"], r["steps"], ", ".join(r["tags"])] for r in rows
    )
    return Output({"datasets": rows}, table(["name", "version", "episodes", "steps", "tags"], cells))


def show(ref: str, /, *, html: bool = False, out: Path | None = None, quick: bool = False) -> Output:
    """Summarise a version, and warn of values that look wrong.

    Args:
        html: Also write a page with histograms, coverage and warnings.
        out: Where the page goes; by default reports/dataset-NAME.html in the project.
        quick: Skip the checks, which read every step.
    """
    from ..core.spaces import describe
    from ..evaluation.results import normalised_score

    project = Project.current()
    dataset = project.lake.open(ref)
    summary, schema = asdict(dataset.summary()), dataset.schema
    score = normalised_score(dataset)
    data: dict[str, Any] = summary | {"normalised_score": score, "env": schema.env and str(schema.env)}
    data |= {
        "observation_space": describe(schema.observation_space),
        "action_space": describe(schema.action_space),
    }
    if html or out:
        from ..report.dataset import write_dataset_page

        data["html"] = (out or project.root / "reports" / f"dataset-{dataset.name}.html").absolute()
        data["warnings"] = write_dataset_page(dataset, data["html"])
    elif not quick:
        data["warnings"] = dataset.check()
    hidden = {"warnings"} | {tag for tag in ("model_labelled", "synthetic", "relabelled") if not data[tag]}
    hidden |= {key for key, value in data.items() if value in (None, [])}
    shown = {key.replace("_", " "): value for key, value in data.items() if key not in hidden}
    shown |= {key: _some(value) for key, value in shown.items() if isinstance(value, list)}
    warnings = (f"Warning: {text}" for text in data.get("warnings", ()))
    return Output(data | {"schema": schema.model_dump(mode="json")}, fields(shown), *warnings)


def frames(ref: str, /, *, episode: str, out: Path) -> Output:
    """Write an episode's images as PNG files: one per key and step, and an overview per key.

    Args:
        episode: Its number or its id, as `dataset episodes` lists them.
        out: A folder that is absent or empty.
    """
    from ..lake.dataset import contents_of
    from ..lake.query.selection import find_episodes
    from ..report.frames import write_frames

    dataset = Project.current().lake.open(ref)
    (found,) = find_episodes(contents_of(dataset), [episode])
    count, overviews = write_frames(dataset, found, out.resolve())
    data = {"version": dataset.version, "episode": found, "frames": count, "overviews": overviews}
    lines = (f"Overview: {short(path)}" for path in overviews)
    return Output(data, f"Wrote {count:,} frames of episode {found[:_SHORT_ID]} to {out}.", *lines)


def episodes(ref: str, /, *, where: str | None = None, out: Path | None = None) -> Output:
    """List a version's episodes, with the ids that label files name them by.

    Args:
        where: SQL that picks among them, as in select.
        out: Write the whole episode table as CSV.
    """
    from ..core.files import publishing
    from ..formats.writers.csv import write_table
    from ..lake.dataset import contents_of
    from ..lake.query.selection import filter_mask
    from ..lake.storage.members import PUBLIC, free_name, label_columns

    dataset = Project.current().lake.open(ref)
    members = contents_of(dataset).ordered
    rows = dataset.table()
    rows = rows.rename({"number": free_name("number", "tag", rows.columns)}, strict=False).with_row_index(
        "number"
    )
    if where is not None:
        rows = rows.filter(filter_mask(members, where, "The filter"))
    if out:
        if out.is_dir():
            raise ConfigError(f"{out} is a folder. Name a file.")
        with publishing(out) as draft:
            write_table(rows, draft)
        data = {"version": dataset.version, "path": out.absolute()}
        return Output(data, f"Wrote {len(rows):,} episodes to {out}")
    infos = [name for name in label_columns(members, "info") if name in rows.columns[len(PUBLIC) + 1 :]]
    first = rows.head(_LISTED_EPISODES).select("number", "id", "length", "episode_return", *infos[:3])
    more = [f"and {len(rows) - len(first):,} more; --out or --json has all"] if len(first) < len(rows) else []
    text = table(["number", "id", "length", "return", *infos[:3]], first.iter_rows())
    return Output({"version": dataset.version, "episodes": rows.to_dicts()}, text, *more)


def log(name: str, /) -> Output:
    """List a dataset's commits, newest first."""
    lake = Project.current().lake
    commits, tags, pins = lake.log(name)[::-1], lake.tags(name), lake.pins(name)
    rows = [
        commit.model_dump(mode="json", exclude={"version"})
        | {"version": commit.version.id, "episodes": commit.version.episodes, "steps": commit.version.steps}
        | {"tags": [tag for tag, version in tags.items() if version == commit.version.id]}
        | {"pins": [pin.name for pin in pins if pin.version == commit.version.id]}
        for commit in commits
    ]
    columns = ["commit", "version", "time (UTC)", "operation", "episodes", "held by"]
    return Output({"name": name, "commits": rows}, table(columns, map(_log_cells, rows)))


def _log_cells(row: dict[str, Any]) -> list[object]:
    minute, holders = (row["time"] or "")[:16].replace("T", " "), ", ".join(row["tags"] + row["pins"])
    return [row["number"], row["version"][:_SHORT_ID], minute, row["operation"], row["episodes"], holders]


def diff(old: str, new: str, /) -> Output:
    """Compare the episodes and schemas of two versions."""
    change = Project.current().lake.diff(old, new)
    groups = {"added": change.added, "removed": change.removed, "relabelled": change.relabelled}
    data: dict[str, Any] = {name: len(rows) for name, rows in groups.items()}
    data |= {"unchanged": change.unchanged, "schema_changes": change.schema_changes}
    data |= {"ids": {name: rows["id"].to_list() for name, rows in groups.items()}}
    lines = {name: f"{len(rows):,} episodes, {rows['length'].sum():,} steps" for name, rows in groups.items()}
    lines |= {"unchanged": f"{change.unchanged:,} episodes"}
    return Output(data, fields(lines | {"schema changes": ", ".join(change.schema_changes) or "none"}))


def sql(ref: str, /) -> Output:
    """Print a DuckDB query that returns the steps of exactly this version."""
    dataset = Project.current().lake.open(ref)
    query = dataset.duckdb_query()
    return Output({"version": dataset.version, "sql": query}, query)


def verify(ref: str | None = None, /) -> Output:
    """Check the files of a version, of all versions of a NAME, or of the whole lake. Damage exits with 1."""
    result = Project.current().lake.verify(ref)
    lines = [f"{fault.problem}: {fault.file}\n  affects {_some(fault.versions)}" for fault in result.problems]
    verdict = f"{len(lines):,} damaged, altered or missing" if lines else "all intact"
    total = f"Checked {result.files:,} files of {result.versions:,} versions: {verdict}."
    return Output(asdict(result) | {"ok": not lines}, *lines, total, exit_code=int(bool(lines)))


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
    data = {"version": train.version, "train": _brief(train), "test": _brief(test)}
    return Output(data, _line(train), _line(test))


def from_memory(policy: str, /, *, into: str, task: str | None = None) -> Output:
    """Write a continual policy's replay memory as a dataset, with the actions that it rehearses.

    Args:
        policy: Its folder, or a models:/ URI.
        task: A dataset name. By default, all.
    """
    from ..registry.export import export_memory
    from ..registry.loading import open_policy

    project = Project.current()
    dataset = export_memory(project.lake, open_policy(project, policy), into, task)
    return Output(_brief(dataset), f"{dataset.ref}: {dataset.steps:,} rows, each an episode of one step.")


def snapshot(ref: str, out: Path) -> Output:
    """Copy a version into a folder of its own, which serves as a REF anywhere."""
    dataset = Project.current().lake.open(ref)
    dataset.snapshot(out)
    return Output(_brief(dataset) | {"path": out.absolute()}, f"Wrote {dataset.ref} to {out}")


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
    return Output(_brief(dataset) | {"tag": name}, f"{dataset.name}@{name} is {dataset.ref}")


def compact(name: str | None = None, /) -> Output:
    """Join the small shards of a dataset, or of all. Versions stay as they are; gc frees the old shards."""
    lake = Project.current().lake
    rows = [{"name": each} | asdict(lake.compact(each)) for each in ([name] if name else lake.names())]
    columns = ["dataset", "episodes moved", "shards before", "shards after"]
    version = {"version": lake.open(name).version} if name else {}
    return Output({"datasets": rows} | version, table(columns, (list(row.values()) for row in rows)))


def gc(*, dry_run: bool = False, grace: str = "7d") -> Output:
    """Delete the files that no head, tag, pin or running stage needs.

    Args:
        dry_run: Only say what would go.
        grace: Also keep all that was written or current this recently, such as 30m, 12h or 7d.
    """
    result = Project.current().lake.gc(grace=parse_duration(grace, "--grace"), dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    lines = [f"{verb} {len(result.files):,} files, {result.bytes / 1e6:,.1f} MB."]
    if result.versions:
        lines.append(f"Versions that {'would go' if dry_run else 'went'}: {_some(result.versions)}")
    return Output(asdict(result) | {"dry_run": dry_run}, *lines)


def _brief(dataset: "Dataset") -> dict[str, Any]:
    sizes = {"episodes": len(dataset), "steps": dataset.steps}
    return {"name": dataset.name, "version": dataset.version} | sizes


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _line(dataset: "Dataset") -> str:
    return f"{dataset.ref}: {len(dataset):,} episodes, {dataset.steps:,} steps"


def _made(dataset: "Dataset") -> Output:
    return Output(_brief(dataset), _line(dataset))


app = App(
    name="dataset",
    help="Inspect, derive and tidy datasets. REF is NAME, NAME@VERSION, NAME@TAG or a snapshot's folder.",
    default_parameter=Parameter(negative=()),
)

for _command in (
    *(ls, show, episodes, frames, log, diff, sql),
    *(select, merge, split, from_memory, snapshot),
    *(tag, verify, compact, gc),
):
    app.command(_command)
