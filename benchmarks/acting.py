"""Microseconds per action beside d3rlpy's `predict`: one raw observation, scalers included, one thread.

    python -m benchmarks.acting [--runs 7] [--calls 5000]

The two sides take turns, each in a process of its own. `--chains` times policies with history and limits
instead, in CPU time and beside the same network without them.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.own_side import noise, save_for_d3rlpy
from benchmarks.recording import Entries, record
from benchmarks.speed import mlp, transformer
from benchmarks.workers import Worker, d3rlpy_worker

EPISODES = 2
WORK = {
    "MLP 2x256": ("td3bc", mlp(256), 1),
    "MLP 2x64": ("td3bc", mlp(64), 1),
    "DT 3x128, context 20": ("dt", transformer("fp32"), 20),  # it makes a twentieth of the calls
}


def time_chains(runs: int, calls: int) -> None:
    """The policies take turns on the heater's logged readings, so that each meets the same machine."""
    from benchmarks.measuring import trained
    from replaylake.envs.plants import PLANTS
    from replaylake.envs.plants.logs import logged_transitions
    from replaylake.policy import pid_policy

    data = logged_transitions(PLANTS["heater"], seed=0, units=1, steps=2000)
    pid = {"measurement": "Temperature", "setpoint": "Setpoint", "kp": 0.6, "ki": 0.04}
    usual = {"inputs": {"Temperature": [0, 110]}, "rate": 5, "actions": {"Heat": [5, 95]}}
    override = {"when": "Temperature > 82", "set": {"Heat": 5}, "until": "Temperature < 78"}
    every = usual | {"fill_gaps": 3, "distance": 20, "familiar_margin": 0.1, "overrides": [override]}
    more = {"derived": {"error": "Setpoint - Temperature"}, "action_mode": "change", "incumbent": pid}
    policies = {
        "MLP 2x256": trained(data, "bc", 1, 0),
        "With 8 steps of history, input ranges, a rate and bounds": trained(
            data, "bc", 1, 0, history=8, limits=usual
        ),
        "With those, a derived input, changes, a PID and every limit": trained(
            data, "bc", 1, 0, history=8, limits=every, **more
        ),
        "A PID that falls back to another, with input ranges, a rate and bounds": pid_policy(
            data.schema, pid | {"kp": 2}, limits=usual, incumbent=pid
        ),
    }
    times: dict[str, list[float]] = {title: [] for title in policies}
    for _ in range(1 + runs):
        for title, policy in policies.items():
            began = time.process_time()
            for call in range(calls):
                policy.act(data.observations[""][call % data.steps])
            times[title].append((time.process_time() - began) / calls * 1e6)
    medians = {title: statistics.median(own[1:]) for title, own in times.items()}
    entries: Entries = {}
    for title, median in medians.items():
        entries[title, "`policy.act`"] = f"{median:,.0f} µs"
        entries[title, "Ratio"] = f"{median / medians['MLP 2x256']:.1f}x"
    record("acting-chains", "Policy", entries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--calls", type=int, default=5000, help="in each run")
    parser.add_argument("--chains", action="store_true")
    arguments = parser.parse_args()
    if arguments.chains:
        time_chains(arguments.runs, arguments.calls)
        return
    entries: Entries = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        Worker("benchmarks.own_side", 1) as ours,
        d3rlpy_worker(1) as theirs,
    ):
        ours.ask("load", episodes=EPISODES)
        theirs.ask("load", path=save_for_d3rlpy(noise(EPISODES), Path(folder) / "data.npz"))
        for title, (learner, settings, fewer) in WORK.items():
            ours.ask("build_policy", learner=learner, settings=settings)
            theirs.ask("build", learner=learner, settings=settings, scalers=True)
            calls = max(1, arguments.calls // fewer)
            runs = [
                [side.ask("seconds_per_action", calls=calls) * 1e6 for side in (ours, theirs)]
                for _ in range(1 + arguments.runs)
            ]
            own, peer = map(statistics.median, zip(*runs[1:], strict=True))  # the first run warms up
            entries[title, "`policy.act`"] = f"{own:,.0f} µs"
            entries[title, "d3rlpy's `predict`"] = f"{peer:,.0f} µs ({peer / own:.1f}x)"
    record("acting", "Policy", entries)


if __name__ == "__main__":
    main()
