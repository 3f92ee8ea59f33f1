from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.engine.data import Scalers, TrainingData
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.labels import Pairs
from replaylake.transforms.preferences import PairSampler, split_by_episode, standardised
from tests.transforms.lines import SCHEMA, store

SMALL = {"hidden": [16], "steps": 60, "learning_rate": 0.03}
UNPAID = SCHEMA.model_copy(update={"reward_dtype": None})


@pytest.fixture
def learn(lake, tmp_path):
    def learn(paths, choices, fields=None, **settings):
        """`choices` are (position, position, preferred)."""
        ids = store(lake, "raw", paths, UNPAID, rewards=None, **fields or {}).table()["id"]
        rows = [(ids[a], ids[b], preferred) for a, b, preferred in choices]
        pl.DataFrame(rows, ["a", "b", "preferred"], orient="row").write_csv(tmp_path / "pairs.csv")
        labels = str(tmp_path / "pairs.csv")
        return apply_transform(lake, "preferences", "raw", "new", labels=labels, **SMALL | settings)

    return learn


def ranked(merits):
    return [(a, b, "a" if merits[a] > merits[b] else "b") for a, b in combinations(range(len(merits)), 2)]


def test_choices_between_episodes_give_each_step_its_reward(learn, lake):
    paths = np.random.default_rng(0).uniform(-1, 1, (40, 5))
    truth = -np.abs(paths[:, :-1])
    made = learn(paths, ranked(truth.sum(1)))
    rewards = made.dataset.transitions().rewards
    assert made.report["held_out_accuracy"] > 0.85 and made.report["held_out_pairs"] > 100
    assert np.corrcoef(rewards, truth.ravel())[0, 1] > 0.9
    assert (rewards.mean(), rewards.std()) == pytest.approx((0, 1), abs=0.05)
    assert set(made.dataset.table()["model_labelled"]) == {"rewards"}
    assert lake.log("new")[-1].parents == (lake.open("raw").ref,)


def test_a_ranking_that_can_only_be_memorised_fails_the_check(learn):
    """Neighbours are ranked far apart. Pairs held out at random would follow from the others."""
    paths = [[level] * 2 for level in range(8)]
    made = learn(
        paths, ranked([0, 7, 1, 6, 2, 5, 3, 4]), holdout=0.2, hidden=[64, 64], steps=200, learning_rate=0.01
    )
    assert made.report["training_accuracy"] > 0.9 > 0.7 > made.report["held_out_accuracy"]


@pytest.mark.parametrize("episodes", [15, 100_000])
def test_no_held_out_episode_is_learned_from(episodes):
    stream = np.random.default_rng(0)
    sides = stream.integers(episodes, size=(200, 2))
    seen, unseen = split_by_episode(Pairs(sides, 0 * sides, 0 * sides + 1, np.ones(200)), 0.15, stream)
    assert not set(seen.episodes.flat) & set(unseen.episodes.flat)
    assert 30 <= len(unseen) < 50 and len(seen) >= (50 if episodes == 15 else 165)


def test_pairs_that_all_share_an_episode_get_no_held_out_figure(learn):
    with pytest.warns(UserWarning, match="share too many"):
        made = learn([[0, 0], [1, 1], [2, 2]], [(0, 1, "b"), (0, 2, "b")], steps=1)
    assert "held_out_accuracy" not in made.report


def test_each_member_counts_alike_whatever_its_scale():
    loud, quiet = 100 * np.array([1.0, 1, -1, -1]) + 7, 0.01 * np.array([1.0, -1, 1, -1])
    np.testing.assert_allclose(standardised(np.stack([loud, quiet]), centre=True).mean(0), [1, 0, 0, -1])


@pytest.mark.parametrize(("middle", "like"), [("tie", 0), ("b", 2)])
def test_a_tie_draws_two_episodes_together(learn, middle, like):
    choices = [(0, 1, middle), (1, 2, "b" if middle == "tie" else "tie")]
    returns = learn([[0, 0], [1, 1], [2, 2]], choices, holdout=0).dataset.transitions().returns()
    assert returns[2] - returns[0] > 1.5 and returns[1] == pytest.approx(returns[like], abs=0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_unequal_lengths_say_whether_going_on_is_good(learn, sign):
    lengths = np.arange(2, 7)
    made = learn([[0] * length for length in lengths], ranked(sign * lengths), holdout=0, steps=20)
    np.testing.assert_allclose(made.dataset.transitions().rewards, sign)


def test_equal_lengths_cannot_say_so(learn):
    with pytest.warns(UserWarning, match="whether going on is better"):
        learn([[0, 0], [1, 1]], [(0, 1, "a")], {"terminated": np.ones(2, bool)}, holdout=0, steps=1)


def test_the_drawn_steps_stand_for_exactly_their_segment(lake):
    data = store(lake, "raw", [np.arange(701), np.arange(11)]).transitions()
    pairs = Pairs(np.array([[0, 1]]), np.array([[50, 2]]), np.array([[650, 7]]), np.ones(1))
    sampler = PairSampler(TrainingData(data, Scalers.fit(data), torch.device("cpu")), pairs, 100)
    draws = sampler.draw(np.random.default_rng(0), 50)
    weights = np.bincount(draws["rows"].ravel(), draws["weights"].ravel(), 710)
    inside = np.isin(np.arange(710), [*range(50, 650), *range(702, 707)])
    np.testing.assert_allclose(weights / weights[702], inside, rtol=0.1)


def test_a_bad_file_writes_nothing(learn, lake):
    with pytest.raises(DataError, match="line 3"):
        learn([[0, 0], [1, 1]], [(0, 1, "a"), (1, 0, "a")])
    assert "new" not in lake
