from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.continual.config import ContinualConfig
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.learners.training import make_trainer, train_pack
from tests.learners.support import one_batch, small, untrained, weights
from tests.toys import Slider, transitions

FORMS = {"gcbc": {}, "gcpc": {}, "gciql": {}, "hiql": {}, "ota": {}, "cfgrl": {"condition": "goal"}}


def test_guidance_raises_the_better_modes_share_from_that_of_the_data():
    stream = np.random.default_rng(0)
    is_better = stream.random(2000) < 0.3
    actions = np.where(is_better, 0.6, -0.6) + stream.normal(0, 0.05, 2000)
    rewards = is_better + stream.normal(0, 0.01, 2000)
    data = transitions([1] * 2000, stream.normal(size=(4000, 2)), actions[:, None], rewards, terminated=True)
    config = small("cfgrl", 400, learning_rate=1e-2, target_rate=0.1, blank_share=0.4, sampling_noise=1.0)
    (policy,) = train_pack(data, config, [0]).policies

    def share(guidance):
        guided = policy.adjusted(guidance=guidance)
        assert torch.equal(weights(guided), weights(policy)) and guided.fingerprint != policy.fingerprint
        actions, _ = guided.step({"": data.observations[""]}, np.zeros(4000), guided.initial_state(4000))
        return (actions > 0).mean()

    none, some, full = map(share, (0, 0.3, 1))
    assert none == pytest.approx(0.3, abs=0.1) and none + 0.1 < some < full - 0.1 and full > 0.9
    for wrong, message in (({"guidance": -1}, "greater than"), ({"hidden": [4]}, "cannot change")):
        with pytest.raises(ConfigError, match=message):
            policy.adjusted(**wrong)


def test_cfgrl_reaches_goals_without_rewards():
    task = Slider()
    config = small("cfgrl", 300, learning_rate=1e-2, condition="goal", goal_horizon=1.5, guidance=3)
    (policy,) = train_pack(replace(task.data(0.1), rewards=None), config, [0]).policies
    assert Slider(goal=0.6).score(policy, goal=[0.6]) > 0.8


def test_an_abstracted_value_counts_jumps_and_so_orders_states_that_one_step_cannot():
    """On a one-way line of 40 steps, a discount of 0.7 a step leaves nothing to tell far states apart."""
    data = transitions([40], np.arange(41)[:, None], np.zeros((40, 1)), None)
    config = small("ota", 300, learning_rate=5e-3, option_steps=10, discount=0.7, target_rate=0.2)
    (learner, sampler), trainer = untrained(data, config), make_trainer(config, [0], None, [])
    learner.low_value.mix = learner.high_value.mix = replace(learner.low_value.mix, discount=0.95)
    trainer.fit(learner, learner.sampler(sampler.data, config.engine), 300, "learner")
    states = sampler.data.observations(torch.tensor([[5, 15, 25]]))
    goals = sampler.data.observations(torch.tensor([[40] * 3]))
    one_step, abstracted = (value.of(states, goals)[0] for value in (learner.low_value, learner.high_value))
    assert abstracted.diff().min() > 0.15 > one_step.diff().min()
    np.testing.assert_allclose(abstracted, [-2.53, -2.19, -1.7], atol=0.35)


def test_gcpc_acts_on_its_slots_and_cloning_leaves_them_alone():
    learner, sampler = untrained(Slider().data(), small("gcpc", 1))
    learner.actor.track_gradient(True)
    learner.losses(batch := one_batch(sampler), True)[1].backward()
    network = learner.actor.network
    assert not any(parameter.grad.any() for parameter in network.summariser.parameters())
    first_layer = network.policy.mlp.weights[0]
    assert first_layer.grad[0, 2:].abs().sum(1).min() > 0  # the rows after the state's and the goal's
    learner.losses(batch, True)[0].backward()
    assert network.summariser.goal.weight.grad.any() and network.summariser.state.weight.grad.any()


def test_gcpc_reads_neither_padding_nor_the_future_and_acts_as_it_trained():
    data = transitions([3, 2], np.arange(7)[:, None] ** 2, np.zeros((5, 1)), None)
    config = small("gcpc", 1, context=8, future=30, future_stride=1, learning_rate=1e-9)
    learner, sampler = untrained(data, config)
    batch = one_batch(sampler)
    states, real = learner.states_around(batch.goals[0])
    assert real.sum(1).tolist() == [4 if row < 3 else 3 for row in batch.rows[0]]  # its own episode, whole

    def outputs(states):
        return learner.actor(states[:, :8], real[:, :8], batch.goals[0].values[0])[0]

    assert torch.equal(outputs(states.where(real[..., None], 99.0)), outputs(states))
    assert not torch.equal(outputs(states.where(torch.arange(11)[:, None] != 6, 99.0)), outputs(states))

    (policy,) = train_pack(data, config, [0]).policies
    policy.reset(goal=[0])
    policy.act([0]), policy.act([1])
    policy.set_goal([25])
    expected = outputs(states)[batch.rows[0] == 2][0].tanh()
    np.testing.assert_allclose(policy.act([4]), expected, atol=1e-5)


