"""Three rounds of the flywheel on Pendulum-v1, with TD3+BC for 1,500 updates a round.

The first data is the 5 worst of 50 random episodes, in which the pendulum hangs low. Round one trains on
those alone, and each later one first collects 15 episodes. The baselines get all 4,500 updates at once: on
the first data, and on that plus as many random episodes as the flywheel collects.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measuring import score, trained
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.project import Project
from replaylake.registry.loading import open_policy
from replaylake.workflows.flywheel import Flywheel, FlywheelConfig

EPISODES, ROUNDS, STEPS = 15, 3, 1500
TD3BC: dict[str, Any] = {
    "hidden": [64, 64], "batch_size": 64, "learning_rate": 3e-3, "discount": 0.97, "target_rate": 0.02,
    "alpha": 30, "threads": 1,
}  # fmt: skip


def _make_data(project: Project, seed: int) -> None:
    lake = project.lake
    for name, episodes, own in (("pool", 50, 2 * seed), ("random", (ROUNDS - 1) * EPISODES, 2 * seed + 1)):
        config = CollectConfig(env="Pendulum-v1", episodes=episodes, seed=own)
        collect(lake, name, config, cache_dir=project.cache)
    cut = lake.open("pool").table()["episode_return"].quantile(0.1, "midpoint")
    lake.select("pool", into="first", where=f"episode_return < {cut}")
    lake.merge(["first", "random"], into="more")


def measure(seed: int) -> dict[str, float]:
    for name in ("REPLAYLAKE_LAKE", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        os.environ.pop(name, None)  # it registers models, and must not do so in a real store
    with TemporaryDirectory() as folder:
        project, figures = Project(Path(folder)), {}
        _make_data(project, seed)
        rounds = {"rounds": ROUNDS, "episodes": EPISODES, "noise": 0.3, "seed": seed}
        training = {"steps": STEPS, "settings": TD3BC, "seeds": [seed]}
        wheel = FlywheelConfig.model_validate({"data": "first", "model": "swing"} | rounds | training)
        for row in Flywheel(project, wheel, workers=1).run()["rounds"]:
            serving = open_policy(project, f"models:/swing/{row['champion'] or row['version']}")
            figures[f"after round {row['round']}"] = score(serving)
        for name, label in (("first", "the first data alone"), ("more", "with random episodes instead")):
            data = project.lake.open(name).transitions()
            figures[label] = score(trained(data, "td3bc", ROUNDS * STEPS, seed, **TD3BC))
    return figures
