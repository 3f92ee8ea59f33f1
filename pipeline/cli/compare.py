"""The command that compares methods."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..project import Project
from .options import Force, Switch, Workers
from .output import Output, short, showing_events, table
from .tables import comparison_tables

if TYPE_CHECKING:
    from ..report.ranking import Entry


def compare(
    config: Path | None = None,
    /,
    *,
    dry_run: Switch = False,
    report_only: Switch = False,
    keep_outdated: Switch = False,
    out: Path | None = None,
    workers: Workers = None,
    force: Force = False,
) -> Output:
    """Train a grid of methods, task sequences and seeds, and rank them. Finished seeds are skipped.

    Args:
        config: By default, the project's params.yaml.
        dry_run: List the cells and their finished seeds, and do nothing.
        report_only: Report on the finished seeds, and train nothing.
        keep_outdated: Count seeds as finished even if the library or a plug-in has changed since.
        out: The report's folder. By default, outputs/compare/CONFIG in the project.
    """
    if force and (dry_run or report_only or keep_outdated):
        raise ConfigError(
            "--force trains all again, so it excludes --dry-run, --report-only and --keep-outdated."
        )
    if out and out.exists() and not out.is_dir():
        raise ConfigError(f"--out takes a folder, and {out} is a file.")
    from ..config import CONFIG_FILE
    from ..workflows.compare.grid import read_comparison

    project = Project.current()
    path = config or project.root / CONFIG_FILE
    settings = read_comparison(path)

    from ..workflows.compare.study import Study

    with showing_events(), settings.running(project):
        study = Study(project, settings, keep_outdated)
        if dry_run:
            return _listing(study.entries())
        entries = study.entries() if report_only else study.run(workers, force)
        if report_only and not any(entry.results for entry in entries):
            raise ConfigError(f"No seed of {path.name} is finished.{_outdated_hint(entries)}")
        result = study.report(path.stem, entries, out)
    return Output(
        result.record(),
        *comparison_tables(result.comparison),
        *(problem for entry in entries for problem in entry.problems),
        f"Report: {short(result.report)}",
        exit_code=int(result.failed),
    )


def _listing(entries: Sequence["Entry"]) -> Output:
    from ..report.records import progress

    def seeds(numbers: Sequence[int]) -> str | None:
        return ",".join(map(str, numbers)) or None

    rows = [(e.sequence, e.method, seeds(list(e.results)), seeds(e.missing)) for e in entries]
    missing, wanted = (sum(len(getattr(entry, name)) for entry in entries) for name in ("missing", "seeds"))
    return Output(
        {"cells": list(map(progress, entries)), "missing": missing},
        table(["sequence", "method", "finished", "to train"], rows),
        "",
        f"{len(entries)} cells, with {missing} of {wanted} seeds to train.{_outdated_hint(entries)}",
    )


def _outdated_hint(entries: Sequence["Entry"]) -> str:
    count = sum(len(entry.outdated) for entry in entries)
    return f" {count} were finished by other code, and --keep-outdated counts them." if count else ""
