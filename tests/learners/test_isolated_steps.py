"""A generated step stands alone. No learner may take it for an episode with a return."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.core.transitions import ISOLATED, Transitions
from replaylake.engine.data.weighting import rows_of_best_episodes
from replaylake.lake import Lake
from replaylake.learners.config import LEARNERS, TrainConfig
from replaylake.learners.training import train_pack
from tests.learners.support import small, weights
from tests.transforms.walks import PLANE, store, walks

READ_STEPS_ALONE = {"awac", "bc", "cql", "fdvl", "fowm", "fql", "iql", "rebrac", "recoil", "td3bc"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The logged episodes, and those with isolated steps whose rewards dwarf every return."""
    lake = Lake(tmp_path_factory.mktemp("lake"))
    logged = store(lake, "data", walks(8, 5)).transitions()
    lone = walks(30, 1, seed=1, tags=[{ISOLATED: True}] * 30, origins=[f"lone {n}" for n in range(30)])
    return logged, store(lake, "data", replace(lone, rewards=lone.rewards + 100)).transitions()


def trained(data, learner, **settings):
    return train_pack(data, small(learner, 2, **settings), [0]).policies[0]


def test_only_learners_that_read_steps_alone_accept_them():
    needs = {name: TrainConfig(learner=name, steps=1).learner_class.needs for name in LEARNERS}
    assert {name for name in needs if needs[name].isolated_steps_allowed} == READ_STEPS_ALONE


@pytest.mark.parametrize(
    ("learner", "settings"), [("dt", {}), ("cfpi", {}), ("td3bc", {"weighting": "return"})]
)
def test_what_reads_whole_episodes_skips_them(data, learner, settings):
    with pytest.warns(UserWarning, match="skips the 30 isolated steps"):
        mixed = trained(data[1], learner, **settings)
    plain = trained(data[0], learner, **settings)
    assert torch.equal(weights(mixed), weights(plain)) and mixed.spec.network == plain.spec.network


def test_a_value_learner_learns_from_them(data):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert not torch.equal(*(weights(trained(each, "td3bc")) for each in data))


def test_they_are_never_among_the_best_episodes(data):
    logged, mixed = data
    best = mixed.rewards[rows_of_best_episodes(mixed, 0.25)]
    assert len(best) == 10 and (best == logged.rewards[rows_of_best_episodes(logged, 0.25)]).all()


@pytest.mark.parametrize(("learner", "settings"), [("dt", {}), ("bc", {"top_fraction": 0.5})])
def test_data_with_nothing_else_is_refused(learner, settings):
    lone = Transitions.from_episodes(PLANE, walks(5, 1, tags=[{ISOLATED: True}] * 5))
    with pytest.raises(DataError, match="holds only isolated steps"):
        trained(lone, learner, **settings)


def test_a_filter_follows_the_episodes_that_are_left(data):
    whole = data[1].whole_episodes("A test")
    assert np.array_equal(whole.episodes_where("episode_return > 0", "The filter"), whole.returns() > 0)
