"""Servers on loopback, and small policies to register."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import numpy as np
from mlflow.pyfunc import load_model
from mlflow.pyfunc.scoring_server import invocations

from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Discrete
from replaylake.learners.training import TrainConfig, train_pack
from replaylake.tracking.model_folder import saved_model
from tests.stages.support import environment, wait_until
from tests.toys import transitions

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fitted(data, learner="bc", seed=0, **settings):
    shape = {"width": 16, "layers": 2, "context": 3} if learner == "dt" else {"hidden": [8]}
    config = TrainConfig(learner=learner, steps=5, settings={"batch_size": 8} | shape | settings)
    return train_pack(data, config, [seed]).policies[0]


def plant_data(name="plant", seed=0, sensors=("pressure", "flow"), actions=None):
    """Named sensors, the first a small signal on a large offset, which float32 would lose."""
    stream = np.random.default_rng(seed)
    readings = stream.normal(size=(27, len(sensors)))
    readings[:, 0] = 1e6 + readings[:, 0] / 100
    schema = Schema(
        observation_space=Box.of([len(sensors)], "float64", names=sensors),
        action_space=actions or Box.of([2], "float64", [0, -3], [10, 3], names=("valve", "fan")),
    )
    logged = stream.integers(2, size=24) if isinstance(actions, Discrete) else stream.uniform(0, 3, (24, 2))
    return transitions([8] * 3, {"": readings}, logged, stream.normal(size=24), schema=schema, name=name)


def served(policy):
    with saved_model(policy) as folder:
        assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".py")]
        return load_model(str(folder))


def ask(model, **request):
    """What the scoring server answers to this JSON, without starting one."""
    answer = invocations(json.dumps(request), "application/json", model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


@contextmanager
def mlflow_process(root, *arguments, seconds=300, **variables):
    """Yields the URL of an MLflow command that serves, once it answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", root / f"server-{port}.log"
    command = ["mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=root,
            env=environment(root) | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), LOOPBACK.open(f"{url}/health", timeout=5):
            return True

    try:
        wait_until(answers, seconds)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
