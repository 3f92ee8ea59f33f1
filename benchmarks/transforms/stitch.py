"""The stitching task: no logged episode leads from the start to the goal, which pays the most.

A Decision Transformer takes the same updates on the logged episodes, and on those plus the kept rollouts.
Both are played from the start. On the logged episodes it gets the best score of three target returns.
"""

import numpy as np

from benchmarks.measuring import FROM_THE_START, Figures, score, trained
from benchmarks.score_data import dataset
from benchmarks.transforms.generated import scratch_lake
from replaylake.core.transitions import Transitions
from replaylake.envs.stitch import START, Stitch
from replaylake.transforms.apply import apply_transform

TRANSFORMER = {"width": 32, "layers": 2, "context": 5, "batch_size": 64, "learning_rate": 3e-3, "dropout": 0}
UPDATES = 500


def real_returns(data: Transitions) -> np.ndarray:
    """Each episode's actions, played in the simulator from its first observation."""
    assert data.actions
    env, returns = Stitch(), []
    for first, actions in zip(data.offsets[:-1], np.split(data.actions[""], data.offsets[1:-1]), strict=True):
        env._position = data.observations[""][first]
        returns.append(sum(env.step(action)[1] for action in actions))
    return np.array(returns)


def measure(seed: int) -> Figures:
    logged = dataset("stitch").transitions()
    with scratch_lake() as lake:
        result = apply_transform(lake, "stitch", dataset("stitch"), "stitched", seed=seed, hidden=[64, 64])
        stitched = result.dataset.transitions()
        kept = stitched.subset(result.dataset.table()["synthetic"].is_not_null().to_numpy())
    from_the_start = np.linalg.norm(logged.observations[""][logged.offsets[:-1]] - START, axis=1) < 0.2
    on_logged, on_stitched = (
        trained(data, "dt", UPDATES, seed, **TRANSFORMER) for data in (logged, stitched)
    )
    targets = (logged.returns().max() / 2, logged.returns().max(), stitched.returns().max())
    return {
        "best logged return": logged.returns().max(),
        "best logged return from the start": logged.returns()[from_the_start].max(),
        "kept rollouts, predicted return": kept.returns().mean(),
        "kept rollouts, real return": real_returns(kept).mean(),
        "dt, stitched data": score(on_stitched, FROM_THE_START),
        "dt, logged data": max(score(on_logged, FROM_THE_START, target=target) for target in targets),
    }
