from dataclasses import replace

import numpy as np
import pytest

from replaylake import transform
from replaylake.core.errors import ConfigError
from replaylake.core.schema import EnvSpec
from replaylake.evaluation.config import EstimateConfig
from replaylake.evaluation.gate import trials
from replaylake.evaluation.held_out import datasets_by_task, logged_returns, read_logs, unseen_episodes
from replaylake.registry import promote as releasing
from replaylake.stages.gate import Gate, GateConfig
from tests.evaluation.support import ARMS, CHEAP, CHEAP_FLAGS, always, arm_batch, arms, constant_policy
from tests.stages.support import SMALL, runs_of

BAD, GOOD, PURGE = range(3)
UNSURE = "not-enough-evidence"


def add(project, name, **options):
    project.lake.append(name, ARMS, [arm_batch(**options)])
    return project.lake.open(name).ref


def arm(*choices, **spec):
    return always(arms(), *choices, **spec)


def judge(project, candidates, champion, data=("held",), barred=(), **settings):
    folders = [policy.save(project.root / f"seed-{index}") for index, policy in enumerate(candidates)]
    config = GateConfig(**CHEAP | settings)
    return Gate(
        project=project, config=config, candidates=folders, champion=champion, data=data, barred=barred
    ).judge()


@pytest.fixture
def held(project):
    return add(project, "held", noise=0.1)


@pytest.mark.parametrize(
    ("challenger", "champion", "settings", "verdict", "reason"),
    [
        (GOOD, BAD, {}, "promote", "clears the margin"),
        (BAD, GOOD, {}, "reject", "is worse"),
        (GOOD, BAD, {"margin": 2}, "reject", "short of the margin of 2"),
        (GOOD, GOOD, {}, "reject", "champion already"),
        (GOOD, None, {}, "promote", "over the logged policy"),
        (BAD, None, {}, "reject", "over the logged policy"),
        (PURGE, BAD, {}, UNSURE, "challenger is unsupported"),
        (GOOD, PURGE, {}, UNSURE, "champion is unsupported"),
        (GOOD, BAD, {"min_episodes": 101}, UNSURE, "min_episodes is 101"),
    ],
)
def test_verdicts_from_logs(project, held, challenger, champion, settings, verdict, reason):
    decision = judge(project, [arm(challenger)], None if champion is None else arm(champion), **settings)
    assert decision.verdict == verdict and reason in decision.reasons[0]


def test_noisy_logs_are_not_enough_evidence(project):
    add(project, "held", episodes=30, noise=10.0)
    assert judge(project, [arm(GOOD)], arm(BAD)).verdict == UNSURE


def test_a_diverged_or_rolled_back_policy_is_never_chosen(project, held):
    good, diverged = arm(GOOD), arm(GOOD, divergence="the loss was not finite")
    decision = judge(
        project, [good, diverged, constant_policy(arms(), [np.nan] * 3)], arm(BAD), barred={good.fingerprint}
    )
    assert decision.verdict == "reject" and len(decision.reasons) == 3
    assert "rolled back" in decision.reasons[0] and "diverged" in decision.reasons[1]
    decision = judge(project, [good, arm(GOOD, seed=1)], arm(BAD), barred={good.fingerprint})
    assert decision.verdict == "promote" and decision.chosen.endswith("seed-1")


def test_episodes_that_either_policy_trained_on_are_left_out(project):
    """On those, the bad arm pays a fortune."""
    ours, theirs = (
        add(project, name, seed=seed, pays=(50, 0)) for seed, name in enumerate(["ours", "theirs"], 1)
    )
    add(project, "new", episodes=40)
    project.lake.merge(["ours", "theirs", "new"], into="held")
    challenger, champion = arm(BAD, trained_on=(ours,)), arm(GOOD, trained_on=(theirs,))
    decision = judge(project, [challenger], champion)
    assert (decision.verdict, decision.tasks[0].episodes, decision.tasks[0].left_out) == ("reject", 40, 200)
    assert judge(project, [challenger], champion, data=["ours"]).verdict == UNSURE
    lost = judge(project, [arm(GOOD, trained_on=("gone@" + "0" * 32,))], arm(BAD))
    assert lost.verdict == UNSURE and "not in the lake" in lost.reasons[0]


