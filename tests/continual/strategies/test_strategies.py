import numpy as np
import pytest
import torch

from replaylake.continual.config import STRATEGIES, ContinualConfig
from replaylake.continual.strategies.gem import project
from replaylake.core.errors import ConfigError
from replaylake.policy import Policy
from tests.continual.test_sequence import config, run

GOALS = (0.0, 0.8, -0.8)
OF_MLPS = {
    name for name in STRATEGIES if not ContinualConfig(strategy=name, steps=1).strategy_class.reads_history
}
ISOLATING = {"graft", "separate", "packnet"}
QUICK = {"selector": "random", "learner": "bc"}
OWN = {"generative": {"generated_rows": 300, "generator_hidden": [32, 32]}, "ewc": {"fisher_samples": 20}}


def taught(strategy, steps=200, goals=GOALS, start=None, seeds=(0,), **settings):
    return run(
        config(strategy, steps, **QUICK | OWN.get(strategy, {}) | settings),
        goals,
        seeds,
        skill=0.8,
        start=start,
    )


def actions(policy, task):
    return policy.step({"": np.linspace(-1, 1, 9)[:, None]}, np.zeros(9), policy.initial_state(9, task))[0]


def drift(strategy, **settings):
    """How far the first task's actions move while the others are learned."""
    if "keeper_steps" in ContinualConfig(strategy=strategy, steps=1).strategy_class.Config.model_fields:
        settings |= {"keeper_steps": 300, "keeper_learning_rate": 0.01}
    (first,) = taught(strategy, goals=GOALS[:1], **settings).policies
    last = taught(strategy, goals=GOALS[1:], start=first, **settings)
    assert last.scores[0][-1][-1] > 0.8, "it must still learn the newest task"
    return np.abs(actions(first, 0) - actions(last.policies[0], 0)).mean()


@pytest.fixture(scope="module")
def unguarded():
    return drift("finetune")


@pytest.mark.parametrize("strategy", sorted(OF_MLPS - ISOLATING - {"finetune"}))
def test_an_earlier_task_moves_less_than_under_finetuning(strategy, unguarded):
    assert drift(strategy) < unguarded / 3


@pytest.mark.parametrize("retrieval", ["interfered", "forgotten"])
def test_each_retrieval_keeps_an_earlier_task(retrieval, unguarded):
    assert drift("oer", retrieval=retrieval) < unguarded / 3


@pytest.mark.parametrize("strategy", sorted(ISOLATING))
def test_old_outputs_do_not_move_at_all(strategy):
    assert drift(strategy) == 0


@pytest.mark.parametrize("strategy", ["ewc", "si"])
def test_without_its_penalty_a_regulariser_is_finetuning(strategy):
    plain, slack = taught("finetune", 20), taught(strategy, 20, penalty=0)
    np.testing.assert_array_equal(actions(plain.policies[0], 0), actions(slack.policies[0], 0))


def test_generative_replay_stores_no_rows():
    assert not any(name.startswith("memory.") for name in taught("generative", 4).policies[0].carried)


@pytest.mark.parametrize("strategy", sorted(OF_MLPS))
def test_a_task_added_later_from_the_saved_policy_equals_one_run(strategy, tmp_path):
    learner = {"learner": "cql", "action_samples": 1}  # its actor has outputs that are not actions
    (whole,) = taught(strategy, 4, GOALS[:2], seeds=(1,), **learner).policies
    first = taught(strategy, 4, GOALS[:1], seeds=(1,), **learner).policies[0].save(tmp_path / "first")
    in_a_pack, alone = (
        taught(strategy, 4, GOALS[1:2], Policy.load(first), seeds, **learner).policies[-1]
        for seeds in ((0, 1), (1,))
    )
    assert alone.fingerprint == whole.fingerprint
    np.testing.assert_allclose(actions(in_a_pack, 1), actions(alone, 1), atol=0.01)


def test_new_data_for_a_known_task_updates_that_task():
    settings = config(steps=120, keeper_steps=120, keeper_learning_rate=0.01, **QUICK)
    before = run(settings, GOALS[:2], skill=0.0)
    after = run(settings, GOALS[:1], skill=1.0, start=before.policies[0])
    (policy,) = after.policies
    assert [task.name for task in policy.spec.tasks] == ["goal 0.0", "goal 0.8"]
    assert policy.carried["memory.tasks"].bincount().tolist() == [100, 100]
    other, updated = after.scores[0][-1]
    assert updated > 0.85 > 0.4 > before.scores[0][-1][0]
    assert other == pytest.approx(before.scores[0][-1][1], abs=0.25)


def test_a_later_run_inherits_settings_but_never_a_plug_in():
    spec = taught("replay", 2, GOALS[:1], replay_weight=3.0).policies[0].spec
    later = ContinualConfig.following(spec, {"steps": 9, "settings": {"batch_size": 8}})
    assert (later.strategy, later.selector, later.replay_rows) == ("replay", "random", 100)
    assert (later.settings["replay_weight"], later.settings["batch_size"]) == (3, 8)
    with pytest.raises(ConfigError, match="Name it again"):
        ContinualConfig.following(spec.model_copy(update={"learner": "some:Class"}), {"steps": 9})
    with pytest.raises(ConfigError, match="made by the strategy replay"):
        config("oer").check_tasks({"new": spec.tasks[0].dataset}, spec)


def test_a_gradient_is_turned_only_as_far_as_needed():
    gradient = torch.tensor([[1.0, -2.0]])
    assert project(gradient, torch.tensor([[[1.0, 1.0]]])).tolist() == [[1.5, -1.5]]
    assert project(gradient, torch.tensor([[[1.0, 0.0]]])).tolist() == [[1, -2]]
    torch.testing.assert_close(
        project(gradient, torch.tensor([[[1.0, 1.0], [0.0, 1.0]]])),
        torch.tensor([[1.0, 0]]),
        atol=0.01,
        rtol=0,
    )


def test_the_default_is_graft_unless_a_memory_is_spoken_of():
    plain, with_memory = ContinualConfig(steps=1), ContinualConfig(steps=1, strategy="oer")
    assert plain.strategy == "graft"
    assert {
        ContinualConfig(steps=1, **given).strategy for given in ({"selector": "mbes"}, {"replay_rows": 5})
    } == {"oer"}
    for key, value in with_memory.recorded_settings().items():
        expected = "graft" if key in plain.recorded_settings() else "oer"
        assert ContinualConfig(steps=1, settings={key: value}).strategy == expected
