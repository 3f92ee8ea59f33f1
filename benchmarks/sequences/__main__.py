"""Sequence models and goal-reaching learners: beside dt and iql at equal time, then each one's own claim.

    python -m benchmarks.sequences [ROW...] [--seeds 0 1 2] [--workers N]

Run it on an idle machine, since the updates are counted from the measured speed. Finished cells are kept
under .replaylake/scores/kept until their settings change.
"""

from benchmarks.measuring import parse_rows, record_rows
from benchmarks.sequences.equal_time import print_comparison
from benchmarks.sequences.settings import ENTRIES

COMPARISON = "equal-time"
CLAIMS = {"sequences": ["tt", "mtm", "adt", "modt", "mamba"], "goal-claims": ["gcpc", "cfgrl", "ota", "pldm"]}

if __name__ == "__main__":
    arguments = parse_rows(__doc__, [COMPARISON, *(row for rows in CLAIMS.values() for row in rows)])
    if COMPARISON in arguments.rows:
        print_comparison(list(ENTRIES), arguments.seeds, arguments.workers)
    for table, rows in CLAIMS.items():
        if chosen := [row for row in rows if row in arguments.rows]:
            record_rows(__package__, chosen, arguments.seeds, arguments.workers, table)
