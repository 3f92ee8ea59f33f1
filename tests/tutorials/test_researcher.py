import csv
import json
import re

import pytest
from dvc.repo import Repo

from replaylake import Lake, load_policy
from replaylake.core.files import folder_digest
from tests.tutorials.following import FULL_SIZE, Reader

pytestmark = pytest.mark.slow

SMALLER = {
    "  brisk: {": "  # brisk: {",
    "slow, brisk, fast": "slow, fast",
    "behaviour: search, noise: 0.2, episodes: 50": "time_limit: 20, episodes: 30",
    "  ewc: {strategy: ewc}\n  oer: {strategy: oer, selector: random, replay_rows: 500}\n": "",
    "steps: 1500": "steps: 20",
    "seeds: [0, 1, 2]": "seeds: [0]",
    "seeds=[0,1,2,3]'": "seeds=[0,3]' train@finetune",  # the next experiment does the rest
    "methods.mine.replay_rows=50": "methods.mine.replay_rows=50 report",  # all but register
}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("researcher")).follow("researcher.md", SMALLER)


def stages_run(printed, kinds="collect|train"):
    return set(re.findall(rf"^Running stage '((?:{kinds})[^']*)'", printed, re.MULTILINE))


def test_the_first_run_ends_with_a_table_a_report_and_a_model(reader):
    (printed,) = reader.saw("dvc repro")
    assert stages_run(printed) >= {"collect@slow", "collect@fast", "train@finetune", "train@mine"}
    for shown in ("forgetting", "Report: outputs/report/index.html", "Model: models:/cheetah@champion"):
        assert shown in printed


def test_a_new_seed_trains_alone(reader):
    (printed,) = reader.saw("dvc exp run --name more-seeds")
    assert "train@finetune" in stages_run(printed) and not stages_run(printed, "collect")
    assert set(re.findall(r"^\w+, (seeds? [\d, ]+):", printed, re.MULTILINE)) == {"seed 3"}


def test_a_new_budget_trains_one_method(reader):
    assert stages_run(*reader.saw("dvc exp run --name small-memory")) == {"train@mine"}
    assert re.search(r"small-memory.*\| 50 +\|", *reader.saw("dvc exp show"))
    assert re.search(r"^slow +50 ", *reader.saw("replaylake model memory"), re.MULTILINE)


def test_dvc_has_metrics_and_plots_and_only_register_left_to_run(reader):
    with Repo(
        str(reader.folder.with_name("study")),
        config={"core": {"site_cache_dir": reader.environment["DVC_SITE_CACHE_DIR"]}},
    ) as study:
        assert [stage.rpartition(":")[2] for stage in study.status()] == ["register"]
        metrics = study.metrics.show()[""]["data"]
        assert metrics["outputs/scores/mine/metrics.json"]["data"]["diverged_seeds"] == 0
        plots = study.plots.show()["workspace"]["sources"]["data"]
    learned = [int(row["tasks_learned"]) for row in plots["outputs/scores/mine/scores.csv"]["data"]]
    assert learned == ([1, 2, 3] if FULL_SIZE else [1, 2])


def test_a_clones_data_opens_and_its_policies_act(reader):
    copy, study = reader.folder, reader.folder.with_name("study")
    pulled = Lake(copy / "datasets/lake").open(copy / "outputs/data/fast")
    assert pulled.version == Lake(study / "datasets/lake").open("fast").version
    policy = load_policy(copy / "outputs/policies/mine/seed-0")
    policy.reset(task="fast")
    episode = next(pulled.episodes())
    assert policy.act(episode.observations[0]).shape == episode.actions[0].shape


def test_a_clone_redraws_the_tables_against_another_baseline_with_no_store(reader):
    copy, study = reader.folder, reader.folder.with_name("study")
    assert folder_digest(copy / "outputs") == folder_digest(study / "outputs")
    assert not (copy / ".replaylake/mlflow.db").exists()

    def gains(folder):
        return {
            row["method"]: row["gain"]
            for row in csv.DictReader((folder / "cells.csv").read_text().splitlines())
        }

    mine, finetune = (
        json.loads((copy / "outputs/scores" / name / "metrics.json").read_text())["final_score"]
        for name in ("mine", "finetune")
    )
    assert float(gains(study / "outputs/report")["mine"]) == pytest.approx(mine - finetune)
    assert float(gains(copy / "tables")["finetune"]) == pytest.approx(finetune - mine)
    assert "| Gain |" in (copy / "tables/tables.md").read_text()
    assert "& Gain &" in (copy / "tables/tables.tex").read_text()
