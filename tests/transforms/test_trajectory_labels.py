import numpy as np
import pytest

from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.envs.key_treasure import KEY, TREASURE, KeyTreasure
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.learned_rewards import LearnedRewards
from tests.transforms.lines import SCHEMA, store

DT = {
    "width": 16, "layers": 1, "context": 3, "dropout": 0, "learning_rate": 0.01,
    "weighting": "return", "weighting_temperature": 0.15,
}  # fmt: skip


@pytest.fixture
def learn(lake, tmp_path):
    def learn(scores, source="raw", **settings):
        """The first episodes get the `scores`."""
        lines = [
            f"{id_},{score}" for id_, score in zip(lake.open(source).table()["id"], scores, strict=False)
        ]
        (path := tmp_path / "scores.csv").write_text("\n".join(["episode,score", *lines]))
        settings = {"labels": str(path), "hidden": [16], "steps": 3, "learning_rate": 0.01} | settings
        return apply_transform(lake, "trajectory-labels", source, "new", **settings)

    return learn


def play(act, seed):
    env = KeyTreasure()
    cell, total = env.reset(seed=seed)[0], 0
    for _ in range(30):
        cell, reward, *_ = env.step(act(cell))
        total += reward
    return total


def test_the_treasure_pays_only_after_the_key():
    def tour(*stops):
        moves = iter([move for stop in stops for move in [0 if stop == KEY else 2] * 15])
        return play(lambda _: next(moves), seed=0)

    assert (tour(TREASURE, TREASURE), tour(TREASURE, KEY), tour(KEY, TREASURE)) == (0, 0, 10)


def test_only_rewards_with_memory_teach_a_policy_to_fetch_the_key(learn, lake, tmp_path):
    tours = CollectConfig(
        env="KeyTreasure-v0", behaviour="replaylake.envs.key_treasure:Errands", episodes=300
    )
    collect(lake, "raw", tours, cache_dir=tmp_path)
    errors, returns = {}, {}
    for memory in (16, 0):
        made = learn(lake.open("raw").table()["episode_return"], memory=memory, steps=400 if memory else 200)
        errors[memory] = made.report["held_out_error"] / made.report["held_out_error_of_mean"]
        config = TrainConfig(learner="dt", steps=200, settings=DT)
        (policy,) = train_pack(made.dataset.transitions(), config, [0]).policies
        returns[memory] = [policy.reset() or play(policy.act, seed) for seed in range(3)]  # told no rewards
    assert errors[16] < 0.25 and errors[0] > 0.8
    assert min(returns[16]) >= 15 and max(returns[0]) == 0


def test_a_reward_depends_on_the_past_and_on_nothing_later(learn, lake):
    store(lake, "raw", [[0, 1, 2, 3, 4], [0, 1, 9], [5, 1, 9]])
    whole, cut_short, begun_elsewhere = (each.rewards for each in learn([1, 2, 3]).dataset.episodes())
    np.testing.assert_allclose(cut_short, whole[:2], atol=1e-6)
    assert abs(begun_elsewhere[1] - whole[1]) > 1e-4
    whole, _, begun_elsewhere = (each.rewards for each in learn([1, 2, 3], memory=0).dataset.episodes())
    assert begun_elsewhere[1] == pytest.approx(whole[1], abs=1e-6)


def test_memory_carries_over_from_pass_to_pass(learn, lake, monkeypatch):
    store(lake, "raw", [np.arange(4), np.arange(9), [3, 3]])
    at_once = learn([1, 2, 3]).dataset.transitions().rewards
    monkeypatch.setattr(LearnedRewards, "steps_per_pass", 3)
    np.testing.assert_allclose(learn([1, 2, 3]).dataset.transitions().rewards, at_once, atol=1e-6)


def test_rewards_add_up_to_scores_in_their_units_also_for_episodes_without_one(learn, lake):
    paths = [[level] * length for level, length in [(0, 2), (1, 6), (0, 5), (1, 3), (1, 6)]]
    store(lake, "raw", paths)
    made = learn([-1000, -15000, -4000, -6000], steps=120)
    np.testing.assert_allclose(
        made.dataset.transitions().returns(), [-1000, -15000, -4000, -6000, -15000], atol=300
    )
    assert made.report["scored_episodes"] == 4 and "held_out_error" not in made.report


def test_neither_logged_rewards_nor_held_out_scores_are_learned_from(learn, lake):
    paths = [[level, level] for level in range(2, 6)]
    store(lake, "raw", paths)
    store(lake, "unpaid", paths, SCHEMA.model_copy(update={"reward_dtype": None}), rewards=None)
    scores = np.arange(4.0)
    first = learn(scores, holdout=0.5).dataset.transitions().rewards
    changed = [
        learn(scores + 10 * one, "unpaid", holdout=0.5).dataset.transitions().rewards for one in np.eye(4)
    ]
    assert sum(np.array_equal(rewards, first) for rewards in changed) == 2


def test_images_and_vectors_are_both_read(learn, lake):
    space = Dict(members={"camera": Box.of((8, 8, 3), dtype="uint8"), "speed": Box.of((1,))})
    seen = {
        "camera": np.array([0, 255, 0], np.uint8).repeat(192).reshape(3, 8, 8, 3),
        "speed": np.array([[0], [0], [1]], np.float32),
    }
    schema = Schema(observation_space=space, action_space=SCHEMA.action_space)
    store(lake, "raw", [[0, 0]] * 3, schema, observations=seen, final_observations=seen)
    np.testing.assert_allclose(learn([0, 1, 2], steps=60).dataset.transitions().rewards, [0, 1, 2], atol=0.2)


def test_isolated_steps_are_refused(learn, lake):
    store(lake, "raw", [[0, 1], [1, 2]], tags=[{"isolated": True}, {}])
    with pytest.raises(DataError, match="no history"):
        learn([1, 2])
    assert "new" not in lake
