"""DVC's experiments, which run in a temporary copy of the project."""

import threading

import pytest

import replaylake
from replaylake.project import Project
from replaylake.runner.run import working_on
from replaylake.tracking.registry import list_versions
from tests.stages.support import cli, project, runs_of, shell, write_log, write_params

__all__ = ["cli", "project"]


@pytest.mark.slow
def test_a_temporary_experiment_keeps_its_work_in_the_project_and_moves_no_alias(project, cli):
    training = {"tasks": ["plant"], "learner": "bc", "steps": 2, "settings": {"hidden": [4]}}
    params = {"imports": {"plant": {"paths": "logs/*.csv"}}, "training": training, "registry": {"model": "m"}}
    write_params(project.root, params)
    cli("init", project.root)
    for command in (
        "config user.name test",
        "config user.email test@example.org",
        "add .",
        "commit -m Start",
    ):
        shell(project.root, "git", *command.split())
    (project.root / "logs").mkdir()  # which git does not track
    write_log(project.root / "logs/day.csv")

    shell(project.root, "dvc", "exp", "run", "--temp", "--name", "longer", "-S", "training.steps=3")

    [version] = list_versions(project.tracking())
    assert (version.aliases, version.tags["experiment"]) == ([], "longer")
    assert replaylake.load_policy(version.uri).spec.steps == 3
    assert [pin.version for pin in project.lake.pins("plant")] == [project.lake.open("plant").version]
    assert "train" in {run.data.tags["stage"] for run in runs_of(project)}
    assert not (project.root / "outputs").exists()


@pytest.mark.parametrize("home", [None, "elsewhere"])
def test_the_copy_holds_the_config_and_the_original_the_state(tmp_path, monkeypatch, home):
    copy = tmp_path / ".dvc/tmp/exps/standalone/tmp1"
    for folder in (copy / ".dvc", copy / "study", tmp_path / "study"):
        folder.mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.setenv("DVC_EXP_BASELINE_REV", "abc")
    monkeypatch.setenv("REPLAYLAKE_HOME", str(tmp_path / home) if home else "")

    monkeypatch.chdir(copy / "study")
    assert Project.current() == Project(copy / "study", tmp_path / (home or "study"))
    monkeypatch.chdir(tmp_path / "study")  # an experiment in the workspace
    assert Project.current() == Project(tmp_path / (home or "study"))


def test_an_experiment_waits_for_a_stage_that_another_is_running(tmp_path):
    order = []

    def second():
        with working_on(Project(tmp_path / "copy", tmp_path), "key", "collect"):
            order.append("second")

    with working_on(Project(tmp_path), "key", "collect"):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.2)
        order.append("first")
    thread.join(30)
    assert order == ["first", "second"]
