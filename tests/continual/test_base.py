"""Pre-training a base, and continual runs that start from it."""

from functools import partial

import numpy as np
import pytest
import torch

import replaylake
from replaylake.continual.base import check_base, defaults_from, starting_transformer
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError, DataError
from replaylake.learners.config import TrainConfig
from replaylake.learners.pretraining.actor import TASK_CODE
from replaylake.learners.pretraining.training import pretrain_pack
from replaylake.policy import Policy
from tests.learners.support import small
from tests.stages.support import cli, project
from tests.toys import Slider

__all__ = ["cli", "project"]

OLD, NEW = (-0.8, 0.0, 0.8), (0.7, -0.7)
SIZES = {"hidden": [32, 32], "batch_size": 64}
AT = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]


def data(goal, skill=1.0):
    return Slider(goal).data(skill, episodes=40, name=f"goal {goal}")


def actions(policy, task):
    return policy.step({"": AT}, np.zeros(len(AT)), policy.initial_state(len(AT), task))[0]


@pytest.fixture(scope="module")
def base():
    config = TrainConfig(learner="bc", steps=1000, settings=SIZES | {"learning_rate": 3e-3})
    return pretrain_pack(list(map(data, OLD)), config, [0]).policies[0]


def learn(base, goals=NEW, strategy="graft", steps=10, start=None, seeds=(0,), **settings):
    config = ContinualConfig(learner="bc", strategy=strategy, steps=steps, settings=SIZES | settings)
    tasks = [lambda goal=goal: data(goal) for goal in goals]
    return learn_sequence(tasks, config, seeds, base=base, start=start).policies[-1]


def test_one_network_does_each_task_that_it_is_told_also_once_saved(base, tmp_path):
    base.save(tmp_path / "base")
    loaded = Policy.load(tmp_path / "base")
    assert min(Slider(goal).score(loaded, f"goal {goal}") for goal in OLD) > 0.9
    assert Slider(0.8).score(loaded, "goal -0.8") < 0


def test_value_learners_and_transformers_make_a_base(transformer_base):
    config = small("iql", 1000, learning_rate=3e-3)
    (policy,) = pretrain_pack([data(goal, 0.5) for goal in NEW], config, [0]).policies
    assert min(Slider(goal).score(policy, task) for task, goal in enumerate(NEW)) > 0.8
    assert min(Slider(goal).score(transformer_base, task) for task, goal in enumerate(OLD)) > 0.8


def test_from_a_base_a_few_updates_do_what_they_cannot_do_from_scratch(base):
    def score(policy):
        return min(Slider(goal).score(policy, task) for task, goal in enumerate(NEW))

    assert score(learn(base, seeds=(0, 1), keeper_learning_rate=1e-4)) > 0.85
    assert score(learn(None, strategy="separate")) < 0.5


def test_grafts_leave_the_base_and_each_other_untouched_and_can_be_added_later(base):
    first = learn(base, NEW[:1])
    both = learn(base, NEW[1:], start=first)
    assert np.array_equal(actions(first, 0), actions(both, 0))
    assert torch.equal(both.actor.network.backbone.matrices[0], base.actor.network.mlp.weights[1].half())
    assert both.spec.trained_on == (*base.spec.trained_on, "goal 0.7@0", "goal -0.7@0")


def test_a_graft_of_full_rank_starts_as_its_learner(base):
    copy = learn(base, strategy="separate", steps=50)
    graft = learn(base, steps=50, rank=32, keeper_steps=1, keeper_learning_rate=1e-9)
    assert np.abs(actions(graft, 1) - actions(copy, 1)).max() < 0.05


@pytest.mark.parametrize(
    "strategy", ["finetune", "ewc", "replay", "packnet", "separate", "oer", "joint", "generative"]
)
def test_other_strategies_start_from_the_base(base, strategy):
    selector = {"selector": "random"} if strategy in ("replay", "oer") else {}
    settings = SIZES | ({"generated_rows": 50, "generator_hidden": [8]} if strategy == "generative" else {})
    config = ContinualConfig(learner="bc", strategy=strategy, steps=2, settings=settings, **selector)
    (policy,) = learn_sequence([lambda: data(0.7)], config, [0], base=base).policies
    assert Slider(0.7).score(policy, 0) > (0.3 if strategy == "packnet" else 0.85)


