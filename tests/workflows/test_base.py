"""A base in params.yaml."""

import pytest

import replaylake
from replaylake.config import ProjectConfig
from replaylake.core.errors import ReplaylakeError
from tests.stages.support import shell, tiny_params, write_params
from tests.workflows.test_pipeline import execute, redone


def with_base(**method):
    params = tiny_params()
    params["pretrain"] = {"tasks": ["light"], "learner": "bc", "steps": 3, "settings": {"hidden": [6, 6]}}
    params["training"] = {"tasks": ["heavy"], "steps": 2, "score_episodes": 1}
    params["methods"] = {"adapted": {"base": "pretrain"} | method}
    return params | {"evaluation": {"episodes": 1}}


def test_methods_start_from_the_base_and_only_they_follow_its_changes(project):
    params = with_base()
    params["methods"]["scratch"] = {"learner": "bc", "settings": {"hidden": [4]}}
    params["pretrain"]["registry"] = {"model": "skills"}
    execute(project, params)

    base, adapted = map(
        replaylake.load_policy, ["models:/skills@champion", "outputs/policies/adapted/seed-0"]
    )
    assert (adapted.spec.strategy, adapted.spec.learner) == ("graft", "bc")
    assert adapted.spec.settings["base"] == base.fingerprint
    assert adapted.spec.trained_on == tuple(project.lake.open(name).ref for name in ("light", "heavy"))

    params["pretrain"]["steps"] = 4
    params["methods"]["stored"] = {"base": "models:/skills/1"}
    trained = [stage for stage in redone(project, params) if stage.startswith("train")]
    assert trained == ["train base", "train adapted", "train stored"]
    assert replaylake.load_policy("outputs/policies/stored/seed-0").fingerprint == adapted.fingerprint


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (with_base(settings={"hidden": [8]}), r"methods.adapted: The base has hidden=\[6, 6\]"),
        (with_base(strategy="loradt", learner="dt"), "methods.adapted: A base by bc needs"),
        (with_base(base="nowhere"), "methods.adapted: nowhere is not a policy folder"),
        (with_base() | {"pretrain": None}, "methods.adapted: Its base is pretrain, and there is no such"),
        (with_base() | {"pretrain": {"tasks": ["lihgt"], "steps": 1}}, "Did you mean 'light'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_collected(project, params, message):
    with pytest.raises(ReplaylakeError, match=message):
        execute(project, params)
    assert not (project.root / "outputs").exists()


def test_a_workflow_that_cannot_use_a_base_says_so():
    config = ProjectConfig.parse(with_base(), "params")
    with pytest.raises(ReplaylakeError, match="Only `run` and `dvc repro` take a base"):
        config.trainings(config.methods, continual=True)


def test_dvc_makes_the_base_after_the_data_and_before_the_methods(project, cli):
    write_params(project.root, with_base())
    cli("init", project.root)
    edges = shell(project.root, "dvc", "dag", "--dot").stdout
    assert '"collect@light" -> "pretrain"' in edges and '"pretrain" -> "train@adapted"' in edges
    cli("stage", "collect")
    assert "Run `replaylake stage pretrain` first" in cli("stage", "train", "adapted", fails=True)
    assert [each["stage"] for each in cli("stage", "pretrain", "--workers", 1)["stages"]] == ["train base"]
