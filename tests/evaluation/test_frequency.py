import numpy as np
import pytest

from replaylake.evaluation.rollout import PERIODS, ActionRepeat, frequency_average


def test_the_area_is_divided_by_the_span_of_the_periods():
    assert frequency_average([1, 2, 4], [100, 80, 40]) == pytest.approx(210 / 3)


def test_a_policy_that_is_always_at_its_best_averages_its_best():
    """The paper, dividing by the longest period, gives it 29/30 of that."""
    assert (PERIODS[:4], PERIODS[-1]) == ((1, 2, 4, 6), 30)
    assert frequency_average(PERIODS, np.full((len(PERIODS), 2), [100, -7])) == pytest.approx([100, -7])


class Parrot:
    """Its action is its observation, and its state the rewards that it was told."""

    def initial_state(self, batch):
        return []

    def step(self, observations, rewards, state):
        return observations[""], [*state, rewards.item()]


def test_a_held_policy_decides_once_a_period_and_hears_every_reward():
    policy, actions = ActionRepeat(Parrot(), 3), []
    held = policy.initial_state(1)
    for step in range(7):
        action, held = policy.step({"": np.array([step])}, np.array([float(step)]), held)
        actions.append(action.item())
    assert actions == [0, 0, 0, 3, 3, 3, 6]
    assert held.state == [0, 1 + 2 + 3, 4 + 5 + 6]
