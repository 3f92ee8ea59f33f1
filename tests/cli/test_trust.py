import pytest

import replaylake
from replaylake.core.errors import ConfigError
from replaylake.core.trust import is_trusted, require_trusted
from tests.stages.support import SMALL, write_params

ENV = "tests.envs.toys:Counter"


def test_a_project_trusts_a_module_once(project, cli):
    cli("collect", ENV, "--into", "counts", "--episodes", 3)
    [policy] = cli("train", "counts", "--learner", "bc", "--steps", 2, *SMALL)["policies"]
    with pytest.raises(ConfigError, match=r"add `trust: \[tests.envs.toys\]` to params.yaml"):
        replaylake.evaluate(policy)
    write_params(project.root, {"trust": ["tests.envs"]})
    assert cli("evaluate", policy)["tasks"][0]["env"] == ENV


@pytest.mark.parametrize(
    ("entry", "covers"),
    [("tests", True), ("tests.envs.toys", True), (ENV, True)]
    + [(other, False) for other in ("test", "tests.env", "tests.envs.toys.more", "tests.envs.toys:Aim")],
)
def test_trust_covers_a_package_a_module_or_one_name(project, entry, covers):
    assert is_trusted(ENV, [entry]) == covers
    write_params(project.root, {"trust": [entry]})
    assert is_trusted(ENV) == covers


def test_trust_must_be_a_list(project):
    write_params(project.root, {"trust": "tests"})
    with pytest.raises(ConfigError, match="trust"):
        is_trusted(ENV)


def test_the_projects_trust_covers_an_encoder(project):
    with pytest.raises(ConfigError, match=r"params\.yaml"):
        require_trusted("mine:Encoder", "The encoder")
    write_params(project.root, {"trust": ["mine"]})
    require_trusted("mine:Encoder", "The encoder")
