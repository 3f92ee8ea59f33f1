import sys
from pathlib import Path

import pytest

from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.config import ProjectConfig
from replaylake.core.events import Progress, listening
from replaylake.core.files import folder_digest
from replaylake.evaluation.results import Evaluation, Training
from replaylake.learners.config import TrainConfig
from replaylake.runner.tasks import pin_task
from replaylake.stages.train import Train
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import tiny_params, write_log, write_params


def test_only_seeds_that_are_new_damaged_changed_or_forced_are_trained(project):
    params, folder = tiny_params(), project.root / "outputs/policies/finetune"

    def pipeline(force=False):
        return Pipeline(project, ProjectConfig.parse(params, "params"), force=force)

    def trained(seeds, force=False):
        params["training"]["seeds"], heard = seeds, []
        with listening(heard.append):
            pipeline(force).run("train", ["finetune"])
        assert [seed.seed for seed in Training.load(folder).seeds] == seeds
        assert sorted(path.name for path in folder.glob("seed-*")) == sorted(f"seed-{seed}" for seed in seeds)
        return {event.subject.removeprefix("finetune, ") for event in heard if isinstance(event, Progress)}

    pipeline().run("collect", ["light", "heavy"])
    assert trained([0, 1]) == {"seeds 0, 1"}
    first = folder_digest(folder)
    assert trained([2, 0, 1]) == {"seed 2"}
    assert trained([0, 1]) == set() and folder_digest(folder) == first

    next(project.results.root.glob("seeds-*/seed-1/policy/weights.safetensors")).write_bytes(b"cut short")
    assert trained([1, 2]) == {"seed 1"}
    assert trained([1, 2], force=True) == {"seeds 1, 2"}
    params["training"]["steps"] = 10
    assert trained([1, 2]) == {"seeds 1, 2"}


PLANT = """
import gymnasium, numpy
from plant_prices import PRICE

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return numpy.zeros(3, "f4"), {}

    def step(self, action):
        return numpy.zeros(3, "f4"), PRICE, True, False, {}
"""


def test_editing_a_module_that_the_env_imports_renews_every_score(project, cli, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("replaylake.report.charts.data_url", lambda figure: "")
    write_log(project.root / "log.csv")
    Path("priced_plant.py").write_text(PLANT)
    params = tiny_params() | {"collect": {}, "methods": {"alone": {"strategy": "separate"}}}
    params["imports"] = {"log": {"paths": ["log.csv"], "env": "priced_plant:Plant"}}
    params["training"] |= {"tasks": ["log"], "seeds": [0]}
    write_params(project.root, params | {"compare": {"curve_points": 1}})

    for price in (1, 100):
        Path("plant_prices.py").write_text(f"PRICE = {price}")
        for module in ("priced_plant", "plant_prices"):
            sys.modules.pop(module, None)
        for stage in ("import", "train", "evaluate"):
            cli("stage", stage, "--workers", 1)
        assert Training.load(Path("outputs/policies/alone")).seeds[0].returns == [[price]]
        assert Evaluation.load(Path("outputs/scores/alone")).returns == {0: [price]}
        metrics = cli("compare", "--workers", 1)["cells"][0]["metrics"]
        assert {metrics[name]["mean"] for name in ("final_score", "learner_score", "learning_area")} == {
            price
        }


def test_the_pipeline_and_a_comparison_share_their_seeds(project, cli):
    write_params(project.root, tiny_params() | {"methods": {"finetune": {"strategy": "finetune"}}})
    cli("stage", "collect", "--workers", 1)
    cli("stage", "train", "--workers", 1)
    assert cli("compare", "--workers", 1)["trained"] == 0


def test_a_seed_is_not_reused_where_the_precision_resolves_otherwise(project, monkeypatch):
    collect(project.lake, "d", CollectConfig(env="Pendulum-v1", episodes=1), cache_dir=project.cache)
    config, stages = TrainConfig(steps=1, settings={"hidden": [512]}), []
    for native in (False, True, False):
        monkeypatch.setattr("replaylake.engine.runtime.has_bf16", lambda device, native=native: native)
        stages.append(Train(project, "d", config, [pin_task(project, "d")], [0]))
    assert stages[0].entry == stages[2].entry != stages[1].entry


def test_mtm_trains_through_its_command(project, cli):
    cli("collect", "Pendulum-v1", "--into", "d", "--episodes", 2, "--time-limit", 20, "--workers", 1)
    assert cli("train", "d", "--learner", "mtm", "--steps", 1, "--set", "batch_size=2", "--workers", 1)[
        "policies"
    ]


@pytest.mark.parametrize(
    ("seeds", "workers", "packs"), [(3, 2, 3), (4, 2, 2), (7, 2, 2), (3, 1, 1), (4, 3, 3)]
)
def test_an_odd_seed_gets_a_process_of_its_own_if_all_cores_are_in_use(
    project, monkeypatch, tmp_path, seeds, workers, packs
):
    monkeypatch.setattr("replaylake.stages.train.cores", lambda: 2)
    collect(project.lake, "d", CollectConfig(env="Pendulum-v1", episodes=1), cache_dir=project.cache)
    stage = Train(project, "d", TrainConfig(steps=1), [pin_task(project, "d")], range(seeds), workers)
    assert len(stage.jobs(tmp_path, tmp_path)) == stage.most_workers(workers) == packs
