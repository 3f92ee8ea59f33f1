"""KeyTreasure-v0: 600 scripted tours of both ends, each with one score. Only key-then-treasure pays.

dt learns from the rewards of a model with memory, of the same model without, and from the true ones.
It sees the raw cell and is told no rewards. The best possible return is 22 on average.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Figures, trained
from benchmarks.transforms.scripted_labels import score_untold, write_scores
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.lake import Lake
from replaylake.transforms.apply import apply_transform

MODEL = {"steps": 1000, "hidden": [32, 32]}
DT = {
    "width": 32, "layers": 1, "context": 3, "dropout": 0, "learning_rate": 3e-3,
    "weighting": "return", "weighting_temperature": 0.15,
}  # fmt: skip
UPDATES = 500


def measure(seed: int) -> Figures:
    figures = {}
    with TemporaryDirectory() as folder:
        lake, behaviour = Lake(Path(folder, "lake")), "replaylake.envs.key_treasure:Errands"
        tours = CollectConfig(env="KeyTreasure-v0", behaviour=behaviour, episodes=600, seed=seed)
        collect(lake, "tours", tours, cache_dir=Path(folder, "cache"))
        labels = write_scores(lake.open("tours"), Path(folder, "scores.csv"))
        data = {"true rewards": lake.open("tours").transitions()}
        for name, memory in {"memory": 4, "no memory": 0}.items():
            made = apply_transform(
                lake,
                "trajectory-labels",
                "tours",
                "labelled",
                seed=seed,
                labels=labels,
                memory=memory,
                **MODEL,
            )
            data[name] = made.dataset.transitions()
            figures[f"held-out score error, {name}"] = made.report["held_out_error"]
            figures[f"correlation with true rewards, {name}"] = made.report["correlation_with_logged_rewards"]
    for name, labelled in data.items():
        figures[f"return of dt, {name}"] = score_untold(trained(labelled, "dt", UPDATES, seed, **DT))
    return figures | {"return of the data": data["true rewards"].returns().mean()}
