"""Old spellings keep working: plug-ins written for release 1, and each kind of alias on a sample module."""

import subprocess
import sys
from importlib import import_module

import pytest
import torch

import replaylake
from replaylake import aliases
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from tests.toys import Slider

SMALL = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01}
TASKS = [lambda: Slider().data(episodes=5, name="first"), lambda: Slider().data(episodes=5, name="second")]

# Text, so that no tool that follows renames can bring it up to date.
RELEASE_1_PLUG_INS = """
import torch

from replaylake.continual.guards import Guard
from replaylake.continual.lesson import Lesson
from replaylake.continual.selectors.base import Seed, Selector
from replaylake.continual.state import State
from replaylake.continual.strategies.base import Strategy
from replaylake.engine.objective import Noise, Phase
from replaylake.engine.transition_sampler import Batch
from replaylake.learners.base import Learner, MLPConfig, Needs, Problem


class Median(Learner):
    needs = Needs(isolated_steps_allowed=True)

    def __init__(self, config: MLPConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Batch, noise: Noise):
        assert isinstance(batch, Batch)
        return (self.actor(batch.observations).tanh() - batch.actions).abs().mean((1, 2))


class Early(Selector):
    def __init__(self, config, lesson):
        super().__init__(config, lesson=lesson)

    def merit(self, seed: Seed, budget: int):
        assert isinstance(seed, Seed) and seed.lesson is self.lesson
        return -self.lesson.data.transitions.step_of_row()


class Late(Early):
    def merit(self, seed, budget):
        return -super().merit(seed, budget)


class HoldTrunk(Guard):
    def edit_gradient(self, noise):
        for gradient in self.of_trunk(self.actor.gradient).values():
            gradient.zero_()


class HeadsOnly(Strategy):
    def learn_task(self, state: State, lesson: Lesson) -> State:
        assert isinstance(state, State) and isinstance(lesson, Lesson)
        learner = lesson.continuing_learner(state.network)
        lesson.train(learner, guard=HoldTrunk(learner) if lesson.index else None)
        return State(lesson.network((), lesson.task_count, learner.mlp_actor))
"""

RENAMED = """
from abc import ABC, abstractmethod

class Base(ABC):
    def __init__(self, size=0):
        self.size = size

    @abstractmethod
    def score(self): ...

    def run(self):
        return self.score()

class BuiltIn(Base):
    def score(self):
        return 1
"""


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "release_1.py").write_text(RELEASE_1_PLUG_INS)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("release_1", None)


def test_a_release_1_learner_learns(plug_ins):
    config = TrainConfig(learner="release_1:Median", steps=150, settings=SMALL)
    assert Slider().score(train_pack(Slider().data(skill=0.7), config, [0]).policies[0]) > 0.85


@pytest.mark.parametrize("name", ["Early", "Late"])
def test_a_release_1_selector_decides_the_memory(plug_ins, name):
    config = ContinualConfig(
        learner="bc", selector=f"release_1:{name}", replay_rows=5, steps=2, settings=SMALL
    )
    (policy,) = learn_sequence(TASKS[:1], config, [0]).policies
    step = 0 if name == "Early" else TASKS[0]().lengths.max() - 1
    assert policy.carried["memory.steps"].tolist() == [step] * 5


def test_a_release_1_strategy_and_its_guard_hold_the_trunk(plug_ins):
    config = ContinualConfig(learner="bc", strategy="release_1:HeadsOnly", steps=5, settings=SMALL)
    one, two = (learn_sequence(TASKS[:count], config, [0]).policies[0].actor.network for count in (1, 2))
    assert (one.outputs, two.outputs) == (1, 2)
    for name, weights in one.trunk().items():
        assert torch.equal(weights, two.get_parameter(name))


def test_every_alias_leads_to_what_it_names():
    def module(name):
        return import_module(f"replaylake.{name}")

    for old, new in aliases.MODULES.items():
        assert module(old) is module(new)
    for key, new in aliases.NAMES.items():
        (home, old), (moved_to, _, name) = key.split(":"), new.rpartition(":")
        assert getattr(module(home), old) is getattr(module(moved_to or home), name)
    for key in aliases.MEMBERS:
        home, owner, old = key.replace(":", ".").rsplit(".", 2)
        assert hasattr(getattr(module(home), owner), old)


def test_the_aliases_import_nothing_by_themselves():
    script = "import sys, replaylake; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    ours = {name for name in loaded.stdout.split() if name.startswith("replaylake.")}
    assert {name for name in ours if not name.startswith("replaylake.core")} == {"replaylake.aliases"}
    assert "torch" not in loaded.stdout.split()


@pytest.fixture
def renamed(tmp_path, monkeypatch):
    """A module of the package whose path, class, method, attribute and keyword have all been renamed."""
    (tmp_path / "today.py").write_text(RENAMED)
    monkeypatch.setattr(replaylake, "__path__", [*replaylake.__path__, str(tmp_path)])
    monkeypatch.setitem(aliases.MODULES, "before", "today")
    monkeypatch.setitem(aliases.NAMES, "today:OldBase", "Base")
    monkeypatch.setitem(aliases.NAMES, "today:Fault", "core.errors:DataError")
    monkeypatch.setitem(aliases.MEMBERS, "today:Base.mark", "score")
    monkeypatch.setitem(aliases.MEMBERS, "today:Base.bulk", "size")
    monkeypatch.setitem(aliases.KEYWORDS, "today:Base.__init__(bulk)", "size")
    yield import_module("replaylake.before")
    for name in ("before", "today"):
        del sys.modules[f"replaylake.{name}"], vars(replaylake)[name]


def test_an_old_path_gives_the_same_module_with_its_old_names(renamed):
    assert renamed is sys.modules["replaylake.today"]
    assert renamed.OldBase is renamed.Base
    assert renamed.Fault is import_module("replaylake.core.errors").DataError
    with pytest.raises(AttributeError, match="no attribute 'Other'"):
        _ = renamed.Other


def test_a_method_is_overridden_and_called_by_either_name(renamed):
    class Old(renamed.BuiltIn):
        def mark(self):
            return super().mark() + 10

    class New(Old):
        def score(self):
            return super().score() + 100

    class Mixin:
        def mark(self):
            return 7

    class Mixed(Mixin, renamed.Base):
        pass

    assert [(kind().run(), kind().mark()) for kind in (Old, New, Mixed)] == [(11, 11), (111, 111), (7, 7)]
    with pytest.raises(TypeError, match="score"):
        type("Neither", (renamed.Base,), {})()


def test_an_attribute_and_a_keyword_keep_their_old_names(renamed):
    thing = renamed.BuiltIn(bulk=3)
    assert (thing.size, thing.bulk) == (3, 3)
    thing.bulk = 4
    assert thing.size == 4
