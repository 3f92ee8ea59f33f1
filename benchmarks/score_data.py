"""The datasets that learners are scored on. Each is made on first use, in a lake of the benchmark's own."""

import os
from pathlib import Path

from benchmarks.workers import ROOT
from benchmarks.zoo import ACTORS, samples
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.lake import Dataset, Lake
from replaylake.stages.import_ import ImportConfig, import_files

HOME = Path(os.environ.get("BENCHMARK_HOME", ROOT / ".replaylake")) / "scores"

# AgileRL's public logs (Apache-2.0), under $REPLAYLAKE_SAMPLES.
FILES = {
    "pendulum": ("agilerl/pendulum_v1.1.0.h5", "Pendulum-v1"),
    "cartpole": ("agilerl/cartpole_v1.1.0.h5", "CartPole-v0"),
}

_HOPPER_SAC = {
    "steps": 220_000, "warm_up_steps": 5000, "hidden": [128, 128], "batch_size": 128, "learning_rate": 7e-4,
    "checkpoints": 44,
}  # fmt: skip
_HOPPER = {"env": "Hopper-v5", "behaviour": "sac", "medium_level": 0.5, "settings": _HOPPER_SAC}
# The same training, stopped where it was medium: a quarter of the time.
_EARLY_HOPPER = _HOPPER | {"medium_level": 1, "settings": _HOPPER_SAC | {"steps": 55_000, "checkpoints": 11}}
_PENDULUM = {"env": "Pendulum-v1", "behaviour": "sac"}
COLLECTIONS = {
    **{
        f"zoo-{env.partition('-')[0].lower()}": {
            "env": env, "behaviour": "benchmarks.zoo:ZooActor", "episodes": 150,
            "settings": {"file": file, "most_noise": 0.6},
        }
        for env, file in ACTORS.items()
    },
    "pendulum-random-20": {"env": "Pendulum-v1", "episodes": 20},
    "hopper-medium": _HOPPER | {"quality": "medium", "episodes": 200},
    "hopper-medium-replay": _HOPPER | {"quality": "medium-replay", "episodes": 1000},
    "hopper-early": _EARLY_HOPPER | {"quality": "medium", "episodes": 100},
    "hopper-early-replay": _EARLY_HOPPER | {"quality": "medium-replay", "episodes": 1000},
    "pendulum-random": {"env": "Pendulum-v1", "episodes": 500},
    "pendulum-random-95": {"env": "Pendulum-v1", "episodes": 475},
    "pendulum-expert-5": _PENDULUM | {"episodes": 25, "quality": "expert"},
    **{
        f"pendulum-{quality}-50": _PENDULUM | {"episodes": 50, "quality": quality}
        for quality in ("random", "medium", "expert")
    },
    "stitch": {
        "env": "Stitch-v0", "env_args": {"elsewhere": 0.5}, "behaviour": "replaylake.envs.stitch:HalfPaths",
        "episodes": 400,
    },
    "maze": {"env": "Maze-v0", "behaviour": "replaylake.envs.maze:Wanderer", "episodes": 500},
}  # fmt: skip
MERGES = {
    "pendulum-mix": ["pendulum-random-95", "pendulum-expert-5"],
    "pendulum-mixed": ["pendulum-random-50", "pendulum-medium-50", "pendulum-expert-50"],
}


def dataset(name: str) -> Dataset:
    lake = Lake(HOME / "lake")
    if name in MERGES and name not in lake:
        lake.merge([dataset(part) for part in MERGES[name]], into=name)
    elif name in FILES and name not in lake:
        path, env = FILES[name]
        config = ImportConfig(paths=(str(samples() / path),), into=name, env=env)
        import_files(lake, config, cache_dir=HOME / "cache")
    elif name not in lake:
        collect(lake, name, CollectConfig.model_validate(COLLECTIONS[name]), cache_dir=HOME / "cache")
    return lake.open(name)
