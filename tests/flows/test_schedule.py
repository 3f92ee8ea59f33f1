"""Nights in a row, against a real Prefect server with its scheduler and a real MLflow server."""

import base64
import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.sorting import FlowRunSort
from prefect.flows import load_flow_from_entrypoint
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.workers.process import ProcessWorker

import replaylake
from replaylake.core.errors import ReplaylakeError
from replaylake.core.events import Progress, listening
from replaylake.flows.nightly import nightly_flow
from replaylake.flows.server import flush_queues
from replaylake.project import Project
from replaylake.registry import promote as releasing
from tests.stages.support import (
    REPOSITORY,
    environment,
    migrated_prefect,
    migrated_store,
    processes_of,
    runs_of,
    wait_until,
)
from tests.tracking.support import mlflow_process
from tests.workflows import plant

pytestmark = pytest.mark.slow

PASSWORD = "swordfish"


def with_login(url):
    return url.replace("//", f"//me:{PASSWORD}@")


@contextmanager
def tracking_server(folder):
    with mlflow_process(
        folder,
        *("server", "--backend-store-uri", f"sqlite:///{folder}/.replaylake/mlflow.db"),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ) as url:
        yield url


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A project whose schedule stands and whose first logs are there. Its tests build on each other."""
    root, store = tmp_path_factory.mktemp("plant"), tmp_path_factory.mktemp("store")
    plant.make_plant(root)
    plant.first_data(root)
    migrated_store(store, tmp_path_factory)
    migrated_prefect(root, tmp_path_factory)
    with ExitStack() as running, pytest.MonkeyPatch.context() as patch:
        tracking = running.enter_context(ExitStack())
        variables = {
            "REPLAYLAKE_HOME": str(root),
            "MLFLOW_TRACKING_URI": with_login(tracking.enter_context(tracking_server(store))),
            "MLFLOW_TRACKING_USERNAME": "",
            "MLFLOW_TRACKING_PASSWORD": "",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        quick = {"PREFECT_RUNNER_POLL_FREQUENCY": "2", "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_RUNS": "3"}
        command = ["replaylake", "schedule", "--json", "--port", "0", "--timezone", "Europe/Berlin"]
        command += ["--cron", "* * * * * */20", "--maintenance-cron", "0 12 29 2 *", "--workers", "1"]
        log = running.enter_context((root / "schedule.log").open("w"))
        pipes = {"stdout": subprocess.PIPE, "stderr": log}
        process = running.enter_context(
            subprocess.Popen(command, cwd=store, env=environment(root) | variables | quick, **pipes)
        )
        running.callback(process.terminate)
        served = json.loads(process.stdout.readline() or pytest.fail((root / "schedule.log").read_text()))
        for name, value in variables.items():
            patch.setenv(name, value)
        running.enter_context(temporary_settings({PREFECT_API_URL: served["api_url"]}))
        client = running.enter_context(get_client(sync_client=True))
        running.callback(flush_queues)
        yield SimpleNamespace(
            project=Project(root),
            served=served,
            client=client,
            process=process,
            tracking=tracking,
            store=store,
        )
    wait_until(lambda: not processes_of(root), seconds=60)


def started_runs(site):
    runs = site.client.read_flow_runs(sort=FlowRunSort.EXPECTED_START_TIME_ASC)
    return [run for run in runs if not run.state.is_scheduled()]


def command(site, *arguments):
    """In a process of its own, with a login in the address of each server."""
    variables = {name: os.environ[name] for name in ("REPLAYLAKE_HOME", "MLFLOW_TRACKING_URI")}
    variables["MLFLOW_TRACKING_URI"] = with_login(
        variables["MLFLOW_TRACKING_URI"].replace(f"me:{PASSWORD}@", "")
    )
    variables["PREFECT_HOME"] = str(site.store / "prefect")
    variables["PREFECT_API_URL"] = site.served["api_url"]
    if arguments[0] == "replaylake":
        variables["PREFECT_API_URL"] = with_login(variables["PREFECT_API_URL"])
    root = site.project.root
    done = subprocess.run(
        arguments, cwd=root, env=environment(root) | variables, capture_output=True, text=True, timeout=400
    )
    assert PASSWORD not in done.stdout + done.stderr
    return done


def champion(site):
    return releasing.champion_version(site.project, "valve")


def test_over_five_nights_the_champion_changes_on_the_first_and_third(site):
    root, (nightly, maintenance) = site.project.root, site.served["deployments"]
    assert maintenance["next_run"].endswith("-02-29T12:00:00+01:00")
    wait_until(lambda: started_runs(site))
    site.client.pause_deployment(nightly["id"])  # the other nights come when their data is there
    wait_until(lambda: all(run.state.is_final() for run in started_runs(site)))
    (fired,) = started_runs(site)
    assert fired.auto_scheduled and fired.state.is_completed(), (root / "schedule.log").read_text()
    champions = [champion(site)]

    assert nightly_flow()["outcome"] == "no-new-data"
    champions.append(champion(site))

    plant.better_data(root)
    assert nightly_flow()["outcome"] == "promoted"
    champions.append(champion(site))

    plant.corrupt_file(root)
    failed = command(site, "replaylake", "nightly")
    assert failed.returncode == 2 and "day-4.csv" in failed.stderr and "Traceback" not in failed.stderr
    champions.append(champion(site))

    plant.worse_data(root)
    fifth = nightly_flow()
    assert (fifth["outcome"], fifth["version"]) == ("rejected", 3)
    champions.append(champion(site))

    assert champions == [1, 1, 2, 2, 2]
    assert [run.state.name for run in started_runs(site)] == [*["Completed"] * 3, "Failed", "Completed"]
    scores = [plant.right_answers(replaylake.load_policy(f"models:/valve/{number}")) for number in (1, 2, 3)]
    assert scores[2] < scores[0] < scores[1]
    releasing.rollback(site.project, "valve")
    assert champion(site) == 1


def test_a_tracking_server_killed_in_training_loses_no_policy_and_no_metric(site):
    plant.write_day(site.project.root, 30, 20, (0, 1, 2))

    def kill_server(event):
        if isinstance(event, Progress) and event.subject.startswith("valve"):
            site.tracking.close()

    with (
        listening(kill_server),
        pytest.warns(match="gets the rest"),
        pytest.raises(ReplaylakeError, match="MLflow"),
    ):
        nightly_flow()

    os.environ["MLFLOW_TRACKING_URI"] = with_login(site.tracking.enter_context(tracking_server(site.store)))
    assert nightly_flow()["version"] == 4
    runs = runs_of(site.project)
    assert [run.data.tags["stage"] for run in runs[-4:]] == ["import", "train", "gate", "register"]
    training, client = runs[-3], site.project.tracking().client
    losses = client.get_metric_history(training.info.run_id, "tank-train/learner/actor_loss/seed-0")
    assert training.info.status == "FINISHED" and sorted(loss.step for loss in losses) == [50, 100, 150]
    assert [file.path for file in client.list_artifacts(training.info.run_id)] == ["training.json"]


def test_prefect_yaml_deploys_flows_that_run(site):
    shutil.copy(REPOSITORY / "prefect.yaml", site.project.root)
    template = ProcessWorker.get_default_base_job_template()
    for pool in ("cpu", "gpu"):
        site.client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    deployed = command(site, "prefect", "--no-prompt", "deploy", "--all")
    assert deployed.returncode == 0, deployed.stdout + deployed.stderr
    found = {each.name: each for each in site.client.read_deployments() if each.work_pool_name}
    pools = {name: each.work_pool_name for name, each in found.items()}
    assert pools == {"nightly": "gpu", "maintenance": "cpu", "pipeline": "gpu", "train": "gpu"}

    flows = {name: load_flow_from_entrypoint(each.entrypoint) for name, each in found.items()}
    assert flows["maintenance"](**found["maintenance"].parameters)["episodes_moved"] > 0


def test_a_stop_pauses_the_schedule_and_no_record_holds_the_password(site):
    assert all(PASSWORD not in " ".join(each.cmdline()) for each in processes_of(site.project.root))
    flush_queues()  # or this process would keep trying the server when it has gone
    site.process.send_signal(signal.SIGTERM)
    assert site.process.wait(120) == 0
    assert PASSWORD.encode() not in site.process.stdout.read()

    with closing(sqlite3.connect(site.project.state / "prefect" / "prefect.db")) as database:
        assert database.execute("select paused from deployment where name = 'valve'").fetchall() == [(1,)] * 2
        # A limit is a lease, which Prefect would take from a running night during an outage.
        limits = database.execute("select concurrency_limit_id from deployment where name = 'valve'")
        assert limits.fetchall() == [(None,)] * 2
    log = (site.project.root / "schedule.log").read_text()
    assert (
        "replaylake-nightly/valve: Completed. Outcome: promoted (version 1)." in log and "| INFO" not in log
    )
    files = [
        path for folder in (site.project.root, site.store) for path in folder.rglob("*") if path.is_file()
    ]
    secrets = (PASSWORD.encode(), base64.b64encode(f"me:{PASSWORD}".encode()))
    assert [path for path in files if any(secret in path.read_bytes() for secret in secrets)] == []
