"""The examples of CONTRIBUTING.md, added as it says: one file and one line each."""

import re
import sys
from importlib import import_module
from types import ModuleType

import numpy as np
import pytest

from replaylake.catalogue import SELECTORS
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.formats.readers import READERS
from replaylake.lake import Lake
from replaylake.learners.config import LEARNERS, TrainConfig
from replaylake.learners.training import train_pack
from replaylake.stages.import_ import ImportConfig, import_files
from tests.stages.support import REPOSITORY
from tests.toys import Slider

GUIDE = (REPOSITORY / "CONTRIBUTING.md").read_text("utf-8")
SMALL = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01}


@pytest.fixture
def follow(monkeypatch):
    def section(title, table):
        text = GUIDE.split(f"### {title}\n")[1]
        package, _, name = re.search(r"`pipeline/(.+?)\.py`", text)[1].replace("/", ".").rpartition(".")
        module = ModuleType(f"replaylake.{package}.{name}")
        module.__package__ = import_module(f"replaylake.{package}").__name__
        exec(re.search(r"```python\n(.+?)```", text, re.DOTALL)[1], vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.setitem(table, *re.search(r'`"(.+?)": "(.+?)",`', text).groups())

    return section


def test_the_learner_learns(follow):
    follow("A learner", LEARNERS)
    config = TrainConfig(learner="median", steps=150, settings=SMALL)
    assert Slider().score(train_pack(Slider().data(skill=0.7), config, [0]).policies[0]) > 0.85


def test_the_selector_keeps_the_first_steps(follow):
    follow("A selector", SELECTORS)
    config = ContinualConfig(learner="bc", selector="early", replay_rows=10, steps=2, settings=SMALL)
    (policy,) = learn_sequence([lambda: Slider().data(episodes=5)], config, [0]).policies
    assert sorted(policy.carried["memory.steps"].tolist()) == [0] * 5 + [1] * 5


def test_the_format_is_detected_and_read(follow, tmp_path):
    follow("A format", READERS)
    steps = np.arange(5.0)[:, None]
    np.savez(tmp_path / "rig.npz", sensors=steps, commands=-steps, failed=[0, 1, 0, 0, 1])
    lake = Lake(tmp_path / "lake")
    import_files(lake, ImportConfig(paths=(str(tmp_path / "rig.npz"),), into="rig"), cache_dir=tmp_path)
    episodes = sorted(episode.actions.ravel().tolist() for episode in lake.open("rig").episodes())
    assert episodes == [[-2, -3, -4], [0, -1]]
