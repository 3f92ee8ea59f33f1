"""`Policy.value`, and the critics that are kept for it."""

from dataclasses import replace

import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from replaylake.registry.export import export_policy
from tests.learners.support import small
from tests.toys import Slider

ROWS = np.array([[-0.5], [0.5]])


def paid(discrete, level=1000.0, slope=20.0):
    """The reward is `level`, plus `slope` for the highest action."""
    data = Slider(discrete=discrete).data(skill=0, episodes=50)
    return replace(data, rewards=level + slope * data.actions[""].ravel() / (2 if discrete else 10))


@pytest.mark.parametrize(
    ("learner", "discrete"), [("iql", False), ("iql", True), ("rebrac", False), ("cql", True)]
)
def test_values_are_in_the_rewards_own_units(learner, discrete, tmp_path):
    own = {"conservatism": 0} if learner == "cql" else {}
    config = small(learner, 200, discount=0.5, target_rate=0.1, learning_rate=0.01, **own)
    policy = Policy.load(train_pack(paid(discrete), config, [0, 1]).policies[1].save(tmp_path / "policy"))
    lowest, highest = (policy.value(ROWS, [action] * 2) for action in (0, 2 if discrete else 10))
    assert highest - lowest == pytest.approx(20, abs=3)
    assert highest == pytest.approx(1020 + 1015, abs=8)  # and as much again for the later steps
    np.testing.assert_allclose(policy.value(ROWS), policy.value(ROWS, policy.act_batch(ROWS)))


def test_a_warm_start_carries_the_critics_on_and_an_export_leaves_them_out(tmp_path):
    (old,) = train_pack(paid(False), small("iql", 50, learning_rate=0.01), [0]).policies
    export_policy(old, tmp_path / "out", onnx=False)
    bare = Policy.load(tmp_path / "out")
    assert bare.fingerprint == old.fingerprint
    with pytest.raises(ConfigError, match="has no critics"):
        bare.value(ROWS)

    other_units, barely = paid(False, level=900, slope=80), small("iql", 1, learning_rate=1e-9)
    carried, afresh = (
        train_pack(other_units, barely, [1, 2], warm_start=start).policies[1] for start in (old, bare)
    )
    np.testing.assert_allclose(carried.value(ROWS), old.value(ROWS), rtol=1e-5)
    assert np.abs(afresh.value(ROWS) - old.value(ROWS)).min() > 100


def test_value_refuses_what_it_cannot_answer():
    (policy,) = train_pack(paid(False), small("td3bc", 2), [0]).policies
    for actions, message in (([1], "actions must hold 2"), ([1, np.nan], "NaN")):
        with pytest.raises(DataError, match=message):
            policy.value(ROWS, actions)
    with pytest.raises(ConfigError, match="history"):
        train_pack(paid(False), small("td3bc", 2, history=1), [0]).policies[0].value(ROWS)
