import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

from replaylake import Lake
from replaylake.core.errors import ReplaylakeError
from replaylake.core.spaces import Box
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.otr import transport_plan
from tests.transforms.lines import SCHEMA, store

RAMP = np.linspace(0, 4, 9)
BARE = SCHEMA.model_copy(update={"action_space": None, "reward_dtype": None})


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path)
    paths = [RAMP, RAMP + 1, RAMP + 3, np.repeat(RAMP, 2)[:-1], -RAMP]
    store(lake, "raw", paths, SCHEMA.model_copy(update={"reward_dtype": None}), rewards=None)
    store(lake, "shown", [RAMP, -RAMP], BARE, actions=None, rewards=None, tags=[{"up": True}, {"up": False}])
    return lake


def mean_rewards(lake, cost="squared", **settings):
    made = apply_transform(lake, "otr", "raw", "new", demonstrations="shown", cost=cost, **settings).dataset
    return [episode.rewards.mean() for episode in made.episodes()]


def test_an_episode_pays_by_its_likeness_to_the_nearest_demonstration(lake):
    same, near, far, slower, opposite = mean_rewards(lake, where="up")
    assert 0.99 < same <= 1 and same > near > far > opposite
    assert slower == pytest.approx(same)
    assert mean_rewards(lake)[-1] == pytest.approx(same)
    assert set(lake.open("new").table()["model_labelled"]) == {"rewards"}
    assert lake.log("new")[-1].parents == (lake.open("raw").ref, lake.open("shown").ref)


def test_the_cosine_cost_is_blind_to_magnitude(lake):
    _, near, far, _, opposite = mean_rewards(lake, where="up", cost="cosine")
    assert near == pytest.approx(far) and far > opposite
    store(lake, "warm", [RAMP + 300, RAMP + 350])
    with pytest.warns(UserWarning, match="try cost=squared"):
        apply_transform(lake, "otr", "warm", "new", demonstrations="warm", most_demonstrations=1)


def test_the_plan_is_the_best_assignment():
    costs = np.random.default_rng(0).random((1, 6, 6))
    assert (
        transport_plan(costs, 0.005, 2000)[0].argmax(1).tolist()
        == linear_sum_assignment(costs[0])[1].tolist()
    )


def test_costs_whose_kernel_underflows_give_the_plan_of_log_space():
    costs = 50 * np.random.default_rng(0).random((3, 40, 7))
    logs = (costs.min(2, keepdims=True) - costs) / 0.01
    for _ in range(100):
        logs -= logsumexp(logs, 1, keepdims=True) + np.log(7)
        logs -= logsumexp(logs, 2, keepdims=True) + np.log(40)
    np.testing.assert_allclose(transport_plan(costs, 0.01, 100), np.exp(logs), atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "demonstrations: Field required"),
        ({"demonstrations": "shwn"}, "demonstrations: There is no dataset 'shwn'"),
        ({"demonstrations": "shown", "where": "length > 99"}, "There is no demonstration"),
        ({"demonstrations": "wide"}, "The observations of 'raw' and 'wide' differ"),
    ],
)
def test_a_missing_or_foreign_demonstration_writes_nothing(lake, settings, message):
    wide = {"": np.zeros((1, 2), np.float32)}
    schema = SCHEMA.model_copy(update={"observation_space": Box(shape=(2,))})
    store(lake, "wide", [[0, 0]], schema, observations=wide, final_observations=wide)
    with pytest.raises(ReplaylakeError, match=message):
        apply_transform(lake, "otr", "raw", "new", **settings)
    assert "new" not in lake