def test_a_logged_episode_that_grew_still_counts_as_seen(project, cli):
    def log(name, unit, minutes):
        rows = [f"2026-01-01T00:{minute:02}:00Z,{unit},{minute},0.5,1\n" for minute in minutes]
        (project.root / name).write_text("time,unit,obs,action,reward\n" + "".join(rows))
        cli("import", name, "--into", "plant", "--spec", "spec.yaml")
        return project.lake.open("plant")

    (project.root / "spec.yaml").write_text(
        "time: {column: time, max_gap: 5m}\nunit: unit\nobservation: [obs]\n"
        "action: {columns: [action], low: 0, high: 1}\nreward: {column: reward}\n"
    )
    first, _, last = log("1.csv", "a", range(5)), log("2.csv", "a", range(5, 9)), log("3.csv", "b", range(5))
    assert len(last) == 2 and not set(first.table()["id"]) & set(last.table()["id"])
    assert unseen_episodes(project.lake, last, [first.ref])["unit"].to_list() == ["b"]


def test_a_seed_is_picked_on_other_episodes_than_it_is_judged_on(project, held, monkeypatch):
    read = []

    def watched(dataset, episodes, config):
        read.append(set(episodes["id"]))
        return read_logs(dataset, episodes, config)

    monkeypatch.setattr(trials, "read_logs", watched)
    decision = judge(project, [arm(PURGE), arm(BAD), arm(GOOD)], None)
    assert decision.verdict == "promote" and decision.chosen.endswith("seed-2")
    assert list(map(len, read)) == [30, 70] and not read[0] & read[1]


def test_a_continual_policy_is_judged_on_every_task(project):
    for seed, name in enumerate(["a-test", "b-test"]):
        add(project, name, seed=seed, noise=0.1)

    def verdict(challenger, champion, data=("b=b-test", "a=a-test")):
        ours, theirs = (arm(*choices, tasks="ab"[: len(choices)]) for choices in (challenger, champion))
        return judge(project, [ours], theirs, data, refits=8)

    assert verdict((GOOD, GOOD), (GOOD, BAD)).verdict == "promote"
    assert verdict((BAD, GOOD), (GOOD, BAD)).verdict == "reject"
    assert verdict((GOOD, GOOD), (GOOD, BAD), ["b=b-test"]).verdict == UNSURE
    assert "lacks the champion's tasks ['b']" in verdict((GOOD,), (BAD, BAD), ["a-test"]).reasons[0]
    added = verdict((GOOD, GOOD), (GOOD,))
    assert added.verdict == "promote" and [t.against for t in added.tasks] == ["champion", "logged policy"]


def test_datasets_find_their_tasks(project):
    lake = project.lake
    for name in "ab":
        lake.split(add(project, name), into=(f"{name}-train", f"{name}-test"))
    found = datasets_by_task(lake, ["b-test", "a-test"], ["a-train", "b-train"])
    assert [task for task, _ in found] == ["b-train", "a-train"]
    assert [task for task, _ in datasets_by_task(lake, ["b", "a"], ["x", "y"])] == ["x", "y"]
    with pytest.raises(ConfigError, match="as in x=a"):
        datasets_by_task(lake, ["a"], ["x", "y"])
    with pytest.raises(ConfigError, match="no task 'z'"):
        datasets_by_task(lake, ["z=a"], ["x", "y"])


def test_large_logs_are_sampled_with_their_probabilities(project):
    batch = arm_batch()
    project.lake.append(
        "held", ARMS, [replace(batch, infos={"action_probability": 0.25 + batch.rewards / 2})]
    )
    dataset = project.lake.open("held")
    logs = read_logs(dataset, dataset.table(), EstimateConfig(max_rows=40))
    assert logs.episodes == 40 and (logs.probabilities == 0.25 + logs.data.rewards / 2).all()


