import numpy as np
import pytest

from replaylake.core.errors import DataError, ReplaylakeError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete
from tests.toys import Slider, transitions
from tests.tracking.support import ask, fitted, plant_data, served


def test_rows_are_separate_observations():
    policy = fitted(Slider().data(episodes=4))
    observations = np.array([[-0.5], [0.75]], "float32")
    model = served(policy)

    np.testing.assert_allclose(model.predict(observations), [policy.act(row) for row in observations], 1e-5)
    with pytest.raises(DataError):
        model.predict(np.array([[np.nan]], "float32"))


def test_dict_observations_go_in_by_name_and_labels_come_out():
    space = Dict(members={"speed": Box.of((1,)), "arm": Dict(members={"joints": Box.of((2,))})})
    schema = Schema(observation_space=space, action_space=Discrete(n=2, start=3, labels=("off", "on")))
    stream = np.random.default_rng(0)
    columns = {"speed": stream.normal(size=(9, 1)), "arm/joints": stream.normal(size=(9, 2))}
    columns = {path: values.astype("float32") for path, values in columns.items()}
    policy = fitted(transitions([8], columns, [3, 4] * 4, [0] * 8, schema=schema))
    model = served(policy)

    rows = zip(columns["speed"], columns["arm/joints"], strict=True)
    expected = [policy.act({"speed": speed, "arm": {"joints": joints}}) for speed, joints in rows]
    assert model.predict(columns).tolist() == expected and set(expected) <= {"off", "on"}
    assert sorted(model.metadata.get_input_schema().input_names()) == ["arm/joints", "speed"]


def test_a_sequence_policy_is_sent_its_history_and_keeps_none():
    policy = fitted(Slider().data(episodes=4), learner="dt")
    observations, rewards = np.array([[-0.5], [0.25], [0.75]], "float32"), [0.0, -1.0, -0.25]
    policy.reset(target=-3.0)
    expected = [policy.act(*step) for step in zip(observations, rewards, strict=True)]
    model = served(policy)

    for _ in range(2):
        actions = model.predict(observations, params={"rewards": rewards, "target": -3.0})
        np.testing.assert_allclose(actions, expected, 1e-5)
    with pytest.raises(DataError, match="one reward per observation"):
        model.predict(observations, params={"rewards": [0.0]})


@pytest.fixture(scope="module")
def plant():
    policy = fitted(plant_data())
    return policy, served(policy)


ROWS = [[1e6 + 0.01, -1.0], [1e6 - 0.02, 2.0]]
RECORDS = [{"flow": flow, "note": "unused", "pressure": pressure} for pressure, flow in ROWS]


@pytest.mark.parametrize(
    "request_",
    [
        {"dataframe_records": RECORDS},
        {"dataframe_split": {"columns": ["flow", "pressure"], "data": [row[::-1] for row in ROWS]}},
        {"dataframe_split": {"data": ROWS}},
        {"dataframe_records": [{"any": row} for row in ROWS]},
        {"inputs": RECORDS},
        {"instances": RECORDS},
        {"inputs": {"flow": [-1, 2], "pressure": [row[0] for row in ROWS]}},
        {"inputs": ROWS},
        {"instances": ROWS},
    ],
)
def test_sensors_match_by_name_in_any_order_and_arrays_by_position(plant, request_):
    policy, model = plant
    np.testing.assert_allclose(ask(model, **request_), [policy.act(row) for row in ROWS], atol=1e-5)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"dataframe_records": [{"flow": 1, "presure": 2}]}, "lacks 'pressure'"),
        ({"dataframe_records": [RECORDS[0], {"pressure": 2}]}, "NaN or infinite at 'flow'"),
        ({"inputs": [RECORDS[0], {"pressure": 2}]}, "NaN or infinite at 'flow'"),
        ({"inputs": {"flow": None, "pressure": 2}}, "NaN or infinite at 'flow'"),
        ({"inputs": [[np.inf, 1]]}, "NaN or infinite at 'pressure'"),
        ({"inputs": {"flow": "Bad", "pressure": 2}}, "'flow' must be"),
        ({"inputs": {"flow": [1], "pressure": [2, 3]}}, "'flow' needs one number in each"),
        ({"dataframe_split": {"columns": ["flow", "flow"], "data": ROWS}}, "twice"),
        ({"inputs": [[1, 2, 3]]}, "shape"),
        ({"inputs": []}, "1 or more"),
        ({"inputs": ROWS, "params": {"task_name": "plan"}}, "Did you mean 'plant'"),
    ],
)
def test_a_missing_or_impossible_input_is_a_bad_request_that_names_it(plant, request_, message):
    with pytest.raises(ReplaylakeError, match=message) as refusal:
        ask(plant[1], **request_)
    assert refusal.value.get_http_status_code() == 400


def test_choices_come_as_labels_or_numbers_beside_named_sensors():
    space = Dict(
        members={"mode": Discrete(n=2, start=1, labels=("eco", "full")), "pump": Box.of((1,), names=("rpm",))}
    )
    columns = {"mode": np.arange(9) % 2 + 1, "pump": np.arange(9, dtype="float32")[:, None]}
    schema = Schema(observation_space=space, action_space=Box.of((1,), low=-1, high=1))
    policy = fitted(transitions([8], columns, np.zeros((8, 1)), [0] * 8, schema=schema))
    model, expected = served(policy), [policy.act({"mode": 2, "pump": [3.0]})]

    for record in ({"mode": "full", "rpm": 3}, {"mode": 2, "pump/rpm": 3}, {"mode": 2, "pump": [3]}):
        np.testing.assert_allclose(ask(model, dataframe_records=[record]), expected, atol=1e-5)
    for mode in (1.5, 0, "fast"):
        with pytest.raises(DataError, match="observation/mode"):
            ask(model, inputs={"mode": [mode], "rpm": [3]})
