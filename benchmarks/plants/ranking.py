"""How the gate's estimate ranks NeoRL-2's 1,030 other PIDs for DMSD, from 50 validation episodes.

python -m benchmarks.plants.ranking
"""

from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from benchmarks.plants import neorl
from replaylake.engine.plant.incumbent import find_pid
from replaylake.engine.plant.runs import Runs
from replaylake.evaluation.config import GateConfig
from replaylake.evaluation.ope.episodes import LoggedEpisodes
from replaylake.evaluation.ope.estimator import estimate_value, uses_model
from replaylake.learners.model_based.gains import as_pid
from replaylake.policy import pid_policy

EPISODES, SECONDS = 50, 0.2  # the file's gains are per second, and a policy's per step


def main() -> None:
    table = np.loadtxt(neorl.FOLDER / "DMSD-pid-candidates.csv", delimiter=",", skiprows=1)
    data = neorl.logs("DMSD", "val")
    logs = LoggedEpisodes(data.subset(np.arange(len(data.lengths)) < EPISODES), GateConfig())
    runs = Runs.of(neorl.logs("DMSD"))
    loops = find_pid(runs) or []  # the candidates have its form, with other gains
    estimates = []
    for gains in table[:, :6].reshape(-1, 2, 3) * [1, SECONDS, 1 / SECONDS]:
        own = [replace(loop, kp=kp, ki=ki, kd=kd) for loop, (kp, ki, kd) in zip(loops, gains, strict=True)]
        policy = pid_policy(data.schema, as_pid(own, runs))
        estimates.append(estimate_value(policy, 0, logs, uses_model([(policy, 0)], logs)))
    values = [each.estimate for each in estimates]
    print(f"{len(values):,} PIDs, of which {sum(bool(each.doubts) for each in estimates)} are in doubt.")
    for name, truth in (
        ("the authors' returns", table[:, 6]),
        ("returns from 100 logged starts", table[:, 7]),
    ):
        print(f"Spearman with {name}: {spearmanr(truth, values)[0]:.3f}")


if __name__ == "__main__":
    main()
