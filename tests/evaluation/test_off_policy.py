from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from replaylake.core.schema import EnvSpec, Schema
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.evaluation.config import EstimateConfig
from replaylake.evaluation.ope.episodes import CannotEstimate, LoggedEpisodes, actions_along_histories
from replaylake.evaluation.ope.importance import Importance
from replaylake.evaluation.ope.support import action_support
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from tests.evaluation.support import Chain, always, arms, constant_policy, estimated
from tests.toys import Slider, transitions


def trained(data, learner="bc", steps=1, **settings):
    config = TrainConfig(learner=learner, steps=steps, settings={"batch_size": 32} | settings)
    return train_pack(data, config, [0]).policies[0]


@pytest.mark.parametrize("options", [{}, {"discount": 0.9}, {"horizon": 4}])
def test_every_estimator_matches_a_known_chain_within_two_percent(options):
    data, probabilities = Chain().logs(4000)
    found = estimated(always(data, 1), data, probabilities, **options)
    exact = Chain().value(1, **options)
    for value in (found, found.importance_sampling, found.doubly_robust):
        assert value.estimate == pytest.approx(exact, rel=0.02)
    assert found.interval[0] < exact < found.interval[1] < 1.1 * exact
    assert found.logged.estimate == pytest.approx(Chain().value(Chain.right, **options), rel=0.02)
    assert found.doubts == []


def test_a_policy_that_outlasts_most_logged_episodes_is_followed_to_the_time_limit():
    data, probabilities = Chain().logs(2000)
    found = estimated(always(data, 0), data, probabilities)
    assert found.estimate == pytest.approx(Chain().value(0), rel=0.03)
    assert found.importance_sampling is None and found.effective_episodes == 0
    assert found.doubly_robust.estimate == pytest.approx(Chain().value(0), rel=0.15)


def test_continuous_policies_are_ranked_and_valued_as_the_simulator_would():
    slider = Slider(goal=0.8)
    data, pushes = slider.data(skill=0.1), [-1.0, -0.3, 0.0, 0.3]
    policies = [constant_policy(data, [push]) for push in pushes]
    policies.append(trained(slider.data(skill=1), steps=150, hidden=[16], learning_rate=0.01))

    def played(policy):
        state = policy.initial_state(200)
        return slider.play(lambda at, paid, _: policy.step({"": at}, paid, state)[0], 200, 0)[2].sum(1).mean()

    truth = [played(policy) for policy in policies]
    found = [estimated(policy, data, steps=200, hidden=[32, 32]).estimate for policy in policies]
    assert spearmanr(truth, found)[0] >= 0.9
    assert found == pytest.approx(truth, abs=0.1 * np.ptp(truth))


@pytest.mark.parametrize("reward", [1.0, 0.01, -1e6])
@pytest.mark.parametrize("shows_clock", [True, False])
@pytest.mark.parametrize(("terminated", "final"), [(True, True), (True, False), (False, False)])
def test_three_equal_rewards_are_worth_three_in_the_users_units(reward, shows_clock, terminated, final):
    seen = np.concatenate([np.tile([0, 1, 2], 20), np.full(20, 3 * final)])[:, None] * shows_clock
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 1))
    rewards = reward * (1 + 1e-3 * actions[:, 0])
    data = transitions([3] * 20, seen, actions, rewards, terminated=terminated, final=final)
    found = estimated(constant_policy(data, [0.0]), data, steps=5)
    assert found.estimate == pytest.approx(3 * reward, rel=1e-3)
    assert found.logged.estimate == pytest.approx(3 * reward, rel=1e-3)


def test_a_truncated_episode_counts_for_its_length_and_a_terminated_one_for_the_limit():
    data = transitions(
        [2, 5, 3], np.zeros((13, 1)), np.zeros((10, 1)), np.ones(10), terminated=[False, False, True]
    )
    assert LoggedEpisodes(data, EstimateConfig()).horizons.tolist() == [2, 5, 5]
    assert LoggedEpisodes(data, EstimateConfig(horizon=4)).returns.tolist() == [2, 4, 3]
    limited = data.schema.model_copy(update={"env": EnvSpec(id="Any-v0", time_limit=9)})
    assert LoggedEpisodes(replace(data, schema=limited), EstimateConfig()).horizons.tolist() == [2, 5, 9]


