"""`runner: ray` on a real cluster of two nodes, which like all here binds to loopback alone."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from replaylake.config import ProjectConfig
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.events import listening, progress
from replaylake.core.parallel import parallel_map, slots
from replaylake.engine.config import EngineConfig
from replaylake.engine.runtime import Hardware
from replaylake.lake import Lake
from replaylake.runner.ray import Placement
from replaylake.runner.ray_connection import ONE_MACHINE, private_head_environment
from replaylake.workflows.compare.study import stored_results
from replaylake.workflows.datasets import Datasets
from tests.s3_server import s3_server
from tests.stages.support import (
    environment,
    migrated_prefect,
    processes_of,
    tiny_params,
    wait_until,
    write_params,
)

needs_ray = pytest.mark.skipif(not find_spec("prefect_ray"), reason="needs the extra `ray`")

# The first worker to reach its third episode says who it is, and waits to be killed.
PLUG_INS = """
import os, pathlib, sys, time

def witness(what):
    if not sys.argv[0].endswith("default_worker.py"):
        return False
    import ray
    with open("witnesses", "a") as file:
        print(what, ray.get_runtime_context().get_node_id(), len(ray.get_gpu_ids()), file=file)
    return True

class Pusher:
    def __init__(self, env):
        self.on_ray, self.episodes = witness("collect"), 0

    def reset(self, rng):
        self.rng, self.episodes = rng, self.episodes + 1
        if self.on_ray and self.episodes == 3 and not os.path.exists("victim"):
            pathlib.Path("victim").write_text(str(os.getpid()))
            time.sleep(600)

    def act(self, observation, reward):
        return self.rng.uniform(-2, 2, 1).astype("float32")
"""
LEARNER = """
from replaylake.learners.bc import BC
from plug_ins import witness

class Witness(BC):
    def phases(self):
        witness("train")
        return super().phases()
"""
WANDERER = """
import os, pathlib
from replaylake.learners.bc import BC

class Wanderer(BC):
    def phases(self):
        pathlib.Path(f"trained-{os.getpid()}").write_text(os.getcwd())
        return super().phases()