def test_in_a_simulator_both_play_the_same_seeds(project, cli):
    cli(
        "collect",
        "MountainCarContinuous-v0",
        "--into",
        "car",
        "--episodes",
        2,
        "--time-limit",
        10,
        "--workers",
        1,
    )
    dataset = project.lake.open("car")
    data = dataset.transitions()
    assert data.schema.env == EnvSpec(id="MountainCarContinuous-v0", time_limit=10)
    still, wasteful = (constant_policy(data, [push], trained_on=(dataset.ref,)) for push in (0.0, 3.0))
    decision = judge(project, [wasteful, still], constant_policy(data, [1.0]), data=[], episodes=4)
    assert decision.verdict == "promote" and decision.chosen.endswith("seed-1")
    assert judge(project, [wasteful], still, data=[], episodes=4).verdict == "reject"
    first = judge(project, [still], None, data=[], episodes=4).tasks[0]
    assert first.bar.estimate == pytest.approx(dataset.summary().mean_return)
    relabelled = transform("relabel", "car", into="car-paid", settings={"reward": "100"})
    assert logged_returns(project.lake, relabelled.ref).mean() == pytest.approx(first.bar.estimate)
    with pytest.raises(ConfigError, match="names no simulator"):
        judge(project, [arm(GOOD)], None, data=[])


def test_evaluate_estimates_from_logs(project, held, cli):
    folder = arm(GOOD, trained_on=(held,)).save(project.root / "good")
    found = cli("evaluate", folder, "--data", "held", *CHEAP_FLAGS)
    assert found["interval"][0] < found["estimate"] == pytest.approx(1, abs=0.05)
    assert found["reliable"] and found["tasks"][0]["trained_on_episodes"] == 100
    assert runs_of(project)[-1].data.metrics["estimate"] == found["estimate"]
    assert "do not go with --data" in cli("evaluate", folder, "--data", "held", "--env", "X-v0", fails=True)
    assert "Did you mean 'refits'" in cli(
        "evaluate", folder, "--data", "held", "--set", "refit=2", fails=True
    )


def test_evaluate_can_leave_the_task_untold(project, cli):
    for name, gravity in (("light", 2), ("heavy", 12)):
        env = ["Pendulum-v1", "--env-arg", f"g={gravity}", "--time-limit", 10]
        cli("collect", *env, "--into", name, "--episodes", 2, "--workers", 1)
    inferring = ["--set", "infer_task=true", "--set", "inference_steps=2", "--score-episodes", 1]
    (folder,) = cli(
        "continual", "light", "heavy", "--strategy", "separate", "--steps", 2, *SMALL, *inferring
    )["policies"]
    told, untold = (cli("evaluate", folder, "--episodes", 2, *flags) for flags in ([], ["--task", "auto"]))
    assert [task["env"] for task in untold["tasks"]] == [task["env"] for task in told["tasks"]]
    assert untold["mean_return"] != told["mean_return"]
    assert "needs a simulator" in cli("evaluate", folder, "--task", "auto", "--data", "light", fails=True)


def test_the_command_moves_the_champion_only_on_a_promote_verdict(project, held, cli):
    def gate(policy, *flags):
        releasing.register_challenger(project, "plant", policy.save(project.root / "new"))
        found = cli("gate", "plant", "--data", "held", *CHEAP_FLAGS, *flags)
        assert found["champion"] == releasing.champion_version(project, "plant")
        return found["verdict"], found["champion"]

    assert gate(arm(BAD)) == ("reject", None)
    cli("model", "promote", "plant")
    assert "no challenger" in cli("gate", "plant", fails=True)
    assert gate(arm(GOOD), "--approval") == ("promote", 1)
    assert gate(arm(GOOD)) == ("promote", 2)
    cli("model", "rollback", "plant")
    assert gate(arm(GOOD)) == ("reject", 1)
