"""History, derived inputs, changes and PIDs: training sees what acting computes."""

from dataclasses import replace

import numpy as np
import pytest

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError, DataError
from replaylake.learners.training import train_pack
from replaylake.policy import Policy, pid_policy
from replaylake.policy.building import chain_data, violations
from replaylake.policy.config import ChainConfig, Limits
from replaylake.policy.formulas import Formulas, Program
from tests.learners.cases import BUILT_IN
from tests.learners.support import small, weights
from tests.policy.tank import EVERYTHING, PID, SCHEMA, acting, logs, play, textbook_pid, trained

HIGH = "level > 52"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("2 * x - x ** 2 / 4 + -1", [0.75, 2, 3]),
        ("lag(x)", [1, 1, 2]),
        ("diff(x, 2)", [0, 0, 3]),
        ("integral(x)", [1, 3, 7]),
        ("integral(x, 5)", [1, 3, 5]),
        ("average(x, 0.5)", [1, 1.5, 2.75]),
        ("washout(x, 0.5)", [0, 0.5, 1.25]),
        ("clip(max(x, 1.5), 0, 3)", [1.5, 2, 3]),
        ("cos(x) ** 2 + sin(x) ** 2", [1, 1, 1]),
        ("'flow (l/s)' + twice", [3, 6, 12]),
    ],
)
def test_a_formula_gives_the_values_worked_out_by_hand(formula, expected):
    program = Program(np)
    compiled = Formulas(program, {"x": 0, "flow (l/s)": 0}, {"twice": "2 * x"}).number(formula, "derived")
    state = program.start(1)
    assert [compiled(np.array([[x]]), state).item() for x in (1.0, 2.0, 4.0)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os')", "no function '__import__'"),
        ("level.real", "no sensor"),
        ("lag(level, 0.5)", "write lag"),
        ("level +", "neither a sensor nor a formula"),
        ("own + 1", "refers to itself"),
    ],
)
def test_a_formula_is_never_run_as_python(formula, message):
    with pytest.raises(ConfigError, match=f"derived.own: .*{message}"):
        trained(derived={"own": formula})


def test_a_declared_pid_acts_as_the_textbook_one(tmp_path):
    policy = Policy.load(pid_policy(SCHEMA, PID).save(tmp_path / "pid"))
    np.testing.assert_allclose(play(acting(policy), 4, 30)[1], play(textbook_pid(), 4, 30)[1])


def test_a_pid_takes_over_without_a_bump_and_does_not_wind_up():
    policy = pid_policy(SCHEMA, PID)
    assert policy.act([48, 50], applied=31) == pytest.approx(31)
    policy.reset()
    assert [policy.act([0, 50]) for _ in range(50)][-1] == 100
    assert policy.act([50, 50]) == 50


@pytest.mark.parametrize("mode", ["absolute", "change", "correction"])
def test_the_network_is_trained_on_the_inputs_that_it_gets_when_it_acts(mode):
    pid = PID | {"ki": 0, "kd": 1}  # logs do not tell where an integral stood when they began
    chain = {"history": 2, "derived": {"sum": "integral(setpoint - level)"}, "incumbent": pid}
    policy = trained(action_mode=mode, steps=30, **chain)
    own_logs = logs(acting(policy), episodes=3, length=8)
    seen, _ = chain_data(own_logs, policy.spec.chain, policy.spec.tasks[0].ranges)
    bare = policy.spec.model_copy(
        update={"chain": None, "tasks": (policy.spec.tasks[0].model_copy(update={"dataset": seen.schema}),)}
    )
    outputs = policy.with_spec(bare).act_batch(seen.observations)[: seen.steps]
    rows = own_logs.step_of_row() > 0
    np.testing.assert_allclose(outputs[rows], seen.actions[""][rows], atol=1e-4)


def test_history_and_changes_let_cloning_learn_an_integral():
    data = logs(textbook_pid(ki=1.0), episodes=100)
    expected = play(textbook_pid(ki=1.0), 20, 30, seed=5)

    def error(**chain):
        policy = trained(steps=500, data=data, learning_rate=0.01, **chain)
        state, errors = policy.initial_state(20), []
        for step in range(30):
            applied = expected[1][:, step - 1] if step else None
            actions, state = policy.step(expected[0][:, step], 0.0, state, applied)
            errors.append(np.abs(actions - expected[1][:, step]))
        return np.mean(errors[1:])

    assert error(history=1, action_mode="change") < error() / 5


@pytest.mark.parametrize("learner", BUILT_IN)
def test_every_learner_takes_the_chain(learner, tmp_path):
    goal = [50.0] if BUILT_IN[learner].reset else None
    own = {"goal_coordinates": ["level"]} if goal else {}
    policy = trained(learner, 2, logs(episodes=6, length=12), action_mode="change", **EVERYTHING | own)
    policy = Policy.load(policy.save(tmp_path / "policy"))
    policy.reset(goal=goal)
    valves = [policy.act([level, 50]).item() for level in (50, 51, np.nan, 85)]
    assert np.abs(np.diff(valves[:3])).max() <= 6 + 1e-9
    assert valves[3] == 5


