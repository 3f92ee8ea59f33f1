"""`replaylake serve` follows the aliases, and answers carry the version."""

import json
import signal
import subprocess
import threading
from urllib.request import Request

import mlflow
import pytest

from replaylake.core.events import listening
from replaylake.policy import pid_policy
from replaylake.tracking.server import FollowedModel
from tests.policy.tank import PID, SCHEMA
from tests.stages.support import environment, wait_until
from tests.tracking.support import LOOPBACK

ROW = {"level": 48.0, "setpoint": 50.0}


@pytest.fixture
def registered(project, cli):
    """Version 1 is the incumbent, and version 2 the challenger."""
    for bias, command in ((20, ["incumbent", "m", "--policy", "20"]), (80, ["register", "80", "m"])):
        pid_policy(SCHEMA, PID | {"bias": bias, "ki": 0}, limits={"rate": 5}).save(str(bias))
        cli("model", *command)


def test_a_roll_out_a_promotion_and_a_rollback_reach_a_running_server(project, cli, registered):
    command = ["timeout", "300", "replaylake", "serve", "m", "--port", "0", "--poll", "0.1", "--json"]
    with subprocess.Popen(command, env=environment(project.root), stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]

            def ask(**params):
                body = json.dumps({"dataframe_records": [ROW], "params": params}).encode()
                request = Request(f"{url}/invocations", body, {"Content-Type": "application/json"})
                with LOOPBACK.open(request, timeout=120) as answer:
                    return json.load(answer)["predictions"]

            def versions():
                return [ask(details=True, unit=unit)["version"] for unit in ("A", "B")]

            assert (ask(), versions()) == ([[28]], [1, 1])
            cli("model", "rollout", "m", "--units", "B")
            wait_until(lambda: versions() == [1, 2])
            cli("model", "promote", "m")
            wait_until(lambda: versions() == [2, 2])
            before = ask(details=True)
            cli("model", "rollback", "m")
            wait_until(lambda: versions() == [1, 1])
            after = ask(state=before["state"])
            assert (before["action"], after["action"], after["status"]) == ([[88]], [[83]], ["limited"])
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0


def test_a_version_that_cannot_be_read_leaves_the_last_one_serving(project, cli, registered):
    followed, stop, notes = FollowedModel(project.tracking(), "m", "champion", 0.05), threading.Event(), []
    cli("model", "promote", "m")
    for weights in project.state.rglob("weights.safetensors"):
        weights.write_bytes(b"damaged")
    with listening(lambda event: (notes.append(event.text), stop.set())):
        followed.follow(stop)
    assert "versions stay as they are" in notes[0]
    assert followed.predict([ROW], {"details": True})["version"] == 1
    assert "no alias 'champ'" in cli("serve", "m@champ", "--port", 0, fails=True)


def test_mlflows_own_loader_answers_with_the_version(project, registered):
    usual = mlflow.get_tracking_uri()
    mlflow.set_tracking_uri(project.tracking().uri)
    try:
        assert (
            mlflow.pyfunc.load_model("models:/m@challenger").predict([ROW], {"details": True})["version"] == 2
        )
    finally:
        mlflow.set_tracking_uri(usual)
