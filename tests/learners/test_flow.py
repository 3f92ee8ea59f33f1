"""Cloning chunks of actions: `flow`, and `bc` with `chunk`."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats

from replaylake.collect.behaviours import PolicyBehaviour, PolicySettings
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.envs.lockstep import Lockstep
from replaylake.evaluation.rollout import play
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy.chunks import normal_noise
from tests.learners.cases import CASES
from tests.learners.support import small, untrained
from tests.toys import Slider, transitions
from tests.tracking.support import ask, served


def without_rewards(data):
    return replace(data, rewards=None, schema=data.schema.model_copy(update={"reward_dtype": None}))


def fork(episodes=200, left_share=0.3):
    """The observation never changes. Each episode keeps to one side, and goes further at each of 4 steps."""
    sides = np.where(np.arange(episodes) < left_share * episodes, -1, 1)
    actions = (sides[:, None] * np.array([0.5, 0.6, 0.7, 0.8], np.float32)).reshape(-1, 1)
    return without_rewards(transitions([4] * episodes, np.zeros((5 * episodes, 1)), actions, None))


def reaching(episodes=40, length=20):
    """An arm anywhere from -50 to 50 is told to go to 1 beyond where it is, and gets there in a step."""
    stream = np.random.default_rng(0)
    position = stream.uniform(-50, 50, (episodes, 1)) + np.arange(length)
    sensors = np.column_stack([stream.normal(size=position.size), position.ravel()])
    schema = Schema(
        observation_space=Box.of((2,), names=("noise", "joint")),
        action_space=Box.of((1,), low=-200, high=200),
    )
    seen = np.vstack([sensors, np.zeros((episodes, 2))])
    return transitions([length] * episodes, seen, sensors[:, 1:] + 1, None, schema=schema, final=False)


def trained(data, learner, steps, **settings):
    return train_pack(data, small(learner, steps, **settings), [0]).policies[0]


def played(policy, steps=4, episodes=1, **options):
    state, actions = policy.initial_state(episodes, **options), []
    for _ in range(steps):
        action, state = policy.step(np.zeros((episodes, 1)), 0.0, state)
        actions.append(action[:, 0])
    return np.stack(actions, 1)


@pytest.fixture(scope="module")
def forked():
    return trained(fork(), "flow", 400, chunk=4, replan_every=4, sampling_steps=8, learning_rate=1e-2)


def test_it_keeps_two_ways_apart_and_to_one_of_them_where_bc_averages(forked):
    actions = played(forked, episodes=500)
    assert (actions[:, 0] < 0).mean() == pytest.approx(0.3, abs=0.08)
    assert (np.abs(actions).min(1) > 0.35).mean() > 0.9
    assert (np.ptp(np.sign(actions), axis=1) == 0).mean() > 0.95
    averaged = played(trained(fork(), "bc", 100, chunk=4, replan_every=4, learning_rate=1e-2))
    np.testing.assert_allclose(averaged[0], 0.4 * np.array([0.65, 0.7, 0.75, 0.8]), atol=0.15)


def test_each_episode_samples_afresh_and_a_seed_repeats_it(forked):
    def episode(**seed):
        forked.reset(**seed)
        return [forked.act([0.0])[0] for _ in range(8)]

    first, second, again = episode(seed=7), episode(), episode(seed=7)
    assert first == again != second and first[:4] != first[4:]
    np.testing.assert_allclose(played(forked, 8, episodes=2, seed=[8, 7]), [second, first], atol=1e-5)
    with pytest.raises(ConfigError, match="A seed is a whole number"):
        forked.reset(seed=-1)


def test_the_noise_of_neighbouring_seeds_is_independent_and_normal():
    noise = normal_noise(torch.arange(4000)[:, None], 8).numpy()
    assert stats.kstest(noise.ravel(), "norm").statistic < 0.01
    correlations = np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T)
    assert np.abs(correlations - np.eye(16)).max() < 0.06


def test_a_server_carries_the_chunk_in_its_state(forked):
    model, params, actions = served(forked), {"seed": 7, "details": True}, []
    for _ in range(6):
        answer = ask(model, inputs=[[0.0]], params=params)
        actions.append(answer["action"][0][0])
        params = {"state": answer["state"]}
    np.testing.assert_allclose(actions, played(forked, 6, seed=7)[0], atol=1e-5)
    assert ask(model, inputs=[[0.0]] * 4) != ask(model, inputs=[[0.0]] * 4)


@pytest.mark.parametrize(("learner", "discrete"), [("flow", False), ("bc", False), ("bc", True)])
def test_an_observation_counts_only_when_a_plan_is_due(learner, discrete):
    data = Slider(discrete=discrete).data(0.95)
    policy = trained(data, learner, 40, chunk=4, learning_rate=1e-2)

    def episode(*positions):
        policy.reset(seed=0)
        return [np.ravel(policy.act([position]))[0] for position in positions]

    steady, pushed = episode(1, 1, 1), episode(1, -1, -1)
    assert steady[:2] == pushed[:2] and steady[2] < pushed[2]
    policy = policy.adjusted(replan_every=1)
    assert episode(1, 1)[1] < episode(1, -1)[1]


@pytest.mark.parametrize("settings", [{}, {"history": 1}, {"relative_to": ["joint"]}])
def test_relative_actions_hold_beyond_the_logged_positions(settings):
    policy = trained(reaching(), "flow", 2, **{"chunk": 2, "replan_every": 2} | settings)
    assert [policy.act([0.0, 150.0])[0] for _ in range(2)] == pytest.approx([151, 152], abs=1)


def test_absolute_actions_do_not():
    assert trained(reaching(), "flow", 2, relative_to=None).act([0.0, 150.0])[0] < 120


@pytest.mark.parametrize(("data", "expected"), [(reaching(), (16, 8)), (Slider().data(0.1), (1, 1))])
def test_slow_commands_get_long_chunks_and_erratic_ones_none(data, expected):
    settings = untrained(data, TrainConfig(learner="flow", settings={"width": 8}))[0].settings
    assert (settings.chunk, settings.replan_every) == expected


@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        ("flow", {"relative_to": ["jont"]}, "no sensor 'jont'.*'joint'"),
        ("flow", {"relative_to": ["joint", None]}, "each of the 1 actions"),
        ("flow", {"chunk": 2, "replan_every": 3}, "must not exceed chunk"),
        ("bc", {"replan_every": 3}, "must not exceed chunk"),
    ],
)
def test_bad_settings_are_refused_before_training(learner, settings, message):
    with pytest.raises(ConfigError, match=message):
        small(learner, 1, **settings).check(reaching().schema)


def test_bc_without_chunks_records_the_settings_that_it_always_did():
    assert not {"chunk", "replan_every"} & small("bc", 1).recorded_settings().keys()


def test_a_transformer_clones_data_without_rewards_whatever_it_is_paid():
    task = Slider()
    assert task.score(trained(without_rewards(task.data(0.95)), "dt", 60, learning_rate=1e-2)) > 0.85


def test_transformers_keep_a_memory_of_tasks_without_rewards():
    config = ContinualConfig(strategy="mhdt", steps=2, settings=CASES["dt"].sizes)
    tasks = [lambda name=name: without_rewards(Slider().data(episodes=5, name=name)) for name in "ab"]
    (policy,) = learn_sequence(tasks, config, [0]).policies
    remembered = [values for name, values in policy.carried.items() if "returns_to_go" in name]
    assert remembered and not any(values.any() for values in remembered)


class Glance(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def forward(self, observations):
        return self.layer(observations["camera"].mean((1, 2)))


@pytest.mark.parametrize("settings", [{}, {"encoder": Glance}])
@pytest.mark.parametrize("learner", ["flow", "fql", "qc", "ldcq"])
def test_cameras_reach_the_action(learner, settings):
    stream = np.random.default_rng(0)
    space = Dict(members={"camera": Box.of((8, 8, 3), "uint8", 0, 255), "joint": Box.of((1,))})
    schema = Schema(observation_space=space, action_space=Box.of((1,), low=-1, high=1))
    seen = {
        "camera": stream.integers(256, size=(12, 8, 8, 3), dtype=np.uint8),
        "joint": stream.random((12, 1)),
    }
    data = transitions([5, 5], seen, stream.uniform(-0.2, 0.2, (10, 1)), stream.random(10), schema=schema)
    policy = trained(data, learner, 1, batch_size=4, **settings)
    first, again, other = (
        policy.act_batch({"camera": seen["camera"][[row]], "joint": [[0.5]]}) for row in (0, 0, 1)
    )
    assert first == again != other


class PaysTheAction(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def test_scoring_and_collecting_give_each_episode_its_own_samples(forked):
    with Lockstep(PaysTheAction, 2) as envs:
        first, second = (play(forked, envs, seeds, 0).returns for seeds in ([5, 9], [9, 3]))
    assert first[1] == pytest.approx(second[0]) and len({*first, second[1]}) == 3

    def collected(seed):
        behaviour = PolicyBehaviour(PaysTheAction(), forked, PolicySettings())
        behaviour.reset(np.random.default_rng(seed))
        behaviour.aim({})
        return behaviour.act(np.zeros(1, np.float32), 0.0)[0]

    assert collected(0) == collected(0) != collected(1)
