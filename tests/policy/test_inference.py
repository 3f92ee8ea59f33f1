import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.policy import Policy
from tests.continual.test_sequence import GOALS, config, run
from tests.toys import Slider

INFERRING = {"learner": "bc", "infer_task": True, "inference_steps": 300, "inference_hidden": [32]}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("policy"), config("graft", 200, **INFERRING)
    first = run(settings, GOALS[:2], skill=0.7).policies[0].save(folder / "first")
    return Policy.load(
        run(settings, GOALS[2:], skill=0.7, start=Policy.load(first)).policies[0].save(folder / "p")
    )


@pytest.mark.parametrize("goal", GOALS)
def test_told_nothing_it_finds_its_task_from_the_rewards(policy, goal):
    wrong = next(f"goal {other}" for other in GOALS if other != goal)
    told, untold, misled = (Slider(goal).score(policy, task) for task in (f"goal {goal}", None, wrong))
    assert untold > told - 0.3 > misled


def test_it_notices_a_change_of_task_within_an_episode(policy):
    policy.reset("auto")
    position, reward, beliefs = 0.0, 0.0, []
    for goal in [0.8] * 15 + [-0.8] * 40:
        position = np.clip(position + 0.3 * (policy.act([position], reward)[0] / 5 - 1), -1.5, 1.5)
        reward = -abs(position - goal)
        beliefs.append(policy.inferred_task)
    assert (beliefs[14], beliefs[-1]) == ("goal 0.8", "goal -0.8")
    with pytest.raises(DataError, match="reward is NaN"):
        policy.act([0.0], float("nan"))
    policy.reset(0)
    assert policy.inferred_task is None


def test_the_models_count_as_kept_bytes():
    plain, inferring = (run(config("graft", 1, **more), GOALS[:1]) for more in ({}, INFERRING))
    assert inferring.kept_bytes - plain.kept_bytes == 2 * (3 * 32 + 33 * 4) + 4


def test_a_policy_without_models_says_so():
    (plain,) = run(config("graft", 1), GOALS[:2]).policies
    with pytest.raises(ConfigError, match="trained without infer_task"):
        plain.reset("auto")
    with pytest.raises(ConfigError, match="needs a model of every task"):
        config("graft", **INFERRING).check_tasks({"new": Slider().schema}, plain.spec)
