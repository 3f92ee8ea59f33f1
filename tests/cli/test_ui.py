import json
import signal
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.stages.support import environment, migrated_prefect, processes_of, wait_until


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


@pytest.mark.slow
def test_ui_serves_the_projects_state_until_it_is_stopped(project, tmp_path_factory):
    migrated_prefect(project.root, tmp_path_factory)
    mlflow, prefect = free_ports()
    command = ["replaylake", "ui", "--json", "--mlflow-port", str(mlflow), "--prefect-port", str(prefect)]
    with subprocess.Popen(command, env=environment(project.root), stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["mlflow"] == f"http://127.0.0.1:{mlflow}"
            assert "replaylake" in get(mlflow, "/api/2.0/mlflow/experiments/search?max_results=9")
            assert get(prefect, "/api/health") == "true"
            assert json.loads(get(prefect, "/ui-settings"))["api_url"] == f"http://127.0.0.1:{prefect}/api"
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    wait_until(lambda: not processes_of(project.root), seconds=10)


def test_a_port_in_use_is_refused(project, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--mlflow-port" in cli("ui", "--mlflow-port", taken.getsockname()[1], fails=True)
