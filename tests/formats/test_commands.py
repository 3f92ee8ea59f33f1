import json

import numpy as np
import pytest

from replaylake.cli import main
from replaylake.lake import Lake

from .helpers import d4rl_arrays, write_hdf5

LOG = "episode,obs_0,action,reward,done\n0,1.5,0.5,1,0\n0,2.5,0.25,2,1\n\n1,3.5,0.5,4,1\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REPLAYLAKE_HOME", raising=False)
    write_hdf5(tmp_path / "a.hdf5", d4rl_arrays())
    (tmp_path / "log.csv").write_text(LOG)

    def run(line, exit_code=0):
        assert main(line.split()) == exit_code
        out, err = capfd.readouterr()
        return err if exit_code else json.loads(out) if "--json" in line else out

    return run


def test_import_and_export(run):
    imported = run("import a.hdf5 --into demos --json")
    assert imported["version"] == Lake("datasets/lake").open("demos").version
    assert (imported["format"], imported["episodes_added"], imported["mean_return"]) == ("d4rl", 2, 5)
    assert "episodes already there  2" in run("import a.hdf5 --into demos")
    assert run("export demos --format parquet --out out/demos.parquet --json")["steps"] == 4
    assert run("import out --into copy --json")["version"] == imported["version"]


def test_a_suggested_spec_imports_the_log_and_a_dry_run_stores_nothing(run, tmp_path):
    (tmp_path / "spec.yaml").write_text(run("import log.csv --suggest"))
    rehearsed = run("import log.csv --spec spec.yaml --into plant --dry-run --json")
    assert (rehearsed["episodes"], rehearsed["steps"]) == (2, 3)
    assert "plant" not in Lake("datasets/lake")
    assert run("import log.csv --spec spec.yaml --into plant --json")["mean_return"] == 3.5
    run("export plant --format csv --out plant.csv")
    assert run("import plant.csv --format csv --into copy --json")["mean_return"] == 3.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import a.hdf5", "--into NAME"),
        ("import --into demos", "Name what to import"),
        ("import a.hdf5 --into demos --env Pendulm-v1", "Pendulum"),
        ("import nan.hdf5 --dry-run", "episode 1, step 1"),
        ("export demos --format d4lr --out x", "Did you mean 'd4rl'"),
    ],
)
def test_a_mistake_exits_with_2(line, message, run, tmp_path):
    write_hdf5(tmp_path / "nan.hdf5", d4rl_arrays(rewards=np.array([0, 0, 0, np.inf])))
    assert message in run(line, exit_code=2)
