"""Weighted cloning must not follow its critics' errors, nor a forecast drown out the actions."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.learners.support import one_batch, small, untrained
from tests.toys import Slider, transitions


@pytest.mark.parametrize(("slopes", "temperature"), [((1.0, 1.0), 0.3), ((1.0, 3.0), 0.3 + 4 * 1.0)])
def test_awac_is_tempered_by_its_critics_disagreement_on_the_advantage(slopes, temperature):
    """The actor gives 0 and the logs 0.5, so each critic's advantage is half of its slope."""
    learner, _ = untrained(Slider().data(episodes=2), small("awac", 1))
    learner.actor = torch.zeros_like
    learner.q = lambda critic, seen, actions: torch.stack([slope * actions[..., 0] for slope in slopes], 1)
    batch = SimpleNamespace(observations=torch.zeros(1, 1, 1), actions=torch.full((1, 1, 1), 0.5))
    loss = learner.actor_loss(batch, {"action": torch.zeros(1, 1, 1)})
    assert loss.item() == pytest.approx(math.exp(0.5 / temperature) * 0.5**2 / 2)


@pytest.mark.parametrize(
    ("settings", "gap", "temperature"),
    [
        ({}, 2.0, 1 / 3),
        ({"disagreement_temperature": 4}, 0.0, 1 / 3),
        ({"disagreement_temperature": 4}, 2.0, 25 / 3),
    ],
)
@pytest.mark.parametrize("name", ["iql", "fdvl", "fowm"])
def test_iqls_weights_are_tempered_by_its_critics_disagreement(name, settings, gap, temperature):
    learner, sampler = untrained(Slider().data(episodes=2), small(name, 1, inverse_temperature=3, **settings))
    learner.q = lambda critic, seen, actions: torch.tensor([[[1.0, 1.0], [1 + gap, 1 - gap]]])
    learner.value = lambda seen: torch.tensor([[[0.5], [1.5 - gap]]])  # advantages of 0.5 and -0.5
    learner.value_loss = learner.critic_loss = lambda _: 0
    learner.actor_loss = lambda batch, advantages: learner.weights(advantages)
    weights = learner.total_loss(one_batch(sampler), {})
    assert weights[0].tolist() == pytest.approx([math.exp(0.5 / temperature), math.exp(-0.5 / temperature)])


@pytest.mark.parametrize(
    ("settings", "q", "advantage"),
    [
        ({"error_tempering": 12}, 0.0, -1.0),
        ({"error_tempering": 12}, 3.0, 2 / (1 + 12 * 3**2)),
        ({}, 3.0, 2.0),  # tempering keeps it from joining paths
    ],
)
def test_adt_is_tempered_by_a_steps_bellman_error_only_on_request(settings, q, advantage):
    """Every step pays 0 and terminates, and every state's value is 1."""
    data = transitions([1] * 4, np.zeros((8, 1)), np.zeros((4, 1)), np.zeros(4), terminated=True, final=False)
    learner, sampler = untrained(data, small("adt", 1, **settings))
    learner.value = torch.ones_like
    learner.iql.q = lambda critic, seen, actions: torch.full((1, 2, seen.shape[1]), q)
    assert learner.guidance(one_batch(sampler))[1].unique().item() == pytest.approx(advantage)


def test_modts_objectives_keep_their_weights_as_its_forecasts_grow_sure():
    learner, sampler = untrained(Slider().data(episodes=5), small("modt", 1))
    batch, gradients = one_batch(sampler), []
    learner.actor.track_gradient(True)
    for log_std in (0.0, -4.0):
        learner.log_std.network.values[..., 1:] = log_std
        learner.actor_loss(batch, {}).backward()
        gradients.append(learner.actor.gradient.clone())
        learner.actor.gradient.zero_()
    assert gradients[0].any()
    torch.testing.assert_close(*gradients)
