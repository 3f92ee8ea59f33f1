"""`act`, the server and ONNX give the same actions and statuses for a policy with history and limits."""

from functools import cache

import numpy as np
import pytest

from replaylake.policy import pid_policy
from replaylake.policy.chain import STATUSES
from replaylake.policy.onnx import onnx_bytes
from tests.onnx_sessions import needs_onnx, session_of
from tests.policy.tank import EVERYTHING, LIMITS, PID, SCHEMA, logs, trained
from tests.tracking.support import ask, served

pytestmark = needs_onnx

NAN = np.nan
LEVELS = [50, 51, NAN, 53, 46, 30, 30, 120, 75, 60, NAN, -5, NAN, 50, 49, 50]
APPLIED = [40, NAN, NAN, 70, *[NAN] * 12]
EPISODE = np.array([[level, 50.0] for level in LEVELS])
FUNCTIONS = {"a": "sqrt(abs(level)) + exp(-level / 50) + log(1 + level ** 2)", "b": "tanh(cos(diff(level)))"}
KINDS = {
    "pid": lambda: pid_policy(
        SCHEMA, PID | {"kd": 2, "filter": 0.5}, data=logs(), limits=LIMITS, incumbent=PID
    ),
    "correction": lambda: trained(action_mode="correction", **EVERYTHING | {"derived": FUNCTIONS}),
    "cloned incumbent": lambda: trained(history=2, action_mode="change").with_limits(
        LIMITS, incumbent=trained(history=1), data=logs()
    ),
    "transformer": lambda: trained("dt", **EVERYTHING),
}


@cache
def acted(kind):
    policy = KINDS[kind]()
    steps = zip(EPISODE, APPLIED, strict=True)
    answers = [(policy.act(row, applied=applied).item(), policy.status) for row, applied in steps]
    return policy, *map(list, zip(*answers, strict=True))


@pytest.mark.parametrize(
    "kind", [kind if kind == "correction" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]
)
def test_onnx_acts_as_the_policy_does(kind):
    policy, actions, statuses = acted(kind)
    assert {"unfamiliar", "override", "bad-input"} <= set(statuses)
    session = session_of(onnx_bytes(policy, 0))
    sizes = {port.name: port.shape[-1] for port in session.get_inputs()}
    carried = {"memory": np.zeros((1, sizes["memory"]))}
    if "state" in sizes:
        carried |= {"state": np.zeros((1, sizes["state"]), "float32"), "reward": np.zeros(1, "float32")}
    names = [port.name for port in session.get_outputs()]
    for row, applied, action, status in zip(EPISODE, APPLIED, actions, statuses, strict=True):
        given = {"observation": row[None], "applied": np.full((1, 1), applied, float)}
        answer = dict(zip(names, session.run(None, given | carried), strict=True))
        assert (answer["action"].item(), STATUSES[answer["status"].item()]) == (pytest.approx(action), status)
        carried = {name: answer.get(f"next_{name}", value) for name, value in carried.items()}


def test_onnx_refuses_an_impossible_reading_where_there_is_no_fallback():
    session = session_of(onnx_bytes(trained(limits={"inputs": LIMITS["inputs"]}), 0))
    rest = {"applied": np.full((1, 1), NAN), "memory": np.zeros((1, session.get_inputs()[-1].shape[1]))}
    session.run(None, {"observation": np.array([[50.0, 50]])} | rest)
    for level in (120, NAN):
        with pytest.raises(Exception, match="input_is_not_finite"):
            session.run(None, {"observation": np.array([[level, 50.0]])} | rest)


def record(row):
    return {"level": None if np.isnan(row[0]) else row[0], "setpoint": row[1]}


@pytest.mark.parametrize("kind", KINDS)
def test_the_server_acts_as_the_policy_does_from_a_history_or_from_its_state(kind):
    policy, actions, statuses = acted(kind)
    model, rows = served(policy), list(map(record, EPISODE))
    history = {"rewards": [0.0] * len(rows), "applied": [float(each) for each in APPLIED]}
    plain = ask(model, dataframe_records=rows, params=history)
    answers = [ask(model, dataframe_records=rows, params=history | {"details": True})]
    assert plain == answers[0]["action"] and answers[0]["fingerprint"] == policy.fingerprint
    if kind != "transformer":
        params, steps = {"details": True}, []
        for row, applied in zip(rows, APPLIED, strict=True):
            given = {} if np.isnan(applied) else {"applied": [applied]}
            steps.append(ask(model, dataframe_records=[row], params=params | given))
            params = {"state": steps[-1]["state"]}
        answers.append({key: [step[key][0] for step in steps] for key in ("action", "status")})
    for answer in answers:
        assert (np.ravel(answer["action"]).tolist(), answer["status"]) == (pytest.approx(actions), statuses)


@pytest.mark.parametrize(
    ("rows", "params", "message"),
    [
        ([{"level": 120, "setpoint": 50}], {}, "reads 120, above its highest"),
        ([{"level": None, "setpoint": 50}], {}, "'level' is NaN"),
        ([{"setpoint": 50}], {}, "lacks 'level'"),
        ([{"level": 50, "setpoint": 50}], {"applied": [1.0, 2.0]}, "needs 1 numbers"),
        ([{"level": 50, "setpoint": 50}] * 2, {"state": [1.0, 2.0, 3.0, 4.0]}, "the same 2 rows"),
    ],
)
def test_the_server_refuses_what_it_would_have_to_guess(rows, params, message):
    with pytest.raises(Exception, match=message):
        ask(served(trained(limits={"inputs": LIMITS["inputs"]})), dataframe_records=rows, params=params)
