"""The strategies' forms for the learner flow."""

import numpy as np
import pytest

from replaylake.catalogue import FLOW_STRATEGIES
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import stored_rows
from replaylake.core.errors import ConfigError
from replaylake.policy import Policy
from tests.learners.cases import CASES
from tests.toys import Slider, transitions

TASKS = {"left": 0, "right": 1}  # the sensor that decides the action, so that each needs features of its own
POSITIONS = np.random.default_rng(0).uniform(-1, 1, (600, 2))
SETTINGS = CASES["flow"].sizes | {"chunk": 2, "learning_rate": 1e-2, "batch_size": 32, "relative_to": None}


def best(positions, name):
    return 0.8 * np.tanh(4 * positions[:, [TASKS[name]]])


def demonstrations(name):
    seen = np.vstack([np.repeat(POSITIONS[:200], 2, axis=0), POSITIONS[:200]])
    return transitions([2] * 200, seen, best(seen[:400], name), np.zeros(400), name=name)


def learned(strategy, steps, seeds=(0,), tasks=TASKS, start=None, selector="random", score=None, **settings):
    config = ContinualConfig(
        learner="flow",
        strategy=strategy,
        selector=selector,
        steps=steps,
        replay_rows=200,
        settings=SETTINGS | settings,
    )
    loaders = [lambda name=name: demonstrations(name) for name in tasks]
    return learn_sequence(loaders, config, seeds, start=start, score=score)


def error(policy, name):
    return np.abs(policy.act_batch(POSITIONS, name) - best(POSITIONS, name)).mean()


@pytest.fixture(scope="module")
def forgotten():
    (policy,) = learned("finetune", 100).policies
    return error(policy, "left")


@pytest.mark.parametrize("strategy", sorted(FLOW_STRATEGIES.keys() - {"finetune"}))
def test_it_learns_the_second_task_and_forgets_less_than_fine_tuning(strategy, forgotten):
    (policy,) = learned(strategy, 100, **{"fisher_samples": 32} if strategy == "ewc" else {}).policies
    assert error(policy, "left") < 0.6 * forgotten
    assert error(policy, "right") < 0.6 * forgotten


def test_a_stored_policy_takes_another_task_as_in_one_run_and_in_a_pack(tmp_path):
    whole = learned(
        "replay",
        3,
        seeds=(1, 0),
        score=lambda policy, task: float(policy.act_batch([[0.0, 0.0]], task)[0, 0]),
    )
    first = Policy.load(learned("replay", 3, tasks=["left"]).policies[0].save(tmp_path / "first"))
    (policy,) = learned("replay", 3, tasks=["right"], start=first).policies
    for name in TASKS:
        np.testing.assert_allclose(
            policy.act_batch([[0.0, 0.0]], name), whole.policies[1].act_batch([[0.0, 0.0]], name), atol=1e-4
        )
    assert whole.learner_scores[1][1] == pytest.approx(whole.scores[1][1][1])
    assert stored_rows(policy, "left").actions.shape == (200, 1)


def test_by_default_it_replays_what_mbes_selects():
    settings = SETTINGS | {"dynamics_steps": 2, "dynamics_hidden": [8], "chains": 4}
    config = ContinualConfig(learner="flow", steps=2, replay_rows=8, settings=settings)
    (policy,) = learn_sequence([lambda: Slider().data(episodes=10)], config, [0]).policies
    assert (policy.spec.strategy, policy.spec.selector) == ("replay", "mbes")
    assert policy.carried["memory.actions"].shape == (8, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"learner": "flow", "strategy": "graft"}, "flow with agem, ewc"),
        ({"learner": "flow", "selector": "online"}, "needs an MLP actor"),
        ({"learner": "flow", "settings": {"infer_task": True}}, "reads no history"),
        ({"learner": "bc", "settings": {"chunk": 2}}, "use the learner flow"),
    ],
)
def test_what_cannot_work_is_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        ContinualConfig(steps=1, **fields).check_tasks({"a": Slider().schema})
