"""`replaylake run` as a user starts it: a process of its own, with Prefect's temporary server."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import replaylake
from replaylake.project import Project
from tests.stages.support import (
    environment,
    migrated_prefect,
    migrated_store,
    processes_of,
    runs_of,
    shell,
    tiny_params,
    wait_until,
    write_params,
)

ACT = """
import json, mlflow, numpy
mlflow.set_tracking_uri("sqlite:///.replaylake/mlflow.db")
model = mlflow.pyfunc.load_model("models:/pendulum@champion")
print(json.dumps(model.predict(numpy.array([[1, 0, 0.5]], "float32"), params={"task": 1}).tolist()))
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    write_params(root, tiny_params())
    migrated_store(root, tmp_path_factory)
    migrated_prefect(root, tmp_path_factory)
    done = shell(root, "replaylake", "run", "--json", "--workers", "2")
    return Project(root), json.loads(done.stdout), done.stderr


def prefect_rows(project, query):
    with closing(sqlite3.connect(project.state / "prefect" / "prefect.db")) as database:
        return database.execute(query).fetchall()


def test_run_reports_and_registers_quietly_and_leaves_no_process(finished):
    project, result, log = finished
    wait_until(lambda: not processes_of(project.root), seconds=10)
    assert result["model"] == "models:/pendulum@champion"
    assert result["report"] == str(project.root / "outputs/report/index.html")
    assert list(result["methods"]) == ["finetune", "oer"]
    assert [line for line in log.splitlines()[1:] if not line.endswith(" done")] == []
    assert [run.info.status for run in runs_of(project)] == ["FINISHED"] * 8


def test_prefect_records_the_tasks_and_artifacts(finished):
    project, _, _ = finished
    tasks = prefect_rows(project, "select name, state_type from task_run order by start_time")
    each = [f"{kind} {method}" for kind in ("train", "evaluate") for method in ("finetune", "oer")]
    names = ["collect light", "collect heavy", *each, "report", "register"]
    assert tasks[:8] == [(name, "COMPLETED") for name in names]
    assert prefect_rows(project, "select key from artifact order by key") == [
        ("methods",),
        ("report",),
        ("stages",),
    ]


def test_the_champion_acts_through_mlflow_in_a_new_process(finished):
    project, result, _ = finished
    served = json.loads(shell(project.root, sys.executable, "-c", ACT).stdout)

    policy = replaylake.load_policy(
        project.root / f"outputs/policies/{result['method']}/seed-{result['seed']}"
    )
    policy.reset(task=1)
    np.testing.assert_allclose(served[0], policy.act(np.array([1, 0, 0.5], "float32")), atol=1e-6)


@pytest.mark.slow
def test_ctrl_c_marks_the_run_killed_and_leaves_all_else_whole(finished):
    project, _, _ = finished
    params = tiny_params()
    params["methods"]["finetune"]["steps"] = 10**8
    write_params(project.root, params)
    command = ["replaylake", "run", "--workers", "2"]
    with subprocess.Popen(
        command,
        cwd=project.root,
        env=environment(project.root),
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: any(r.info.status == "RUNNING" and r.data.metrics for r in runs_of(project)))
        finally:
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does: to the workers and the server too
        log = process.communicate(timeout=120)[1].decode()

    assert process.returncode == 130 and "Traceback" not in log
    assert "collect light: up to date" in log and "train oer: up to date" in log
    assert [(run.info.run_name.partition(" (")[0], run.info.status) for run in runs_of(project)[8:]] == [
        ("train finetune", "KILLED")
    ]
    assert prefect_rows(project, "select state_type from flow_run order by start_time")[-1] == ("CRASHED",)
    assert not project.lake.verify().problems
    assert (project.root / "outputs/policies/finetune/seed-0/policy.json").exists()
    wait_until(lambda: not processes_of(project.root), seconds=10)
