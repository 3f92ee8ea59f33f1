"""Every method of the registries goes through its command, and through the pipeline's stages."""

import json
import os
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest

import replaylake
from replaylake.catalogue import LEARNERS, STRATEGIES
from replaylake.continual.config import ContinualConfig
from replaylake.learners.config import TrainConfig
from replaylake.project import Project
from replaylake.transforms.base import Transform
from replaylake.transforms.config import TRANSFORMS, TransformConfig
from tests.stages.support import cli, environment, migrated_store, write_params
from tools import identical

__all__ = ["cli"]

PENDULUM = {"env": "Pendulum-v1", "time_limit": 12, "episodes": 6}
PATHS = {"env": "Stitch-v0", "behaviour": "replaylake.envs.stitch:HalfPaths", "episodes": 20}
COLLECT = {
    "light": PENDULUM | {"env_args": {"g": 2}},
    "heavy": PENDULUM | {"env_args": {"g": 12}},
    "paths": PATHS | {"env_args": {"elsewhere": 0.5}},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """All cases share a project, so that its datasets are collected once."""
    migrated_store(folder := tmp_path_factory.mktemp("project"), tmp_path_factory)
    return folder


@pytest.fixture
def project(root, monkeypatch):
    monkeypatch.chdir(root)
    shutil.rmtree("outputs/policies", ignore_errors=True)
    with patch.dict(os.environ, environment(root), clear=True):
        yield Project.current()


def small(*kinds):
    known = {key for kind in kinds for key in kind.model_fields}
    return json.loads(json.dumps({key: value for key, value in identical.SMALL.items() if key in known}))


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def set_up(cli, datasets, training, **sections):
    """Write params.yaml, and collect its datasets."""
    params = {
        "collect": {name: COLLECT[name] for name in datasets},
        "training": {"tasks": datasets, "steps": 2, "score_episodes": 1} | training,
        "evaluation": {"episodes": 1},
        "registry": {"model": "model"},
    }
    write_params(Path(), params | sections)
    run_stages(cli, "collect")


def run_stages(cli, *kinds):
    for kind in kinds:
        cli("stage", kind, "--workers", 1)


def check_against_the_pipeline(cli, trained, tasks):
    """The stages must train the command's policy, and score it on every task."""
    run_stages(cli, "train", "evaluate")
    (folder,) = Path("outputs/policies").iterdir()
    ours, theirs = map(replaylake.load_policy, (folder / "seed-0", trained["policies"][0]))
    assert ours.fingerprint == theirs.fingerprint
    returns = json.loads(Path("outputs/scores", folder.name, "evaluation.json").read_text())["returns"]["0"]
    assert len(returns) == tasks and (ours.needs_goal or all(-200 < value < 0 for value in returns))


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner(learner, project, cli):
    settings = small(*TrainConfig(learner=learner, steps=2).part_kinds())
    set_up(cli, ["light"], {"learner": learner, "settings": settings})
    trained = cli(
        "train", "outputs/data/light", "--learner", learner, "--steps", 2, *flags(settings), "--workers", 1
    )
    check_against_the_pipeline(cli, trained, tasks=1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy(strategy, project, cli):
    config = ContinualConfig.parse({"strategy": strategy, "steps": 2}, "test")
    settings = small(*config.part_kinds()) | {"compile": True}  # as it is at the default number of steps
    learner = config.strategy_class.default_learner or "td3bc"
    methods = {"only": {"strategy": strategy, "learner": learner, "settings": settings}}
    set_up(cli, ["light", "heavy"], {}, methods=methods)
    arguments = [
        "--strategy",
        strategy,
        "--steps",
        2,
        "--score-episodes",
        1,
        *flags(settings),
        "--workers",
        1,
    ]
    trained = cli("continual", "outputs/data/light", "outputs/data/heavy", *arguments)
    check_against_the_pipeline(cli, trained, tasks=2)


class WithoutActions(Transform):
    def schema(self):
        return self.source.schema.model_copy(update={"action_space": None})

    def episodes(self):
        return (replace(batch, actions=None) for batch in self.batches())


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_a_transform(kind, project, cli):
    source, given = identical.TRANSFORMS[kind]
    settings = small(TransformConfig(kind=kind).transform_class.Config) | given
    if "steps" in settings:
        settings["compile"] = True  # as it is at the default number of steps
    transforms = {
        "unlabelled": {"kind": f"{__name__}:WithoutActions", "source": "heavy"},
        "by-stage": {"kind": kind, "source": source, "settings": settings},
    }
    Path("pairs.csv").touch(), Path("scores.csv").touch()  # the stages check that they exist
    set_up(cli, list(COLLECT), {"tasks": ["by-stage"]}, methods={"only": {}}, transforms=transforms)
    ids = project.lake.open("light").table()["id"]
    Path("pairs.csv").write_text("a,b,preferred\n" + "".join(f"{a},{b},a\n" for a, b in pairwise(ids)))
    Path("scores.csv").write_text("episode,score\n" + "".join(f"{id_},{at}\n" for at, id_ in enumerate(ids)))
    run_stages(cli, "transform")
    made = cli("transform", kind, source, "--into", kind, *flags(settings))
    staged, original = (project.lake.open(f"outputs/data/{name}").version for name in ("by-stage", source))
    assert made["version"] == staged != original
