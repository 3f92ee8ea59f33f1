import numpy as np
import pytest
import torch

from replaylake.core.errors import ConfigError
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.engine.data import Scalers, TrainingData
from replaylake.engine.data.batches import TransitionSampler
from replaylake.engine.data.goals import GoalMix, GoalSampler, GoalSpace
from replaylake.engine.data.scalers import ObservationScaler
from replaylake.engine.data.weighting import RowDistribution
from replaylake.engine.layout import Layout
from tests.toys import transitions

# Each observation is its episode and its step. The second episode's final one is unknown.
LENGTHS, LAST_KNOWN = [4, 6, 1], np.array([4, 5, 1])
PLACES = [(episode, step) for episode, length in enumerate(LENGTHS) for step in range(length)]


def drawn(mix):
    data = transitions(
        LENGTHS, [*PLACES, (0, 4), (-1, -1), (2, 1)], np.zeros((11, 1)), None, final=[True, False, True]
    )
    layout = Layout.of(data.schema.observation_space)
    unscaled = Scalers(ObservationScaler(layout, np.zeros(2), np.ones(2)), Scalers.fit(data).actions)
    prepared, rows = TrainingData(data, unscaled, torch.device("cpu")), RowDistribution(np.arange(11), None)
    sampler = GoalSampler(TransitionSampler(prepared, rows, 4000), prepared, GoalSpace(layout), mix)
    draws = sampler.draw(np.random.default_rng(0), 1)
    batch = sampler.gather({name: torch.from_numpy(values) for name, values in draws.items()})
    return batch.observations[0].numpy().astype(int), batch.goals[0]


def pairs(starts, goals):
    return {(*start, *goal) for start, goal in zip(starts.tolist(), goals[0].int().tolist(), strict=True)}


@pytest.mark.parametrize("discount", [None, 0.7])
def test_later_goals_are_exactly_the_known_observations_after_the_step(discount):
    starts, goals = drawn(GoalMix(discount=discount))
    later = {(e, step, e, end) for e, step in PLACES for end in range(step + 1, LAST_KNOWN[e] + 1)}
    assert pairs(starts, goals.values) == later | {(1, 5, 1, 5)}  # nothing is known after that one
    np.testing.assert_array_equal(goals.steps_away[0], goals.values[0, :, 1].numpy() - starts[:, 1])
    is_next = goals.steps_away[0][(starts == (0, 0)).all(1)] == 1
    assert is_next.float().mean() == pytest.approx(0.25 if discount is None else 0.3, abs=0.06)


def test_the_mix_sets_the_shares_and_random_goals_are_any_known_observation():
    starts, goals = drawn(GoalMix(current=0.2, random=0.5))
    has_future = starts[:, 1] < LAST_KNOWN[starts[:, 0]]
    away = goals.steps_away[0].numpy()[has_future]
    hit_by_chance = 0.5 / 13
    assert (away == 0).mean() == pytest.approx(0.2 + hit_by_chance, abs=0.03)
    assert (away > 6).mean() == pytest.approx(0.5 - hit_by_chance, abs=0.03)
    assert {pair[2:] for pair in pairs(starts, goals.values)} == {*PLACES, (0, 4), (2, 1)}


def test_a_subgoal_stops_at_the_goal_or_the_end_of_its_episode():
    starts, goals = drawn(GoalMix(random=0.5))
    steps = np.minimum(starts[:, 1] + goals.steps_away[0].numpy().clip(max=3), LAST_KNOWN[starts[:, 0]])
    np.testing.assert_array_equal(goals.subgoals(3)[0], np.column_stack([starts[:, 0], steps]))


ROBOT = Layout.of(
    Dict(members={"arm": Box.of([3], names=("x", "y", "z")), "gear": Discrete(n=2), "grip": Box.of([2])})
)


@pytest.mark.parametrize(
    ("coordinates", "columns"),
    [(["x", "arm/z"], [0, 2]), (["grip"], [5, 6]), ([1, 3], [1, 5]), (None, list(range(7)))],
)
def test_coordinates_are_named_by_sensor_member_or_index(coordinates, columns):
    assert GoalSpace.named(ROBOT, coordinates).of(torch.arange(7)).tolist() == columns


@pytest.mark.parametrize(
    ("coordinates", "message"),
    [(["grips"], "'grip'"), ([5], "5 numbers"), (["y", "x"], "order"), (["x", 0], "once"), ([], "one or")],
)
def test_coordinates_that_make_no_goal_are_refused(coordinates, message):
    with pytest.raises(ConfigError, match=message):
        GoalSpace.named(ROBOT, coordinates)
