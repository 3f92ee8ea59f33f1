"""Values on top of a flow: `fql`, `qc` and `ldcq`."""

import numpy as np
import pytest

from replaylake.core.errors import ConfigError
from replaylake.learners.training import train_pack
from tests.learners.support import small
from tests.toys import transitions

QUICK = {"learning_rate": 1e-2, "reward_scale": 1, "target_rate": 0.1}


def doors(episodes=400):
    """Two steps that look alike, with actions near -0.6 or 0.6. Only left and then right pays."""
    stream = np.random.default_rng(0)
    sides = stream.choice([-1, 1], (episodes, 2))
    actions = (0.6 * sides + stream.normal(0, 0.03, sides.shape)).astype(np.float32).reshape(-1, 1)
    rewards = np.column_stack([np.zeros(episodes), (sides == [-1, 1]).all(1)]).ravel()
    return transitions([2] * episodes, np.zeros((3 * episodes, 1)), actions, rewards, terminated=True)


def rising(rows=500):
    """One step, paid its action. The logs hold only actions near -0.6 and near 0.2."""
    stream = np.random.default_rng(0)
    actions = (stream.choice([-0.6, 0.2], rows) + stream.normal(0, 0.03, rows)).astype(np.float32)
    return transitions([1] * rows, np.zeros((2 * rows, 1)), actions[:, None], actions, terminated=True)


def first_actions(policy, steps=1):
    state, actions = policy.initial_state(200), []
    for _ in range(steps):
        action, state = policy.step(np.zeros((200, 1)), 0.0, state)
        actions.append(action[:, 0])
    return np.stack(actions, 1)


def test_qc_picks_the_best_whole_chunk_of_those_that_the_flow_proposes():
    config = small("qc", 300, **QUICK, chunk=2, target_candidates=1, candidates=32, sampling_steps=4)
    (policy,) = train_pack(doors(), config, [0]).policies

    def paid(policy):
        return (np.sign(first_actions(policy, 2)) == [-1, 1]).all(1).mean()

    assert paid(policy) > 0.9 and paid(policy.adjusted(candidates=1)) < 0.4
    with pytest.raises(ConfigError, match="plans 2 steps at once"):
        policy.value([[0.0]])


def test_fql_trades_the_flows_samples_against_the_critics():
    cloning, greedy = (
        train_pack(
            rising(), small("fql", 200, **QUICK, cloning_weight=weight, sampling_steps=6), [0]
        ).policies[0]
        for weight in (1000, 0.01)
    )
    actions = first_actions(cloning)
    assert (actions < -0.4).mean() > 0.25 and (actions > 0).mean() > 0.25
    assert first_actions(greedy).min() > 0
    np.testing.assert_allclose(cloning.value([[0.0]] * 2, [[-0.6], [0.2]]), [-0.6, 0.2], atol=0.1)


def test_ldcq_chooses_among_logged_skills_and_its_decoder_reads_them():
    config = small("ldcq", 250, **QUICK, chunk=1, target_candidates=1, candidates=16, sampling_steps=4)
    trained = train_pack(rising(), config, [0])
    best, any_skill = (first_actions(trained.policies[0].adjusted(candidates=count)) for count in (16, 1))
    assert np.abs(best - 0.2).mean() < 0.15, "it must not follow the reward beyond the logs"
    assert (any_skill < -0.4).mean() > 0.25
    assert trained.logs[-1].values["skill_gain"][0] > 1


@pytest.mark.parametrize("learner", ["fql", "qc", "ldcq"])
def test_a_chunks_value_is_the_discounted_return(learner):
    """Every step pays 1 and no episode terminates, so that is 1 / (1 - 0.5)."""
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 1)).astype(np.float32)
    data = transitions([6] * 10, np.zeros((70, 1)), actions, np.ones(60))
    config = small(learner, 140, **QUICK, discount=0.5, chunk=3, batch_size=16, sampling_steps=1)
    assert train_pack(data, config, [0]).logs[-1].values["q"][0] == pytest.approx(2, abs=0.1)
