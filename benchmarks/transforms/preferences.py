"""Pendulum's mixed data, with rewards learned from 500 scripted choices between segments of 25 steps.

The accuracy is on pairs of episodes that the checking model never saw.
All policies get the same labels, sizes and updates, and none is told the env's rewards. So that dt's return
to go can fall, it is also run on guessed rewards: that is dtr with one prompt and no value term.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measuring import Figures, trained
from benchmarks.score_data import dataset
from benchmarks.transforms.scripted_labels import score_untold, write_pairs
from replaylake.lake import Lake
from replaylake.transforms.apply import apply_transform

PAIRS, LENGTH, UPDATES = 500, 25, 1000
SIZES = {"width": 32, "layers": 1, "context": 2, "batch_size": 128, "dropout": 0, "learning_rate": 3e-3}
CRITICS = {"critic_hidden": [64, 64], "critic_learning_rate": 3e-3, "target_rate": 0.05, "discount": 0.97}
POLICIES = {
    "dt": ("dt", SIZES),
    "dt on guessed rewards": ("dtr", SIZES | CRITICS | {"value_weight": 0, "prompts": 1}),
    "dtr": ("dtr", SIZES | CRITICS | {"value_weight": 20}),
}


def measure(seed: int) -> Figures:
    source = dataset("pendulum-mixed")
    with TemporaryDirectory() as folder:
        labels = write_pairs(source, Path(folder, "pairs.csv"), PAIRS, LENGTH, seed)
        lake = Lake(Path(folder, "lake"))
        made = apply_transform(lake, "preferences", source, "labelled", seed=seed, labels=labels, steps=300)
        data = made.dataset.transitions()
    return {
        "held-out accuracy, %": 100 * made.report["held_out_accuracy"],
        "correlation with true rewards": made.report["correlation_with_logged_rewards"],
        "return of the data": float(np.mean(source.transitions().returns())),
        **{
            f"return of {name}": score_untold(trained(data, learner, UPDATES, seed, **settings))
            for name, (learner, settings) in POLICIES.items()
        },
    }
