"""Each way of making poor data useful, against its baseline.

    python -m benchmarks.transforms [ROW...] [--seeds 0 1 2] [--workers N]

Finished cells are kept under .replaylake/scores/kept until their row's file changes.
"""

from benchmarks.measuring import parse_rows, record_rows

ROWS = [
    "relabel", "otr", "preferences", "trajectory_labels", "inverse_dynamics", "synther", "stitch", "recoil",
    "oscillator", "jump_start", "sequence_rl", "world_models", "flywheel",
]  # fmt: skip

if __name__ == "__main__":
    arguments = parse_rows(__doc__, ROWS)
    record_rows(__package__, arguments.rows, arguments.seeds, arguments.workers, "transforms")
