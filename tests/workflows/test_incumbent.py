"""The incumbent in the registry: challenger and champion face it, and rollback returns to it."""

import numpy as np
import pytest

import replaylake
from replaylake.config import ProjectConfig
from replaylake.core.errors import ConfigError
from replaylake.policy import pid_policy
from replaylake.workflows import incumbent
from tests.policy import tank
from tests.stages.support import write_params
from tests.workflows.plant import better_data, first_data, make_plant, plant_params, right_answers, write_day
from tests.workflows.test_nightly import champion, play


@pytest.fixture(autouse=True)
def quick_cloning(monkeypatch):
    settings = {"hidden": [16], "learning_rate": 0.02}
    monkeypatch.setattr(
        incumbent, "_CLONING", incumbent._CLONING.model_copy(update={"steps": 150, "settings": settings})
    )


def aliases(cli, model):
    return {
        alias: each["version"] for each in cli("model", "ls", model)["models"] for alias in each["aliases"]
    }


def test_a_challenger_must_beat_the_incumbent_and_a_worse_champion_alerts_or_steps_down(project, cli):
    def configure(**nightly):
        write_params(project.root, plant_params(update="warm-start", **nightly) | {"incumbent": "clone"})

    make_plant(project.root)
    configure()
    first_data(project.root)
    result = play(project)  # it beats the logs, whose operators slip, but not their habit
    assert result["outcome"] == "rejected" and "over the incumbent" in result["reasons"][-1]
    assert result["decision"]["tasks"][0]["gain"]["interval"][0] > 0
    assert aliases(cli, "valve") == {"incumbent": 1, "challenger": 2}

    better_data(project.root)
    assert (play(project)["outcome"], champion(project)) == ("promoted", 3)
    assert right_answers(replaylake.load_policy("models:/valve@incumbent")) == 2, "it is cloned only once"

    write_day(project.root, 5, 1000, habits=(0, 1, 2), best=(0, 1, 0))  # winter: the old habit is right now
    for outcome in ("rejected", "no-new-data"):
        result = cli("nightly", "--no-prefect", alerts=True)
        assert (result["outcome"], champion(project)) == (outcome, 3)
        assert "Version 3 is worse than the incumbent" in result["alerts"][0]
        assert "--to incumbent" in (project.root / result["report"]).read_text()

    configure(worse_champion="step-down")
    result = play(project, force=True)
    assert (result["alerts"], result["outcome"], champion(project)) == ([], "rejected", 1)
    assert "no longer the champion" in result["reasons"][0]


def test_a_winner_goes_to_some_units_first_and_rollback_walks_back_to_the_incumbent(project, cli):
    make_plant(project.root, rollout=["east", 7])
    first_data(project.root)
    result = play(project)
    assert (result["outcome"], aliases(cli, "valve")) == (
        "awaiting-approval",
        {"challenger": 1, "rollout": 1},
    )
    assert "rolled out to east, 7" in result["reasons"][-2]
    assert "no incumbent" in cli("model", "rollback", "valve", "--to", "incumbent", fails=True)
    cli("model", "promote", "valve")
    assert cli("model", "incumbent", "valve", "--data", "tank")["version"] == 2

    better_data(project.root)
    assert play(project)["outcome"] == "awaiting-approval"
    assert [(cli("model", "rollback", "valve")["version"], aliases(cli, "valve")) for _ in range(2)] == [
        (1, {"champion": 1, "incumbent": 2}),
        (2, {"champion": 2, "incumbent": 2}),
    ]
    assert "back at its incumbent" in cli("model", "rollback", "valve", fails=True)


def test_a_declared_pid_is_registered_again_only_when_it_or_its_limits_change(project, cli):
    (project.root / "tank.yaml").write_text(tank.SPEC)
    tank.write_days(project.root / "logs.csv", 0, 1, {"A": pid_policy(tank.SCHEMA, tank.PID)})
    cli("import", "logs.csv", "--spec", "tank.yaml", "--into", "tank")

    def ensured(**sections):
        config = ProjectConfig.parse(sections, "params.yaml")
        return incumbent.ensure_incumbent(project, "m", config.incumbent, "tank", config.chain.limits)

    steps = [{}, {}, {"limits": tank.LIMITS}, {"limits": tank.LIMITS}]
    assert [ensured(incumbent=tank.PID, **more) for more in steps] == [1, 1, 2, 2]
    assert ensured(incumbent=tank.PID | {"kp": 2}, limits=tank.LIMITS) == 3
    policy = replaylake.load_policy("models:/m@incumbent")
    assert [policy.act([level, 50]).item() for level in (49, 90)] == pytest.approx([52.3, 5])


def test_a_clone_of_a_pid_is_that_pid(project, cli):
    (project.root / "tank.yaml").write_text(tank.SPEC)
    tank.write_days(project.root / "logs.csv", 0, 8, {"A": pid_policy(tank.SCHEMA, tank.PID)})
    cli("import", "logs.csv", "--spec", "tank.yaml", "--into", "tank")
    (loop,) = incumbent.pid_of(
        replaylake.load_policy(cli("model", "incumbent", "m", "--data", "tank")["uri"])
    ).loops
    assert (loop.measurement, loop.kp, loop.ki) == ("level", pytest.approx(4, 0.01), pytest.approx(0.3, 0.01))


def test_limits_keep_a_policy_near_an_incumbent_that_is_a_network(tmp_path):
    config = ProjectConfig.parse(
        {"limits": {"distance": 1, "rate": 50}, "training": {"tasks": ["t"]}}, "params"
    )
    clone, limits = tank.trained(), config.chain.limits
    training = incumbent.with_incumbent(tank.small("bc", 2, **config.training.settings), clone, limits)
    free = tank.train_pack(tank.logs(), training, [5]).policies[0]
    (folder,) = incumbent.held_to(clone, limits, tmp_path, [free.save(tmp_path / "free")])
    rows = np.array([[20.0, 80], [80, 20]])
    distances = [
        np.abs(each.act_batch(rows) - clone.act_batch(rows)).max() for each in (free, free.load(folder))
    ]
    assert distances[1] <= 1.001 < distances[0]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"incumbent": "pid"}, "gains, or clone"),
        ({"incumbent": {"setpoint": 1}}, "measurement: Field required"),
        ({"limits": {"rate": 1}, "training": {"settings": {"limits": {"rate": 2}}}}, "given twice"),
    ],
)
def test_a_mistake_in_these_sections_is_named(sections, message):
    with pytest.raises(ConfigError, match=message):
        ProjectConfig.parse(sections, "params.yaml")
