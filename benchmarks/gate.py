"""How well estimates and the gate do from logs alone, at their default settings.

python -m benchmarks.gate [--minutes 30] [--log-sets 3] [--seed 0]

Each policy is estimated once per log set, and all its pairs reuse what the gate would compute afresh.
Estimates are cached, so a run that reaches its time limit reports what it has and the next one carries on.
"""

import argparse
import hashlib
import os
import time
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.stats import binomtest, spearmanr

from benchmarks import gate_data
from benchmarks.gate_data import BEHAVIOURS, REFERENCES, play, pool
from benchmarks.workers import ROOT
from replaylake import evaluation
from replaylake.evaluation.config import GateConfig
from replaylake.evaluation.gate.verdict import compare_estimates, decide
from replaylake.evaluation.ope.episodes import LoggedEpisodes
from replaylake.evaluation.ope.estimates import Estimate
from replaylake.evaluation.ope.estimator import estimate_value
from replaylake.policy import Policy
from tests.evaluation.support import Chain, always

HOME = Path(os.environ.get("REPLAYLAKE_HOME", ROOT)) / ".replaylake" / "gate"
CONFIG = GateConfig()
GAPS = {
    "worse by 0.05 to 0.15": (-0.15, -0.05),
    "worse by more": (-9, -0.15),
    "better by 0.2 or more": (0.2, 9),
}

Pool = dict[str, tuple[Policy, float]]
Estimates = dict[str, Estimate]


def digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def estimates_on(behaviour: str, seed: int, policies: Pool, deadline: float) -> Estimates:
    folder = HOME / f"estimates-{digest(*sorted(Path(evaluation.__file__).parent.rglob('*.py')))}"
    folder.mkdir(parents=True, exist_ok=True)
    logs, found = LoggedEpisodes(play(BEHAVIOURS[behaviour], seed), CONFIG), {}
    played = hashlib.sha256(logs.returns.tobytes()).hexdigest()[:12]
    for name, (policy, _) in policies.items():
        path = folder / f"{behaviour}-{seed}-{played}-{name}-{policy.fingerprint[:12]}.json"
        if not path.exists() and time.monotonic() < deadline:
            path.write_text(estimate_value(policy, 0, logs).model_dump_json())
        if path.exists():
            found[name] = Estimate.model_validate_json(path.read_text())
    return found


def chain() -> Iterator[str]:
    data, probabilities = Chain().logs(2000, seed=1)
    found = estimate_value(always(data, 1), 0, LoggedEpisodes(data, CONFIG, probabilities))
    exact = Chain().value(1)
    yield f"Chain, exact value {exact:.3f}"
    values = {"FQE": found, "weighted importance sampling": found.importance_sampling}
    for name, value in (values | {"doubly robust": found.doubly_robust}).items():
        assert value
        yield f"  {name}: {value.estimate:.3f} ({value.estimate / exact - 1:+.1%})"


def accuracy(sets: dict[str, Estimates], policies: Pool) -> Iterator[str]:
    yield "| Logs | Policies | Supported | Spearman | Median error | Largest error | Truth in interval |"
    yield "| --- " * 7 + "|"
    for label, found in sets.items():
        truth, values = np.array([(policies[name][1], each.estimate) for name, each in found.items()]).T
        errors = np.abs(values - truth) / (REFERENCES.expert - REFERENCES.random)
        supported = sum(not each.doubts for each in found.values())
        held = sum(e.interval[0] <= policies[name][1] <= e.interval[1] for name, e in found.items())
        figures = f"{spearmanr(truth, values)[0]:.2f} | {np.median(errors):.2f} | {errors.max():.2f}"
        yield f"| {label} | {len(found)} | {supported} | {figures} | {held} |"


def verdicts(sets: list[Estimates], policies: Pool) -> Iterator[tuple[int, int, int, float, str]]:
    """The log set, the two policies' numbers, the true gap and the verdict. The logged policy is -1."""
    number = {name: index for index, name in enumerate(policies)}
    for index, found in enumerate(sets):
        for ours, theirs in [*permutations(found, 2), *((name, None) for name in found)]:
            bar = policies[theirs][1] if theirs else found[ours].logged.estimate
            gap = REFERENCES.normalise(policies[ours][1]) - REFERENCES.normalise(bar)
            comparison = compare_estimates("pendulum", found[ours], found[theirs] if theirs else None, CONFIG)
            yield index, number[ours], number[theirs] if theirs else -1, gap, decide([comparison])[0]


def clustered(members: np.ndarray, promoted: np.ndarray) -> np.ndarray:
    """A bootstrap interval that redraws log sets and policies, since pairs share both."""
    stream, rates = np.random.default_rng(0), []
    for _ in range(2000):
        sets, policies = (
            np.bincount(stream.integers(count, size=count), minlength=count)
            for count in (members[:, 0].max() + 1, members[:, 1:].max() + 1)
        )
        weights = sets[members[:, 0]] * np.append(policies, 1)[members[:, 1:]].prod(1)
        if weights.any():
            rates.append(np.average(promoted, weights=weights))
    return np.quantile(rates, [0.025, 0.975])


def rates(sets: list[Estimates], policies: Pool) -> Iterator[str]:
    yield "| Against | Challenger | Pairs | Promoted | Exact interval | Clustered interval | Rejected |"
    yield "| --- " * 7 + "|"
    judged = list(verdicts(sets, policies))
    for against in ("a champion", "the logs"):
        for label, (low, high) in GAPS.items():
            rows = [
                row for row in judged if low <= row[3] <= high and (row[2] < 0) == (against == "the logs")
            ]
            if not rows:
                continue
            promoted, rejected = (
                np.array([row[4] == kind for row in rows]) for kind in ("promote", "reject")
            )
            intervals = (
                binomtest(int(promoted.sum()), len(rows)).proportion_ci(),
                clustered(np.array([row[:3] for row in rows]), promoted),
            )
            spans = " | ".join("{:.1%} to {:.1%}".format(*interval) for interval in intervals)
            count = f"{promoted.sum()}, {promoted.mean():.1%}"
            yield f"| {against} | {label} | {len(rows)} | {count} | {spans} | {rejected.mean():.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="start no new estimate after this long")
    parser.add_argument("--log-sets", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="the first seed of the policies and of the logs")
    arguments = parser.parse_args()
    deadline, seed = time.monotonic() + 60 * arguments.minutes, arguments.seed
    policies = pool(HOME / f"pool-{digest(Path(gate_data.__file__))}", [seed, seed + 1])
    print("True scores:", *sorted(f"{REFERENCES.normalise(value):.2f}" for _, value in policies.values()))
    print(*chain(), sep="\n", flush=True)
    wanted = [("mixed", seed + number, policies) for number in range(arguments.log_sets)]
    wanted.append(("narrow", seed, dict(list(policies.items())[::2])))
    sets = {f"{job[0]}, seed {job[1]}": estimates_on(*job, deadline) for job in wanted}
    if (missing := sum(len(job[2]) for job in wanted) - sum(map(len, sets.values()))) > 0:
        print(f"Out of time with {missing} estimates to go. Run it again to carry on.")
    sets = {label: found for label, found in sets.items() if len(found) > 1}
    print("", *accuracy(sets, policies), sep="\n")
    for behaviour in BEHAVIOURS:
        own = [found for label, found in sets.items() if label.startswith(behaviour)]
        print("", f"From {behaviour} logs:", *rates(own, policies), sep="\n")


if __name__ == "__main__":
    main()