def test_a_time_limit_that_was_logged_as_a_termination_is_no_risk_at_every_step():
    lengths = np.random.default_rng(0).geometric(0.01, 300).clip(max=30)
    steps = lengths.sum()
    data = transitions(
        lengths, np.zeros((steps + 300, 1)), np.zeros((steps, 1)), np.ones(steps), terminated=True
    )
    found = estimated(constant_policy(data, [0.0]), data, steps=1)
    assert found.estimate == pytest.approx(lengths.mean(), rel=0.03)


def test_good_bad_and_unlogged_actions():
    data = arms()
    bad, good, purge = (estimated(always(data, choice), data) for choice in range(3))
    assert (bad.estimate, good.estimate) == pytest.approx((0, 1), abs=0.01)
    assert good.logged.estimate == pytest.approx(data.rewards.mean())
    assert (bad.doubts, good.doubts, good.support, purge.support) == ([], [], 1, 0)
    assert "unsupported" in purge.doubts[0] and "purge" in purge.doubts[0]


def test_intervals_cover_the_truth_and_narrow_with_more_episodes():
    def interval(episodes, seed):
        data = arms(episodes=episodes, seed=seed, noise=1.0)
        return estimated(always(data, 1), data, refits=8, steps=1, hidden=[8]).interval

    few, many = (np.array([interval(episodes, seed) for seed in range(20)]) for episodes in (60, 600))
    assert all(((found[:, 0] < 1) & (found[:, 1] > 1)).sum() >= 17 for found in (few, many))
    assert 2 < np.diff(few).mean() / np.diff(many).mean() < 6


def test_support_asks_what_was_done_in_the_same_situation():
    slider = Slider()
    narrow, broad = slider.data(skill=1), slider.data(skill=0)
    rightwards = constant_policy(narrow, [3.0])
    assert narrow.actions[""].max() == 10  # the action is logged, but only left of the goal
    assert "unsupported" in estimated(rightwards, narrow, steps=1).doubts[0]
    assert estimated(rightwards, broad, steps=1).support > 0.95


def test_long_idling_at_a_set_point_does_not_hide_unsupported_rare_situations():
    stream = np.random.default_rng(0)
    seen = np.where(np.arange(4000) % 40 == 0, stream.uniform(1, 5, 4000), stream.normal(0, 0.01, 4000))
    observations = np.concatenate([seen, np.zeros(100)])[:, None]
    data = transitions([40] * 100, observations, -(seen[:, None] > 0.5).astype(float), -np.abs(seen))
    assert action_support(data, np.zeros((4000, 1))) < 0.5
    assert action_support(data, data.actions[""]) == 1


def test_an_action_beyond_an_unbounded_spaces_logs_is_unsupported():
    data = Slider().data(skill=0)
    unbounded = data.schema.model_copy(update={"action_space": Box.of((1,))})
    smaller = replace(data, schema=unbounded, actions={"": data.actions[""] / 10})
    assert estimated(constant_policy(data, [3.0]), smaller, steps=1).support == 0


def test_drift_names_the_sensor():
    found = estimated(always(arms(episodes=1000), 1), arms(episodes=1000, seed=1, load=3.0), steps=1)
    assert found.drift.input == "load" and "drifted" in found.notes[0]
    assert (found.drift.shift, found.drift.spread) == pytest.approx((3, 1), abs=0.2)


