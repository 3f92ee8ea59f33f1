"""Run the continual studies of this folder, and print their tables.

    python -m benchmarks.continual [--tables-only]

Each study is a config of `replaylake compare`, which skips what is finished.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.continual import tables
from replaylake.workflows.compare.study import stored_results

FAMILIES = ("cheetah", "ant", "walker")
SINGLE_SEQUENCES = ("ablation", "long", "scarce", "strategies", "transformers", "claims", "selectors")
HOURS_PER_STUDY = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables-only", action="store_true", help="print what is stored, by any code")
    tables_only = parser.parse_args().tables_only
    results = {}
    for study in (*FAMILIES, *SINGLE_SEQUENCES):
        config = Path(__file__).with_name(f"{study}.yaml")
        if not tables_only:
            command = [Path(sys.executable).with_name("replaylake"), "compare", config]
            subprocess.run(command, check=True, timeout=3600 * HOURS_PER_STUDY, stdout=sys.stderr)
        results[study] = [entry for entry in stored_results(config, None, tables_only) if entry.results]
    families = {family: results[family] for family in FAMILIES}
    for table in (
        tables.learners(families),
        tables.retention(families),
        tables.improvement(families),
        *(tables.against_first(results[study]) for study in SINGLE_SEQUENCES),
        tables.inference(families),
    ):
        print("\n".join(table), end="\n\n")


if __name__ == "__main__":
    main()
