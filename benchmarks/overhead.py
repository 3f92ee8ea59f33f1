"""What Prefect and MLflow add to the main job: `replaylake run` against the same stages with neither.

    python -m benchmarks.overhead [--rounds 2] [--full]

By default the work inside the stages is cut to a hundredth, with the same stages, log entries and artifacts.
The CPU that Prefect's idle server uses grows with a job's length, so it is measured apart.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

from ruamel.yaml import YAML

from replaylake.core.settings import read_yaml
from replaylake.project import Project

ROOT = Path(__file__).parents[1]
SHRINK = 100
IDLE_SECONDS = 15


class Untracked(Project):
    """A project whose runs are recorded nowhere, so that MLflow is not even imported."""

    def tracking(self) -> Any:
        return None


def replace_runs() -> None:
    """Stand in for the module that would import MLflow."""
    methods = ("log_params", "log_metrics", "log_datasets", "log_file", "close_abandoned")
    run = SimpleNamespace(id="none", **dict.fromkeys(methods, lambda *_, **__: None))
    runs: Any = SimpleNamespace(start_run=lambda *_: nullcontext(run))
    sys.modules["replaylake.tracking.runs"] = runs


def run_bare() -> None:
    """Registering is all MLflow's, so it counts as overhead."""
    import atexit
    import gc

    from replaylake.config import read_config
    from replaylake.runner.run import worker_count
    from replaylake.workflows.pipeline import Pipeline

    gc.set_threshold(50_000)  # as the command does
    atexit.register(gc.freeze)
    replace_runs()
    pipeline = Pipeline(Untracked(Path.cwd()), read_config(Path("params.yaml")), worker_count(None))
    pipeline.check()
    for kind, names in list(pipeline.plan.items())[:-1]:
        pipeline.run(kind, names)
    assert not {"mlflow", "prefect"} & sys.modules.keys()


def main_job(full: bool) -> dict[str, Any]:
    params = read_yaml(ROOT / "params.yaml")
    if not full:
        for name, entry in params["collect"].items():
            params["collect"][name] = {"env": entry["env"], "env_args": entry["env_args"], "episodes": 3}
        training, oer = params["training"], params["methods"]["oer"]
        training["steps"] //= SHRINK
        training["settings"]["log_every"] = 500 // SHRINK
        training["score_episodes"] = params["evaluation"]["episodes"] = 1
        oer["replay_rows"] //= SHRINK
        oer["settings"]["dynamics_steps"] //= SHRINK
    return params


def timed(root: Path, command: list[str], params: dict[str, Any], model: str) -> dict[str, float]:
    """Only the two tools' databases are left from earlier runs. A new model name makes registering real."""
    for folder in ("outputs", "datasets", ".replaylake/results", ".replaylake/cache"):
        shutil.rmtree(root / folder, ignore_errors=True)
    YAML().dump(params | {"registry": {"model": model}}, root / "params.yaml")
    started, cpu = time.perf_counter(), _children_cpu()
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise SystemExit(done.stderr)
    return {"seconds": time.perf_counter() - started, "cpu_seconds": _children_cpu() - cpu}


def idle_server_share(root: Path) -> float:
    """Of one core."""
    import psutil

    from replaylake.flows.server import prefect_server

    def used() -> float:
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())

    with prefect_server(Project(root)) as wait_for_server:
        wait_for_server()
        before = used()
        time.sleep(IDLE_SECONDS)
        return (used() - before) / IDLE_SECONDS


def _children_cpu() -> float:
    return os.times().children_user + os.times().children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--full", action="store_true", help="run the main job at its real size")
    parser.add_argument("--bare", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        return run_bare()
    from benchmarks.recording import record  # the bare run starts outside the checkout, where this is absent

    for name in [name for name in os.environ if name.startswith(("REPLAYLAKE_", "PREFECT_", "MLFLOW_"))]:
        del os.environ[name]
    params = main_job(options.full)
    commands = {
        "bare": [sys.executable, __file__, "--bare"],
        "warm": [str(Path(sys.executable).with_name("replaylake")), "run"],
    }
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        runs = {"cold": [timed(root, commands["warm"], params, "cold")], "bare": [], "warm": []}
        for number in range(options.rounds):
            for kind, command in commands.items():
                runs[kind].append(timed(root, command, params, f"{kind}-{number}"))
        idle = idle_server_share(root)
    seconds = {kind: median(run["seconds"] for run in each) for kind, each in runs.items()}
    added = {
        "Warm, when both databases exist": f"{seconds['warm'] - seconds['bare']:.0f} s",
        "Cold, in a project's first run": f"{seconds['cold'] - seconds['bare']:.0f} s",
        "Prefect's idle server": f"{idle:.0%} of a core",
    }
    return record("overhead", "Added to the main job", {(name, "Cost"): cost for name, cost in added.items()})


if __name__ == "__main__":
    main()
