"""Drift with no labels, from files to a champion: `nightly.regimes` and `continual --regimes`."""

import re

import pytest

import replaylake
from benchmarks.plants.regimes import Site
from benchmarks.plants.seasons import SUMMER, WINTER, daily_logs, seasonal
from benchmarks.plants.tasks import driven_by
from replaylake.config import ProjectConfig
from replaylake.core.errors import ReplaylakeError
from replaylake.envs.plants import simulate
from replaylake.policy import Policy, pid_policy
from replaylake.workflows.nightly import Night

QUICK = {"dynamics": "linear", "generations": 8, "horizon": 100, "batch_size": 12}
YEAR = ((10, SUMMER), (10.01, WINTER), (20, WINTER), (20.01, SUMMER))


@pytest.mark.slow
def test_winter_gets_an_expert_and_summers_outlives_the_window(project):
    nightly = {"window": "7d", "holdout": {"share": 0.4}, "gate": {"refits": 5, "steps": 120}}
    site = Site(project.root, seasonal("heater", YEAR), 23, 0, QUICK, nightly)
    assert "too few for a first regime" in site.night(2)["reasons"][0]
    night = site.night(20)
    assert night["outcome"] == "promoted", night["reasons"]
    judged = [task["task"] for task in night["decision"]["tasks"]]
    assert judged == ["plant-regime-1-test", "plant-regime-2-test"]
    champion = replaylake.load_policy("models:/plant@champion")
    gains = [champion.experts[regime].spec.chain.base.loops[0].kp for regime in (1, 2)]
    assert gains[1] > 1.3 * gains[0]
    page = (project.root / night["report"]).read_text()
    assert 'class="regime-2"' in page and re.search(r"<td>2025-01-1[012] ", page)
    assert re.search(r"<th>Judged on</th><td>plant-regime-1-test@\w{12}</td>", page)
    assert [regime for regime, _ in site.timeline(23).spells()] == [1, 2, 1]


@pytest.mark.slow
def test_a_worse_batch_does_not_replace_a_good_expert_but_a_better_expert_does(project, cli):
    def learned(ref, *flags):
        return cli("continual", ref, "--regimes", "auto", "--workers", 1, *flags)["policies"][0]

    quick, slow = seasonal("heater", ((0, SUMMER),)), seasonal("heater", ((0, SUMMER),))
    quick.gains, slow.gains = ((1.2, 0.1, 0.0),), ((0.3, 0.01, 0.0),)
    site = Site(project.root, quick, 16, 0, {}, {})
    site.timeline(16)
    early, tuning = project.lake.open("plant").ref, ["--set", "dynamics=linear", "--set", "generations=1"]
    good = learned(early, *tuning)

    site.days += daily_logs(slow, 4, 1, project.root / "all.csv", first_day=16)
    assert site.timeline(20).regimes == [1]
    cloning = ["--learner", "bc", "--steps", 100, "--set", "hidden=[16]"]
    bad = learned("plant", *cloning)
    whole = replaylake.load_policy(good)
    expert = pid_policy(
        whole.spec.tasks[0].dataset,
        {"measurement": "Temperature", "setpoint": "Setpoint", "kp": 0.2, "ki": 0.02},
    )
    sluggish = Policy(whole.spec, {}, whole.scalers, experts={1: expert}).save(project.root / "sluggish")
    later = learned("plant", *cloning, "--from", good), learned(early, *tuning, "--from", sluggish)
    good, bad, kept, replaced = map(replaylake.load_policy, (good, bad, *later))
    assert cost(bad) > 2 * cost(good)
    assert "old expert keeps" in kept.spec.why[0] and "takes over" in replaced.spec.why[0], replaced.spec.why
    assert kept.experts[1].fingerprint == replaced.experts[1].fingerprint == good.experts[1].fingerprint


def cost(policy):
    controller = driven_by(policy.step, policy.initial_state(8))
    return -simulate(
        seasonal("heater", ((0, SUMMER),)), controller, units=8, steps=400, seed=5
    ).rewards.mean()


@pytest.mark.parametrize(
    ("nightly", "training", "message"),
    [
        ({"regimes": "yes"}, {}, "give auto"),
        ({"regimes": {"min_steps": 900}}, {}, "four times stretch_steps"),
        ({"update": "continual"}, {}, "leave out update"),
        ({"holdout": {"last": "2d"}}, {}, "leave out holdout.last"),
        ({}, {"learner": "dt", "steps": 5}, "MLP actor"),
        ({}, {"learner": "fowm", "steps": 5}, "MLP actor"),
        ({}, {"learner": "bc", "steps": 5, "settings": {"chunk": 4}}, "single actions"),
        ({}, {"tasks": ["a", "b"]}, "one logged dataset"),
    ],
)
def test_a_mistake_is_refused_before_any_work(project, nightly, training, message):
    params = {
        "imports": {name: {"paths": [f"{name}/*.csv"]} for name in "ab"},
        "training": {"tasks": ["a"], "learner": "auto"} | training,
        "registry": {"model": "m"},
        "nightly": {"regimes": "auto"} | nightly,
    }
    with pytest.raises(ReplaylakeError, match=message):
        Night(project, ProjectConfig.parse(params, "params.yaml")).check()


def test_continual_refuses_logs_without_times_and_a_strategy(project, cli):
    cli("collect", "Pendulum-v1", "--into", "swings", "--episodes", 2, "--workers", 1)
    assert "no start_time" in cli("continual", "swings", "--regimes", "auto", fails=True)
    assert "no strategy" in cli("continual", "swings", "--regimes", "auto", "--strategy", "oer", fails=True)
    assert "--steps" in cli("continual", "swings", fails=True)
