import importlib
import subprocess
import sys
import threading

import gymnasium
import pytest

from replaylake.core.code import code_digest, only_in_memory, plug_in_digest
from replaylake.envs.factory import env_code

PACKAGE = {
    "works/__init__.py": "",
    "works/plant.py": (
        "from . import gains\nimport shared_rates\n\n"
        "class Plant:\n    def step(self):\n        from .late import LAG\n"
        "        return gains.GAIN * shared_rates.RATE * LAG\n"
    ),
    "works/gains.py": "GAIN = 1\nOTHER = 'works.named:Thing'",
    "works/late.py": "LAG = 1",
    "works/named.py": "Thing = 1",
    "works/unused.py": "",
    "shared_rates.py": "RATE = 1",
}
CELL = """
import numpy as np, torch
from pydantic import PositiveInt
from replaylake.core.settings import Settings

SCALE, WEIGHTS = {scale}, torch.tensor([{weight}])

def helper(x):
    return x + {offset}

class Config(Settings):
    width: PositiveInt = {width}

class Base:
    limits = np.array([{limit}])

class Mine(Base):
    Config = Config

    def loss(self, x, power={power}):
        return [helper(x) ** power * SCALE * WEIGHTS for _ in {{"a", "b"}}]
"""
VALUES = {"scale": 1, "weight": 1.0, "offset": 1, "width": 1, "limit": 1, "power": 1}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a folder on the import path. What was imported from there is forgotten afterwards."""

    def write(files, root=tmp_path):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        monkeypatch.syspath_prepend(root)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    for name in [name for name in sys.modules if name.startswith(("works", "shared_rates"))]:
        del sys.modules[name]


def in_a_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Mine"]


@pytest.mark.parametrize("edited", PACKAGE)
def test_every_file_that_a_plug_in_imports_counts_and_no_other(write, edited):
    write(PACKAGE)
    before = code_digest({"learner": "works.plant:Plant"})
    write({edited: PACKAGE[edited] + "\nMORE = 2"})
    assert (code_digest({"learner": "works.plant:Plant"}) == before) == (edited == "works/unused.py")
    assert "works" not in sys.modules  # text that looks like a plug-in runs nothing


def test_a_computed_import_brings_in_the_whole_package(write):
    write(PACKAGE | {"works/late.py": "import importlib\nimportlib.import_module('works.' + 'unused')"})
    before = plug_in_digest("works.plant:Plant")
    write({"works/unused.py": "MORE = 2"})
    assert plug_in_digest("works.plant:Plant") != before


def test_a_plug_ins_digest_does_not_depend_on_where_it_lies(write, tmp_path):
    digests = set()
    for place in ("here", "there"):
        write(PACKAGE, tmp_path / place)
        digests.add(plug_in_digest("works.plant:Plant"))
    assert len(digests) == 1 and digests != {""}
    assert plug_in_digest("td3bc", env_code("Pendulum-v1"), env_code("CheetahVel-v0"), gymnasium.Env) == ""


@pytest.mark.parametrize(("edited", "text"), [("works/gains.py", "GAIN = 2"), ("works/late.py", "LAG = 2")])
def test_code_that_is_older_than_its_file_is_not_taken_for_the_new(write, edited, text):
    write(PACKAGE)
    plant = importlib.import_module("works.plant").Plant
    assert plant().step() == 1
    if "late" in edited:  # no object refers to it, so only an earlier look shows the edit
        code_digest(plant)
    write({edited: text})
    outdated = code_digest(plant)
    importlib.reload(sys.modules[edited.removesuffix(".py").replace("/", ".")])
    assert plant().step() == 2
    assert outdated != code_digest(plant) == code_digest(plant)


def test_an_installed_package_counts_by_its_recorded_files(write, tmp_path):
    write(PACKAGE)
    (tmp_path / "shared_rates.py").unlink()
    digests = set()
    for recorded in ("abc", "def"):
        record = {"METADATA": "Name: shared_rates\nVersion: 1", "RECORD": f"shared_rates.py,{recorded},8"}
        files = {f"shared_rates-1.dist-info/{name}": text for name, text in record.items()}
        write(files | {"shared_rates.py": "RATE = 1"}, tmp_path / "site-packages")
        digests.add(plug_in_digest("works.plant:Plant"))
    assert len(digests) == 2


def test_a_registered_env_counts_by_its_entry_point_and_arguments(write, monkeypatch):
    write(PACKAGE)

    def digest(**arguments):
        registration = gymnasium.envs.registration.EnvSpec("Works-v0", "works.plant:Plant", kwargs=arguments)
        monkeypatch.setitem(gymnasium.registry, "Works-v0", registration)
        return code_digest(env_code("Works-v0"))

    first = digest(size=1)
    assert first == digest(size=1) != digest(size=2)
    write({"shared_rates.py": "RATE = 2"})
    assert digest(size=1) != first


@pytest.mark.parametrize("changed", VALUES)
def test_a_class_with_no_file_is_hashed_from_the_object(changed):
    first, again, other = (in_a_cell(CELL.format(**v)) for v in (VALUES, VALUES, VALUES | {changed: 2}))
    assert only_in_memory(first) and not only_in_memory("tests.toys:Slider", "td3bc")
    for digest in (code_digest, plug_in_digest):
        assert digest(first) == digest(again) != digest(other)


def test_a_class_with_no_file_whose_state_cannot_be_read_never_matches():
    mine = in_a_cell("class Mine: pass")
    mine.lock = threading.Lock()
    assert code_digest(mine) != code_digest(mine)


def test_two_processes_agree_on_a_digest(write, tmp_path):
    write(PACKAGE)
    program = (
        "from replaylake.core.code import code_digest\nimport works.plant\n"
        "class Mine(works.plant.Plant):\n    names = {'a', 'b', 'c'}\nprint(code_digest('__main__:Mine'))"
    )
    printed = {subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) for _ in range(2)}
    assert len(printed) == 1
