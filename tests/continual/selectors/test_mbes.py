import numpy as np
import pytest
import torch

from replaylake.continual.selectors.mbes import Chains, ChainStep
from replaylake.continual.selectors.neighbours import CellSearch, FullSearch
from replaylake.continual.shared_fits import SharedFits
from replaylake.core.cache import ResultCache
from replaylake.engine.data import Scalers, TrainingData
from tests.continual.test_sequence import config, run
from tests.toys import transitions


@pytest.mark.parametrize(
    ("trusted", "final", "chain"),
    [(True, True, [0, 2, 4]), (False, True, [0, 1, 2, 3, 4]), (False, False, [0, 1, 2, 3])],
)
def test_a_chain_snaps_to_the_data_or_falls_back_on_the_log(trusted, final, chain):
    logged = transitions([4], np.arange(5)[:, None], np.zeros((4, 1)), None, final=final)
    data = TrainingData(logged, Scalers.fit(logged), torch.device("cpu"))

    def predict(rows):
        vectors = data.scalers.observations.standardise(rows[:, None] + 1.9)
        return ChainStep(torch.from_numpy(vectors), torch.full((len(rows),), trusted))

    walk = Chains(data).walk(np.array([0]), predict)
    assert walk.rows.tolist() == chain
    assert walk.fallbacks == (0 if trusted else 4)


def distance_from_goal(learned):
    (policy,) = learned.policies
    scaler = policy.scalers[0].observations
    return np.median(
        np.abs(policy.carried["memory.observations"].numpy() * scaler.deviation + scaler.mean - 0.8)
    )


def test_mbes_stores_where_the_policy_goes_not_where_the_log_went(tmp_path):
    chosen, random = (
        run(
            config(rows=15, selector=name, keeper_steps=1),
            [0.8],
            skill=0.0,
            shared_fits=SharedFits(ResultCache(tmp_path)),
        )
        for name in ("mbes", "random")
    )
    assert distance_from_goal(chosen) < distance_from_goal(random) / 2


@pytest.mark.parametrize("reference", ["logged", "mean"])
def test_a_model_that_is_never_trusted_leaves_only_fallbacks(reference):
    learned = run(config(steps=5, uncertainty_reference=reference, uncertainty_factor=1e-9), [0.8])
    assert learned.logs[-1].values["fallback_rate"] == [1.0]


def test_a_search_by_cells_nearly_always_finds_the_nearest():
    stream = np.random.default_rng(0)
    points = stream.standard_normal((20_200, 5)) @ stream.standard_normal((5, 17))
    points[:5000] = points[0]  # a machine at rest
    vectors, queries = torch.tensor(points, dtype=torch.float32).split(20_000)
    true = torch.cdist(queries, vectors).amin(1).numpy()
    for search, share in ((FullSearch, 1), (CellSearch, 0.97)):
        positions, distances = search(vectors).nearest(queries)
        np.testing.assert_allclose(distances, (vectors[positions] - queries).norm(dim=1), atol=1e-3)
        assert np.isclose(distances, true, atol=1e-3).mean() >= share
