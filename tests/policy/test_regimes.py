"""A policy with an expert for each regime tells them apart by itself, wherever it runs."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks.plants.seasons import seasonal
from benchmarks.plants.tasks import driven_by
from replaylake.continual.regimes.experts import switching_policy
from replaylake.continual.regimes.models import Regressors
from replaylake.core.errors import DataError
from replaylake.engine.plant.runs import Runs
from replaylake.envs.plants import simulate
from replaylake.policy import Policy, pid_policy
from replaylake.policy.config import ChainConfig
from replaylake.policy.onnx import onnx_bytes
from tests.continual.test_regimes import logs
from tests.learners.support import small
from tests.onnx_sessions import needs_onnx, session_of
from tests.policy.tank import train_pack
from tests.tracking.support import ask, served

SAMPLES = {1: "w", 2: "x"}  # the heater is six times as strong in the second


def pid(kp):
    data = logs("w")[0]
    gains = {"measurement": "Temperature", "setpoint": "Setpoint", "kp": kp, "ki": kp / 10, "bias": 50}
    return pid_policy(data.schema, gains, data=data)


def combined(experts, **chain):
    samples = {regime: logs(SAMPLES[regime])[0] for regime in experts}
    return switching_policy(samples[1], ChainConfig(**chain), regressors(), experts, samples)


@cache
def regressors():
    return Regressors.of(Runs.of(logs("w")[0]), 800)


def played(policy, year, units=8, steps=600):
    controller = driven_by(policy.step, policy.initial_state(units))
    return simulate(seasonal("heater", year), controller, units=units, steps=steps, seed=0)


def test_it_does_about_as_well_as_each_regimes_own_expert_where_the_other_does_badly():
    experts = {1: pid(5), 2: pid(0.8)}
    policies = (combined(experts), *experts.values())
    weak, strong = (
        [-played(each, ((0, share),)).rewards.mean() for each in policies] for share in (0.4, 2.5)
    )
    assert weak[0] < 1.25 * weak[1] < weak[2]
    assert strong[0] < 1.25 * strong[2] < strong[1] / 10


def test_halfway_between_two_regimes_the_gentler_expert_acts():
    policy = combined({1: pid(5), 2: pid(0.8)})
    record = played(pid(2), ((0, 1.2),), 1, 300)  # nearer to the first regime's 0.4 than to the second's 2.5
    steps = zip(record.readings[1:-1, 0], record.actions[:-1, 0], strict=True)
    regimes = [(policy.act(row, applied=last), policy.regime)[1] for row, last in steps]
    assert regimes.count(2) > 0.8 * len(regimes)


def test_with_one_regime_it_acts_as_its_expert():
    network = train_pack(logs("w")[0], small("bc", 3, history=2, action_mode="change"), [0]).policies[0]
    for expert in (pid(5), network):
        ours, theirs = (played(each, ((0, 1),), 2, 30).actions for each in (combined({1: expert}), expert))
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@cache
def acted():
    """One unit's readings with a gap in them, and what a policy with a PID and a network makes of them."""
    network = train_pack(logs("x")[0], small("bc", 3, history=1), [0]).policies[0]
    policy = combined({1: pid(5), 2: network}, limits={"rate": 5, "fallback": "hold"})
    record = played(pid(2), ((0, 0.4),), 1, 40)
    rows, applied = record.readings[1:-1, 0].astype("float32"), record.actions[:-1, 0]
    rows[-3, 0] = np.nan
    steps = [
        (policy.act(row, applied=last).item(), policy.regime) for row, last in zip(rows, applied, strict=True)
    ]
    return policy, rows, applied, *map(list, zip(*steps, strict=True))


def test_it_begins_with_the_gentlest_expert_and_changes_without_a_bump():
    _, rows, applied, actions, regimes = acted()
    change = regimes.index(1)
    assert regimes == [2] * change + [1] * (len(rows) - change) and change > 0
    errors = rows[:, 1] - rows[:, 0]
    move = 5 * (errors[change] - errors[change - 1]) + 0.5 * errors[change]
    assert actions[change] - applied[change, 0] == pytest.approx(move, abs=1e-3)
    assert actions[-3] == pytest.approx(applied[-3, 0])


@needs_onnx
@pytest.mark.slow
def test_the_server_and_onnx_act_as_it_does():
    policy, rows, applied, actions, _ = acted()
    model, session, params = served(policy), session_of(onnx_bytes(policy, 0)), {"details": True}
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]))
    for row, last, action in zip(rows, applied, actions, strict=True):
        graph, _, memory = session.run(
            None, {"observation": row[None], "applied": last[None], "memory": memory}
        )
        readings = dict(
            zip(policy.observation_space.names, np.where(np.isnan(row), None, row).tolist(), strict=True)
        )
        answer = ask(model, dataframe_records=[readings], params=params | {"applied": last.tolist()})
        params = {"state": answer["state"]}
        assert [graph.item(), np.ravel(answer["action"])[0]] == pytest.approx([action] * 2)


def test_its_folder_holds_the_experts_and_a_damaged_model_is_refused(tmp_path):
    policy = acted()[0]
    folder = policy.save(tmp_path / "policy")
    assert Policy.load(folder).fingerprint == policy.fingerprint
    assert policy.with_limits({"rate": 1}).experts[1].fingerprint == pid(5).fingerprint
    spec = json.loads((folder / "policy.json").read_text())
    spec["regimes"]["models"][1]["weights"].pop()
    (folder / "policy.json").write_text(json.dumps(spec))
    with pytest.raises(DataError, match="do not fit its sensors"):
        Policy.load(folder)


def test_a_stored_policy_acts_as_when_it_was_written():
    frozen = Path(__file__).parents[1] / "frozen" / "regimes"
    policy, episode = Policy.load(frozen / "policy"), json.loads((frozen / "episode.json").read_text())
    steps = zip(episode["observations"], episode["applied"], strict=True)
    assert [policy.act(row, applied=last).item() for row, last in steps] == pytest.approx(episode["actions"])
