from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.engine.data.batches import scaled_rewards
from replaylake.learners.dtr import critic_outputs
from replaylake.learners.training import train_pack
from tests.learners.support import small, untrained
from tests.toys import Slider, transitions

FAST = {"learning_rate": 1e-2, "critic_learning_rate": 1e-2, "target_rate": 0.2, "dropout": 0, "width": 16}


def windows(data, rows, **settings):
    learner, sampler = untrained(data, small("dtr", 10, dropout=0, **settings))
    return learner, sampler.gather({"rows": torch.tensor([rows])})


def two_episodes():
    """Four steps and a time limit, then two steps and a true end."""
    return transitions(
        [4, 2], np.arange(8)[:, None], np.zeros((6, 1)), [1, 2, 3, 4, 5, 6], terminated=[False, True]
    )


def bandit(actions, rewards):
    count = len(actions)
    return transitions([1] * count, np.zeros((2 * count, 1)), actions[:, None], rewards, terminated=True)


def test_a_target_is_the_logged_rewards_up_to_the_last_step_of_its_window():
    data = two_episodes()
    learner, batch = windows(data, [0, 2, 4], discount=0.5)
    targets, known = learner.value_targets(batch, torch.full((1, 3, 3), 100.0))
    r = scaled_rewards(data, None)
    assert known[0].tolist() == [[True, True, False], [True, False, False], [True, True, False]]
    np.testing.assert_allclose(
        targets[known], [r[0] + r[1] / 2 + 25, r[1] + 50, r[2] + 50, r[4] + r[5] / 2, r[5]], rtol=1e-6
    )


def test_padding_changes_no_loss():
    learner, batch = windows(two_episodes(), [0, 3, 4])
    learner.actor.state()["count"].fill_(10)
    padded = {
        name: getattr(batch, name).masked_fill(~batch.real[..., None], 1e3)
        for name in ("observations", "actions")
    }
    torch.testing.assert_close(
        learner.total_loss(replace(batch, **padded), {}), learner.total_loss(batch, {})
    )


def test_the_value_term_takes_the_policy_beyond_what_any_prompt_gets():
    """Luck decides most of a return, so it says little about the action. The critics average luck out."""
    stream = np.random.default_rng(0)
    actions = stream.uniform(-1, 1, 2000)
    data = bandit(actions, (stream.random(2000) < 0.5 + 0.3 * actions).astype(float))
    cloned, valued = (
        train_pack(data, small("dtr", 120, **FAST, value_weight=weight), [0]).policies[0].act([0.0])[0]
        for weight in (0, 5)
    )
    assert cloned < 0.4 and valued > 0.7


def test_the_critics_pick_among_the_prompts():
    """The best return came by luck, from the action that is worse on average."""
    data = bandit(np.repeat([-0.5, 0.5], 10), [3] * 3 + [-3] * 7 + [1] * 10)
    alone, several = (
        train_pack(data, small("dtr", 120, **FAST, value_weight=0, prompts=prompts), [0])
        .policies[0]
        .act([0.0])
        for prompts in (1, 4)
    )
    assert alone < -0.3 and several > 0.3


@pytest.fixture(scope="module")
def policy():
    return train_pack(Slider().data(), small("dtr", 60, **FAST, prompts=1), [0]).policies[0]


def acts(policy, positions, rewards):
    policy.reset()
    return np.array(
        [policy.act([position], reward) for position, reward in zip(positions, rewards, strict=True)]
    )


@pytest.mark.parametrize("predict_rewards", [True, False])
def test_acting_shows_the_transformer_what_training_does(policy, predict_rewards):
    policy = policy.adjusted(predict_rewards=predict_rewards)
    positions, given = np.linspace(-1, 1, 12), np.linspace(0, 0.1, 12)
    policy.reset(target=-5)
    done = np.array(
        [policy.act([position], reward) for position, reward in zip(positions, given, strict=True)]
    )
    network, settings, (scalers,) = policy.actor.network, policy.actor.settings, policy.scalers
    seen = torch.from_numpy(scalers.observations.features({"": positions[:, None]}, 12))
    done = torch.from_numpy(scalers.actions.encode(done))
    guessed = critic_outputs(network.critics, scalers.actions, seen, done)[1].mean(0)
    guessed = settings.reward_mean + settings.reward_deviation * guessed
    assert np.corrcoef(guessed, -np.abs(positions + 0.3 * done[:, 0].numpy()))[0, 1] > 0.9
    paid = guessed[:-1] if predict_rewards else torch.tensor(given[1:]).float()
    to_go = (-5 - torch.cat([torch.zeros(1), paid.cumsum(0)])).clamp(max=settings.highest_to_go)
    for step in range(12):
        window = [part[None, max(0, step - 2) : step + 1] for part in (to_go, seen, done, torch.arange(12))]
        torch.testing.assert_close(network(*window)[0, -1].tanh(), done[step], atol=1e-4, rtol=0)


def test_it_needs_no_reward_when_acting(policy):
    positions = np.linspace(-1, 1, 5)
    np.testing.assert_array_equal(acts(policy, positions, [0] * 5), acts(policy, positions, [9] * 5))


def test_it_reads_images_with_a_context_longer_than_any_episode():
    space = Dict(members={"camera": Box.of((8, 8, 3), dtype="uint8"), "speed": Box.of((1,))})
    camera = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    schema = Schema(observation_space=space, action_space=Box.of((1,), low=-1, high=1))
    seen = {"camera": camera, "speed": np.zeros((6, 1), np.float32)}
    data = transitions([2, 2], seen, np.zeros((4, 1)), [0, 1, 2, 3], schema=schema)
    (policy,) = train_pack(data, small("dtr", 2, context=9, batch_size=2), [0]).policies
    assert len({policy.act({"camera": image, "speed": [0.0]})[0] for image in camera}) == 6


def test_steps_without_any_outcome_are_refused():
    data = replace(bandit(np.zeros(3), [0, 1, 2]), terminated=np.zeros(3, bool))
    with pytest.raises(DataError, match="terminate or have two steps"):
        train_pack(data, small("dtr", 1), [0])
