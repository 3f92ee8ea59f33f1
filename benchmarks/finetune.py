"""Online fine-tuning on Pendulum, against SAC from scratch, and the effect of each option.

    python -m benchmarks.finetune [ROW...] [--seeds 0 1 2] [--workers N]

The logs are 20 episodes of random play. The score to reach was fixed beforehand, and SAC has the same
networks, batch, learning rate and updates for each env step.
"""

import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import EPISODES, EVALUATION_SEED, SMALL_MLP, kept, parse_rows, score, shown, trained
from benchmarks.recording import Entries, record
from benchmarks.score_data import dataset
from replaylake.collect.config import SacSettings
from replaylake.collect.finetuning.config import FinetuneConfig
from replaylake.collect.finetuning.loop import Finetuning
from replaylake.collect.sac import OnlineSac
from replaylake.collect.trained import network_return
from replaylake.core.parallel import parallel_map
from replaylake.envs.factory import env_maker
from replaylake.envs.lockstep import Lockstep, episode_seeds
from replaylake.lake import Lake
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy

LOGS, TARGET = "pendulum-random-20", -300
OFFLINE_STEPS, ENV_STEPS, SAC_STEPS, EVERY = 3000, 3000, 10_000, 600
SHORT_STEPS, PLANNED_STEPS = 1200, 600  # of the options; and of fowm, whose every action is a search
SETTINGS = SMALL_MLP | {"target_rate": SacSettings().target_rate}
_OWN = {
    "fql": {"width": 32, "sampling_steps": 3, "cloning_weight": 0.03},
    "fowm": {"samples": 16, "horizon": 3},
}
# By row: the learner, the env steps, and the settings of its fine-tuning.
ROWS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "sac": ("sac", ENV_STEPS, {}),
    "iql": ("iql", ENV_STEPS, {}),
    "iql-short": ("iql", SHORT_STEPS, {}),
    "iql-offline": ("iql", SHORT_STEPS, {}),
    "iql-no-logs": ("iql", SHORT_STEPS, {"logged_share": 0}),
    "iql-adaptive": (
        "iql",
        SHORT_STEPS,
        {"settled_replay_ratio": 2, "settling_steps": 200, "settling_tolerance": 0.005},
    ),
    "iql-logged-starts": ("iql", SHORT_STEPS, {"logged_starts": 0.5}),
    "fql": ("fql", SHORT_STEPS, {}),
    "fowm": ("fowm", PLANNED_STEPS, {}),
    "fowm-no-penalty": ("fowm", PLANNED_STEPS, {"uncertainty_penalty": 0}),
}

Curve = list[tuple[int, float]]  # env steps, and the mean return after them


@cache
def offline(learner: str, seed: int) -> Policy:
    return trained(
        dataset(LOGS).transitions(), learner, OFFLINE_STEPS, seed, **SETTINGS | _OWN.get(learner, {})
    )


def finetuned(learner: str, steps: int, seed: int, settings: dict[str, Any]) -> Curve:
    logs, start = dataset(LOGS).transitions(), offline(learner, seed)
    config = FinetuneConfig.following(start, steps, {"eval_every": EVERY, "threads": 1} | settings)
    with tempfile.TemporaryDirectory() as name:
        run = Finetuning(start, logs, logs.schema, config, seed, "benchmark")
        done = run.run(
            Lake(Path(name, "lake")), "new", Path(name, "state"), lambda policy, _: {"score": score(policy)}
        )
    return [(log.step, log.values["score"][0]) for log in done.logs if "score" in log.values]


def trained_on_offline(learner: str, steps: int, seed: int) -> Curve:
    """The same further updates, on the logs alone."""
    config, start = TrainConfig(learner=learner, steps=steps, settings=SETTINGS), offline(learner, seed)
    (policy,) = train_pack(dataset(LOGS).transitions(), config, [seed], warm_start=start).policies
    return [(0, score(start)), (steps, score(policy))]


def from_scratch(seed: int) -> Curve:
    """SAC is scored on its mean action, as our policies are. It stops once both figures are known."""
    schema = dataset(LOGS).schema
    assert schema.env
    make, seeds = env_maker(schema.env), episode_seeds(EVALUATION_SEED, "evaluate", range(EPISODES))
    sac, curve = OnlineSac(make, schema, SacSettings(seed=seed, steps=SAC_STEPS, **SETTINGS)), Curve()
    with Lockstep(make, EPISODES) as envs:
        for step in range(0, SAC_STEPS, EVERY):
            sac.advance(step, lambda *_: None)
            *hidden, (weights, biases) = (network := sac.history.networks[-1]).layers
            greedy = type(network)([*hidden, (weights[:, :1], biases[:1])], stochastic=False)
            curve.append((step, network_return(greedy, envs, schema, seeds)))
            if step >= ENV_STEPS and curve[-1][1] >= TARGET:
                break
    return curve


def curve_of(cell: tuple[str, int]) -> Curve:
    row, seed = cell
    learner, steps, settings = ROWS[row]
    measure = partial(finetuned, learner, steps, seed, settings)
    if row in ("sac", "iql-offline"):
        measure = (
            partial(from_scratch, seed) if row == "sac" else partial(trained_on_offline, learner, steps, seed)
        )
    inputs = [dataset(LOGS).version, (learner, settings), SETTINGS, _OWN.get(learner), OFFLINE_STEPS, steps]
    return kept(f"finetune-{row}-{seed}", inputs, measure)


def main() -> None:
    arguments = parse_rows(__doc__, list(ROWS))
    dataset(LOGS)
    cells = [(row, seed) for row in arguments.rows for seed in arguments.seeds]
    results, entries = iter(parallel_map(curve_of, cells, arguments.workers)), Entries()
    for row in arguments.rows:
        curves = [next(results) for _ in arguments.seeds]
        returns = np.array([[value for step, value in curve if step <= ENV_STEPS] for curve in curves])
        reached = (
            next((f"{step:,}" for step, value in curve if value >= TARGET), "never") for curve in curves
        )
        entries[row, "Env steps"] = "0" if row == "iql-offline" else f"{ROWS[row][1]:,}"
        entries[row, "At the start"] = shown(returns[:, 0].tolist())
        entries[row, "At the end"] = shown(returns[:, -1].tolist())
        if row != "iql-offline":
            entries[row, "Lowest later score less the start"] = (
                f"{(returns[:, 1:] - returns[:, :1]).min():+,.0f}"
            )
            entries[row, f"Env steps to {TARGET}, by seed"] = " / ".join(reached)
    record("finetune", "Run", entries)


if __name__ == "__main__":
    main()
