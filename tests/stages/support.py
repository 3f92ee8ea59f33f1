"""Tiny projects, and ways to run commands in them."""

import copy
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from ruamel.yaml import YAML

from replaylake.cli import main
from replaylake.project import Project

REPOSITORY = Path(__file__).parents[2]
SMALL = ["--set", "hidden=[8]", "--set", "batch_size=8", "--workers", "1"]
OER_SETTINGS = {"dynamics_steps": 10, "dynamics_hidden": [8], "chains": 4}

_START_PREFECT = """
from replaylake.flows.server import prefect_server
from replaylake.project import Project

with prefect_server(Project.current()) as wait_for_server:
    wait_for_server()
"""
_TINY = {
    "collect": {
        "light": {"env": "Pendulum-v1", "env_args": {"g": 2.0}, "time_limit": 20, "episodes": 4},
        "heavy": {"env": "Pendulum-v1", "env_args": {"g": 12.0}, "time_limit": 20, "episodes": 4},
    },
    "training": {
        "tasks": ["light", "heavy"],
        "seeds": [0, 1],
        "steps": 20,
        "score_episodes": 2,
        "settings": {"hidden": [8], "batch_size": 8, "log_every": 10},
    },
    "methods": {
        "finetune": {"strategy": "finetune"},
        "oer": {"strategy": "oer", "replay_rows": 16, "settings": OER_SETTINGS},
    },
    "evaluation": {"episodes": 2},
    "registry": {"model": "pendulum"},
}


def tiny_params():
    return copy.deepcopy(_TINY)


def write_params(root, params):
    YAML().dump(params, root / "params.yaml")


def write_log(path, observations=3, reward="-1.5"):
    """Two episodes of five steps, with Pendulum's spaces unless told otherwise."""
    header = ["episode", *(f"obs_{index}" for index in range(observations)), "action", "reward"]
    rows = [
        [episode, *[0.125 * step] * observations, 0.25 * step - 0.5, reward if step == 2 else -1.0]
        for episode in range(2)
        for step in range(5)
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def migrated_store(root, tmp_path_factory):
    """Creating MLflow's tables takes seconds, so tests start from a copy of an empty store."""

    def create(folder):
        from replaylake.tracking.store import MlflowClient

        MlflowClient(f"sqlite:///{folder / 'mlflow.db'}").search_registered_models()

    shutil.copytree(_made_once("mlflow", create, tmp_path_factory), root / ".replaylake", dirs_exist_ok=True)


def migrated_prefect(root, tmp_path_factory):
    """Likewise for Prefect. The original is what a project's first server leaves."""

    def create(folder):
        shell(folder, sys.executable, "-c", _START_PREFECT)

    home = _made_once("prefect", create, tmp_path_factory) / ".replaylake" / "prefect"
    shutil.copytree(home, root / ".replaylake" / "prefect")


def _made_once(name, create, tmp_path_factory):
    """A folder that all processes of this test run share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"{name}-template"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            create(draft := tmp_path_factory.mktemp(name))
            shutil.copytree(draft, folder)
    return folder


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if _names_other_state(name)]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    migrated_store(tmp_path, tmp_path_factory)
    return Project.current()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its JSON, or with `fails` its one-paragraph error."""

    def run(*arguments, fails=False, alerts=False):
        capsys.readouterr()
        code = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert code == (2 if fails else int(alerts)), err
        if not fails:
            return json.loads(out)
        assert out == "" and "Traceback" not in err
        return err[err.index("Error: ") :]

    return run


def environment(root):
    """For commands in other processes. The mark lets `processes_of` find whatever they start."""
    inherited = {name: value for name, value in os.environ.items() if not _names_other_state(name)}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DVC_SITE_CACHE_DIR": str(root.parent / "dvc-site-cache"),
        "STARTED_BY_TEST": str(root),
    }


def shell(root, *command):
    done = subprocess.run(
        command, cwd=root, env=environment(root), capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def processes_of(root):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STARTED_BY_TEST") == str(root):
                found.append(process)
    return found


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


def runs_of(project):
    """Oldest first."""
    store = project.tracking()
    return store.client.search_runs([store.experiment_id], order_by=["start_time ASC"])


def _names_other_state(name):
    return name.startswith("REPLAYLAKE_") or name in (
        "MLFLOW_EXPERIMENT_NAME",
        "MLFLOW_REGISTRY_URI",
        "MLFLOW_TRACKING_URI",
        "PREFECT_API_URL",
        "PREFECT_HOME",
    )
