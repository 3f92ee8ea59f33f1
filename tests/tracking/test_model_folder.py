"""What a registered model carries. `python -m benchmarks.serving` has MLflow build its environment."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import replaylake
from replaylake.policy import Policy
from replaylake.policy.actors import ACTORS
from replaylake.tracking import model_folder
from replaylake.tracking.model_folder import CODE_PATH, saved_model
from tests.tracking.support import fitted, plant_data

FROZEN = Path(__file__).parents[1] / "frozen" / "policies"
ROWS = [[1e6 + 0.01, -1.0], [1e6 - 0.02, 2.0]]

SERVE = """
import json, pathlib, sys
site, folder, rows, frozen = sys.argv[1:]
sys.path.append(site)
from mlflow.pyfunc import load_model, scoring_server

model = load_model(folder)
scoring_server.init(model)
answer = scoring_server.invocations(json.dumps({"inputs": json.loads(rows)}), "application/json", model, None)

from replaylake.core.resolve import resolve_built_in
from replaylake.policy import Policy, actors
kinds = [kind for kind in actors.ACTORS if resolve_built_in(kind, actors.ACTORS, "actor")]
stored = [Policy.load(path.parent) for path in pathlib.Path(frozen).rglob("policy.json")]
print(json.dumps([json.loads(answer.response)["predictions"], actors.__file__, kinds, len(stored)]))
"""


@pytest.fixture(scope="module")
def policy():
    return fitted(plant_data())


@pytest.fixture(scope="module")
def folder(policy, tmp_path_factory):
    """Saved from within a uv project, whose lock file MLflow would put into the model."""
    root = tmp_path_factory.mktemp("model")
    (root / "pyproject.toml").write_text('[project]\nname = "plant"\ndependencies = ["replaylake"]\n')
    (root / "uv.lock").write_text('[[package]]\nname = "replaylake"\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        with saved_model(policy) as saved:
            return shutil.copytree(saved, root / "model")


def requirements(folder):
    return [Requirement(line) for line in (folder / "requirements.txt").read_text().splitlines()]


def link_packages(wanted, site):
    """Fill `site` with links to the installed packages that pip would install for `wanted`."""
    done = set()
    while wanted:
        package = distribution((requirement := wanted.pop()).name)
        for extra in {"", *requirement.extras}:
            if (package.name, extra) not in done:
                done.add((package.name, extra))
                needs = map(Requirement, package.requires or ())
                wanted += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
                for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                    if not (site / top).exists():
                        (site / top).symlink_to(package.locate_file(top))
    return {name for name, _ in done}


def test_it_names_only_published_packages_at_their_releases(folder):
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "replaylake" not in (folder / name).read_text()
    assert not {"uv.lock", "pyproject.toml"} & {path.name for path in folder.iterdir()}
    for requirement in requirements(folder):
        release = Version(distribution(requirement.name).version).base_version
        assert str(requirement.specifier) == f"=={release}"
    # A virtualenv may have no pip, and MLflow warns if it is left to look for one.
    assert "- pip" in (folder / "conda.yaml").read_text().splitlines()


@pytest.mark.parametrize("build", ["2.9.0", "2.9.0+cpu", "2.9.0a0+git1234", "2.9.0.dev20250101+cu128"])
def test_a_special_build_is_required_as_its_release(monkeypatch, build):
    monkeypatch.setattr(model_folder, "version", lambda name: build)
    assert "torch==2.9.0" in model_folder._environment()["dependencies"][-1]["pip"]


@pytest.mark.slow
def test_it_answers_with_nothing_but_its_requirements(policy, folder, tmp_path):
    (site := tmp_path / "site").mkdir()
    assert not link_packages(requirements(folder), site) & {"replaylake", "prefect", "dvc", "mujoco"}

    command = [sys.executable, "-I", "-S", "-c", SERVE, site, folder, json.dumps(ROWS), FROZEN]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)

    assert done.returncode == 0, done.stderr
    actions, source, kinds, stored = json.loads(done.stdout)
    np.testing.assert_allclose(actions, [policy.act(row) for row in ROWS], atol=1e-5)
    assert Path(source).is_relative_to(folder / CODE_PATH) and kinds == list(ACTORS) and stored > 1


def test_its_code_does_not_hide_an_installed_replaylake(folder, tmp_path):
    """MLflow leaves the archive first on `sys.path`, which worker processes inherit."""
    program = "import sys; sys.path.insert(0, sys.argv[1]); import replaylake.core as c; print(c.__file__)"
    found = subprocess.check_output(
        [sys.executable, "-c", program, folder / CODE_PATH], cwd=tmp_path, text=True
    )
    assert Path(found.strip()) == Path(replaylake.core.__file__)


def test_replaylake_runs_no_code_of_a_model_that_it_loads(project, cli):
    cli("model", "register", FROZEN / "continual", "m")
    (archive,) = project.state.rglob(Path(CODE_PATH).name)
    with ZipFile(archive, "w") as zipped:
        zipped.writestr("loader.py", f"open({str(project.root / 'ran')!r}, 'w')")
    described = archive.parents[1] / "MLmodel"
    described.write_text(described.read_text().replace("replaylake.tracking.pyfunc", "loader"))
    path = list(sys.path)

    cli("model", "promote", "m")
    loaded = replaylake.load_policy("models:/m@champion")

    assert loaded.fingerprint == Policy.load(FROZEN / "continual").fingerprint
    assert sys.path == path and not (project.root / "ran").exists()
