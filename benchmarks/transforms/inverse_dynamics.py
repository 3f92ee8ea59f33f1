"""Pendulum, 500 episodes of random play. A tenth, drawn from the worse half, keep their actions.

TD3+BC takes the same updates on that tenth, on it plus the episodes that the model labelled, and on all the
true actions.
"""

from dataclasses import replace

import numpy as np

from benchmarks.measuring import Figures
from benchmarks.score_data import dataset
from benchmarks.transforms.generated import scratch_lake, store, td3bc_score
from replaylake.transforms.apply import apply_transform

LABELLED_EPISODES = 50


def measure(seed: int) -> Figures:
    full = dataset("pendulum-random").transitions()
    worse_half = np.argsort(full.returns())[: len(full.lengths) // 2]
    chosen = np.random.default_rng(seed).choice(worse_half, LABELLED_EPISODES, replace=False)
    is_labelled = np.isin(np.arange(len(full.lengths)), chosen)
    few, rest = full.subset(is_labelled), full.subset(~is_labelled)
    blind = replace(rest, actions=None, schema=rest.schema.model_copy(update={"action_space": None}))
    with scratch_lake() as lake:
        store(lake, "few", few)
        result = apply_transform(
            lake, "inverse-dynamics", store(lake, "blind", blind), "filled", seed=seed, labelled="few"
        )
        filled = result.dataset.transitions()
        guessed = filled.subset(result.dataset.table()["model_labelled"].is_not_null().to_numpy())
    assert guessed.actions and rest.actions
    errors = guessed.actions[""] - rest.actions[""]
    datasets = {"10% labelled, the rest by the model": filled, "the 10% alone": few, "all labelled": full}
    return {
        "action R², held-out labelled episodes": result.report["held_out_r2"],
        "action R², unlabelled episodes": 1 - np.square(errors).mean() / rest.actions[""].var(),
        **{f"td3bc, {name}": td3bc_score(data, seed) for name, data in datasets.items()},
    }
