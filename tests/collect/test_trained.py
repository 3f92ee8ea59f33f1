import numpy as np
import pytest

from replaylake.collect.network import ActionHead
from replaylake.collect.search import ascent
from replaylake.collect.trained import medium_checkpoint
from replaylake.core.errors import DataError
from replaylake.core.spaces import Box, Discrete

SEARCH = {"behaviour": "search", "settings": {"iterations": 20, "scoring_episodes": 20}}


def score(dataset):
    return dataset.schema.references.normalise(dataset.table()["episode_return"].mean())


def test_qualities_are_ordered_and_share_one_training(run, tmp_path):
    labels = []
    fields = {"episodes": 40, "noise": 0, "cache_dir": tmp_path, **SEARCH}
    sets = {
        quality: run(
            "Aim", quality, quality=quality, on_progress=lambda label, *_: labels.append(label), **fields
        )
        for quality in ("random", "medium-replay", "medium", "expert")
    }
    assert labels.count("Training search") == 20
    [references] = {dataset.schema.references for dataset in sets.values()}
    assert references.random == pytest.approx(-5 * 13 / 12, abs=0.7)  # the mean of |U(-2, 2) - U(-1, 1)|
    assert references.expert > -0.5
    random, replay, medium, expert = map(score, sets.values())
    assert (random, expert) == pytest.approx((0, 1), abs=0.15)
    assert random < replay < medium < expert


def test_medium_expert_is_half_of_each(run):
    def ids(quality, episodes):
        return set(run("Aim", quality, quality=quality, episodes=episodes, **SEARCH).table()["id"])

    assert ids("medium-expert", 7) == ids("medium", 4) | ids("expert", 3)


def test_training_again_gives_the_same_data(run, tmp_path):
    fields = {"episodes": 5, "quality": "medium-replay", **SEARCH}
    assert run("Aim", "anew", cache_dir=tmp_path, **fields).version == run("Aim", **fields).version


def test_an_interrupted_search_carries_on(run, tmp_path):
    reports = []

    def interrupt_once(label, done, total):
        reports.append(done)
        if len(reports) == 12:
            raise KeyboardInterrupt

    fields = {"episodes": 1, "cache_dir": tmp_path, "on_progress": interrupt_once, **SEARCH}
    with pytest.raises(KeyboardInterrupt):
        run("Aim", **fields)
    assert run("Aim", **fields).version == run("Aim", "unbroken", episodes=1, **SEARCH).version
    assert reports[12] == 12


def test_search_learns_choices_from_a_dict(run):
    dataset = run("Echo", episodes=10, behaviour="search", noise=0, settings={"iterations": 30})
    assert dataset.table()["episode_return"].to_list() == [5] * 10


def test_references_hold_for_their_time_limit_and_stay_with_the_dataset(run):
    references = run("Aim", episodes=1, time_limit=2, **SEARCH).schema.references
    assert references.time_limit == 2
    assert references.random == pytest.approx(-2 * 13 / 12, abs=0.5)
    assert run("Aim", episodes=1, time_limit=2).schema.references == references


def test_a_behaviour_no_better_than_random_gives_no_references(run, notes):
    dataset = run("CartPole-v1", episodes=1, time_limit=2, behaviour="search", settings={"iterations": 1})
    assert dataset.schema.references is None
    assert "scores 2 and random play 2" in notes[0]


def test_a_damaged_cache_is_named(run, tmp_path):
    run("Aim", episodes=1, cache_dir=tmp_path, **SEARCH)
    [file] = tmp_path.glob("behaviours/*/networks.safetensors")
    file.write_bytes(b"junk")
    with pytest.raises(DataError, match=file.parent.name):
        run("Aim", episodes=2, cache_dir=tmp_path, **SEARCH)


@pytest.mark.parametrize(
    ("returns", "level", "expected"),
    [
        ([0, 20, 55, 100, 50], 0.5, 2),
        ([0, 45, 90, 100], 0.5, 1),
        ([60, 70, 100], 0.5, 1),
        ([0, 20, 100, 90], 1.0, 2),
        ([-5, -9, -3], 0.5, 2),
    ],
)
def test_medium_checkpoint(returns, level, expected):
    assert medium_checkpoint(returns, 0, level) == expected


def test_ascent_follows_the_best_directions():
    returns = np.array([[4.0, 0.0, 1.0], [0.0, 4.0, 1.0]])  # the kept four have a standard deviation of 2
    assert ascent(np.eye(3), returns, kept=2).tolist() == [1, -1, 0]
    assert ascent(np.eye(3), np.ones((2, 3)), kept=2).tolist() == [0, 0, 0]


def test_head_samples_by_its_outputs():
    rng = np.random.default_rng(0)
    choices = ActionHead(Discrete(n=2, start=4)).sample(np.tile(np.log([0.2, 0.8]), (4000, 1)), rng)
    assert choices.mean() == pytest.approx(4.8, abs=0.02)
    actions = ActionHead(Box.of((1,), low=10, high=30)).sample(np.tile([0, np.log(0.01)], (4000, 1)), rng)
    assert (actions.mean(), actions.std()) == pytest.approx((20, 0.1), abs=0.01)
