"""An MLflow experiment whose files lie in S3, against moto's server on loopback."""

import sys
import uuid

import pytest
from mlflow.store.artifact import s3_artifact_repo

import replaylake
from replaylake.policy import Policy
from replaylake.tracking.runs import start_run
from tests.s3_server import s3_server
from tests.stages.support import SMALL, runs_of, write_log

boto3 = pytest.importorskip("boto3")

TRAIN = ["train", "plant", "--learner", "bc", "--steps", 2, *SMALL]


@pytest.fixture(scope="module")
def s3():
    with s3_server():
        yield boto3.Session().client("s3")


@pytest.fixture
def bucket(project, cli, s3, monkeypatch):
    """The name of an empty bucket, to which the project's next runs send their files."""
    write_log(project.root / "log.csv")
    cli("import", "log.csv", "--into", "plant")
    s3.create_bucket(Bucket=(name := uuid.uuid4().hex))
    project.tracking().client.create_experiment("in-s3", f"s3://{name}/mlflow")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in-s3")
    return name


def test_a_model_is_registered_in_s3_and_loaded_from_there(project, cli, s3, bucket):
    trained = cli(*TRAIN, "--register", "m")

    policy = Policy.load(project.root / trained["policies"][0])
    assert replaylake.load_policy("models:/m@champion").fingerprint == policy.fingerprint
    assert cli("model", "lineage", "m")["config"]["steps"] == 2
    keys = [stored["Key"] for stored in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    assert any(key.endswith("weights.safetensors") for key in keys)
    assert {run.info.status for run in runs_of(project)} == {"FINISHED"}

    for key in keys:
        s3.delete_object(Bucket=bucket, Key=key)
    s3.delete_bucket(Bucket=bucket)
    for command in (["lineage", "m"], ["export", "m", "--out", "out"]):
        assert f"s3://{bucket}/mlflow" in cli("model", *command, fails=True)


@pytest.mark.parametrize("missing", ["boto3", "bucket does not exist"])
def test_what_s3_lacks_is_named_before_training(project, cli, s3, bucket, monkeypatch, missing):
    if missing == "boto3":
        monkeypatch.setitem(sys.modules, "boto3", None)
        s3_artifact_repo._cached_get_s3_client.cache_clear()
    else:
        s3.delete_bucket(Bucket=bucket)

    error = cli(*TRAIN, fails=True)
    assert f"s3://{bucket}/mlflow" in error and missing in error
    assert runs_of(project) == [] and not list(project.root.rglob("*.safetensors"))


def test_a_run_ends_while_s3_fails_and_its_files_follow(project, s3, bucket):
    (file := project.root / "result.json").write_text("{}")
    with (
        pytest.warns(match=f"s3://{bucket}.*gets the rest"),
        start_run(project.tracking(), "train", {}) as run,
    ):
        s3.delete_bucket(Bucket=bucket)
        run.log_file(file)
        run.log_metrics({"loss": 1.0})
        file.unlink()
    (ended,) = runs_of(project)
    assert (ended.info.status, ended.data.metrics) == ("FINISHED", {"loss": 1.0})

    s3.create_bucket(Bucket=bucket)
    store = project.tracking()
    assert [stored.path for stored in store.client.list_artifacts(run.id)] == ["result.json"]
    assert list(store.outbox.iterdir()) == []
