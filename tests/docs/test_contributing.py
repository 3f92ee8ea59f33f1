"""The examples of CONTRIBUTING.md, added as it says: one file or folder, and one line each."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from replaylake.catalogue import SELECTORS
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.formats.readers import READERS
from replaylake.lake import Lake
from replaylake.learners.config import LEARNERS, TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from replaylake.policy.onnx import onnx_bytes
from replaylake.stages.import_ import ImportConfig, import_files
from tests.stages.support import REPOSITORY
from tests.toys import Slider

GUIDE = (REPOSITORY / "CONTRIBUTING.md").read_text("utf-8")
SMALL = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01}


@pytest.fixture
def follow(monkeypatch, tmp_path):
    def section(title, table):
        text = GUIDE.split(f"### {title}\n")[1].split("\n### ")[0]
        for path, code in re.findall(r"`pipeline/([\w/]+\.py)`:\n\n```python\n(.+?)```", text, re.DOTALL):
            file = tmp_path / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(code)
            # The nearest package that exists also looks in the scratch folder.
            folder = next(each for each in Path(path).parents if (REPOSITORY / "pipeline" / each).is_dir())
            package = import_module(".".join(["replaylake", *folder.parts]))
            monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / folder)])
        monkeypatch.setitem(table, *re.search(r'`"(.+?)": "(.+?)",`', text).groups())

    return section


def test_the_learner_learns(follow):
    follow("A learner", LEARNERS)
    config = TrainConfig(learner="median", steps=150, settings=SMALL)
    assert Slider().score(train_pack(Slider().data(skill=0.7), config, [0]).policies[0]) > 0.85


@pytest.mark.slow
def test_the_learner_with_its_own_network_is_saved_loaded_and_exported(follow, tmp_path):
    follow("A learner with its own network", LEARNERS)
    config = TrainConfig(learner="residual", steps=150, settings={"width": 16, "learning_rate": 0.01})
    (trained,) = train_pack(Slider().data(skill=0.95), config, [0]).policies
    loaded = Policy.load(trained.save(tmp_path / "policy"))
    assert type(loaded.actor.network).__name__ == "ResidualNetwork"
    assert Slider().score(loaded) == Slider().score(trained) > 0.85
    row = np.full(loaded.observation_space.shape, 0.3, loaded.observation_space.dtype)
    (exported,) = onnxruntime.InferenceSession(onnx_bytes(loaded, 0)).run(None, {"observation": row[None]})
    np.testing.assert_allclose(exported[0], loaded.act(row), atol=1e-5)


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
