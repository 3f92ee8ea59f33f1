"""Pendulum's mixed data without its rewards, and its best episode as the one demonstration.

IQL on optimal transport rewards, against BC on all the data and on the demonstration, and IQL on the true
rewards. Every learner gets the same network and number of updates.
"""

from dataclasses import replace
from tempfile import TemporaryDirectory

from scipy.stats import spearmanr

from benchmarks.measuring import SMALL_MLP, score, trained
from benchmarks.score_data import dataset
from replaylake.lake import Dataset, Lake
from replaylake.transforms.apply import apply_transform

STEPS = 3000
SETTINGS = {"bc": SMALL_MLP, "iql": SMALL_MLP | {"discount": 0.97, "target_rate": 0.02}}


def without_rewards(lake: Lake, logged: Dataset) -> Dataset:
    schema = logged.schema.model_copy(update={"reward_dtype": None})
    return lake.append("bare", schema, (replace(batch, rewards=None) for batch in logged.batches())).dataset


def measure(seed: int) -> dict[str, float]:
    logged = dataset("pendulum-mixed")
    with TemporaryDirectory() as folder:
        lake = Lake(folder)
        best = lake.select(logged, into="best", top=1 / len(logged))
        made = apply_transform(lake, "otr", without_rewards(lake, logged), "paid", demonstrations="best")
        paid, shown, true = made.dataset.transitions(), best.transitions(), logged.transitions()
    runs = {
        "IQL on otr's rewards": (paid, "iql"),
        "BC on all the data": (true, "bc"),
        "BC on the demonstration": (shown, "bc"),
        "IQL on the true rewards": (true, "iql"),
    }
    figures = {"rank correlation with true returns": spearmanr(paid.returns(), true.returns()).statistic}
    return figures | {
        name: score(trained(data, learner, STEPS, seed, **SETTINGS[learner]))
        for name, (data, learner) in runs.items()
    }
