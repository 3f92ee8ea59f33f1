"""Sequence RL against SAC on Pendulum-v1, by the frequency-averaged score. Each has 4,000 env steps.

The last checkpoint plays 10 episodes at each of 1, 2, 4, ... 30 steps per decision; SAC repeats its action.
The score maps a return of -1,550 to 0 and one of -200 to 1, the bounds in the paper's code.
"""

from dataclasses import replace

from benchmarks.transforms.behaviours import behaviour_return, trained_behaviour
from replaylake.core.schema import ReferenceScores
from replaylake.evaluation.rollout import PERIODS, frequency_average

ENV = "Pendulum-v1"
SETTINGS = {
    "steps": 4000, "batch_size": 64, "learning_rate": 3e-3, "discount": 0.97, "target_rate": 0.02,
    "checkpoints": 1, "scoring_episodes": 1, "reference_episodes": 1,
}  # fmt: skip
BOUNDS = ReferenceScores(random=-1550, expert=-200)


def measure(seed: int) -> dict[str, float]:
    figures = {}
    for name in ("sequence-rl", "sac"):
        network = trained_behaviour(ENV, name, seed, SETTINGS).networks[-1]
        returns = {period: behaviour_return(replace(network, length=period), ENV, 10) for period in PERIODS}
        average = float(frequency_average(PERIODS, list(returns.values())))
        figures[f"{name}, frequency-averaged score"] = BOUNDS.normalise(average)
        figures[f"{name}, return deciding at every step"] = returns[1]
        figures[f"{name}, return deciding every 8 steps"] = returns[8]
    return figures
