"""Continual World's ten tasks from a few demonstrations each, with and without a pre-trained base.

    python -m benchmarks.continual.world [--demonstrations 3] [--methods graft+base separate] [--minutes 60]

It needs the extra `metaworld`. The base clones 12 demonstrations of each of Meta-World's other 40 tasks. Each
seed draws its own demonstrations of the ten, and its final policy plays 20 new episodes of each. Results are
kept under --home, so a second call carries on.
"""

import argparse
import json
import time
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np

from benchmarks.workers import ROOT
from replaylake import Lake
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.continual.base import defaults_from
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import kept_bytes
from replaylake.core.schema import EnvSpec
from replaylake.core.transitions import Transitions
from replaylake.envs.factory import make_env
from replaylake.envs.lockstep import Lockstep, episode_seeds
from replaylake.evaluation.rollout import play
from replaylake.evaluation.statistics import mean_interval
from replaylake.learners.config import TrainConfig
from replaylake.learners.pretraining.training import pretrain_pack
from replaylake.policy import Policy

# Each of the ten, with any task of the base that is nearly the same.
TWINS = {
    "hammer": None,
    "push-wall": "pick-place-wall",
    "faucet-close": "faucet-open",
    "push-back": None,
    "stick-pull": "stick-push",
    "handle-press-side": "handle-press",
    "push": "pick-place",
    "shelf-place": None,
    "window-close": "window-open",
    "peg-unplug-side": None,
}
TEN = [f"{task}-v3" for task in TWINS]
SEEDS, EPISODES, TIME_LIMIT, NOISE = range(5), 20, 200, 0.1
SIZES = {"hidden": [256, 256], "batch_size": 128, "threads": 1}
BASE = TrainConfig(learner="bc", steps=30_000, settings=SIZES | {"batch_size": 256, "learning_rate": 1e-3})
STEPS = 2000  # per task, for every method
METHODS = ["graft+base", "separate", "separate+base"]


def demonstrations(home: Path, task: str, episodes: int, seed: int) -> Transitions:
    lake, name = Lake(home / "lake"), f"{task}-{episodes}-{seed}"
    if name not in lake or len(lake.open(name)) < episodes:
        config = CollectConfig(
            env=f"Meta-World/{task}", behaviour="scripted", episodes=episodes, noise=NOISE,
            time_limit=TIME_LIMIT, seed=seed,
        )  # fmt: skip
        collect(lake, name, config, cache_dir=home / "cache")
    return lake.open(name).transitions()


@cache
def base_of(home: Path) -> Policy:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    if not (home / "base").exists():
        others = [demonstrations(home, task, 12, 100) for task in ALL_V3_ENVIRONMENTS if task not in TEN]
        pretrain_pack(others, BASE, [0], checkpoints=home / "checkpoints").policies[0].save(home / "base")
    return Policy.load(home / "base")


class UntilSuccess(gymnasium.Wrapper):
    """Success at any step counts, so the rest of a successful episode need not be played."""

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, info["success"], truncated, info


@cache
def simulator(task: str) -> Lockstep:
    return Lockstep(
        lambda: UntilSuccess(make_env(EnvSpec(id=f"Meta-World/{task}", time_limit=TIME_LIMIT))), 1
    )


def run(home: Path, method: str, count: int, seed: int) -> dict:
    strategy, _, with_base = method.partition("+")
    base = base_of(home) if with_base else None
    given = {"learner": "bc", "strategy": strategy, "steps": STEPS, "settings": SIZES}
    config = ContinualConfig.parse(defaults_from(base, given) if base else given, method)
    loaders = [partial(demonstrations, home, task, count, seed) for task in TEN]
    (policy,) = learn_sequence(loaders, config, [seed], base=base).policies
    resets = episode_seeds(seed, "evaluate", range(EPISODES))
    success = [
        fmean(play(policy, simulator(task), [reset], index).success_rate for reset in resets)
        for index, task in enumerate(TEN)
    ]
    return {"success": success, "bytes": kept_bytes(policy)}


def shown(values: np.ndarray) -> str:
    interval = mean_interval(values)
    return f"{values.mean():.2f}" + (f" ± {interval[1] - values.mean():.2f}" if interval else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demonstrations", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="a strategy, with +base if it has one")
    parser.add_argument("--minutes", type=float, default=60, help="after which no further run begins")
    parser.add_argument("--home", type=Path, default=ROOT / ".replaylake" / "continual-world")
    arguments = parser.parse_args()
    home, deadline = arguments.home, time.monotonic() + 60 * arguments.minutes
    home.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[int, dict]] = {method: {} for method in arguments.methods}
    for seed in SEEDS:
        for method, by_seed in results.items():
            path = home / f"{method}-{arguments.demonstrations}-{seed}.json"
            if not path.exists() and time.monotonic() < deadline:
                path.write_text(json.dumps(run(home, method, arguments.demonstrations, seed)))
            if path.exists():
                by_seed[seed] = json.loads(path.read_text())
    alone = [twin is None for twin in TWINS.values()]
    print("| Method | Seeds | Success | Gain on separate | Without twins | Kept |\n" + "| --- " * 6 + "|")
    for method, by_seed in filter(lambda pair: pair[1], results.items()):
        success, others = (
            np.array([each["success"] for each in by_seed.values()]),
            results.get("separate", {}),
        )
        gains = [fmean(by_seed[s]["success"]) - fmean(others[s]["success"]) for s in by_seed if s in others]
        gain = shown(np.array(gains)) if gains and method != "separate" else ""
        size = max(each["bytes"] for each in by_seed.values()) / 1000
        figures = f"{shown(success.mean(1))} | {gain} | {shown(success[:, alone].mean(1))}"
        print(f"| `{method}` | {len(by_seed)} | {figures} | {size:,.0f} kB |")


if __name__ == "__main__":
    main()
