"""The gate on a PID's logs: one decision on each of many independently drawn log sets.

python -m benchmarks.plants.gate [--decisions 300] [--plants ...] [--first-seed 1000]

Each challenger is the plant's PID with other gains, from well below the incumbent's to well beyond the best,
and many are near ties. Half face the logged PID, and half a champion that is drawn in the same way. Results
are kept, so an interrupted run carries on.
"""

import argparse
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
from scipy.stats import binomtest

from benchmarks.measuring import kept
from benchmarks.plants import tasks
from benchmarks.recording import Entries, record
from replaylake.core.transitions import Transitions
from replaylake.envs.plants import PID, PLANTS, simulate
from replaylake.envs.plants.logs import logged_transitions
from replaylake.evaluation.config import GateConfig
from replaylake.evaluation.gate.verdict import compare_estimates, decide
from replaylake.evaluation.ope.episodes import CannotEstimate, LoggedEpisodes
from replaylake.evaluation.ope.estimator import estimate_value, uses_model
from replaylake.policy import Policy, pid_policy

POOL = 40  # PIDs for each plant, of which the first is the incumbent
LOG_STEPS = 2000  # of each of three units
_TRUE_UNITS = 48


@cache
def pool(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return gains, and each one's true mean reward over the season of the logs."""
    plant, stream = PLANTS[name], np.random.default_rng(0)
    # A third lie near the incumbent, and the rest anywhere from a quarter of its gains to twelve times them.
    exponents = stream.uniform(np.log(0.25), np.log(12), (POOL, 1, 1)) + stream.normal(0, 0.4, (POOL, 1, 3))
    exponents[::3] = stream.normal(0, 0.2, exponents[::3].shape)
    exponents[0] = 0
    gains = np.array(plant.gains) * np.exp(exponents)

    def rewards() -> list[float]:
        controller = PID(plant, gains.repeat(_TRUE_UNITS, axis=0))
        run = simulate(plant, controller, units=_TRUE_UNITS, steps=LOG_STEPS, seed=7000, copies=POOL)
        return run.rewards.mean(0).reshape(POOL, -1).mean(1).tolist()

    return gains, np.array(kept(f"gate-pool-{name}", gains.tolist(), rewards))


def policy_of(gains: np.ndarray, data: Transitions) -> Policy:
    loops = [
        {
            "action": at,
            "measurement": f"obs[{2 * at}]",
            "setpoint": f"obs[{2 * at + 1}]",
            "derivative": "measurement",
        }
        | dict(zip(("kp", "ki", "kd"), own, strict=True))
        for at, own in enumerate(gains.tolist())
    ]
    return pid_policy(data.schema, {"loops": loops}, data=data)


def decision(name: str, seed: int) -> dict[str, Any]:
    """Return the verdict, the share of the bar's cost that is truly saved, and intervals with their truth."""
    (gains, rewards), stream = pool(name), np.random.default_rng(seed)
    ours, theirs = stream.choice(np.arange(1, POOL), 2, replace=False) * [1, stream.integers(2)]
    data, config = logged_transitions(PLANTS[name], seed=seed, steps=LOG_STEPS), GateConfig(seed=seed)
    logs, policies = LoggedEpisodes(data, config), [policy_of(gains[at], data) for at in (ours, theirs) if at]
    result = {"saving": 1 - rewards[ours] / rewards[theirs], "verdict": "not-enough-evidence"}
    by_model = uses_model([(policy, 0) for policy in policies], logs)
    try:
        challenger, *champion = (estimate_value(policy, 0, logs, by_model) for policy in policies)
    except CannotEstimate as error:
        return result | {"doubt": str(error)}
    found, steps = (
        compare_estimates(name, challenger, next(iter(champion), None), config),
        data.lengths.mean(),
    )
    result["verdict"] = decide([found])[0]
    if found.doubts:
        return result | {"doubt": found.doubts[0]}
    if any(each.runs_away for each in (challenger, *champion)):  # the gain is then only a bound
        return result
    assert found.gain and found.gain.interval
    return result | {
        "gain": [*found.gain.interval, steps * (rewards[ours] - rewards[theirs])],
        "value": [*challenger.interval, steps * rewards[ours]],
    }


def table(results: dict[str, list[dict[str, Any]]]) -> Entries:
    def rate(flags: list[bool]) -> str:
        if not flags:
            return ""
        low, high = binomtest(sum(flags), len(flags)).proportion_ci()
        return f"{sum(flags)} of {len(flags)}, {np.mean(flags):.0%} ({low:.0%} to {high:.0%})"

    def covered(own: list[dict[str, Any]], key: str) -> str:
        return rate([bool(each[key][0] <= each[key][2] <= each[key][1]) for each in own if key in each])

    entries = {}
    for name, own in results.items():
        promoted = [(each["verdict"] == "promote", each["saving"]) for each in own]
        cells = {
            "Decisions": len(own),
            "Near ties": sum(abs(each["saving"]) < 0.1 for each in own),
            "No estimate": sum("doubt" in each for each in own),
            "Worse, and promoted": rate([flag for flag, saving in promoted if saving < 0]),
            "20% less cost, and promoted": rate([flag for flag, saving in promoted if saving >= 0.2]),
            "True gain in its interval": covered(own, "gain"),
            "True value in its interval": covered(own, "value"),
        }
        entries |= {(name, column): str(cell) for column, cell in cells.items()}
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=300)
    parser.add_argument("--plants", nargs="+", default=[*tasks.TUNING, *tasks.HELD_OUT])
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in arguments.plants}
    for seed, name in enumerate(islice(cycle(arguments.plants), arguments.decisions), arguments.first_seed):
        results[name].append(kept(f"gate-{name}-{seed}", LOG_STEPS, partial(decision, name, seed)))
    record(
        "plant-gate", "Plant", table(results | {"all": [each for own in results.values() for each in own]})
    )


if __name__ == "__main__":
    main()
