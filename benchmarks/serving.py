"""Deploy a registered model as a user would, and report the environment that MLflow builds for it.

    python -m benchmarks.serving [--managers virtualenv uv] [--environments DIR]

The package is installed from a wheel and from a git URL of HEAD, and each install registers a policy. MLflow
then serves each model, and the one in its Docker build folder, from an environment that it builds itself.
`virtualenv` needs pyenv, and `uv` needs uv. Both download torch, so choose its CPU build as the docs say.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import psutil

from benchmarks.recording import Entries, record
from replaylake.policy import Policy
from tests.tracking.support import LOOPBACK, fitted, mlflow_process, plant_data

ROOT = Path(__file__).parents[1]
NOT_NEEDED = {"replaylake", "prefect", "dvc", "mujoco", "gymnasium", "polars"}
ROWS = [[1e6 + 0.01, -1.0], [1e6 - 0.02, 2.0]]
LIMIT_SECONDS = 1800


def run(*arguments: object, cwd: Path, **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(
        command, cwd=cwd, env=os.environ | variables, text=True, timeout=LIMIT_SECONDS
    )


def sources(scratch: Path) -> dict[str, str]:
    """Return what pip is given for each way of installing."""
    url = f"git+{ROOT.as_uri()}@{subprocess.check_output(['git', 'rev-parse', 'HEAD'], cwd=ROOT, text=True)}"
    run("-m", "pip", "wheel", "--quiet", "--no-deps", url.strip(), cwd=scratch)
    return {"wheel": str(next(scratch.glob("*.whl"))), "git": url.strip()}


def register(project: Path, source: str, name: str, policy: Path) -> None:
    """Register `policy` with an install from `source`, which is then deleted."""
    site = project / "site"
    run("-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source, cwd=project)
    program = "import sys, replaylake.cli as c; assert 'site/' in c.__file__; sys.exit(c.main())"
    run("-c", program, "model", "register", policy, name, cwd=project, PYTHONPATH=str(site))
    shutil.rmtree(site)


def docker_model(project: Path, uri: str, **variables: str) -> Path:
    """Write the build folder, and return the model that its Dockerfile copies into the image."""
    folder = project / "docker"
    run("-m", "mlflow", "models", "generate-dockerfile", "-m", uri, "-d", folder, cwd=project, **variables)
    recipe = (folder / "Dockerfile").read_text()
    assert "replaylake" not in recipe
    (copied,) = re.findall(r"^COPY (\S+) /opt/ml/model", recipe, re.MULTILINE)
    return folder / copied


def serve(project: Path, model: str, manager: str, policy: Policy, **variables: str) -> tuple[float, Path]:
    """Return the served actions' greatest error, and the folder of the packages that the server loaded."""
    command = ["models", "serve", "-m", model, "--env-manager", manager]
    with mlflow_process(project, *command, seconds=LIMIT_SECONDS, **variables) as url:
        body = json.dumps({"inputs": ROWS}).encode()
        request = urllib.request.Request(f"{url}/invocations", body, {"Content-Type": "application/json"})
        with LOOPBACK.open(request, timeout=120) as answer:
            actions = json.load(answer)["predictions"]
        mapped = {part.path for child in psutil.Process().children(True) for part in child.memory_maps()}
    (site,) = {Path(path).parents[2] for path in mapped if Path(path).name == "libtorch_cpu.so"}
    assert site.is_relative_to(variables["MLFLOW_ENV_ROOT"]), f"the server used {site}"
    return float(np.abs(np.array(actions) - [policy.act(row) for row in ROWS]).max()), site


def megabytes(folder: Path) -> int:
    return round(sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--managers", nargs="+", default=["virtualenv", "uv"])
    parser.add_argument("--environments", type=Path, help="keep MLflow's environments here, for a rerun")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project, policy = Path(scratch), fitted(plant_data())
        store = {"MLFLOW_TRACKING_URI": "sqlite:///.replaylake/mlflow.db"}
        models = {}
        for name, source in sources(project).items():
            register(project, source, name, policy.save(project / f"policy-{name}"))
            models[name] = f"models:/{name}/1"
        models["Docker folder"] = str(docker_model(project, models["wheel"], **store))
        entries: Entries = {}
        for manager in options.managers:
            root = str((options.environments or project).resolve() / manager)
            for name, model in models.items():
                error, site = serve(project, model, manager, policy, MLFLOW_ENV_ROOT=root, **store)
                found = {package.name.lower(): package.version for package in distributions(path=[str(site)])}
                assert error < 1e-5 and not NOT_NEEDED & found.keys()
                cells = {
                    "Error": f"{error:.0e}",
                    "Packages": len(found),
                    "MB": megabytes(site),
                    "torch": found["torch"],
                    "MB of torch": megabytes(site / "torch"),
                }
                entries |= {(f"{name}, {manager}", column): str(cell) for column, cell in cells.items()}
        record("serving", "Model and manager", entries)


if __name__ == "__main__":
    main()
