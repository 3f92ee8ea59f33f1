import numpy as np
import pytest
import torch

from replaylake.engine.nets.transformer import Dropout
from replaylake.learners.training import train_pack
from tests.learners.support import small
from tests.toys import Slider, transitions


@pytest.fixture(scope="module")
def policy():
    config = small("dt", 300, layers=2, attention_heads=2, learning_rate=3e-3)
    return train_pack(Slider().data(0.4), config, [0]).policies[0]


def window(length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    returns, observations, actions = torch.randn(3, 2, length, 1, generator=generator)
    return [returns[..., 0], observations, actions, torch.arange(length).expand(2, -1).clone()]


def test_a_prediction_sees_neither_its_own_action_nor_anything_later(policy):
    inputs = window(3)
    before = policy.actor.network(*inputs)
    inputs[2][:, 1:] = inputs[0][:, 2:] = inputs[1][:, 2:] = 1e6
    after = policy.actor.network(*inputs)
    assert torch.equal(after[:, :2], before[:, :2])
    assert not torch.allclose(after[:, 2], before[:, 2])


def test_acting_with_the_cache_equals_the_training_pass_over_the_last_steps(policy):
    _, observations, _, steps = window(14)  # past both the context and the longest episode
    actor, rewards = policy.actor, torch.full((2,), -0.1)
    memory, actions, cached = actor.initial_memory(2, 0, -4.0), torch.zeros(2, 14, 1), []
    returns = (-4.0 + 0.1 * steps).float()
    for step in range(14):
        cached.append(memory.cache is not None)
        actions[:, step], memory = actor.step(observations[:, step], rewards, memory)
        last = slice(max(0, step - 2), step + 1)
        whole = actor.network(returns[:, last], observations[:, last], actions[:, last], steps[:, last])
        torch.testing.assert_close(actions[:, step], whole[:, -1].tanh(), atol=1e-5, rtol=0)
    assert cached == [False, True, True] + [False] * 11


def test_training_and_acting_count_the_return_to_go_alike():
    data = transitions([3], np.zeros((4, 1)), np.zeros((3, 1)), [2, 3, 5])
    (policy,) = train_pack(data, small("dt", 1, context=20), [0]).policies
    fed = []
    policy.actor.network.return_embedding.register_forward_pre_hook(
        lambda _, inputs: fed.append(inputs[0].item())
    )
    for previous_reward in (0, 2, 3):
        policy.act([0.0], previous_reward)
    settings = policy.spec.network.settings
    assert (settings["target_return"], settings["return_scale"], settings["context"]) == (10, 10, 3)
    assert np.array(fed) * 10 == pytest.approx(data.returns_to_go()) == [10, 8, 5]


def test_the_return_rises_with_the_target(policy):
    low, middle, high = (Slider().score(policy, target=target) for target in (-10, -5, -1))
    assert low + 0.2 < middle < high - 0.2


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(100_003))
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    assert torch.equal(Dropout(0.1).eval()(torch.ones(9)), torch.ones(9))
