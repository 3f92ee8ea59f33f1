import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from replaylake import load_policy
from replaylake.cli import main
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.cache import CacheSlot
from replaylake.engine.trainer import Trainer
from replaylake.report.ranking import SeedResult
from replaylake.workflows.compare.study import stored_results
from tests.stages.support import REPOSITORY, runs_of, tiny_params, write_params

FRAGILE = "tests.workflows.compare.plug_ins:Fragile"


def config(name="study.yaml", seeds=(0, 1), **compare):
    params = tiny_params()
    values = {"collect": params["collect"], "training": params["training"], "compare": compare}
    values["training"]["seeds"] = list(seeds)
    YAML().dump(values, Path(name))
    return name


def by_method(result):
    return {cell["method"]: cell for cell in result["cells"]}


@pytest.fixture
def compare(project, capsys):
    def run(*arguments, code=0, workers=1):
        capsys.readouterr()
        assert main(["compare", *arguments, "--workers", str(workers), "--json"]) == code
        return json.loads(capsys.readouterr().out or "null")

    return run


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing the charts takes longer than these studies do. The tests without this draw them."""
    monkeypatch.setattr("replaylake.report.charts.data_url", lambda figure: "")


@pytest.fixture
def fits(monkeypatch):
    """The phase and seeds of every fit in this process."""
    seen, fit = [], Trainer.fit

    def watched(trainer, objective, sampler, steps, phase, *more):
        seen.append((phase, trainer.pack.seeds))
        return fit(trainer, objective, sampler, steps, phase, *more)

    monkeypatch.setattr(Trainer, "fit", watched)
    return seen


def test_a_grid_is_trained_once_and_grows_by_what_is_new(project, compare, fits):
    grid = {"strategy": ["separate", "oer"], "selector": ["random", "reward"], "replay_rows": 16}
    name = config(grid=grid, curve_points=2)
    assert compare(name, "--dry-run")["missing"] == 6 and not fits

    first = compare(name)
    cells = by_method(first)
    assert cells.keys() == {"separate", "oer random", "oer reward"} and first["trained"] == 6
    assert fits.count(("learner", (0, 1))) == 2  # one a task, for all three cells
    assert fits.count(("keeper", (0, 1))) == 4
    assert cells["separate"]["metrics"]["forgetting"]["mean"] == 0
    assert cells["oer random"]["metrics"]["plasticity_loss"]["mean"] == pytest.approx(0, abs=1e-9)
    assert len(load_policy(cells["oer reward"]["policies"]["1"]).spec.tasks) == 2
    page = Path(first["report"]).read_text()
    assert "Stored states beside" in page and "Learning curves" in page
    with (Path(first["report"]).parent / "scores.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 3 * 2 * 3
    runs = {run.info.run_name.partition(" (")[0]: run.data for run in runs_of(project)}
    final = cells["separate"]["metrics"]["final_score"]["mean"]
    assert runs["train separate on light, heavy"].metrics["final_score"] == pytest.approx(final)

    fits.clear()
    assert compare(name, "--dry-run")["missing"] == 0
    spelled_out = {"strategy": "oer", "selector": "reward", "replay_rows": 16, "settings.replay_weight": 1.0}
    other = config("other.yaml", seeds=[0, 1, 2], grid=spelled_out, curve_points=2)
    grown = compare(other)
    assert grown["trained"] == 1 and {seeds for _, seeds in fits} == {(2,)}
    assert by_method(grown)["oer"]["scores"].items() > cells["oer reward"]["scores"].items()

    fits.clear()
    (entry,) = stored_results(other)
    assert list(entry.summary.final_score.by_seed) == [0, 1, 2] and not fits


def test_results_of_other_code_are_trained_again_unless_kept(project, compare, undrawn):
    params = tiny_params() | {"compare": {"grid": {"method": "finetune"}}}
    write_params(project.root, params)
    compare()
    (entry,) = stored_results("params.yaml")
    with CacheSlot(entry.seed_folder(0), "older").writing({}) as draft:
        entry.results[0].model_copy(update={"code": "older"}).save(draft)
    (entry.seed_folder(1) / SeedResult.FILE).write_text("{")

    (cell,) = compare("--dry-run")["cells"]
    assert (cell["missing"], cell["outdated"]) == ([0, 1], [0])
    assert compare("--report-only", "--keep-outdated")["cells"][0]["finished"] == [0]
    assert [compare(*flags)["trained"] for flags in (["--keep-outdated"], [], ["--force"])] == [1, 1, 2]


def test_the_first_releases_results_are_outdated_but_can_be_kept(project, compare, undrawn):
    with tarfile.open(REPOSITORY / "tests/frozen/release-1/comparison.tar.xz") as archive:
        archive.extractall(project.root, filter="data")
    assert [cell["outdated"] for cell in compare("study.yaml", "--dry-run")["cells"]] == [[0], [0]]
    for cell in compare("study.yaml", "--report-only", "--keep-outdated")["cells"]:
        assert cell["scores"] == {"0": pytest.approx(-36.83, abs=0.01)} and load_policy(cell["policies"]["0"])


def test_a_failing_or_diverging_cell_loses_no_other(project, compare, undrawn):
    grid = [{"strategy": [FRAGILE, "finetune"]}, {"strategy": "finetune", "settings.learning_rate": 1e9}]
    name = config(grid=grid)
    Path("fail").touch()
    result = compare(name, code=1)

    good, failed, diverged = result["cells"]
    assert (good["method"], good["rank"]) == ("finetune", 1)
    assert failed["failed"] == dict.fromkeys("01", "ZeroDivisionError: a bug") and failed["rank"] is None
    assert list(diverged["diverged"]) == ["0", "1"] and not diverged["policies"]
    assert "seeds 0, 1, failed: ZeroDivisionError: a bug" in Path(result["report"]).read_text()
    assert [run.info.status for run in runs_of(project) if "Fragile" in run.info.run_name] == ["FAILED"]

    Path("fail").unlink()
    assert compare(name)["trained"] == 2


def test_an_interrupted_pack_carries_on_even_beside_a_new_seed(compare, undrawn):
    Path("interrupt").touch()
    compare(config(grid={"strategy": ["finetune", FRAGILE]}), code=130)
    Path("interrupt").unlink()
    Path("lessons.txt").unlink()

    result = compare(config(seeds=[0, 1, 2], grid={"strategy": ["finetune", FRAGILE]}))
    assert Path("lessons.txt").read_text().splitlines() == ["1 0 1", "0 2", "1 2"]
    assert result["trained"] == 4
    assert by_method(result)[FRAGILE]["scores"] == pytest.approx(by_method(result)["finetune"]["scores"])


@pytest.mark.slow
def test_a_worker_that_dies_is_reported(project, compare):
    for name in "ab":
        settings = CollectConfig(env="Pendulum-v1", episodes=2, time_limit=10)
        collect(project.lake, name, settings, cache_dir=project.cache)
    training = tiny_params()["training"] | {"tasks": ["a", "b"]}
    YAML().dump({"training": training, "compare": {"grid": {"strategy": FRAGILE}}}, Path("study.yaml"))
    Path("die").touch()

    (cell,) = compare("study.yaml", code=1, workers=2)["cells"]
    assert "worker process died" in cell["failed"]["0"]
    assert {"0 0", "0 1"} >= set(Path("lessons.txt").read_text().splitlines()[:1])  # a seed each


def test_plain_learners_on_one_dataset(compare):
    grid = {"tasks": [["light"]], "learner": ["bc", "iql", "dt"], "settings.context": 2, "steps": 4}
    cells = by_method(compare(config(grid=grid)))

    assert cells.keys() == {"bc", "iql", "dt"}
    for cell in cells.values():
        assert len(cell["scores"]) == 2 and cell["kept_bytes"] and "forgetting" not in cell["metrics"]
    assert load_policy(cells["bc"]["policies"]["0"]).spec.strategy is None


def test_with_no_simulator_held_out_episodes_rank(project, compare, cli):
    """One step an episode, paid by its action. The logs act at random, so cloning their best wins."""
    actions = np.random.default_rng(0).uniform(-1, 1, 300)
    rows = [f"{episode},{episode % 7},{action},{action},1" for episode, action in enumerate(actions)]
    Path("log.csv").write_text("\n".join(["episode,obs_0,action,reward,terminated", *rows]))
    settings = {"hidden": [8], "learning_rate": 0.02}
    values = {
        "imports": {"plant": {"paths": ["log.csv"]}},
        "training": {"tasks": ["plant"], "learner": "bc", "steps": 100, "settings": settings},
        "compare": {"grid": {"settings.weighting": ["uniform", "return"]}, "estimate": {"steps": 200}},
    }
    YAML().dump(values, Path("study.yaml"))

    best, worst = compare("study.yaml")["cells"]
    assert (best["method"], worst["method"]) == ("bc weighting=return", "bc weighting=uniform")
    assert best["metrics"]["estimated_return"]["mean"] > 0.6 > 0.25 > abs(worst["scores"]["0"])
    assert 200 < stored_results("study.yaml")[0].summary.training.tasks[0].episodes < 270

    values["compare"]["held_out"] = {"plant": "plant"}
    YAML().dump(values, Path("study.yaml"))
    assert "300 episodes of 'plant' are also in" in cli("compare", "study.yaml", "--dry-run", fails=True)


@pytest.mark.parametrize(
    ("section", "flags", "words"),
    [
        ({"grid": {"tasks": [["light", "haevy"]]}}, [], "Did you mean 'heavy'?"),
        ({"grid": {"strategy": "oer", "learner": ["bc", "dt"]}}, [], "oer dt on light, heavy: oer needs"),
        ({"grid": {"tasks": [["light", "light"]]}}, ["--dry-run"], "names one twice"),
        ({"baseline": "ore"}, [], "compare.baseline: no method is named 'ore'"),
        ({"held_out": {"lihgt": "heavy"}}, [], "compare.held_out: 'lihgt' is no task"),
        ({"held_out": {"light": "s3://me:swordfish@bucket/lake"}}, [], "has a password"),
        ({}, ["--report-only"], "No seed of study.yaml is finished"),
        ({}, ["--force", "--dry-run"], "--force trains all again"),
        ({}, ["--out", "study.yaml"], "--out takes a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_collected(project, cli, section, flags, words):
    assert words in cli("compare", config(**section), *flags, fails=True)
    assert not (project.state / "compare").exists()
