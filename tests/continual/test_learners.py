"""Each learner either works under a strategy or is refused before training."""

from dataclasses import replace

import numpy as np
import pytest

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.strategies.mhdt.strategy import MHDT
from replaylake.core.errors import ConfigError
from replaylake.learners.config import LEARNERS
from tests.learners.cases import CASES
from tests.toys import Slider

OF_MLPS = {"awac", "bc", "cfpi", "cql", "fdvl", "iql", "rebrac", "recoil", "td3bc"}
TAKEN = {"graft": OF_MLPS, "agem": {*OF_MLPS, "flow"}, "loradt": {"dt", "mamba", "modt"}}


def config(strategy, learner, selector="random"):
    settings = CASES[learner].sizes if learner in CASES else {}
    return ContinualConfig(strategy=strategy, learner=learner, selector=selector, steps=2, settings=settings)


@pytest.mark.parametrize("strategy", TAKEN)
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner_works_or_is_refused(strategy, learner):
    if learner not in TAKEN[strategy]:
        with pytest.raises(ConfigError, match=rf"{strategy} needs .* not {learner}\."):
            config(strategy, learner).check_tasks({"a": Slider().schema})
        return
    tasks = [lambda name=name: Slider().data(episodes=10, name=name) for name in "ab"]
    (policy,) = learn_sequence(tasks, config(strategy, learner), [0]).policies
    policy.reset("a")
    assert 0 <= policy.act([0.0])[0] <= 10


def test_surprise_needs_a_critic_of_rewards():
    with pytest.raises(ConfigError, match="critic of rewards, unlike recoil's"):
        config("oer", "recoil", "surprise").check_tasks({"a": Slider().schema})


class OwnTransformers(MHDT):
    pass


def test_a_plug_in_inherits_what_its_base_declares():
    own = ContinualConfig(strategy=f"{__name__}:OwnTransformers", steps=1, settings={"infer_task": True})
    assert own.learner == "dt"
    with pytest.raises(ConfigError, match="reads no history"):
        own.check_tasks({"a": Slider().schema})


def test_a_selector_skips_isolated_steps():
    data = replace(Slider().data(episodes=10), isolated=np.arange(10) < 4)
    with pytest.warns(UserWarning, match="selector random needs whole episodes"):
        (policy,) = learn_sequence([lambda: data], config("oer", "td3bc"), [0]).policies
    assert len(policy.carried["memory.tasks"]) == 60