def test_a_continual_policy_keeps_its_chain_and_refuses_another():
    settings = {"hidden": [8], "batch_size": 8, "history": 1, "limits": {"rate": 2}}
    config = ContinualConfig(strategy="replay", selector="random", learner="bc", steps=2, settings=settings)
    first = learn_sequence([logs], config, [0]).policies[0]
    later = [lambda: replace(logs(seed=1), name="winter")]
    second = learn_sequence(later, ContinualConfig.following(first.spec, {"steps": 2}), [0], start=first)
    for task in ("tank", "winter"):
        second.policies[0].reset(task)
        assert second.policies[0].act([50, 50], applied=0) == 2
    with pytest.raises(ConfigError, match="history"):
        train_pack(logs(), small("bc", 2), [0], warm_start=trained(history=1))


@pytest.mark.parametrize("learner", ["bc", "dt"])
def test_the_actions_of_manual_steps_are_not_learned(learner):
    def learned(valve):
        data = logs()
        manual = data.step_of_row() == 29  # the last step, so that no later one reads its action
        data.actions[""][manual] = valve
        return weights(trained(learner, 20, replace(data, manual=manual)))

    assert learned(0).equal(learned(100))


def test_impossible_readings_in_the_logs_are_masked_with_a_warning():
    data = logs()
    data.observations[""][5, 0] = -9999
    with pytest.warns(UserWarning, match="2 steps of 'tank' are masked"):
        seen, _ = chain_data(data, ChainConfig(limits={"inputs": {"level": (0, 100)}}))
    assert np.flatnonzero(seen.manual).tolist() == [4, 5]
    assert seen.observations[""].min() > 0


def test_a_constraint_costs_its_penalty_or_ends_the_episode():
    data = logs()
    broken = data.observations[""][data.next_rows(), 0] > 52
    assert violations(Limits(constraints=[{"when": HIGH}]), data)[HIGH].tolist() == broken.tolist()
    fined, _ = chain_data(data, ChainConfig(limits={"constraints": [{"when": HIGH, "penalty": 3}]}))
    np.testing.assert_allclose(fined.rewards, data.rewards - 3 * broken)
    ended, _ = chain_data(data, ChainConfig(limits={"constraints": [{"when": HIGH, "terminate": True}]}))
    assert ended.terminal_rows().tolist() == broken.tolist()
    assert ended.rewards.min() == ended.rewards[broken].max() == 0


@pytest.mark.parametrize("shaping", [{"penalty": 20}, {"terminate": True}])
def test_a_constraint_teaches_a_policy_to_avoid_what_pays_best(shaping):
    stream = np.random.default_rng(0)
    data = logs(lambda readings: stream.uniform(0, 100, (len(readings), 1)), episodes=100, length=10)
    data = replace(data, rewards=data.actions[""][:, 0] / 100)
    quick = {"discount": 0.8, "target_rate": 0.05, "learning_rate": 3e-3}
    free = trained("iql", 300, data, **quick)
    held = trained("iql", 300, data, limits={"constraints": [{"when": "valve > 40"} | shaping]}, **quick)
    assert held.act([50, 50]) < 40 < 55 < free.act([50, 50])


def test_a_policy_without_a_chain_is_written_as_before_and_one_with_is_format_2():
    assert '"chain"' not in trained().spec.model_dump_json()
    assert [policy.spec.format for policy in (trained(), trained(history=1))] == [1, 2]


@pytest.mark.parametrize(
    ("observations", "rewards", "applied", "message"),
    [
        (np.ones((3, 2)), 0, None, "3 rows, and the state is of 2"),
        ({"level": [1, 1]}, 0, None, "must be an array"),
        (np.ones((2, 2)), [0, 0, 0], None, "one number for each of 2"),
        (np.ones((2, 2)), "high", None, "reward"),
        (np.ones((2, 2)), 0, [1], "applied must hold 2"),
    ],
)
def test_step_checks_its_arguments(observations, rewards, applied, message):
    policy = trained()
    with pytest.raises(DataError, match=message):
        policy.step(observations, rewards, policy.initial_state(2), applied)
    with pytest.raises(ConfigError, match="state must come from"):
        policy.step(np.ones((2, 2)), 0, None)


@pytest.mark.parametrize("learner", ["dt", "dtr", "mtm", "adt", "tt"])
def test_a_sequence_model_reads_the_action_that_was_applied(learner):
    policy = trained(learner, 30, learning_rate=0.02)

    def later_actions(applied):
        policy.reset()
        given = policy.act([48, 50])
        actions = [policy.act([49, 50], applied=given if applied == "own" else applied)]
        return actions, str(policy._episode.memory)

    np.testing.assert_allclose(later_actions(None)[0], later_actions("own")[0], atol=1e-3)
    assert later_actions(0)[1] != later_actions(100)[1]
