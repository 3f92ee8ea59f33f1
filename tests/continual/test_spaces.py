"""Tasks that differ in their observation and action spaces."""

from dataclasses import replace

import numpy as np
import pytest

from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import stored_rows
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.policy import Policy
from tests.continual.test_sequence import config
from tests.toys import Slider, transitions

PLAIN, CHOOSING = Slider(0.8), Slider(-0.8, discrete=True)
POINTS = np.random.default_rng(0).uniform(-1, 1, (1100, 3)).astype(np.float32)


def wide():
    """Three sensors and two motors, each of which follows one sensor."""
    return transitions([10] * 100, POINTS, 0.8 * POINTS[:1000, [2, 0]], np.zeros(1000), name="wide")


TASKS = [lambda: PLAIN.data(1.0, name="plain"), wide, lambda: CHOOSING.data(1.0, name="choosing")]


def settings(strategy, steps=300, **more):
    return config(strategy, steps, learner="bc", selector="random", **more)


@pytest.mark.parametrize("strategy", ["graft", "oer", "joint", "separate"])
def test_one_policy_keeps_tasks_of_different_spaces(strategy, tmp_path):
    chosen = settings(strategy, 150, keeper_steps=240, keeper_learning_rate=0.01)
    first = learn_sequence(TASKS[:2], chosen, [0]).policies[0].save(tmp_path / "first")
    last = learn_sequence(TASKS[2:], chosen, [0, 1], start=Policy.load(first)).policies[1]
    policy = Policy.load(last.save(tmp_path / "last"))
    assert PLAIN.score(policy, "plain") > 0.9
    assert CHOOSING.score(policy, "choosing") > 0.9
    policy.reset("wide")
    np.testing.assert_allclose(policy.act([0.5, 0.0, -0.5]), [-0.4, 0.4], atol=0.08)
    with pytest.raises(DataError, match="shape"):
        policy.act([0.5])


@pytest.mark.parametrize("retrieval", ["interfered", "forgotten"])
def test_stored_rows_come_back_in_their_own_tasks_spaces(retrieval):
    (policy,) = learn_sequence(TASKS, settings("oer", 2, retrieval=retrieval), [0]).policies
    rows = stored_rows(policy, "wide")
    np.testing.assert_allclose(rows.observations[""], POINTS[10 * rows.episodes + rows.steps], atol=1e-6)
    assert rows.actions.shape == (100, 2)
    assert set(stored_rows(policy, "choosing").actions.tolist()) <= {0, 1, 2}


def test_a_strategy_with_one_input_layer_refuses_them():
    with pytest.raises(
        DataError, match=r"'a' and 'b' differ in their action spaces: Box.* against Discrete\(3\).*graft"
    ):
        settings("finetune").check_tasks({"a": PLAIN.schema, "b": CHOOSING.schema})


def test_a_known_task_cannot_change_its_spaces():
    (policy,) = learn_sequence(TASKS[:1], settings("graft", 1), [0]).policies
    with pytest.raises(DataError, match="'plain' and its new data differ in their action spaces"):
        settings("graft").check_tasks({"plain": CHOOSING.schema}, policy.spec)


def test_images_beside_other_spaces_need_layers_that_are_wholly_a_tasks_own():
    frames = np.random.default_rng(0).integers(256, size=(1100, 12, 12, 1), dtype=np.uint8)
    schema = Schema(observation_space=Box.of((12, 12, 1), "uint8"), action_space=wide().schema.action_space)
    camera = replace(wide(), schema=schema, observations={"": frames}, name="camera")
    with pytest.raises(DataError, match="oer cannot mix the images of 'camera'"):
        settings("oer").check_tasks({"plain": PLAIN.schema, "camera": schema})
    with pytest.raises(ConfigError, match="generative cannot make up images"):
        settings("generative").check_tasks({"camera": schema})
    (policy,) = learn_sequence([TASKS[0], lambda: camera], settings("graft", 2), [0]).policies
    policy.reset("camera")
    assert policy.act(frames[0]).shape == (2,)