def test_importance_weights_by_hand():
    data = transitions([2, 1, 2], np.zeros((8, 1)), np.zeros((5, 1)), [1, 2, 4, 8, 16])
    logs = LoggedEpisodes(data, EstimateConfig(refits=2), np.array([0.5, 0.25, 0.25, 0.5, 0.5]))
    vars(logs)["resamples"] = np.ones((1, 3), int)
    importance = Importance(logs, np.array([True, True, True, True, False]))
    # The ratios are 2, 4, 2 at the first step; then 8, the ended episode's 4, and 0.
    weighted = (2 * 1 + 4 * 4 + 2 * 8) / 8 + 8 * 2 / 12
    assert importance.weighted() == pytest.approx([weighted])
    assert importance.effective_episodes == pytest.approx(12**2 / 80)
    corrected = weighted + 3 * (1 + 4 / 8) - 1 * (1 + 8 / 12)
    assert importance.doubly_robust(np.ones((1, 5)), np.full((1, 5), 3.0)) == pytest.approx([corrected])


def test_actions_chosen_on_something_unlogged_are_caught_by_their_probabilities():
    data, stream = arms(episodes=2000), np.random.default_rng(1)
    lucky = stream.random(2000) < 0.5
    chance = np.where(lucky, 0.9, 0.1)
    actions = (stream.random(2000) < chance).astype(np.int64)
    data = replace(data, actions={"": actions}, rewards=lucky.astype(float))
    found = estimated(always(data, 1), data, np.where(actions, chance, 1 - chance), refits=8)
    assert (found.estimate, found.importance_sampling.estimate) == pytest.approx((0.9, 0.5), abs=0.06)
    assert "not logged" in found.doubts[0]


def test_missing_probabilities_are_noted_and_not_used():
    data = arms()
    found = estimated(always(data, 1), data, np.where(np.arange(100) == 7, np.nan, 0.5))
    assert found.importance_sampling is None and "not used" in found.notes[0]


def test_a_transformer_is_reweighted_or_refused():
    data, probabilities = Chain().logs(1500)
    rightwards = replace(data, actions={"": np.ones_like(data.actions[""])})
    policy = trained(
        rightwards, "dt", 20, width=8, layers=1, attention_heads=1, context=2, learning_rate=0.05
    )
    assert actions_along_histories(policy, 0, data).all()
    found = estimated(policy, data, probabilities)
    assert found.method == "importance-sampling"
    assert found.estimate == pytest.approx(Chain().value(1), rel=0.05)
    with pytest.raises(CannotEstimate, match=r"reads the episode so far.*no probabilities"):
        estimated(policy, data)
    with pytest.raises(CannotEstimate, match="30 are needed"):
        estimated(policy, *Chain().logs(20))


def test_dict_observations_with_an_image():
    stream = np.random.default_rng(0)
    bright, actions = stream.integers(2, size=160), stream.integers(2, size=80)
    camera = np.broadcast_to(255 * bright[:, None, None], (160, 6, 6)).astype(np.uint8)
    space = Dict(members={"camera": Box.of((6, 6), low=0, high=255, dtype="uint8"), "speed": Box.of((1,))})
    schema = Schema(observation_space=space, action_space=Discrete(n=2))
    seen = {"camera": camera, "speed": np.zeros((160, 1), np.float32)}
    data = transitions([1] * 80, seen, actions, bright[:80] == actions, schema=schema, terminated=True)
    found = estimated(
        trained(
            replace(data, actions={"": bright[:80]}), steps=40, hidden=[8], learning_rate=0.01, image_shift=0
        ),
        data,
    )
    assert found.estimate == pytest.approx(1, abs=0.05) and found.support == 1


def test_logs_that_cannot_tell_are_refused():
    data = arms()
    policy, unrewarded = always(data, 1), data.schema.model_copy(update={"reward_dtype": None})
    with pytest.raises(CannotEstimate, match="has no rewards"):
        estimated(policy, replace(data, schema=unrewarded, rewards=None))
    with pytest.raises(CannotEstimate, match="do not fit"):
        estimated(policy, Slider().data())
    with pytest.raises(CannotEstimate, match="2 episodes or more"):
        estimated(policy, arms(episodes=1))
    with pytest.raises(CannotEstimate, match="diverged"):
        estimated(policy, data, learning_rate=1e30, hidden=[8, 8])
