"""A project that release 1 stored opens whole, in another folder than it was made in."""

import json
import tarfile

import numpy as np
import pytest

import replaylake
from replaylake.cli import main

from .conftest import FROZEN

ARCHIVE = FROZEN / "project.tar.xz"
with tarfile.open(ARCHIVE) as _archive:
    EXPECTED = json.load(_archive.extractfile("project/expected.json"))


@pytest.fixture(autouse=True)
def stored_project(empty_project, tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")


def actions_of(policy, task, observations):
    policy.reset(task)
    return np.array([policy.act(np.array(observation)) for observation in observations])


def test_its_datasets_have_their_versions_and_values():
    lake = replaylake.Lake("datasets/lake")
    assert sorted(lake.names()) == sorted(EXPECTED["datasets"])
    for name, expected in EXPECTED["datasets"].items():
        dataset = lake.open(name)
        arrays = dataset.to_d4rl()
        total = sum(np.sum(arrays[key], dtype=np.float64) for key in ("observations", "actions", "rewards"))
        assert (dataset.version, dataset.steps) == (expected["version"], expected["steps"])
        assert total == pytest.approx(expected["sum"], rel=1e-6), name
    assert main(["dataset", "verify"]) == 0


@pytest.mark.parametrize("source", EXPECTED["policies"])
def test_its_policies_give_their_actions(source):
    expected = EXPECTED["policies"][source]
    actions = actions_of(replaylake.load_policy(source), expected["task"], expected["observations"])
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_its_registry_tells_where_a_model_came_from(capsys):
    assert main(["model", "lineage", "--model", "swing", "--json"]) == 0
    lineage = capsys.readouterr().out
    assert all(EXPECTED["datasets"][name]["version"] in lineage for name in ("light", "heavy"))


@pytest.mark.parametrize("source", EXPECTED["continue_from"])
def test_its_training_results_make_a_report(source, tmp_path):
    assert main(["report", source.removesuffix("/seed-0"), "--out", str(tmp_path / "report.html")]) == 0
    assert "heavy" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("source", [*EXPECTED["continue_from"], "models:/swing@champion"])
def test_its_continual_policies_take_another_task(source):
    collect = ["collect", "Pendulum-v1", "--into", "third", "--episodes", "2", "--time-limit", "20"]
    assert main([*collect, "--env-arg", "g=3", "--workers", "1"]) == 0
    result = replaylake.continual_train(
        ["third"], steps=4, start=source, score_episodes=1, register="swing", workers=1
    )
    expected = EXPECTED["policies"][source]
    policy = replaylake.load_policy("models:/swing/2")
    assert policy.fingerprint == replaylake.load_policy(result.policies[0]).fingerprint
    old, new = (actions_of(policy, task, expected["observations"]) for task in ("heavy", "third"))
    assert np.isfinite(new).all() and not np.array_equal(old, new)
    # Four updates move a shared network a little; the task that it knew must still be recognisable.
    np.testing.assert_allclose(old, expected["actions"], atol=0.1)
