import numpy as np
import pytest

from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.synther import likeness
from tests.transforms.walks import PICTURES, STRIDE, episodes, marked, pictures, store, walks

SMALL = {"hidden": [64, 64], "batch_size": 128, "learning_rate": 0.01, "samples": 1000}


def test_samples_are_new_steps_that_obey_the_dynamics(lake):
    source = store(lake, "few", logged := walks(200, 3))
    result = apply_transform(lake, "synther", source, "more", steps=300, **SMALL)
    made, report = marked(result.dataset, "synthetic"), result.report
    positions, following, actions = *np.split(made.observations[""], 2), made.actions[""]
    assert made.isolated.all() and made.steps == 1000
    assert set(source.table()["id"]) < set(result.dataset.table()["id"])
    assert np.median(np.abs(following - positions - STRIDE * actions)) < 0.05 * STRIDE
    assert np.median(np.abs(made.rewards - positions[:, 0])) < 0.01
    assert actions.min() >= logged.actions[""].min() and actions.max() <= logged.actions[""].max()
    assert report["worst_marginal_score"] > 0.88 and report["correlation_score"] > 0.95
    assert 0.5 < report["distance_to_nearest_logged"] / report["distance_among_logged"] < 2


def test_choices_sparse_rewards_and_terminals_come_out_as_logged(lake):
    """Action 7 turns the gear, pays 5 and ends the episode, whose last observation is then unknown."""
    space = Dict(members={"gear": Discrete(n=2, start=1), "count": Box(shape=(), dtype="uint8")})
    schema = Schema(observation_space=space, action_space=Discrete(n=2, start=6), reward_dtype="float32")
    stream = np.random.default_rng(0)
    ends = stream.random(500) < 0.3
    gears, counts = stream.integers(1, 3, (500, 1)), stream.integers(0, 40, (500, 1))
    observations = {"gear": np.hstack([gears, 3 - gears]), "count": np.hstack([counts, counts + 1])}
    fields = {"terminated": ends, "has_final_observation": ~ends}
    store(lake, "few", episodes(schema, observations, 6 + ends[:, None], 5 * ends[:, None], **fields), schema)
    result = apply_transform(lake, "synther", "few", "more", steps=500, keep_source=False, **SMALL)
    made = result.dataset.transitions()
    going, (gears, next_gears) = ~made.terminated, np.split(made.observations["gear"], 2)
    assert made.steps == 1000 and set(made.rewards) == {0, 5} and made.observations["count"].max() <= 40
    assert made.terminated.mean() == pytest.approx(0.3, abs=0.1)
    assert np.mean((made.actions[""] == 7) == made.terminated) > 0.95
    assert np.mean((made.rewards == 5) == made.terminated) > 0.95
    assert np.mean((gears + next_gears == 3)[going]) > 0.9
    assert (made.has_final_observation == going).all()


def test_the_seed_decides_the_samples_and_rewards_may_be_absent(lake):
    store(lake, "few", walks(10, 3), without=["rewards"])
    settings = {"steps": 2, "hidden": [8], "samples": 10, "holdout": 0}
    first, again, other = (
        apply_transform(lake, "synther", "few", f"more{number}", seed=seed, **settings).dataset
        for number, seed in enumerate([0, 0, 1])
    )
    assert first.version == again.version and first.schema.reward_dtype is None
    assert not np.allclose(*(marked(each, "synthetic").actions[""] for each in (first, other)))


def test_the_figures_tell_copies_and_broken_rows_from_good_samples():
    stream = np.random.default_rng(0)
    logged, fresh = stream.normal(size=(2, 1000, 2)) @ [[1, 1], [0, 0.1]]
    good = likeness(logged, fresh)
    assert good["worst_marginal_score"] > 0.9 and good["correlation_score"] > 0.99
    assert likeness(logged, logged)["distance_to_nearest_logged"] < 1e-3 * good["distance_among_logged"]
    assert likeness(logged, stream.permuted(fresh, axis=0))["correlation_score"] < 0.6
    assert likeness(logged, np.add(fresh, [0, 2]))["worst_marginal_score"] < 0.4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"batch": walks(10, 3), "without": ["actions"]}, "needs actions"),
        ({"batch": pictures(), "schema": PICTURES}, "without images"),
        ({"batch": walks(30, 1, has_final_observation=np.arange(30) < 5)}, "at least 20 steps.*has 5"),
    ],
)
def test_unusable_data_is_refused_and_nothing_is_written(lake, source, message):
    with pytest.raises(DataError, match=message):
        apply_transform(lake, "synther", store(lake, "few", **source), "more", steps=10**9)
    assert "more" not in lake
