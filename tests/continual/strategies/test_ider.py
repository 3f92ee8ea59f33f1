import numpy as np
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.engine.losses import soft_actions
from tests.continual.strategies.test_strategies import actions
from tests.continual.test_sequence import config, run
from tests.learners.support import Interrupted, stop_at
from tests.toys import Slider


def ider(steps=150, **settings):
    settings = {"keeper_steps": steps, "keeper_learning_rate": 0.01} | settings
    return config("ider", steps, learner="bc", selector="random", **settings)


def idempotence_gap(policy, task):
    network, space = policy.actor.network, policy.scalers[task].actions
    features, tasks = (
        network.features(torch.linspace(-1.5, 1.5, 50).view(1, -1, 1)),
        torch.full((1, 50), task),
    )
    first = soft_actions(space, network.first_answer(features, tasks, space.continuous))
    return (soft_actions(space, network.answer(features, first, tasks)) - first).abs().mean()


@pytest.mark.parametrize("discrete", [False, True])
def test_the_policy_keeps_its_tasks_and_gives_its_own_answer_back(discrete):
    learned = run(ider(), (-0.8, 0.8), discrete=discrete, skill=0.9)
    assert min(learned.scores[0][-1]) > 0.85
    assert max(idempotence_gap(learned.policies[0], task) for task in (0, 1)) < 0.02


def test_a_policy_that_its_own_answer_misleads_becomes_idempotent():
    (misled,) = run(ider(60), (0.0,), skill=0.9).policies
    misled.actor.network.back.weights[0][:, -1] *= 50  # the weights that read the guess
    (trained,) = run(ider(), (0.0,), skill=0.9, start=misled).policies
    assert idempotence_gap(trained, 0) < idempotence_gap(misled, 0) / 8


def test_distillation_alone_holds_an_earlier_task():
    (first,) = run(ider(), (0.0,), skill=0.9).policies

    def drift(weight):
        settings = ider(replay_weight=0, memory_distillation=weight, new_distillation=weight)
        (later,) = run(settings, (0.8,), skill=0.9, start=first).policies
        return np.abs(actions(later, 0) - actions(first, 0)).mean()

    assert drift(1) < drift(0) / 3


def test_a_killed_sequence_resumes_to_the_same_policies(tmp_path):
    settings, goals = ider(2, keeper_steps=62, checkpoint_seconds=0), (0.0, 0.8)
    with pytest.raises(Interrupted):
        run(settings, goals, (0, 1), checkpoints=tmp_path, on_log=stop_at(62, "keeper", "goal 0.8"))
    resumed, unbroken = (run(settings, goals, (0, 1), checkpoints=folder) for folder in (tmp_path, None))
    assert [each.fingerprint for each in resumed.policies] == [each.fingerprint for each in unbroken.policies]


def test_other_spaces_are_refused():
    with pytest.raises(DataError, match="differ in their action spaces"):
        ider().check_tasks({"a": Slider().schema, "b": Slider(discrete=True).schema})
