import pytest

from replaylake.config import read_config
from replaylake.project import Project
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import REPOSITORY, shell


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml", ".dvc/config", ".dvc/.gitignore", ".dvcignore"])
def test_the_repository_has_what_init_writes(tmp_path, cli, name):
    cli("init", tmp_path)
    assert (REPOSITORY / name).read_text() == (tmp_path / name).read_text()


def test_the_default_config_is_the_main_job():
    config = read_config(REPOSITORY / "params.yaml")
    speeds = [config.collect[task].env_args["speed"] for task in config.training.tasks]
    assert (speeds, config.training.seeds) == ([0.5, 1.5, 2.5], [0, 1, 2])
    assert [method.strategy for method in config.trainings(config.methods).values()] == ["finetune", "oer"]
    assert list(Pipeline(Project(REPOSITORY), config).plan) == [
        "collect",
        "train",
        "evaluate",
        "report",
        "register",
    ]


def test_dvc_lists_the_commands_of_a_fresh_project(tmp_path, cli):
    cli("init", tmp_path)
    listed = shell(tmp_path, "dvc", "repro", "--dry", "--force").stdout
    assert listed.count("> replaylake stage ") == 3 + 1 + 1 + 2 + 2 + 1 + 1


def test_init_adds_what_is_missing_and_overwrites_nothing(tmp_path, cli):
    (tmp_path / "params.yaml").write_text("mine")
    (tmp_path / ".gitignore").write_text("*.log")

    assert cli("init", tmp_path)["kept"] == ["params.yaml"]

    assert (tmp_path / "params.yaml").read_text() == "mine"
    assert {"*.log", "/outputs/"} <= set((tmp_path / ".gitignore").read_text().splitlines())
    assert (tmp_path / ".git").is_dir()
    assert cli("init", tmp_path)["written"] == []


def test_without_git_dvc_is_told_so(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("init", tmp_path)
    assert "no_scm = true" in (tmp_path / ".dvc/config").read_text()


def test_a_file_cannot_be_a_project(tmp_path, cli):
    (tmp_path / "file").touch()
    assert "Cannot make a project" in cli("init", tmp_path / "file", fails=True)