"""


@pytest.fixture(scope="module")
def bucket():
    """Points the environment at moto's S3 server, which has a bucket named `lake`."""
    s3fs = pytest.importorskip("s3fs")
    with s3_server():
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("lake")
        yield
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bucket):
    """The variables that lead to it."""
    root = tmp_path_factory.mktemp("cluster")
    with tempfile.TemporaryDirectory(prefix="ray") as sockets:  # their paths must be short
        private = private_head_environment(root) | {"RAY_TMPDIR": sockets, "RAY_AUTH_MODE": "token"}
        private["RAY_worker_niceness"] = "0"  # at Ray's default, other tests would starve its workers
        with subprocess.Popen(
            [sys.executable, Path(__file__).with_name("two_nodes.py")],
            env=environment(root) | private,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            shared = {name: value for name, value in private.items() if name.startswith("RAY_")}
            yield root, shared | {"RAY_ADDRESS": address}
    wait_until(lambda: not processes_of(root), seconds=60)


def listening_hosts(processes):
    connections = (each for process in processes for each in process.net_connections("tcp"))
    hosts = {ip_address(each.laddr.ip) for each in connections if each.status == psutil.CONN_LISTEN}
    return {str(getattr(host, "ipv4_mapped", None) or host) for host in hosts}


@needs_ray
@pytest.mark.slow
def test_ray_gives_the_local_runs_datasets_though_a_worker_is_killed(project, cli, cluster, tmp_path_factory):
    migrated_prefect(project.root, tmp_path_factory)
    cluster_root, variables = cluster
    params = tiny_params() | {"methods": {"finetune": {"strategy": "finetune"}}}
    params["training"] |= {"learner": "own_learner:Witness", "seeds": [0]}
    params["training"]["settings"]["device"] = "cpu"  # the cluster's GPU is one in name only
    for entry in params["collect"].values():
        entry["behaviour"] = "plug_ins:Pusher"
    (project.root / "plug_ins.py").write_text(PLUG_INS)
    (project.root / "own_learner.py").write_text(LEARNER)
    write_params(project.root, params)
    cli("stage", "collect", "--workers", 1)
    local = {name: project.lake.open(name).version for name in params["collect"]}

    write_params(project.root, params | {"runner": "ray"})
    with subprocess.Popen(
        ["replaylake", "run", "--json", "--force"],
        env=environment(project.root) | variables | {"REPLAYLAKE_LAKE": str(project.root / "second-lake")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            victim = project.root / "victim"
            wait_until(lambda: run.poll() is not None or (victim.exists() and victim.read_text()), 900)
            assert run.poll() is None, run.stderr.read()
            ours = processes_of(cluster_root)
            assert listening_hosts([*ours, psutil.Process(run.pid)]) == {"127.0.0.1"}
            assert psutil.Process(int(victim.read_text())).parent() in ours
            os.kill(int(victim.read_text()), signal.SIGKILL)
            out, log = run.communicate(timeout=900)
        finally:
            run.terminate()

    assert run.returncode == 0 and json.loads(out)["version"] == 1, log
    assert "light: Collecting light: 4 done" in log
    second = Lake(project.root / "second-lake")
    assert {name: second.open(name).version for name in local} == local
    seen = [line.split() for line in (project.root / "witnesses").read_text().splitlines()]
    assert len({node for what, node, _ in seen if what == "collect"}) == 2
    assert {(what, gpus) for what, _, gpus in seen} == {("collect", "0"), ("train", "1")}
    with closing(sqlite3.connect(project.state / "prefect" / "prefect.db")) as database:
        jobs = database.execute("select state_type from task_run where name like 'job%'").fetchall()
    assert jobs == [("COMPLETED",)] * 3


@needs_ray
@pytest.mark.slow
def test_results_messages_and_errors_come_back_as_from_processes(project, cluster, monkeypatch):
    for name, value in cluster[1].items():
        monkeypatch.setenv(name, value)

    def square(number):
        progress("squaring", number)
        if number < 0:
            raise DataError("negative")
        return number * number

    messages = []
    with Placement(runner="ray").running(project), listening(lambda event: messages.append(event.done)):
        assert list(parallel_map(square, range(5), 2)) == [0, 1, 4, 9, 16]
        assert sorted(messages) == list(range(5))
        with pytest.raises(DataError, match=r"^negative$"):
            list(parallel_map(square, [-1, 2], 2))

        next((project.state / "ray").glob("caller-*")).unlink()  # as on a node without the mount
        with pytest.raises(ConfigError, match="does not see"):
            list(parallel_map(square, [1, 2], 2))
    with (
        Placement(runner="ray", ray={"cpus": 2}).running(project),
        pytest.raises(ConfigError, match="No node"),
    ):
        list(parallel_map(square, [1, 2], 2))


@needs_ray
@pytest.mark.slow
def test_nodes_collect_into_an_s3_lake(project, cluster, monkeypatch):
    config = ProjectConfig.parse(tiny_params() | {"runner": "ray"}, "params")
    Datasets(project, config).gather(config.collect)
    local = {name: project.lake.open(name).version for name in config.collect}

    for name, value in (cluster[1] | {"REPLAYLAKE_LAKE": "s3://lake/plant"}).items():
        monkeypatch.setenv(name, value)
    with config.running(project):
        Datasets(project, config, workers=slots()).gather(config.collect)
        assert slots() == 2
    assert {name: project.lake.open(name).version for name in project.lake.names()} == local


@needs_ray
@pytest.mark.slow
def test_a_comparison_needs_no_shared_folder_with_the_lake_on_s3(project, cli, cluster, monkeypatch):
    for name, value in (cluster[1] | {"REPLAYLAKE_LAKE": "s3://lake/study"}).items():
        monkeypatch.setenv(name, value)
    (project.root / "wanderer.py").write_text(WANDERER)
    params = tiny_params()
    Datasets(project, ProjectConfig.parse(params, "params")).gather(["heavy"])
    study = {
        "collect": {"light": params["collect"]["light"]},
        "training": params["training"] | {"learner": "wanderer:Wanderer", "seeds": [0, 1]},
        "compare": {"grid": {"strategy": ["finetune"]}},
    }

    def scores(name, **placement):
        (project.root / name).write_text(json.dumps(study | placement))
        result = cli("compare", name, "--force", "--workers", 2 if placement else 1)
        assert result["trained"] == 2
        return [seed.training.seeds[0].returns[-1] for seed in stored_results(name)[0].results.values()]

    on_nodes = scores("nodes.yaml", runner="ray", ray={"shared_folder": False, "gpus": 0})
    places = {Path(path.read_text()) for path in project.root.glob("trained-*")}
    assert len(places) == 2 and not any(place.exists() for place in places)
    assert np.allclose(on_nodes, scores("here.yaml"), rtol=1e-3)


@needs_ray
@pytest.mark.slow
def test_a_node_that_cannot_use_its_gpu_does_not_train_on_its_cpu(project, cluster, monkeypatch):
    for name, value in cluster[1].items():
        monkeypatch.setenv(name, value)
    if torch.cuda.is_available():
        pytest.skip("the cluster's GPU is real")
    with Placement(runner="ray").running(project), pytest.raises(ConfigError, match="cannot use it"):
        Hardware.of_workers(EngineConfig(), 64)


@needs_ray
@pytest.mark.slow
def test_without_an_address_a_temporary_cluster_serves(project):
    script = """
import pathlib
from replaylake.core.parallel import parallel_map
from replaylake.runner.ray import Placement
from replaylake.project import Project
with Placement(runner="ray").running(Project.current()):
    print(*parallel_map(lambda _: pathlib.Path.home(), [1, 2], 2), flush=True)
    input()
"""
    with tempfile.TemporaryDirectory(prefix="ray") as sockets:
        variables = environment(project.root) | {"RAY_TMPDIR": sockets, "RAY_ADDRESS": ""}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", script], env=variables, **pipes) as process:
            assert process.stdout.readline().split() == [str(Path.home())] * 2
            assert listening_hosts(processes_of(project.root)) == {"127.0.0.1"}
            process.communicate("\n")
    assert process.returncode == 0
    wait_until(lambda: not processes_of(project.root), seconds=60)


@needs_ray
def test_a_cluster_that_is_down_is_named(project, cli, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name, value in (ONE_MACHINE | {"RAY_ADDRESS": f"127.0.0.1:{deaf.getsockname()[1]}"}).items():
            monkeypatch.setenv(name, value)
        write_params(project.root, tiny_params() | {"runner": "ray"})
        assert "Cannot join the Ray cluster" in cli("stage", "collect", fails=True)


def test_a_missing_extra_is_named(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_ray", None)  # what Python takes for "not installed"
    write_params(project.root, tiny_params() | {"runner": "ray"})
    assert "replaylake[ray]" in cli("run", fails=True)
