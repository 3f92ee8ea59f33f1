"""No input breaks a limit, and a bad reading gets the fallback or an error."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import Box, Discrete
from replaylake.policy import Policy, pid_policy
from tests.policy.tank import EVERYTHING, LIMITS, PID, SCHEMA, logs, trained
from tests.tracking.support import fitted, plant_data

READING = st.one_of(st.floats(), st.floats(40, 60), st.floats(0, 100))
STEPS = st.lists(st.tuples(READING, READING, st.none() | st.floats(5, 95)), min_size=1, max_size=12)


@cache
def wild(mode="absolute"):
    """A network whose weights swing it from one end of its range to the other."""
    policy = trained(action_mode=mode, **EVERYTHING)
    for weights in policy.actor.network.parameters():
        weights.mul_(30)
    return policy.with_spec(policy.spec)


def limited(**limits):
    return trained().with_limits({"inputs": {"level": (0, 100)}} | limits)


@pytest.mark.parametrize("mode", ["absolute", "change", "correction"])
@settings(max_examples=150, deadline=None)
@given(STEPS)
def test_no_input_breaks_the_range_the_rate_or_the_override(mode, steps):
    policy = wild(mode)
    policy.reset()
    (last,) = policy.act([50, 50])
    for level, setpoint, applied in steps:
        (valve,) = policy.act([level, setpoint], applied=applied)
        assert 5 <= valve <= 95
        assert policy.status == "override" or not level > 80
        if policy.status == "override":
            assert valve == 5
        else:
            assert abs(valve - (last if applied is None else applied)) <= 6 + 1e-9
        last = valve


@settings(max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0, 100)), min_size=1, max_size=12))
def test_no_reading_takes_the_action_further_from_the_incumbent_than_its_distance(readings):
    policy, incumbent = wild().with_limits({"distance": 3}), pid_policy(SCHEMA, PID)
    for reading in readings:
        assert abs(policy.act(reading) - incumbent.act(reading)) <= 3 + 1e-9


@pytest.mark.parametrize(("dtype", "low", "high"), [("float32", 0.7, 0.80000001), ("int64", 0.4, 7.6)])
def test_casting_an_action_does_not_carry_it_past_a_limit(dtype, low, high):
    schema = SCHEMA.model_copy(update={"action_space": Box.of([1], dtype, 0, 100)})
    policy = pid_policy(schema, PID, limits={"actions": {"action": (low, high)}})
    assert low <= policy.act([100, 0]).item() < policy.act([0, 100]).item() <= high


@pytest.mark.parametrize(
    ("level", "message"),
    [(120, "'level' reads 120, above its highest, 100"), (-9999, "below"), (np.nan, "NaN"), (None, "NaN")],
)
def test_an_impossible_reading_is_an_error_or_gets_the_fallback(level, message):
    with pytest.raises(DataError, match=message):
        limited().act([level, 50])
    safe = limited(fallback={"valve": 20})
    assert (safe.act([level, 50]), safe.status) == (20, "bad-input")
    holding = limited(fallback="hold")
    with pytest.raises(DataError, match="no earlier action to hold"):
        holding.act([level, 50])
    assert holding.act([level, 50], applied=33) == holding.act([level, 50]) == 33


def test_a_sensor_that_is_not_sent_is_an_error():
    with pytest.raises(DataError, match=r"shape \[1\]"):
        limited(fallback={"valve": 20}).act([50])


def test_a_short_gap_is_filled_and_a_long_one_is_not():
    policy = limited(fill_gaps=2, fallback={"valve": 20})
    answers = [(policy.act([level, 50]).item(), policy.status) for level in (47, np.nan, 500, np.nan, 47)]
    good = answers[0][0]
    assert answers == [(good, "ok"), (good, "filled"), (good, "filled"), (20, "bad-input"), (good, "ok")]


def test_an_override_lasts_until_its_end_and_believes_a_reading_off_the_scale():
    policy, statuses = limited(overrides=LIMITS["overrides"], fallback={"valve": 50}), []
    for level in (75, 120, np.nan, 75, 69):
        assert (policy.act([level, 50]) == 5) == (policy.status == "override")
        statuses.append(policy.status)
    assert statuses == ["ok", "override", "override", "override", "ok"]


def test_unfamiliar_readings_get_the_incumbents_action():
    policy, incumbent = trained(incumbent=PID, limits={"familiar_margin": 0.1}), pid_policy(SCHEMA, PID)
    last = None
    for reading, status in [([50, 50], "ok"), ([25, 25], "unfamiliar"), ([51, 50], "ok")]:
        theirs = incumbent.act(reading, applied=last)
        same = (last := policy.act(reading)) == pytest.approx(theirs)
        assert (policy.status, same) == (status, status == "unfamiliar")


def test_the_incumbent_takes_over_without_a_bump_and_no_pid_winds_up_meanwhile():
    limits = {"familiar_margin": 0, "overrides": [{"when": "setpoint > 90", "set": {"valve": 10}}]}
    policy = pid_policy(
        SCHEMA, PID | {"bias": 20}, incumbent=PID | {"kp": 0.1, "ki": 0.01}, limits=limits, data=logs()
    )
    assert (policy.act([50, 50]), policy.status) == (20, "ok")
    assert (policy.act([30, 30]), policy.status) == (pytest.approx(20), "unfamiliar")
    held = [policy.act([30, 35]).item() for _ in range(100)][-1]
    assert (policy.act([48, 53]), policy.status) == (pytest.approx(held + 0.3 * 5), "ok")
    assert [policy.act([90, 91]) for _ in range(100)][-1] == 10
    assert policy.act([50, 51]) == pytest.approx(10 + 0.3)


def test_a_correction_that_is_cut_short_does_not_move_the_pid_that_it_corrects():
    policy = wild("correction").with_limits({"distance": 0.01})
    assert [policy.act([50, 50]).item() for _ in range(50)] == pytest.approx([50] * 50, abs=0.011)


def test_readings_that_were_never_seen_together_are_unfamiliar():
    data = logs()
    data.observations[""][:, 1] = 2 * data.observations[""][:, 0]
    policy = trained().with_limits({"familiar_margin": 0.1, "fallback": {"valve": 0}}, data=data)
    for reading, status in [([47, 94], "ok"), ([53, 106], "ok"), ([47, 106], "unfamiliar")]:
        policy.act(reading)
        assert policy.status == status


def test_a_cloned_incumbent_is_saved_with_the_policy_and_answers_for_it(tmp_path):
    clone = trained(history=2, action_mode="change")
    policy = trained().with_limits({"familiar_margin": 0}, incumbent=clone, data=logs())
    loaded = Policy.load(policy.save(tmp_path / "policy"))
    assert loaded.fingerprint == policy.fingerprint
    for reading in ([20, 21], [21, 21], [23, 21]):
        np.testing.assert_allclose(loaded.act(reading), clone.act(reading), atol=1e-4)


def test_a_discrete_action_takes_overrides_and_a_fallback_by_label():
    policy = fitted(plant_data(actions=Discrete(n=2, labels=("off", "on")))).with_limits(
        {"overrides": [{"when": "flow > 5", "set": {"action": "on"}}], "fallback": {"action": "off"}}
    )
    assert [policy.act([1e6, flow]) for flow in (np.nan, 6)] == ["off", "on"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"inputs": {"levle": (0, 1)}}, "no sensor 'levle'.*'level'"),
        ({"inputs": {"level": (1, 0)}}, "from 1 down to 0"),
        ({"actions": {"valve": (200, 300)}}, "holds no value"),
        ({"distance": 3}, "needs the incumbent"),
        ({"fallback": {"valve": 101}}, "from 0 to 100, not 101"),
        ({"overrides": [{"when": "level", "set": {"valve": 0}}]}, "is no condition"),
        ({"familiar_margin": 0.1}, "needs the dataset"),
        ({"rates": 1}, "'rate'"),
    ],
)
def test_limits_that_cannot_hold_are_refused(limits, message):
    with pytest.raises(ConfigError, match=message):
        trained().with_limits(limits)
