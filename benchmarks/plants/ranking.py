"""How the gate's estimate ranks NeoRL-2's 1,030 other PIDs for DMSD, from 50 validation episodes.

python -m benchmarks.plants.ranking
"""

from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from benchmarks.plants import neorl
from benchmarks.recording import record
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
    cells = {
        "PIDs": f"{len(values):,}",
        "Estimates with a warning": str(sum(bool(each.doubts) for each in estimates)),
        "Spearman with the published returns": f"{spearmanr(table[:, 6], values)[0]:.3f}",
        "With returns from 100 logged starts": f"{spearmanr(table[:, 7], values)[0]:.3f}",
    }
    record("neorl-ranking", "Task", {("DMSD", column): cell for column, cell in cells.items()})


if __name__ == "__main__":
    main()
