import numpy as np
import pytest
import torch

from replaylake.core.errors import ConfigError, DataError
from replaylake.learners.training import train_pack
from replaylake.learners.tt.actor import BeamSearch
from replaylake.learners.tt.learner import values_after
from replaylake.learners.tt.network import Bins
from replaylake.policy import Policy
from tests.learners.support import small
from tests.toys import Slider, transitions


@pytest.fixture(scope="module")
def policy():
    """From random play, so that all its skill comes from the search."""
    config = small("tt", 200, learning_rate=0.01, context=3, discount=0.5, cutoff=0.0)
    return train_pack(Slider().data(0.0), config, [0]).policies[0]


def test_a_wide_beam_beats_a_beam_of_one(policy):
    narrow, wide = (Slider().score(policy.adjusted(beam_width=width)) for width in (1, 8))
    assert wide > max(0.75, narrow + 0.2)


@pytest.mark.parametrize("horizon", [1, 2, 5])  # with two steps of history, one, and past the window
def test_the_search_finds_with_its_cache_what_it_finds_without(policy, horizon, monkeypatch):
    actor = policy.adjusted(horizon=horizon).actor
    tokens = torch.randint(12, (6, 3 * max(0, 3 - horizon) + 1), generator=torch.Generator().manual_seed(0))
    search = BeamSearch(actor.network, actor.settings)
    actions, worth = search(tokens)
    monkeypatch.setattr(
        search, "extend", lambda beams, token: search.read(torch.column_stack([beams.tokens, token]))
    )
    assert torch.equal(search(tokens)[0], actions)
    torch.testing.assert_close(search(tokens)[1], worth)


def test_an_episode_acts_alike_alone_and_in_a_batch(policy):
    positions, state, together = (
        np.random.default_rng(0).uniform(-1, 1, (4, 5, 1)),
        policy.initial_state(5),
        [],
    )
    for rows in positions:
        actions, state = policy.step({"": rows}, [-0.2] * 5, state)
        together.append(actions[3])
    policy.reset()
    np.testing.assert_array_equal([policy.act(rows[3], -0.2) for rows in positions], together)


def test_only_the_search_can_change_after_training(policy, tmp_path):
    assert Policy.load(policy.adjusted(horizon=7).save(tmp_path / "p")).actor.settings.horizon == 7
    with pytest.raises(ConfigError, match="cannot change"):
        policy.adjusted(bins=3)
    with pytest.raises(ConfigError, match="no target"):
        policy.reset(target=1.0)


def test_broken_weights_are_an_error_and_not_an_action(policy):
    weights = policy.actor.network.state_dict()
    broken = Policy(policy.spec, weights | {"heads": weights["heads"] * torch.nan}, policy.scalers)
    with pytest.raises(DataError, match="cannot act"):
        broken.act([0.0])


def test_bins_hold_equal_counts_and_keep_rare_values_apart():
    rare, bins = np.linspace(0.1, 1, 20), Bins(3, 4)
    columns = [np.arange(1000.0), np.r_[-rare, np.zeros(980)], np.r_[np.zeros(999), 5]]
    for index, values in enumerate(columns):
        bins.fit(index, values)
    tokens = bins(torch.tensor(np.stack(columns, 1)).float())
    assert tokens[:, 0].bincount().tolist() == [250] * 4
    decoded = bins.centres[[0, 1, 2], tokens]
    assert decoded[:20, 1].max() < 0 and not decoded[20:, 1].any()
    assert decoded[:, 2].tolist() == columns[2].tolist()


def test_a_long_rest_leaves_bins_for_the_motion():
    """A tenth of the steps swing over the whole range. Equal counts would give them two bins of 16."""
    rest, swing, bins = np.linspace(0.99, 1, 900), np.linspace(-1, 0.99, 100), Bins(1, 16)
    bins.fit(0, np.r_[rest, swing])
    decoded = bins.centres[0, bins(torch.tensor(swing).float()[:, None])[:, 0]]
    assert np.abs(decoded.numpy() - swing).max() < 0.15


def test_a_value_sums_the_later_rewards_of_its_own_episode():
    data = transitions([3, 1, 2], np.zeros((9, 1)), np.zeros((6, 1)), [1, 2, 4, 8, 16, 32])
    assert values_after(data, data.rewards, 0.5).tolist() == [4, 4, 0, 0, 32, 0]
