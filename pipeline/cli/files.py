"""The commands that exchange files with other tools: import and export."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import ConfigError
from ..project import Project
from .options import EnvArguments, Switch, parse_pairs
from .output import Output, fields, showing_events, table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..core.schema import Schema
    from ..formats.base import Notes
    from ..stages.import_ import FilesConfig, ImportConfig

_LISTED_REJECTIONS = 200  # --json has them all


def import_files(
    *paths: str,
    into: str | None = None,
    format: str | None = None,
    spec: Path | None = None,
    env: str | None = None,
    env_args: EnvArguments = None,
    time_limit: int | None = None,
    normalised_actions: Switch = False,
    suggest: Switch = False,
    dry_run: Switch = False,
) -> Output:
    """Add other tools' files, or logs, to a dataset.

    Args:
        paths: Files, folders, globs or archives; or d4rl:NAME or minari:ID to download one.
        into: The dataset's name.
        format: Detected from the content by default. A format, such as d4rl, minari, lerobot or arrays, or a
            kind of file, such as hdf5, npz, parquet or csv.
        spec: A YAML file that says what a log's columns or a file's arrays mean.
        env: A Gymnasium id. It supplies the spaces and the time limit, and is used for evaluation.
        time_limit: Steps per episode, in place of the env's. An end at this length is a time-out.
        normalised_actions: The stored actions span [-1, 1]; map them onto the env's bounds.
        suggest: Print a draft of a spec for these files, and import nothing.
        dry_run: Show what would be kept and rejected, and import nothing.
    """
    from ..stages.import_ import FilesConfig, ImportConfig, suggest_spec

    if not paths:
        raise ConfigError("Name what to import, as in: replaylake import demos.hdf5 --into demos")
    values = {
        "paths": paths,
        "format": format,
        "spec": spec,
        "env": env,
        "env_args": parse_pairs(env_args, "--env-arg"),
        "time_limit": time_limit,
        "normalised_actions": normalised_actions,
    }
    if suggest:
        draft = suggest_spec(FilesConfig.parse(values, "import"), cache_dir=Project.current().cache)
        return Output({"spec": draft}, draft.rstrip("\n"))
    if dry_run:
        return _dry_run(FilesConfig.parse(values, "import"), into)
    if into is None:
        raise ConfigError("Name the dataset to import into, with --into NAME.")
    return _import(ImportConfig.parse(values | {"into": into}, "import"))


def _import(config: "ImportConfig") -> Output:
    from ..evaluation.results import normalised_score
    from ..runner.run import record_run
    from ..stages import import_ as importing

    project = Project.current()
    with showing_events():
        imported = importing.import_files(project.lake, config, cache_dir=project.cache)
    dataset, summary = imported.dataset, imported.dataset.summary()
    record_run(project, "import", config, dataset, episodes_added=imported.added)
    facts = {
        "dataset": dataset.name,
        "version": dataset.version,
        "format": imported.format,
        "files": len(imported.sources),
        "episodes_added": imported.added,
        "episodes_already_there": imported.duplicates,
        "episodes_superseded": imported.superseded,
        "episodes": summary.episodes,
        "steps": summary.steps,
        "mean_return": summary.mean_return,
    }
    if (score := normalised_score(dataset)) is not None:
        facts["normalised_score"] = score
    return _output(
        facts | _spaces(dataset.schema), imported.notes, then=["dataset", "show", dataset.name, "--html"]
    )


def _dry_run(config: "FilesConfig", into: str | None) -> Output:
    from ..stages.import_ import rehearse_import

    project = Project.current()
    head = project.lake.open(into) if into and into in project.lake else None
    with showing_events():
        read = rehearse_import(config, head, cache_dir=project.cache)
    facts = {
        "format": read.format,
        "files": len(read.sources),
        "episodes": read.episodes,
        "steps": read.steps,
    }
    return _output(
        facts | _spaces(read.schema),
        read.notes,
        *_rejections(read.notes),
        "Nothing was imported. To do so, leave out --dry-run.",
    )


def export(ref: str, /, *, format: str, out: Path) -> Output:
    """Write a dataset in another tool's format.

    Args:
        ref: NAME, NAME@VERSION, NAME@TAG or a snapshot's folder.
        format: d4rl, minari, lerobot, parquet or csv.
        out: The file to write; for minari and lerobot, the dataset's folder.
    """
    from ..formats.writers import ExportConfig, export_dataset
    from ..runner.run import record_run

    project, config = Project.current(), ExportConfig(ref=ref, format=format, out=out)
    exported = export_dataset(project.lake, config)
    dataset = exported.dataset
    record_run(project, "export", config, dataset)
    facts = {
        "dataset": dataset.name,
        "version": dataset.version,
        "format": format,
        "path": str(exported.path),
    }
    return _output(facts | {"episodes": len(dataset), "steps": dataset.steps}, exported.notes)


def _spaces(schema: "Schema") -> dict[str, Any]:
    from ..core.spaces import describe

    return {"observations": describe(schema.observation_space), "actions": describe(schema.action_space)}


def _rejections(notes: "Notes") -> list["RenderableType"]:
    rows = [
        (each.file, "-".join(map(str, sorted({each.first_line, each.last_line}))), each.reason)
        for each in notes.rejections[:_LISTED_REJECTIONS]
    ]
    listing: list[RenderableType] = ["", table(("file", "lines", "rejected because"), rows)] if rows else []
    if unlisted := len(notes.rejections) - len(rows):
        listing.append(f"{unlisted:,} more are listed with --json.")
    return listing


def _output(
    facts: dict[str, Any], notes: "Notes", *closing: "RenderableType", then: Sequence[str] = ()
) -> Output:
    data = facts | {
        "notes": notes.remarks,
        "counts": dict(notes.counts),
        "rejections": [asdict(rejection) for rejection in notes.rejections],
    }
    lines = [*(f"{number:,} {what}." for what, number in notes.counts.items()), *notes.remarks]
    shown = fields({name.replace("_", " "): value for name, value in facts.items()})
    return Output(data, shown, *(f"- {line}" for line in lines), *closing, then=then)
