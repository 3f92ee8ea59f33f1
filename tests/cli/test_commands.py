import json
import shutil
from pathlib import Path

import pytest

import replaylake
from replaylake.cli import main
from replaylake.cli.options import parse_pairs, parse_seeds
from tests.stages.support import SMALL, runs_of

DIVERGING = """
import torch
from replaylake.learners.bc import BC

class OddSeedsDiverge(BC):
    def __init__(self, config, problem):
        super().__init__(config, problem)
        with torch.no_grad():
            for tensor in self.actor.network.state_dict().values():
                tensor[torch.tensor(problem.pack.seeds) % 2 == 1] = torch.nan
"""


@pytest.fixture
def collected(project, cli):
    for name, gravity in (("light", 2), ("heavy", 12)):
        options = ["--env-arg", f"g={gravity}", "--time-limit", 10, "--workers", 1]
        assert cli("collect", "Pendulum-v1", "--into", name, "--episodes", 3, *options)["steps"] == 30
    return project


def test_one_command_collects_every_quality(project, cli):
    search = [f"--set={pair}" for pair in ("iterations=4", "checkpoints=2", "reference_episodes=2")]
    options = ["--episodes", 2, "--time-limit", 20, "--workers", 1, *search]
    versions = cli("collect", "CheetahVel-v0", "--into", "run", "--quality", "all", *options)["versions"]
    assert list(versions) == [
        "run-random",
        "run-medium",
        "run-medium-replay",
        "run-medium-expert",
        "run-expert",
    ]
    assert versions == {name: project.lake.open(name).version for name in project.lake.names()}


def test_train_register_and_evaluate(collected, cli):
    command = ["train", "light", "--steps", 10, "--seeds", "0,1", *SMALL, "--register", "swing"]
    trained = cli(*command)
    assert [Path(folder).name for folder in trained["policies"]] == ["seed-0", "seed-1"]
    assert trained["updates_per_second"] > 0 and trained["model"] == "models:/swing@champion"
    assert cli(*command) == trained

    (version,) = cli("model", "ls")["models"]
    assert (version["aliases"], version["trained_on"]) == (["champion"], [collected.lake.open("light").ref])
    scores = [cli("evaluate", folder)["mean_return"] for folder in trained["policies"]]
    assert cli("evaluate", "models:/swing/1")["mean_return"] == max(scores) == pytest.approx(version["score"])
    run = collected.tracking().client.get_run(trained["run_id"])
    assert {"light/learner/critic_loss/seed-0", "light/learner/critic_loss/seed-1"} <= run.data.metrics.keys()


def test_a_warm_start_adds_to_the_lineage(collected, cli):
    first = replaylake.train("light", steps=5, settings={"hidden": [8]}, register="swing", workers=1)
    second = cli("train", "heavy", "--steps", 5, *SMALL, "--from", first.model)
    lineage = replaylake.load_policy(second["policies"][0]).spec.trained_on
    assert [ref.partition("@")[0] for ref in lineage] == ["light", "heavy"]


def test_continual_scores_match_evaluating_the_saved_policy(collected, cli, capsys):
    options = ["--steps", "10", "--selector", "random", "--replay-rows", "8", "--score-episodes", "2", *SMALL]
    learned = cli("continual", "light", "heavy", *options)
    (policy,), (matrix,) = learned["policies"], learned["scores"]
    assert matrix[0][1] is None and learned["kept_bytes"] > 0

    evaluated = cli("evaluate", policy, "--episodes", 2, "--seed", 0)
    assert [task["mean_return"] for task in evaluated["tasks"]] == pytest.approx(matrix[-1])
    for task in ("1", "heavy"):
        (only,) = cli("evaluate", policy, "--episodes", 1, "--task", task)["tasks"]
        assert only["env"] == "Pendulum-v1(g=12)" and only["interval"] is None
    assert "Did you mean 'heavy'?" in cli("evaluate", policy, "--task", "heavi", fails=True)
    assert "observation" in cli("evaluate", policy, "--env", "MountainCarContinuous-v0", fails=True)

    assert main(["report", learned["folder"], "--out", "page.html"]) == 0
    assert f"{sum(matrix[-1]) / 2:.2f}" in capsys.readouterr().out
    assert "Score matrices" in Path("page.html").read_text()
    assert "--out takes a file" in cli("report", learned["folder"], "--out", "policies", fails=True)


