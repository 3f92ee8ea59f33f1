import csv
from datetime import timedelta
from itertools import pairwise

import pytest

import replaylake
from replaylake.config import ProjectConfig, read_config
from replaylake.core.errors import ConfigError
from replaylake.transforms.labels import LabelSettings, read_scores
from replaylake.workflows.compare.study import Study
from replaylake.workflows.nightly import Night
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import SMALL, runs_of, shell, tiny_params, write_params
from tests.transforms.lines import PAY, many, store
from tests.workflows.plant import make_plant, plant_params, write_day


def chained_params():
    """light -> paid -> scaled, where paid also reads heavy and a file."""
    params = tiny_params()
    params["transforms"] = {
        "paid": {"kind": PAY, "source": "light", "settings": {"amounts": "amounts.txt", "hints": "heavy"}},
        "scaled": {"kind": "relabel", "source": "paid", "settings": {"scale": 10}},
    }
    params["training"] |= {"tasks": ["scaled"], "seeds": [0], "score_episodes": 1}
    return params | {"methods": {"plain": {"strategy": "finetune"}}, "evaluation": {"episodes": 1}}


def test_the_command_records_its_fit_and_skips_a_repeat(project, cli):
    raw, amounts = many(project.lake), project.root / "amounts.txt"
    amounts.write_text("3")
    command = ("transform", PAY, "raw", "--into", "paid", "--set", "amounts=amounts.txt")
    made = cli(*command)
    assert (made["parents"], made["report"]) == ([raw.ref], {"amount": 3})
    assert cli("dataset", "show", "paid")["model_labelled"] == 40
    assert (
        replaylake.transform(PAY, "raw", into="paid", settings={"amounts": "amounts.txt"}).run_id
        == made["run_id"]
    )
    (run,) = runs_of(project)
    assert run.data.metrics["report/amount"] == 3

    amounts.write_text("4")
    assert cli(*command)["version"] != made["version"]
    amounts.write_text("3")
    assert cli(*command)["version"] == made["version"] == project.lake.open("paid").version

    amounts.unlink()
    assert "Cannot read the amounts file" in cli(*command, fails=True)
    assert "Did you mean 'synther'?" in cli("transform", "synthr", "raw", "--into", "x", fails=True)
    cli("transform", "relabel", "raw", "--into", "ruled", "--set", 'reward="level" >= 39')
    assert cli("dataset", "show", "ruled")["max_return"] == 2


def test_a_fit_is_logged_and_depends_on_its_seed_alone(project, cli):
    many(project.lake)
    sets = ("--set", "steps=4", "--set", "samples=8", "--set", "hidden=[8]", "--set", "log_every=2")
    first, again, other = (
        cli("transform", "synther", "raw", "--into", "more", *sets, *flags)
        for flags in ((), ("--force",), ("--seed", 1))
    )
    assert first["version"] == again["version"] != other["version"] and first["run_id"] != again["run_id"]
    assert any(name.endswith("_loss") for name in runs_of(project)[0].data.metrics)


def test_episodes_are_listed_with_their_ids(project, cli):
    ids = many(project.lake).table()["id"].to_list()
    (row,) = cli("dataset", "episodes", "raw", "--where", "origin = 'raw 11'")["episodes"]
    assert (row["number"], row["id"]) == (11, ids[11])
    cli("dataset", "episodes", "raw", "--out", "raw.csv")
    assert [row["id"] for row in csv.DictReader((project.root / "raw.csv").read_text().splitlines())] == ids


def test_listed_tags_stay_text_in_a_spreadsheet_and_still_name_their_episodes(project, cli):
    names = ["=1+1", "'quoted", "-7", "plain"]
    table = store(project.lake, "raw", [[0, 1]] * 4, tags=[{"@lot": name} for name in names]).table()
    cli("dataset", "episodes", "raw", "--out", "raw.csv")
    listed = [row["'@lot"] for row in csv.DictReader((project.root / "raw.csv").read_text().splitlines())]
    assert listed == ["'=1+1", "''quoted", "'-7", "plain"]
    for spelled in (listed, names):
        labels = project.root / "scores.csv"
        labels.write_text("episode,score\n" + "".join(f"{name},{at}\n" for at, name in enumerate(spelled)))
        scores, _ = read_scores(labels, table, LabelSettings(labels=str(labels), by="@lot"))
        assert scores.tolist() == [0, 1, 2, 3]


def test_an_estimate_uses_no_made_up_episode(project, cli):
    many(project.lake)
    cli("transform", PAY, "raw", "--into", "paid")
    (policy,) = cli("train", "paid", "--learner", "bc", "--steps", 2, *SMALL)["policies"]
    assert "none is evidence" in cli("evaluate", policy, "--data", "paid", fails=True)


