"""Run the continual studies of this folder, and record their tables.

    python -m benchmarks.continual [STUDY...] [--tables-only]

Each study is a config of `replaylake compare`, which skips what is finished.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.continual import tables
from benchmarks.recording import record
from replaylake.workflows.compare.study import stored_results

FAMILIES = ("cheetah", "ant", "walker")
SINGLE_SEQUENCES = ("ablation", "long", "scarce", "strategies", "transformers", "selectors")
HOURS_PER_STUDY = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    studies = [*FAMILIES, *SINGLE_SEQUENCES]
    parser.add_argument(
        "studies", nargs="*", default=studies, help=f"of {', '.join(studies)}; by default all"
    )
    parser.add_argument("--tables-only", action="store_true", help="print what is stored, by any code")
    asked, results = parser.parse_args(), {}
    for study in asked.studies:
        config = Path(__file__).with_name(f"{study}.yaml")
        if not asked.tables_only:
            command = [Path(sys.executable).with_name("replaylake"), "compare", config]
            subprocess.run(command, check=True, timeout=3600 * HOURS_PER_STUDY, stdout=sys.stderr)
        results[study] = [entry for entry in stored_results(config, None, asked.tables_only) if entry.results]
    by_name = {study: tables.against_first(results[study]) for study in SINGLE_SEQUENCES if study in results}
    if families := {family: results[family] for family in FAMILIES if family in results}:
        for table in (tables.learners, tables.retention, tables.improvement, tables.inference):
            by_name[table.__name__] = table(families)
    for name, ((title, *columns), *rows) in by_name.items():
        entries = {
            (row, column): cell for row, *cells in rows for column, cell in zip(columns, cells, strict=True)
        }
        record(f"continual-{name}", title, entries)


if __name__ == "__main__":
    main()
