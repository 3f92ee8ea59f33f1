"""`monitor` on a tank whose controllers are known."""

import numpy as np
import polars as pl
import pytest

from replaylake.evaluation.monitor.trends import trend_of
from replaylake.policy import pid_policy
from replaylake.registry import promote as releasing
from tests.policy.tank import PID, ROWS_PER_DAY, SCHEMA, SPEC, write_days
from tests.stages.support import write_params
from tests.workflows.plant import first_data, make_plant, plant_params
from tests.workflows.test_nightly import play

SLUGGISH = PID | {"kp": 0.5, "ki": 0.03}
LIMITS = {"inputs": {"level": [0, 100]}, "familiar_margin": 0.5, "constraints": [{"when": "level < 40"}]}
PARAMS = {
    "imports": {"tank": {"paths": ["logs/*.csv"], "spec": "tank.yaml"}},
    "nightly": {"settle": 0},
    "registry": {"model": "m"},
    "kpis": {
        "energy": {"formula": "power / 6", "total": True, "unit": "kWh", "max": 140},
        "off <b>spec</b>": "abs(level - setpoint) > 1",
        "travel": "abs(diff(valve))",
    },
}


def make_site(project, cli):
    """Eight days under a sluggish PID, and a better one as the challenger. Returns both."""
    (project.root / "tank.yaml").write_text(SPEC)
    write_params(project.root, PARAMS)
    old = pid_policy(SCHEMA, SLUGGISH)
    write_days(project.root / "logs" / "0.csv", 0, 8, dict.fromkeys("ABC", old))
    cli("import", "logs/0.csv", "--spec", "tank.yaml", "--into", "tank")
    data = project.lake.open("tank").transitions()
    new = pid_policy(data.schema, PID, name="tank", data=data, limits=LIMITS, incumbent=SLUGGISH)
    gain = {"estimate": 100, "interval": [50, 150]}
    decision = {"tasks": [{"task": "tank", "against": "logged policy", "gain": gain, "horizon": 100}]}
    releasing.register_challenger(project, "m", new.save(project.root / "new"), decision)
    return old, new


def checks(result):
    return {check["name"]: check["ok"] for check in result["checks"]}


@pytest.mark.slow
def test_from_shadow_mode_through_a_trial_to_a_leak(project, cli):
    (old, new), logs = make_site(project, cli), project.root / "logs"
    assert checks(cli("monitor", "m")) == {"new logs": None, "gain": None, "energy": True}

    write_days(logs / "1.csv", 9, 2, dict.fromkeys("ABC", old))
    shadow = cli("monitor", "m")
    assert (shadow["steps_in_control"], shadow["period"], checks(shadow)["gain"]) == (0, "day", None)
    assert shadow["differences"]["valve"] > 0.3 and shadow["statuses"]["ok"] > 0.95
    assert shadow["promised_gain"]["estimate"] == ROWS_PER_DAY

    cli("model", "rollout", "m", "--units", "B")
    write_days(logs / "2.csv", 12, 6, {"A": old, "B": new, "C": old})
    trial = cli("monitor", "m")
    assert (trial["units_in_control"], trial["reward"]["compared_with"]) == (["B"], "other units")
    rows = (
        pl.read_csv(logs / "2.csv")
        .group_by("unit")
        .agg((pl.col("level") - pl.col("setpoint")).abs().sum() / -6)
    )
    rewards = dict(rows.iter_rows())
    assert trial["reward"]["after"] == pytest.approx(rewards["B"], rel=0.02)
    low, high = trial["reward"]["change"]["interval"]
    assert 0 < low < rewards["B"] - (rewards["A"] + rewards["C"]) / 2 < high
    energy, off_spec, travel = trial["kpis"]
    assert (energy["unit"], energy["after"]) == ("kWh per day", pytest.approx(120, rel=0.05))
    assert off_spec["after"] < off_spec["before"] / 2 and travel["after"] > 2 * travel["before"]
    told = cli("monitor", "m@rollout", "--data", "tank", "--set", "since=2026-01-13")
    assert told["reward"] == trial["reward"]
    assert not checks(cli("monitor", "m", "--set", "min_gain_share=3", alerts=True))["gain"]

    cli("model", "promote", "m")
    write_days(logs / "3.csv", 19, 14, dict.fromkeys("ABC", new), leak=6)
    leaking = cli("monitor", "m", alerts=True)
    failed = {name for name, ok in checks(leaking).items() if ok is False}
    assert failed == {"gain", "level < 40", "energy", "drift", "fallback"}
    assert (leaking["drift"]["sensor"], leaking["ok"]) == ("level", False)
    page = (project.root / "outputs" / "monitor" / "m" / "index.html").read_text()
    assert "Needs attention" in page and "off &lt;b&gt;spec" in page and "<b>spec" not in page


def test_a_night_monitors_its_champion_on_the_dataset_that_was_split(project, cli):
    make_plant(project.root)
    write_params(project.root, plant_params() | {"kpis": {"open": {"formula": "action == 2", "min": 0.9}}})
    first_data(project.root)
    result = play(project)
    assert result["outcome"] == "promoted" and "should be at least 0.9" in result["alerts"][0]
    assert result["reward_per_hour"] == pytest.approx(60 * (0.6 + 0.6 + 0.2) / 3, rel=0.1)
    write_params(project.root, plant_params() | {"kpis": {"wrong": "levle"}})
    assert "kpis.wrong: there is no sensor 'levle'" in cli("monitor", "valve", fails=True)


def test_logs_without_times_are_monitored_per_step(project, cli):
    cli("collect", "CartPole-v1", "--into", "pole", "--episodes", 5)
    cli("train", "pole", "--learner", "bc", "--steps", 5, "--register", "m", "--workers", 1)
    cli("collect", "CartPole-v1", "--into", "pole", "--episodes", 6, "--behaviour", "models:/m@champion")
    result = cli("monitor", "m")
    assert (result["period"], result["reward"]["unit"], result["reward"]["after"]) == ("group", "per step", 1)
    assert result["steps_in_control"] == result["new_steps"] > 0
    assert "no times" in cli("monitor", "m", "--set", "period=day", fails=True)


def test_other_units_take_the_season_out_of_a_gain_and_its_interval_holds_the_truth():
    stream, held = np.random.default_rng(0), []
    for _ in range(100):
        rows = [
            (unit, day, on, -day + 5 * (unit == "A") + 2 * on + stream.normal(), 1)
            for day in range(20)
            for unit in "ABC"
            for on in [unit == "A" and day >= 10]
        ]
        cells = pl.DataFrame(rows, ["unit", "period", "in_control", "sum:x", "count:x"], orient="row")
        low, high = trend_of(cells, "x", "x", "", 1, 14).change.interval
        held.append(low < 2 < high)
    assert 0.9 <= np.mean(held) < 1