def test_a_chain_feeds_training_and_its_inputs_are_traced_and_pinned(project, cli):
    pipeline = Pipeline(project, ProjectConfig.parse(chained_params(), "params"))

    def redone(*kinds):
        outcomes = [
            done for kind in kinds or pipeline.plan for done in pipeline.run(kind, pipeline.plan[kind])
        ]
        return [outcome.stage for outcome in outcomes if not outcome.skipped]

    (project.root / "amounts.txt").write_text("3")
    assert redone()[2:5] == ["transform paid", "transform scaled", "train plain"]
    paid = project.lake.open("paid")
    (data,) = cli("model", "lineage", "pendulum")["datasets"]
    assert [made["ref"].partition("@")[0] for made in data["made_by"]] == ["scaled", "paid", "light", "heavy"]
    assert (data["made_up"], project.lake.open("scaled").summary().mean_return) == (
        {"model_labelled": 4},
        600,
    )
    assert pipeline.methods[0].summary().training.tasks[0].mean_return is None  # not in the env's units
    assert redone("transform") == []

    (project.root / "amounts.txt").write_text("4")
    assert redone("transform") == ["transform paid", "transform scaled"]
    project.lake.gc(grace=timedelta(0))
    assert (
        project.lake.open(paid.ref).summary().mean_return
        == 60
        != project.lake.open("paid").summary().mean_return
    )


def test_dvc_orders_a_chain_before_training(project, cli):
    write_params(project.root, chained_params())
    cli("init", project.root)
    edges = shell(project.root, "dvc", "dag", "--dot").stdout
    for first, then in pairwise(["collect@light", "transform@paid", "transform@scaled", "train@plain"]):
        assert f'"{first}" -> "{then}"' in edges


def test_a_stage_makes_what_dvc_cannot_know_that_it_reads(project, cli):
    write_params(project.root, chained_params())
    (project.root / "amounts.txt").write_text("3")
    (project.root / "dvc.yaml").write_text("stages: {}")
    assert "dvc.yaml is from an earlier release" in cli("stage", "collect", "light", fails=True)
    (project.root / "dvc.yaml").unlink()
    cli("stage", "collect", "light", "--workers", 1)
    cli("stage", "transform", "paid", "--workers", 1)
    assert project.lake.names() == ["heavy", "light", "paid"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "scaled"}, "no earlier dataset is 'scaled'. List it first."),
        ({"source": "ligt"}, "Did you mean 'light'?"),
        ({"kind": "otrr"}, "transforms.paid: Unknown transform 'otrr'"),
        ({"settings": {"hints": "scaled"}}, "must be listed before this transform"),
        ({}, "transforms.paid: There is no amounts file amounts.txt"),
    ],
)
def test_a_mistake_in_the_section_stops_the_run_before_any_work(project, change, message):
    params = chained_params()
    params["transforms"]["paid"] |= change
    with pytest.raises(ConfigError, match=message):
        Pipeline(project, ProjectConfig.parse(params, "params")).check()


def test_the_nightly_job_transforms_the_training_side_alone(project):
    make_plant(project.root)
    params = plant_params(gate={"steps": 5, "refits": 2})
    params["transforms"] = {"paid": {"kind": PAY, "source": "tank", "settings": {"amounts": "amounts.txt"}}}
    params["training"] |= {"tasks": ["paid"], "steps": 5}
    write_params(project.root, params)
    write_day(project.root, 1, 100, habits=(0, 1, 2))

    def play(amount):
        (project.root / "amounts.txt").write_text(amount)
        return Night(project, read_config(project.root / "params.yaml"), workers=1).run()

    (judged,) = play("3")["decision"]["tasks"]
    lake = project.lake
    assert lake.log("paid")[-1].parents == (lake.open("tank-train").ref,)
    assert (judged["source"], judged["episodes"], judged["left_out"]) == (lake.open("tank-test").ref, 30, 0)
    assert play("3")["outcome"] == "no-new-data"
    assert play("4")["trained"] and lake.open("paid").summary().mean_return == 20


def test_a_comparison_makes_its_transforms_and_holds_nothing_made_up_out(project):
    (project.root / "amounts.txt").write_text("3")
    study = Study(project, ProjectConfig.parse(chained_params(), "params"))
    (entry,) = study.run(workers=1)
    (task,) = entry.results[0].training.tasks
    assert (task.name, task.steps) == ("scaled", 80) and project.lake.names() == []
    assert task.mean_return is None, "new rewards are no bar for a simulator's returns"

    many(project.lake)
    replaylake.transform(PAY, "raw", into="paid")
    for section, message in (
        ({}, "none of it can be held out"),
        ({"held_out": {"paid": "raw"}}, "40 episodes"),
    ):
        params = {"training": {"tasks": ["paid"], "steps": 2, "learner": "bc"}, "compare": section}
        with pytest.raises(ConfigError, match=message):
            Study(project, ProjectConfig.parse(params, "params")).entries()