def test_a_task_is_added_to_a_registered_policy_with_the_old_data_gone(collected, cli):
    options = ["--steps", "10", "--score-episodes", "2"]
    first = cli(
        "continual", "light", "--selector", "random", "--replay-rows", 8, "--register", "m", *options, *SMALL
    )
    shutil.rmtree(collected.root / "datasets" / "lake" / "datasets" / "light")

    later = cli("continual", "heavy", "--from", first["model"], "--register", "m", *options)
    policy = replaylake.load_policy(later["model"])
    assert [task.name for task in policy.spec.tasks] == ["light", "heavy"]
    assert policy.carried["memory.tasks"].bincount().tolist() == [8, 8]
    assert later["scores"][0][0] == [first["scores"][0][0][0], None]
    assert main(["report", later["folder"], "--out", "page.html"]) == 0

    cli(
        "collect",
        "Pendulum-v1",
        "--into",
        "light",
        "--episodes",
        2,
        "--env-arg",
        "g=2",
        "--time-limit",
        10,
        "--workers",
        1,
    )
    updated = cli("continual", "light", "--from", later["policies"][0], *options)
    evaluated = cli("evaluate", updated["policies"][0], "--episodes", 2, "--seed", 0)
    assert [task["mean_return"] for task in evaluated["tasks"]][::-1] == pytest.approx(
        updated["scores"][0][-1]
    )
    assert "strategy oer" in cli(
        "continual", "light", "--from", first["model"], "--strategy", "ewc", *options, fails=True
    )


def test_a_diverged_seed_is_reported_and_never_registered(collected, cli, capsys):
    (collected.root / "diverging.py").write_text(DIVERGING)
    command = ["train", "light", "--learner", "diverging:OddSeedsDiverge", "--steps", "5", *SMALL]

    mixed = cli(*command, "--seeds", "1,2", "--register", "mixed")
    assert list(mixed["diverged"]) == ["1"] and "not finite" in mixed["diverged"]["1"]
    assert [Path(folder).name for folder in mixed["policies"]] == ["seed-2"]
    assert replaylake.load_policy(mixed["model"]).spec.seed == 2

    assert "every seed diverged" in cli(*command, "--seeds", "1", "--register", "lost", fails=True)
    assert [version["model"] for version in cli("model", "ls")["models"]] == ["mixed"]
    assert main([*command, "--seeds", "1", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["policies"] == []


def test_mistakes_exit_2_and_start_no_run(collected, cli):
    cli("collect", "CartPole-v1", "--into", "pole", "--episodes", 1)
    before = len(runs_of(collected))
    mistakes = {
        "train ligth --steps 5": "Did you mean 'light'?",
        "train light --steps 0": "steps",
        "train light": "--steps",
        "train light --steps 5 --set hiden=[4]": "Did you mean 'hidden'?",
        "train light --steps 5 --set hidden": "KEY=VALUE",
        "train light --steps 5 --seeds a": "--seeds",
        "train light --steps 5 --seeds 1,1": "different",
        "train light --steps 5 --workers 0": "workers",
        "train light --steps 5 --register a/b": "register",
        "train light --steps 5 --from nowhere": "not a policy folder",
        "train pole --steps 5": "discrete",
        "continual light pole --steps 5 --learner bc --strategy finetune": "differ",
        "continual light light --steps 5": "different names",
        "collect Pendulm-v1 --into x --episodes 1": "Did you mean 'Pendulum-v1'?",
        "collect Pendulum-v1 --into ../x --episodes 1": "cannot name a dataset",
        "evaluate models:/nothing@champion": "Unknown model 'nothing'",
        "evaluate models:/nothing": "models:/NAME@ALIAS",
        "report nowhere": "training.json",
        "run": "replaylake init",
        "trian": "train",
    }
    for command, message in mistakes.items():
        assert message in cli(*command.split(), fails=True), command
    assert len(runs_of(collected)) == before


def test_seeds_and_settings_parse():
    assert parse_seeds("7, 0-2") == [7, 0, 1, 2]
    pairs = ["hidden=[64,64]", "rate=1e-5", "precision=fp32", "text=a=b"]
    assert parse_pairs(pairs, "--set") == {
        "hidden": [64, 64],
        "rate": 1e-5,
        "precision": "fp32",
        "text": "a=b",
    }


def test_help_breaks_lines_only_where_the_terminal_ends(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    assert main(["continual", "--help"]) == 0
    assert "expert. The learner is then by default auto." in capsys.readouterr().out
