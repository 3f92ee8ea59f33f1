"""The job's logic, in this process and without servers."""

import json
import shutil
import socket

import pytest

import replaylake
from replaylake.config import read_config
from replaylake.core.errors import ReplaylakeError
from replaylake.core.events import Note, listening
from replaylake.project import Project
from replaylake.registry import promote as releasing
from replaylake.workflows.nightly import Night
from tests.stages.support import runs_of, tiny_params, write_params
from tests.workflows.plant import (
    better_data,
    corrupt_file,
    first_data,
    make_plant,
    plant_params,
    right_answers,
    write_day,
)


def play(project, **options):
    return Night(project, read_config(project.root / "params.yaml"), workers=1, **options).run()


def champion(project):
    return releasing.champion_version(project, "valve")


def trainings(project):
    return [run for run in runs_of(project) if run.data.tags["stage"] == "train"]


def test_a_failed_nights_data_is_learned_later_from_the_champions_weights(project):
    make_plant(project.root, update="warm-start")
    first_data(project.root)
    assert play(project)["outcome"] == "promoted"
    first = releasing.champion(project, "valve")

    better_data(project.root)
    corrupt_file(project.root)
    with pytest.raises(ReplaylakeError, match=r"day-4\.csv"):
        play(project)
    assert champion(project) == 1

    assert play(project)["outcome"] == "promoted"
    second = releasing.champion(project, "valve")
    assert (right_answers(first), right_answers(second)) == (2, 3)
    assert second.spec.trained_on[:-1] == first.spec.trained_on
    train, test = (project.lake.open(f"tank-{side}").table()["start_time"] for side in ("train", "test"))
    assert train.max() < test.min()

    shutil.rmtree(project.state / "nightly")  # even without its journal, it makes no model of old data
    assert play(project)["outcome"] == "no-new-data" and len(trainings(project)) == 2


def test_a_promotion_waits_for_a_person(project, cli):
    make_plant(project.root, gate={"approval": True}, min_new_steps=100)
    first_data(project.root)
    result = cli("nightly", "--no-prefect")
    assert (result["outcome"], result["version"], champion(project)) == ("awaiting-approval", 1, None)
    assert "replaylake model promote valve 1" in (project.root / result["report"]).read_text()

    write_day(project.root, 2, 10, (0, 1, 0))
    assert "Only 50 steps are new" in play(project)["reasons"][0]

    def approve(event):
        if isinstance(event, Note) and event.text.startswith("Waiting for approval"):
            assert champion(project) is None
            releasing.promote(project, "valve")

    make_plant(project.root, gate={"approval": True}, approval_wait="1h")
    with listening(approve):
        assert play(project)["outcome"] == "promoted"
    assert champion(project) == 2


def test_a_verdict_against_a_former_champion_promotes_nothing(project):
    make_plant(project.root)
    first_data(project.root)
    play(project)
    write_day(project.root, 2, 10, (0, 1, 0))
    assert play(project)["outcome"] == "rejected"
    better_data(project.root)

    def meddle(name, work, *arguments):
        if name == "promote":
            with pytest.raises(ReplaylakeError, match="already running"):
                play(project)
            releasing.promote(project, "valve", 2)
        return work(*arguments)

    with pytest.raises(ReplaylakeError, match="champion changed"):
        play(project, step=meddle)
    assert champion(project) == 2

    result = play(project)
    assert (result["outcome"], result["champion"], result["version"]) == ("promoted", 2, 3)
    assert len(trainings(project)) == 3

    releasing.rollback(project, "valve")
    assert play(project)["outcome"] == "no-new-data"
    assert play(project, force=True)["outcome"] == "rejected" and champion(project) == 2


def test_each_challenger_is_judged_with_a_new_seed_and_the_same_one_with_its_own(project, cli):
    make_plant(project.root, gate={"steps": 5, "refits": 2, "approval": True, "seed": 7})
    for day in (1, 2):
        write_day(project.root, day, 40, (0, 1, 2))
        play(project)
    cli("gate", "valve", "--data", "tank-test", "--set", "steps=5", "--set", "refits=2", "--set", "seed=7")
    gates = [run for run in runs_of(project) if run.data.tags["stage"] == "gate"]
    assert [run.data.params["seed"] for run in gates] == ["7", "8", "8"]


def test_a_new_task_joins_the_champion_and_the_old_one_is_not_retrained(project):
    make_plant(project.root)
    params = plant_params(update="continual") | {"methods": {"own": {"strategy": "separate"}}}
    params["imports"]["boiler"] = {"paths": ["boiler/*.csv"], "spec": "tank.yaml"}
    params["training"]["tasks"].append("boiler")
    write_params(project.root, params)
    (project.root / "boiler").mkdir()
    first_data(project.root)
    assert play(project)["outcome"] == "promoted"

    write_day(project.root, 2, 600, (0, 1, 2), folder="boiler")
    result = play(project)

    assert result["outcome"] == "promoted", result["reasons"]
    assert [task.name for task in releasing.champion(project, "valve").spec.tasks] == [
        "tank-train",
        "boiler-train",
    ]
    curves = json.loads((project.root / result["trained"][0] / "training.json").read_text())["seeds"][0][
        "curves"
    ]
    assert {curve["task"] for curve in curves} == {"boiler-train"}


@pytest.mark.parametrize(("fresh", "episodes"), [(False, 4), (True, 8)])
def test_a_simulator_collects_and_judges_with_the_pipelines_own_config(project, fresh, episodes):
    params = tiny_params() | {
        "nightly": {"methods": ["finetune"], "fresh_episodes": fresh, "gate": {"episodes": 2}}
    }
    write_params(project.root, params)
    assert [task["source"][:11] for task in play(project)["decision"]["tasks"]] == ["Pendulum-v1"] * 2
    assert (play(project)["outcome"] != "no-new-data") == fresh
    assert project.lake.names() == ["heavy", "light"] and len(project.lake.open("light")) == episodes


def test_a_moved_project_keeps_its_models_and_its_memory(project, tmp_path_factory, monkeypatch):
    make_plant(project.root)
    first_data(project.root)
    play(project)
    moved = tmp_path_factory.mktemp("moved") / "new home"
    shutil.copytree(project.root, moved, copy_function=shutil.copy)
    shutil.rmtree(project.state / "artifacts")
    monkeypatch.chdir(moved)

    assert right_answers(replaylake.load_policy("models:/valve@champion")) == 2
    assert play(Project(moved))["outcome"] == "no-new-data"
    better_data(moved)
    assert play(Project(moved))["outcome"] == "promoted" and not (project.state / "artifacts").exists()


@pytest.mark.parametrize(
    "uri", ["postgresql://me:sword/fish@127.0.0.1:{port}/db", "nosuch://me:swordfish@127.0.0.1:{port}/db"]
)
def test_a_stores_password_reaches_no_error_or_record(project, cli, monkeypatch, uri):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port=deaf.getsockname()[1]))
        make_plant(project.root)
        write_day(project.root, 1, 2, (0, 1, 2))
        error = cli("nightly", "--no-prefect", fails=True)
    assert "MLFLOW_TRACKING_URI" in error and "fish" not in error
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"fish" in path.read_bytes()]
