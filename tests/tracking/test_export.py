"""In-process, served and exported actions agree, for every kind of network."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, label, nest
from replaylake.learners.pretraining.training import pretrain_pack
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from replaylake.policy.actors import ACTORS
from replaylake.policy.onnx import onnx_bytes
from tests.learners.support import small
from tests.onnx_sessions import needs_onnx, session_of
from tests.toys import transitions
from tests.tracking.support import ask, fitted, plant_data, served

pytestmark = needs_onnx

FROZEN = Path(__file__).parents[1] / "frozen" / "policies"
CLOSE = {"atol": 1e-5, "rtol": 0}
REWARDS = [
    0.0,
    1.0,
    -1.5,
    0.5,
    30.0,
    -2.0,
]  # more steps than the context, and a return out of the data's range

SWITCH = {"sensors": ("pressure", "flow", "level"), "actions": Discrete(n=2, labels=("off", "on"))}
MLP = {"learner": "bc", "settings": {"hidden": [8, 8]}}
DT = {"learner": "dt", "settings": {"width": 8, "layers": 1, "context": 3}}
# By kind: the config that makes it, and how the second task's spaces differ from the first's.
SEQUENCES = {
    "adapted-transformer": ({"strategy": "loradt"} | DT, {}),
    "grafted": ({"strategy": "graft"} | MLP, {}),
    "headed-transformer": ({"strategy": "mhdt"} | DT, SWITCH),
    "idempotent": ({"strategy": "ider", "selector": "random"} | MLP, {}),
    "mlp": ({"strategy": "replay", "selector": "random"} | MLP, {}),
    "owned": ({"strategy": "packnet"} | MLP, {}),
    "planning": ({"strategy": "losse", "settings": {"grids": 2}}, {}),
    "separate": ({"strategy": "separate"} | MLP, SWITCH),
    "slotted": ({"strategy": "oer", "selector": "random"} | MLP, SWITCH),
}
# By kind, or "kind, variant": the learner that makes it, and its settings beyond those of its contract case.
LEARNERS = {
    "beam-search": ("tt", {}),
    "chunk-mlp": ("bc", {"chunk": 4}),
    "flow": ("flow", {"chunk": 4}),
    "fowm": ("fowm", {}),
    "fql": ("fql", {}),
    "ldcq": ("ldcq", {}),
    "qc": ("qc", {}),
    "goal-mlp": ("gcbc", {}),
    "guided": ("cfgrl", {}),
    "latent-planning": ("pldm", {}),
    "masked": ("mtm", {}),
    "predictive-coding": ("gcpc", {}),
    "prompted": ("adt", {"prompt": "goal", "goal_coordinates": ["flow"]}),
    "subgoals": ("ota", {}),
    "transformer": ("modt", {"trust_region": True}),
    "transformer, state space": ("mamba", {}),
    "valued-transformer": ("dtr", {}),
}
WITHOUT_ONNX = {"beam-search", "fowm", "latent-planning", "planning"}


def learned(kind, **settings):
    if kind == "multi-task":
        config = small("bc", 4, batch_size=8, learning_rate=0.02)
        return pretrain_pack([plant_data(), plant_data("later", 1)], config, [0]).policies[0]
    if kind in LEARNERS:
        learner, settings = LEARNERS[kind]
        config = small(learner, 4, batch_size=8, learning_rate=0.02, **settings)
        return train_pack(plant_data(), config, [0]).policies[0]
    fields, second = SEQUENCES[kind]
    settings |= fields["settings"] | ({"batch_size": 8, "learning_rate": 0.02} if "learner" in fields else {})
    config = ContinualConfig(**fields | {"steps": 4, "replay_rows": 16, "settings": settings})
    return learn_sequence([plant_data, lambda: plant_data("later", 1, **second)], config, [0]).policies[0]


def acted(policy, task, rows, target=None, goal=None):
    policy.reset(task, target=target, goal=goal, seed=0)
    return [policy.act(*step) for step in zip(rows, REWARDS, strict=True)]


def run_episodes(session, episodes, goal=None):
    """`[B, T, D]` observations to `[B, T, ...]` actions."""
    ports, actions = {port.name: port.shape for port in session.get_inputs()}, []
    state = np.zeros((len(episodes), ports.get("state", [0, 0])[1]), "float32")
    for step, reward in enumerate(REWARDS):
        given = {"observation": episodes[:, step], "reward": np.full(len(episodes), reward, "float32")}
        given["goal"] = np.array([goal] * len(episodes))
        action, *rest = session.run(None, {name: given.get(name, state) for name in ports})
        state = rest[0] if rest else state
        actions.append(action)
    return np.stack(actions, 1)


@pytest.mark.parametrize(
    "kind",
    [
        kind
        if kind in {"mlp", "grafted", "transformer", "flow", *WITHOUT_ONNX}
        else pytest.param(kind, marks=pytest.mark.slow)
        for kind in sorted({*ACTORS, *LEARNERS} - {"none"})
    ],
)
def test_in_process_served_and_exported_actions_agree(kind):
    policy = learned(kind)
    assert policy.spec.network.kind == kind.partition(",")[0]
    task, target = len(policy.spec.tasks) - 1, 2.0 if "target_return" in str(policy.spec.network) else None
    goal = [1e6 + 0.01, 0.5][-policy.actor.goals.size :] if policy.takes_goal else None
    observations, actions = policy.spaces(task)
    episodes = plant_data(seed=5, sensors=observations.names).observations[""][:18].reshape(3, 6, -1)
    expected = np.array([acted(policy, task, rows, target, goal) for rows in episodes])

    records = [dict(zip(observations.names, row.tolist(), strict=True)) for row in episodes[0]]
    params = {"task": task, "rewards": REWARDS, "target": target, "goal": goal}
    given = {name: value for name, value in params.items() if value is not None}
    answer = ask(served(policy), dataframe_records=records, params=given)
    if kind in WITHOUT_ONNX:
        np.testing.assert_allclose(answer, expected[0], **CLOSE)
        with pytest.raises(ConfigError, match=r"no ONNX form.*--no-onnx"):
            onnx_bytes(policy, task)
        return
    session = session_of(model := onnx_bytes(policy, task, target))
    together, alone = run_episodes(session, episodes, goal), run_episodes(session, episodes[:1], goal)
    if isinstance(actions, Discrete):
        assert answer == expected[0].tolist()
        assert np.array(actions.labels)[[*together, *alone]].tolist() == [*expected.tolist(), answer]
    else:
        assert np.ptp(expected, axis=1).min() > 1e-3
        np.testing.assert_allclose([*together, *alone, answer], expected[[0, 1, 2, 0, 0]], **CLOSE)

    if goal:
        with pytest.raises(Exception, match="input_is_not_finite"):
            run_episodes(session, episodes, [*goal[:-1], np.nan])
    episodes[1, 2, 0] = np.inf
    with pytest.raises(Exception, match="input_is_not_finite"):
        run_episodes(session, episodes, goal)
    assert b".py" not in model, "it must not hold this machine's paths"


def test_every_kind_of_observation_is_exported():
    members = {
        "camera": Box.of((3, 5, 4), "uint8", 0, 255, channels="first"),
        "dials": MultiDiscrete(shape=(2,), nvec=(2, 3), start=(1, -1)),
        "flags": MultiBinary(shape=(2,)),
        "gear": Discrete(n=3, start=2),
        "grid": Box.of((2, 2)),
    }
    space, stream = Dict(members=members), np.random.default_rng(0)
    columns = {
        "camera": stream.integers(256, size=(9, 3, 5, 4), dtype="uint8"),
        "dials": stream.integers([1, -1], [3, 2], (9, 2)),
        "flags": stream.integers(2, size=(9, 2), dtype="int8"),
        "gear": stream.integers(2, 5, 9),
        "grid": stream.standard_normal((9, 2, 2), "float32"),
    }
    schema = Schema(observation_space=space, action_space=Box.of((1, 2), "int32", -1000, 1000))
    policy = fitted(transitions([8], columns, np.zeros((8, 1, 2), "int32"), [0] * 8, schema=schema))
    columns["grid"][0] = 1e6  # is clipped
    session, given = (
        session_of(onnx_bytes(policy, 0)),
        {label("observation", at): v for at, v in columns.items()},
    )

    expected = [policy.act(nest(space, {at: v[row] for at, v in columns.items()})) for row in range(9)]
    np.testing.assert_array_equal(session.run(None, given)[0], np.array(expected), strict=True)
    for name in ("observation/gear", "observation/dials"):
        with pytest.raises(Exception, match="not_a_choice"):
            session.run(None, given | {name: given[name] + 2})


def test_a_served_policy_infers_its_task_from_the_history_and_never_without():
    policy = learned("mlp", infer_task=True, inference_steps=4, inference_hidden=[8])
    rows, model = plant_data(seed=5).observations[""][:6], served(policy)
    for params in ({}, {"task_name": "auto"}):
        answer = ask(model, inputs=rows.tolist(), params=params | {"rewards": REWARDS})
        np.testing.assert_allclose(answer, acted(policy, "auto", rows), **CLOSE)
        with pytest.raises(Exception, match="or the episode so far"):
            ask(model, inputs=rows.tolist(), params=params)


def test_export_writes_the_policy_without_its_memory_and_a_model_per_task(project, cli):
    policy, row = Policy.load(FROZEN / "continual"), np.array([[0.3]], "float32")
    cli("model", "register", FROZEN / "continual", "m")
    exported = cli("model", "export", "m@challenger", "--out", "out")

    bare = Policy.load("out")
    assert policy.carried and not bare.carried and bare.fingerprint == policy.fingerprint
    assert list(exported["onnx"]) == [task.name for task in policy.spec.tasks]
    for task, path in exported["onnx"].items():
        policy.reset(task)
        session = session_of(path)
        np.testing.assert_allclose(session.run(None, {"observation": row})[0], [policy.act(row[0])], **CLOSE)
        assert json.loads(session.get_modelmeta().custom_metadata_map["replaylake"])["task"] == task

    cli("model", "export", "out", "--out", "one.onnx", "--task", 1)
    assert Path("one.onnx").read_bytes() == Path("out/task-1.onnx").read_bytes()
    cli("model", "export", "models:/m/1", "--out", "out", "--no-onnx")
    assert not list(Path("out").glob("*.onnx"))


def test_a_refused_export_leaves_everything_as_it_was(project, cli, monkeypatch):
    Policy.load(FROZEN / "continual").save("trained")
    cli("model", "export", "trained", "--out", "mine", "--no-onnx")
    Path("mine/notes.txt").write_text("mine")
    before = sorted(project.root.rglob("*"))
    for options, message in {
        "--out trained": "left alone",
        "--out mine": "left alone",
        "--out a.onnx": "holds one task",
        "--out a --task 2": "tasks 0 to 1",
        "--out a --task auto": "cannot infer",
        "--out a --target 1": "no target",
        "--out a.onnx --no-onnx": "do not go with",
    }.items():
        assert message in cli("model", "export", "trained", *options.split(), fails=True)
    monkeypatch.setitem(sys.modules, "onnxscript", None)  # Python's own mark for a module that is absent
    assert "replaylake[onnx]" in cli("model", "export", "trained", "--out", "a", fails=True)
    assert sorted(project.root.rglob("*")) == before
