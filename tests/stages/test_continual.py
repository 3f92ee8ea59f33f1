"""Continual runs against real simulators and a real lake."""

import numpy as np
import pytest

import replaylake
from replaylake.continual.state import stored_rows
from replaylake.evaluation.results import Training
from tests.stages.support import SMALL, write_log

QUICK = ["--steps", 4, "--score-episodes", 2, *SMALL]


def collect(cli, episodes):
    for name, gravity in (("light", 2.0), ("heavy", 12.0)):
        cli("collect", "Pendulum-v1", "--env-arg", f"g={gravity}", "--time-limit", 20, "--into", name,
            "--episodes", episodes, "--workers", 1)  # fmt: skip
    return ["light", "heavy"]


@pytest.fixture
def tasks(project, cli):
    return collect(cli, episodes=4)


def test_online_stores_what_the_policy_meets_and_needs_a_simulator(project, cli, tasks):
    result = cli("continual", *tasks, "--selector", "online", "--replay-rows", 200, *QUICK)
    rows = stored_rows(replaylake.load_policy(result["policies"][0]), "heavy")
    cosine, sine, _ = rows.observations[""].T
    np.testing.assert_allclose(cosine**2 + sine**2, 1, atol=1e-5)
    assert len(np.unique(cosine)) == 200 > project.lake.open("heavy").steps
    write_log(project.root / "log.csv")
    cli("import", "log.csv", "--into", "logged")
    assert "'logged' has none" in cli("continual", "logged", "--selector", "online", *QUICK, fails=True)


def test_the_memory_becomes_a_dataset_whose_rows_name_their_source(project, cli, tasks):
    (folder,) = cli("continual", *tasks, "--selector", "random", "--replay-rows", 7, *QUICK)["policies"]
    first, again = (cli("dataset", "from-memory", folder, "--into", "kept") for _ in range(2))
    assert first == again
    kept, policy = project.lake.open("kept"), replaylake.load_policy(folder)
    table = kept.table()
    assert sorted(table["task"]) == ["heavy"] * 7 + ["light"] * 7
    for row, episode in zip(table.iter_rows(named=True), kept.episodes(), strict=True):
        source = list(project.lake.open(row["source_dataset"]).episodes())[row["source_episode"]]
        np.testing.assert_allclose(
            episode.observations[0], source.observations[row["source_step"]], atol=1e-5
        )
        assert episode.actions[0] in stored_rows(policy, row["task"]).actions
    assert cli("train", "kept", "--learner", "bc", "--steps", 2, *SMALL)["policies"]
    (grafted,) = cli("continual", *tasks, *QUICK)["policies"]
    assert "graft policy holds no stored rows" in cli(
        "dataset", "from-memory", grafted, "--into", "x", fails=True
    )


def test_inference_accuracy_is_reported(project, cli):
    tasks = collect(cli, episodes=60)
    inferring = ["--set", "infer_task=true", "--set", "inference_steps=300"]
    result = cli("continual", *tasks, *inferring, *QUICK)
    (seed,) = Training.load(project.root / result["folder"]).seeds
    assert min(seed.inference_accuracy) > 0.7


def test_tasks_of_different_simulators_are_scored_each_in_its_own(cli, tasks):
    cli("collect", "CartPole-v1", "--into", "pole", "--episodes", 4, "--workers", 1)
    result = cli("continual", "light", "pole", "--learner", "bc", *QUICK)
    swinging, balancing = result["scores"][0][-1]
    assert swinging < 0 < balancing
    scored = cli("evaluate", result["policies"][0], "--task", "pole", "--episodes", 2)
    assert scored["mean_return"] > 0
