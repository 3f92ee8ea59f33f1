"""Giving a policy its goal: by hand, from an env, or in its observations."""

import gymnasium
import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import EnvSpec, Schema
from replaylake.core.spaces import Box, Dict
from replaylake.envs import describe_env
from replaylake.evaluation.config import EstimateConfig
from replaylake.evaluation.ope.episodes import CannotEstimate, LoggedEpisodes
from replaylake.evaluation.ope.estimator import estimate_value
from replaylake.evaluation.rollout import rollouts
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from replaylake.policy.inputs import PerEpisode
from tests.learners.support import small
from tests.toys import transitions

ROOM = EnvSpec(id="Maze-v0", kwargs={"layout": ["...", "..."]}, time_limit=25)
POINT = Box.of([2])
ROBOT = Dict(members={"achieved_goal": POINT, "desired_goal": POINT, "observation": POINT})


def walks(robot=False):
    """Straight walks about the room."""
    stream = np.random.default_rng(0)
    starts, ends = stream.uniform(0, [3, 2], (2, 100, 1, 2))
    moves = ((ends - starts) / 2).clip(-1, 1)
    points = starts + 0.25 * moves * np.arange(9)[:, None]
    rows = np.concatenate([points[:, :-1].reshape(-1, 2), points[:, -1]]).astype("float32")
    columns = {"achieved_goal": rows, "desired_goal": 5 * rows[::-1], "observation": rows} if robot else rows
    schema = Schema(observation_space=ROBOT if robot else POINT, action_space=Box.of([2], low=-1, high=1))
    return transitions([8] * 100, columns, moves.repeat(8, 1).reshape(-1, 2), np.zeros(800), schema=schema)


def learned(data, steps=150, learner="gcbc", **settings):
    return train_pack(data, small(learner, steps, learning_rate=1e-2, **settings), [0]).policies[0]


@pytest.fixture(scope="module")
def walker():
    return learned(walks(), goal_horizon=None)


@pytest.fixture(scope="module")
def robot():
    return learned(walks(robot=True))


def test_it_heads_for_its_goal_and_for_a_new_one(walker):
    walker.reset(goal=[2.5, 1.0])
    assert walker.act([1.5, 1.0])[0] > 0.3
    walker.set_goal(np.array([0.5, 1.0]))
    assert walker.act([1.5, 1.0])[0] < -0.3


def test_each_episode_of_a_batch_may_have_its_own_goal(walker):
    state = walker.initial_state(2, goal=PerEpisode([[2.5, 1.0], [0.5, 1.0]]))
    actions, _ = walker.step({"": np.array([[1.5, 1.0]] * 2)}, [0, 0], state)
    assert np.sign(actions[:, 0]).tolist() == [1, -1]
    with pytest.raises(DataError, match="3 episodes"):
        walker.initial_state(3, goal=PerEpisode([[0, 0]]))


@pytest.mark.parametrize("coordinates", [None, [1]])
@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ([1, 2, 3], r"shape \[3\]"),
        ([0, np.nan], "NaN"),
        ([np.inf], "goal"),
        ("north", "numbers"),
        ({}, "numbers"),
    ],
)
def test_a_bad_goal_is_refused(goal, message, coordinates):
    with pytest.raises(DataError, match=message):
        learned(walks(), 1, goal_coordinates=coordinates).reset(goal=goal)


def test_a_goal_is_needed_by_a_goal_policy_and_refused_by_any_other(walker):
    with pytest.raises(ConfigError, match="needs a goal"):
        walker.reset()
    with pytest.raises(ConfigError, match="takes no goal"):
        learned(walks(), 1, "bc").reset(goal=[0, 0])


def test_a_goal_is_its_coordinates_or_an_observation_that_holds_them(tmp_path):
    policy = Policy.load(learned(walks(), 5, goal_coordinates=[1]).save(tmp_path / "policy"))

    def action(goal):
        policy.reset(goal=goal)
        return policy.act([1.0, 1.0]).tolist()

    assert action([1.5]) == action(1.5) == action([-40, 1.5]) != action([0.5])


def test_the_observed_desired_goal_counts_unless_another_is_given(robot):
    def action(desired, goal=None):
        robot.reset(goal=goal)
        return robot.act({"achieved_goal": [1.5, 1], "desired_goal": desired, "observation": [1.5, 1]})[0]

    assert action([2.5, 1]) > 0.3 and action([0.5, 1]) < -0.3
    assert action([2.5, 1], goal=[0.5, 1]) == action([0.5, 1])


def test_rollouts_take_the_envs_goal_or_the_users(walker):
    played = rollouts(walker, ROOM, episodes=40, seed=0)
    assert played.success_rate == played.returns.mean() > 0.9
    assert rollouts(walker, ROOM, episodes=8, seed=0, goal=[0.5, 1.5]).success_rate > 0.8
    with pytest.raises(ConfigError, match="free cell"):
        rollouts(walker, ROOM, episodes=1, seed=0, goal=[9, 9])


class Stubborn(gymnasium.Wrapper):
    """It keeps its goal, and says nothing of success."""

    def __init__(self):
        super().__init__(gymnasium.make("Maze-v0", 3))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)

    def step(self, action):
        return *self.env.step(action)[:4], {}


def test_an_env_with_no_goal_or_a_fixed_one_is_pointed_out(walker):
    with pytest.raises(ConfigError, match="sets none"):
        rollouts(walker, EnvSpec(id="Stitch-v0"), episodes=1, seed=0)
    env = describe_env(f"{__name__}:Stubborn").env
    with pytest.warns(UserWarning, match="goal of its own"):
        assert rollouts(walker, env, episodes=1, seed=0, goal=[9, 9], trusted=True).success_rate is None


def test_logs_tell_a_goal_policys_value_only_if_they_hold_the_goal(walker, robot):
    config = EstimateConfig(steps=10, refits=2, hidden=(8,))
    with pytest.raises(CannotEstimate, match="depends on its goal"):
        estimate_value(walker, 0, LoggedEpisodes(walks(), config))
    assert (
        estimate_value(robot, 0, LoggedEpisodes(walks(robot=True), config)).estimate == 0
    )  # as every reward is