def with_camera():
    space = Dict(members={"camera": Box.of((6, 6), "uint8", 0, 255), "place": Box.of([2])})
    stream = np.random.default_rng(0)
    columns = {"camera": stream.integers(256, size=(9, 6, 6), dtype="uint8"), "place": stream.random((9, 2))}
    schema = Schema(observation_space=space, action_space=Box.of([1], low=-1, high=1), reward_dtype=None)
    return transitions([8], columns, stream.random((8, 1)), None, schema=schema)


@pytest.mark.parametrize(
    ("learner", "member", "settings"),
    [
        ("gcbc", "camera", {}),
        ("cfgrl", "camera", FORMS["cfgrl"]),
        ("ota", "place", {"goal_coordinates": ["place"]}),
    ],
)
def test_with_images_the_goal_still_decides_the_action(learner, member, settings):
    data = with_camera()
    (policy,) = train_pack(data, small(learner, 2, batch_size=4, **settings), [0]).policies
    here, there = ({path: values[row] for path, values in data.observations.items()} for row in (0, 5))
    actions = []
    for goal in (here, here | {member: there[member]}):
        policy.reset(goal=goal)
        actions.append(policy.act(here))
    assert actions[0] != actions[1]


@pytest.mark.parametrize(
    ("learner", "message"), [("gcpc", "cannot read images"), ("ota", "subgoals"), ("cfgrl", "no rewards")]
)
def test_data_that_a_learner_cannot_use_is_refused_from_its_schema(learner, message):
    with pytest.raises(DataError, match=message):
        small(learner, 1).check(with_camera().schema)


@pytest.mark.parametrize("learner", FORMS)
def test_one_step_episodes_serve_if_their_outcome_is_known_and_continual_refuses(learner):
    data, config = (
        transitions([1] * 4, np.eye(8), np.zeros((4, 1)), None),
        small(learner, 2, **FORMS[learner]),
    )
    assert train_pack(data, config, [0]).divergence == [None]
    with pytest.raises(DataError, match="later observation"):
        train_pack(replace(data, has_final_observation=np.zeros(4, bool)), config, [0])
    for strategy in ("graft", "mhdt"):
        with pytest.raises(ConfigError, match=learner):
            ContinualConfig(learner=learner, strategy=strategy, steps=1).check_tasks({"a": data.schema})


def forks(discrete):
    """Only the long way leads from 0 to 2 within one episode. The short one takes parts of two."""
    paths = [[0, 1], [1, 2, 2], [0, -1, -2, -3, 2, 2]] * 10
    states = [state for path in paths for state in path[:-1]] + [path[-1] for path in paths]
    moves = np.concatenate([np.sign(np.diff(path)) for path in paths])
    actions = Discrete(n=2) if discrete else Box.of([1], low=-1, high=1)
    schema = Schema(observation_space=Box.of([6]), action_space=actions, reward_dtype=None)
    logged = (moves > 0).astype(int) if discrete else 0.8 * moves[:, None]
    return transitions([len(path) - 1 for path in paths], np.eye(6)[states], logged, None, schema=schema)


@pytest.mark.parametrize(("learner", "discrete"), [("gciql", False), ("gciql", True), ("hiql", False)])
def test_goal_values_join_two_episodes_where_cloning_takes_the_long_way(learner, discrete):
    def first_move(name, **settings):
        (policy,) = train_pack(
            forks(discrete), small(name, 200, learning_rate=5e-3, **settings), [0]
        ).policies
        return policy.act_batch(np.eye(6)[:1], goal=np.eye(6)[2]).item()

    own = {"subgoal_steps": 1} if learner == "hiql" else {}
    assert first_move(learner, discount=0.9, target_rate=0.2, **own) > 0.4
    assert first_move("gcbc") <= 0


def test_hiql_is_ota_with_jumps_of_one_step():
    data, shared = Slider().data(episodes=10), {"subgoal_steps": 2, "discount": 0.8}
    configs = small("hiql", 5, **shared), small("ota", 5, option_steps=1, **shared), small("ota", 5, **shared)
    hiql, same, other = (weights(train_pack(data, config, [0]).policies[0]) for config in configs)
    assert torch.equal(hiql, same) and not torch.equal(hiql, other)
