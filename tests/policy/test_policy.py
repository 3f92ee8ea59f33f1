import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import Box
from replaylake.engine.data.scalers import BoxActions
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from tests.learners.support import small
from tests.toys import Slider


@pytest.fixture(scope="module")
def policy():
    return train_pack(Slider().data(), small("bc", 5), [0]).policies[0]


@pytest.fixture
def folder(policy, tmp_path):
    return policy.save(tmp_path / "policy")


def edit(folder, change):
    spec = json.loads((folder / "policy.json").read_text())
    change(spec)
    (folder / "policy.json").write_text(json.dumps(spec))


def test_equal_policies_give_equal_bytes(folder, tmp_path):
    again = Policy.load(folder).save(tmp_path / "again")
    assert {path.name: path.read_bytes() for path in again.iterdir()} == {
        path.name: path.read_bytes() for path in folder.iterdir()
    }


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([np.nan], "NaN or infinite at element 0"),
        ([1, 2], r"shape \[2\]"),
        (["hot"], "numbers"),
        ([None], "numbers"),
        ([[1], [1, 2]], "numbers"),
    ],
)
def test_a_bad_observation_is_an_error_not_an_action(policy, observation, message):
    with pytest.raises(DataError, match=message):
        policy.act(observation)


@pytest.mark.parametrize(("learner", "discrete"), [("td3bc", False), ("cql", False), ("bc", True)])
def test_one_observation_gets_the_action_that_a_batch_gives_it(learner, discrete):
    policy = train_pack(Slider(discrete=discrete).data(), small(learner, 5), [0]).policies[0]
    observations = np.linspace(-9, 9, 31)[:, None]
    batch, _ = policy.step({"": observations}, np.zeros(31), policy.initial_state(31))
    np.testing.assert_allclose([policy.act(row) for row in observations], batch, atol=1e-5, rtol=0)

    next(policy.actor.network.parameters()).fill_(np.nan)
    with pytest.raises(DataError, match="cannot act"):
        policy.act([0.0])


def test_an_unknown_task_or_a_needless_target_is_refused(policy):
    for arguments, message in [
        ({"task": 1}, "tasks 0 to 0"),
        ({"task": "slidr"}, "'slider'"),
        ({"target": 1.0}, "no target"),
    ]:
        with pytest.raises(ConfigError, match=message):
            policy.reset(**arguments)


def test_a_policy_file_cannot_name_code(folder):
    edit(folder, lambda spec: spec["network"].update(kind="os:getcwd"))
    with pytest.raises(ConfigError, match="Unknown kind of policy network"):
        Policy.load(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "policy.json").unlink(), "not a policy folder"),
        (lambda folder: (folder / "policy.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"junk"), "weights.safetensors"),
        (lambda folder: edit(folder, lambda spec: spec.update(format=99)), "Upgrade"),
        (
            lambda folder: edit(folder, lambda spec: spec["network"]["settings"].update(hidden=[3])),
            "do not fit",
        ),
    ],
)
def test_a_damaged_folder_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(DataError, match=message):
        Policy.load(folder)


def test_saving_never_replaces_someone_elses_folder(policy, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DataError, match="left alone"):
        policy.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.floats(0, 1))
def test_actions_return_to_their_raw_units(low, span, share):
    raw = np.array([[low + share * span]])
    actions = BoxActions.fit(Box.of((1,), "float64", low, low + span), raw)
    np.testing.assert_allclose(actions.decode(actions.encode(raw)), raw, atol=1e-6 * span + 1e-9)


def test_the_logged_extremes_stand_in_for_missing_bounds():
    actions = BoxActions.fit(Box.of((2,), low=[0, -np.inf]), np.array([[2.0, -3], [5, 4]]))
    assert (actions.low.tolist(), actions.high.tolist()) == ([0, -3], [5, 4])
