"""tests/frozen holds policies in formats 1 and 2. If these tests fail, mend the code: never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pytest

import replaylake
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.policy.actors import ACTORS
from tests.toys import Slider

FROZEN = Path(__file__).parents[1] / "frozen" / "policies"
EPISODES = json.loads((FROZEN / "episodes.json").read_text())
WITH_CHAINS = FROZEN.with_name("policies-2")
OF_CHUNKS = FROZEN.with_name("chunks")
PLANNERS = FROZEN.with_name("planners")
BASES = FROZEN.with_name("bases")
CONTINUAL = [name for name in EPISODES if json.loads((FROZEN / name / "policy.json").read_text())["strategy"]]


@pytest.mark.parametrize("name", EPISODES)
def test_a_format_1_policy_acts_as_when_it_was_written(name):
    policy, episode = replaylake.load_policy(FROZEN / name), EPISODES[name]
    policy.reset(**episode["reset"])
    actions = [policy.act(observation, reward=-0.5) for observation in episode["observations"]]
    np.testing.assert_allclose(actions, episode["actions"], atol=1e-4)


def test_a_format_2_policy_acts_as_when_it_was_written():
    for name, episode in json.loads((WITH_CHAINS / "episodes.json").read_text()).items():
        policy = replaylake.load_policy(WITH_CHAINS / name)
        np.testing.assert_allclose(
            list(map(policy.act, episode["observations"])), episode["actions"], atol=1e-4
        )


def test_a_policy_of_chunks_samples_as_when_it_was_written():
    for name, episode in json.loads((OF_CHUNKS / "episodes.json").read_text()).items():
        policy = replaylake.load_policy(OF_CHUNKS / name)
        policy.reset(**episode["reset"])
        np.testing.assert_allclose(
            list(map(policy.act, episode["observations"])), episode["actions"], atol=1e-4
        )


def test_a_fowm_policy_plans_as_when_it_was_written():
    policy, episode = (
        replaylake.load_policy(PLANNERS / "fowm"),
        json.loads((PLANNERS / "episode.json").read_text()),
    )
    np.testing.assert_allclose(list(map(policy.act, episode["observations"])), episode["actions"], atol=1e-3)


def test_a_base_acts_as_when_it_was_written():
    policy = replaylake.load_policy(BASES / "base")
    for task, episode in json.loads((BASES / "episodes.json").read_text()).items():
        policy.reset(task=task)
        np.testing.assert_allclose(
            list(map(policy.act, episode["observations"])), episode["actions"], atol=1e-4
        )


def test_a_format_1_replay_memory_is_still_read():
    carried = replaylake.load_policy(FROZEN / "continual").carried
    assert carried["memory.tasks"].tolist() == [0] * 4 + [1] * 4
    assert carried["memory.observations"].shape == carried["memory.actions"].shape == (8, 1)


def test_every_kind_of_network_is_frozen():
    folders = [*(FROZEN / name for name in EPISODES), WITH_CHAINS / "pid", BASES / "base", PLANNERS / "fowm"]
    folders += [path.parent for path in OF_CHUNKS.glob("*/policy.json")]
    assert {replaylake.load_policy(folder).spec.network.kind for folder in folders} == {
        *ACTORS,
        "flow",
        "fql",
        "ldcq",
        "qc",
    }


@pytest.mark.parametrize("name", CONTINUAL)
def test_a_format_1_continual_policy_takes_another_task(name):
    start = replaylake.load_policy(FROZEN / name)
    config = ContinualConfig.following(start.spec, {"steps": 2})
    (policy,) = learn_sequence(
        [lambda: Slider().data(episodes=5, name="new")], config, [0], start=start
    ).policies
    assert [task.name for task in policy.spec.tasks][1:] == ["right", "new"]
