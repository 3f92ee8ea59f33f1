"""The registry through a real `mlflow server`, and its models through a real `mlflow models serve`."""

import json
import urllib.error
import urllib.request

import numpy as np
import pytest

import replaylake
from replaylake.registry import promote as releasing
from tests.stages.support import migrated_store
from tests.tracking.support import LOOPBACK, fitted, mlflow_process, plant_data


def post(url, **request):
    asked = urllib.request.Request(
        f"{url}/invocations", json.dumps(request).encode(), {"Content-Type": "application/json"}
    )
    with LOOPBACK.open(asked, timeout=120) as answer:
        return json.load(answer)["predictions"]


@pytest.fixture
def server(project, tmp_path_factory, monkeypatch):
    """It keeps the files too, so the client shares no path with it."""
    migrated_store(root := tmp_path_factory.mktemp("server"), tmp_path_factory)
    store = f"sqlite:///{root}/.replaylake/mlflow.db"
    with mlflow_process(
        root, "server", "--backend-store-uri", store, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"
    ) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield url


@pytest.mark.slow
def test_a_policy_is_registered_rolled_back_and_served_through_servers(project, server, cli):
    good, bad = fitted(plant_data(), "dt"), fitted(plant_data())
    for index, policy in enumerate([good, good, bad]):
        folder = policy.save(project.root / f"policy-{index}")
        version = releasing.register_challenger(project, "plant", folder, {"verdict": "promote"})
        releasing.promote(project, "plant", version, unattended=True)
    assert cli("model", "rollback", "plant") == {"model": "plant", "version": 1, "previous": 2}
    assert releasing.rolled_back(project, "plant") == {bad.fingerprint}
    assert cli("model", "lineage", "plant")["decision"] == {"verdict": "promote"}
    assert replaylake.load_policy("models:/plant@champion").fingerprint == good.fingerprint
    assert not list(project.state.rglob("*.safetensors"))

    rows, rewards = plant_data(seed=1).observations[""][:6].tolist(), [0, 1, -1, 0.5, 0, 2]
    records = [{"flow": flow, "pressure": pressure} for pressure, flow in rows]
    good.reset(target=1.0)
    expected = [good.act(*step) for step in zip(rows, rewards, strict=True)]
    serve = ["models", "serve", "-m", "models:/plant@champion", "--env-manager", "local"]
    with mlflow_process(project.root, *serve, MLFLOW_TRACKING_URI=server) as url:
        for steps in (6, 2, 6):
            history = {"rewards": rewards[:steps], "target": 1.0}
            actions = post(url, dataframe_records=records[:steps], params=history)
            np.testing.assert_allclose(actions, expected[:steps], atol=1e-5, rtol=0)
        for record in ({"pressure": 1}, {"pressure": 1, "flow": None}):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                post(url, dataframe_records=[record])
            assert (
                refusal.value.code == 400
                and "'flow'" in json.load(refusal.value)["message"].split("Error")[-1]
            )
