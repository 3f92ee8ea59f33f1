import numpy as np
import pytest
import torch

from replaylake.learners.training import train_pack
from tests.learners.support import small
from tests.toys import transitions


@pytest.fixture(scope="module")
def policy():
    """The logged actions lie within 0.2 of 0. Larger ones pay more, as far as the logs can tell."""
    actions = np.random.default_rng(0).uniform(-0.2, 0.2, (200, 1))
    data = transitions([1] * 200, np.zeros((400, 1)), actions, actions[:, 0], terminated=True)
    return train_pack(data, small("fowm", 300, learning_rate=3e-3, horizon=1), [0]).policies[0]


def test_the_penalty_keeps_a_plan_to_actions_that_the_critics_agree_on(policy):
    bold, cautious = (policy.adjusted(uncertainty_penalty=weight).act([0.0])[0] for weight in (0, 100))
    assert bold > 0.8 and abs(cautious) < 0.3


def test_a_plan_is_worth_its_rewards_and_last_value_less_the_critics_deviation(policy):
    actor = policy.adjusted(uncertainty_penalty=2).actor
    values, outcome = torch.tensor([1.0, 4.0, 7.0]), torch.tensor([0.0, 10.0, 0.5])
    actor.network.critic.forward = lambda *_: values.view(1, 3, 1, 1)
    actor.network.model.forward = lambda *_: outcome.view(1, 1, 1, 3)
    worth = actor.worth(torch.zeros(1, 1), torch.zeros(1, 1, 1, 1))
    assert worth.item() == pytest.approx((10 - 2 * 3) + 0.99 * 0.5 * (1 - 2 * 3))