def test_a_base_that_does_not_fit_is_refused_before_training(base):
    def check(base, start=None, schema=Slider().schema, **fields):  # noqa: B008
        config = ContinualConfig.parse({"learner": "bc", "steps": 1, "settings": SIZES} | fields, "test")
        check_base(base, config, {"new": schema}, start and start.spec)

    based, plain = learn(base, NEW[:1], steps=1), learn(None, NEW[:1], steps=1)
    check(base, based)
    for arguments, fields, cause in [
        ((plain,), {}, "that `pretrain` made"),
        ((None, based), {}, "Give that one again"),
        ((base, plain), {}, "started without a base"),
        ((base,), {"settings": {"hidden": [8]}}, "The base has hidden"),
        ((base,), {"strategy": "loradt", "learner": "dt", "settings": {}}, "plain MLP actor"),
        ((base, None, Slider(discrete=True).schema), {}, "differ in their action spaces"),
    ]:
        with pytest.raises((ConfigError, DataError), match=cause):
            check(*arguments, **fields)


def test_the_commands_register_a_base_and_a_policy_that_names_its_data(project, cli):
    for name, gravity in {"a": 2, "b": 6, "c": 9}.items():
        flags = ["--episodes", 2, "--time-limit", 5, "--env-arg", f"g={gravity}", "--workers", 1]
        cli("collect", "Pendulum-v1", "--into", name, *flags)
    flags = ["--steps", 2, "--workers", 1]
    made = cli("pretrain", "a", "b", "--learner", "iql", "--set", "hidden=[8,8]", "--register", "b", *flags)
    learned = cli("continual", "c", "--base", made["model"], "--score-episodes", 1, *flags)
    spec = replaylake.load_policy(learned["policies"][0]).spec
    assert (spec.strategy, spec.learner, spec.settings["hidden"]) == ("graft", "iql", [8, 8])
    assert [ref.partition("@")[0] for ref in spec.trained_on] == ["a", "b", "c"]
    assert "cannot make a base" in cli("pretrain", "a", "--learner", "gcbc", *flags, fails=True)


def test_a_base_carries_on_from_an_earlier_one_with_other_tasks(base):
    config = TrainConfig(learner="bc", steps=1, settings=SIZES | {"learning_rate": 1e-9})
    (later,) = pretrain_pack([data(0.7), data(-0.8)], config, [0], start=base).policies
    np.testing.assert_allclose(actions(later, "goal -0.8"), actions(base, "goal -0.8"), atol=1e-4)
    assert later.spec.trained_on == (*base.spec.trained_on, "goal 0.7@0")
    with pytest.raises(ConfigError, match="--from takes a policy that `pretrain` made"):
        pretrain_pack([data(0.7)], config, [0], start=learn(None, NEW[:1], steps=1))


@pytest.fixture(scope="module")
def transformer_base():
    return pretrain_pack(list(map(data, OLD)), small("dt", 300, learning_rate=3e-3), [0]).policies[0]


def test_adapters_teach_a_transformer_base_new_tasks_and_leave_it_untouched(transformer_base):
    base = transformer_base
    given = {"steps": 1, "settings": {"adapter_steps": 60, "batch_size": 32}}
    config = ContinualConfig.parse(defaults_from(base.spec.learner, base.spec.settings, given), "test")
    check_base(base, config, {"new": Slider().schema}, None)
    (policy,) = learn_sequence([partial(data, goal) for goal in NEW], config, [0], base=base).policies

    assert policy.spec.strategy == "loradt"
    assert min(Slider(goal).score(policy, task) for task, goal in enumerate(NEW)) > 0.8
    shared, frozen = policy.actor.network.shared.state_dict(), starting_transformer(base).state_dict()
    assert all(torch.equal(shared[name], frozen[name]) for name in frozen)


def test_a_transformer_base_without_its_code_acts_as_the_base_does(transformer_base):
    actor, inputs = transformer_base.actor, torch.randn(1, 2, 1, generator=torch.Generator().manual_seed(0))
    coded = torch.cat([inputs, torch.tensor([0, 0, TASK_CODE]).expand(1, 2, 3)], -1)
    to_go, steps = inputs[..., 0], torch.arange(2)[None]
    plain = actor.transformer_for(torch.eye(3)[2])(to_go, inputs, inputs, steps)
    torch.testing.assert_close(plain, actor.network(to_go, coded, inputs, steps))
