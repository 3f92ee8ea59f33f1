import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from replaylake.core.errors import ConfigError
from replaylake.core.schema import EnvSpec, ReferenceScores
from replaylake.envs import describe_env, make_env
from replaylake.envs.lockstep import episode_seeds
from replaylake.evaluation.rollout import rollout_returns
from replaylake.runner.tasks import references_for
from tests.envs.policies import untrained_policy

CARTPOLE = describe_env("CartPole-v1")


def one_at_a_time(policy, spec, seed):
    env = make_env(spec, trusted=True)
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    policy.reset()
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, ended = total + reward, terminated or truncated
    return total


@pytest.mark.parametrize("name", ["CartPole-v1", "tests.envs.toys:Aim", "tests.envs.toys:Echo"])
def test_lockstep_equals_one_episode_at_a_time(name):
    schema = describe_env(name)
    policy = untrained_policy(schema)
    returns = rollout_returns(policy, schema.env, episodes=35, seed=1, trusted=True)
    expected = [one_at_a_time(policy, schema.env, seed) for seed in episode_seeds(1, "evaluate", range(35))]
    assert returns == pytest.approx(expected, abs=1e-5)
    assert len(set(returns)) > 1


class Accountant:
    """Asks for a quarter of what is left of its target, which Counter pays."""

    def __init__(self, schema):
        self.schema = schema

    def spaces(self, task):
        return self.schema.observation_space, self.schema.action_space

    def initial_state(self, batch, task, target, goal):
        return np.full(batch, target)

    def step(self, observations, rewards, left):
        return (left - rewards)[:, None] / 4, left - rewards


def test_passes_on_the_target_the_state_and_the_previous_reward():
    schema = describe_env("tests.envs.toys:Counter")
    returns = rollout_returns(Accountant(schema), schema.env, target=4, episodes=2, seed=0, trusted=True)
    assert returns.tolist() == [1 + 0.75 + 0.5625] * 2


def test_shapes_must_fit_but_not_dtypes():
    wide = CARTPOLE.observation_space.model_copy(update={"dtype": "float64"})
    policy = untrained_policy(CARTPOLE.model_copy(update={"observation_space": wide}))
    short = EnvSpec(id="CartPole-v1", time_limit=3)
    assert rollout_returns(policy, short, episodes=2, seed=0).tolist() == [3, 3]
    with pytest.raises(ConfigError, match=r"observations do not fit those of Pendulum-v1: Box\(\[4\]"):
        rollout_returns(policy, EnvSpec(id="Pendulum-v1"), episodes=1, seed=0)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (EnvSpec(id="tests.envs.toys:Counter"), {}, "name it yourself"),
        (CARTPOLE.env, {"episodes": 0}, "1 episode or more"),
        (CARTPOLE.env, {"task": 3}, "not 3"),
    ],
)
def test_mistakes(spec, options, message):
    with pytest.raises(ConfigError, match=message):
        rollout_returns(untrained_policy(CARTPOLE), spec, **{"episodes": 1, "seed": 0} | options)


def test_references_hold_for_one_time_limit():
    references = ReferenceScores(random=20, expert=500, time_limit=500)
    measured = CARTPOLE.model_copy(update={"references": references})
    assert references_for(measured, CARTPOLE.env).normalise(380) == 0.75
    assert references_for(measured, EnvSpec(id="CartPole-v1", time_limit=1000)) is None
    assert references_for(CARTPOLE, CARTPOLE.env) is None


class Unseeded(PendulumEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def test_an_env_that_ignores_its_seed_is_noticed(recwarn):
    policy = untrained_policy(describe_env("Pendulum-v1"))
    for env, count in (("Pendulum-v1", 0), (f"{__name__}:Unseeded", 1)):
        rollout_returns(policy, EnvSpec(id=env, time_limit=2), episodes=2, seed=0, trusted=True)
        assert sum("starts differently" in str(warning.message) for warning in recwarn) == count
