from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.plants import neorl
from replaylake.continual.config import ContinualConfig
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.events import Note, listening
from replaylake.engine.plant.incumbent import find_pid
from replaylake.engine.plant.model import fit_plant
from replaylake.engine.plant.runs import Runs, Windows
from replaylake.engine.plant.variation import Variation
from replaylake.envs.plants import PLANTS, simulate
from replaylake.envs.plants.logs import logged_transitions
from replaylake.envs.plants.processes import Heater
from replaylake.learners.auto import without_model
from replaylake.learners.config import TrainConfig
from replaylake.learners.model_based.learner import Improvement, ModelBasedConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from tests.evaluation.support import arms
from tests.toys import transitions

HEATER = PLANTS["heater"]
QUICK = {"generations": 12, "horizon": 80, "batch_size": 12, "dynamics": "linear", "members": 3}


@cache
def logs():
    return logged_transitions(HEATER, seed=1, steps=2000)


@cache
def model():
    return fit_plant(logs(), members=3, neural=False)


def trained(data, learner="auto", **settings):
    config = TrainConfig.parse({"learner": learner, "settings": QUICK | settings}, "train")
    return train_pack(data, config, [0]).policies[0]


def improved(**settings):
    config = TrainConfig(learner="model-based", steps=1000, settings=QUICK | settings)
    return Improvement(logs(), config, config.part(ModelBasedConfig), model(), 0)


def run(policy=None):
    state = policy and policy.initial_state(6)

    def controller(readings, applied):
        nonlocal state
        actions, state = policy.step(readings, np.zeros(6), state, applied)
        return actions

    return simulate(HEATER, controller if policy else None, units=6, steps=500, seed=99)


def test_the_pid_the_outside_inputs_the_reward_and_the_dead_time_are_found():
    (loop,) = model().incumbent
    assert (loop.measurement, loop.setpoint, loop.kd, loop.feedforward) == (0, 1, 0, {})
    assert (loop.kp, loop.ki) == pytest.approx((0.6, 0.04), rel=0.01)
    assert model().outside.tolist() == [False, True, True, True]
    assert sorted(term.weight for term in model().reward.terms) == pytest.approx([-1, -0.05], rel=0.01)
    response = model().step_responses()[0, :, :, 0].mean(1)
    assert abs(response[:2]).max() < 0.03 and response[60] == pytest.approx(1.1, rel=0.25)
    assert model().doubt is None and not model().runs.episodic


def test_a_neural_residual_is_kept_only_where_it_predicts_better():
    reactor = fit_plant(logged_transitions(PLANTS["reactor"], seed=1, steps=4000), members=2)
    assert reactor.dynamics.neural and reactor.errors["neural"] < 0.9 * reactor.errors["linear"]
    assert not fit_plant(logs(), members=2, updates=300).dynamics.neural


def test_occupants_who_arrive_as_the_set_point_rises_are_not_taken_for_the_heating():
    zone = fit_plant(logged_transitions(PLANTS["zone"], seed=11, steps=2000), neural=False)
    response = zone.step_responses()[0, :, :, 0].mean(1)
    assert response[[8, 16]] == pytest.approx([0.042, 0.068], rel=0.3)  # as in the simulator


def test_auto_halves_the_pids_cost_and_says_how(tmp_path):
    policy = Policy.load(trained(logs()).save(tmp_path / "policy"))
    assert run(policy).rewards.mean() > 0.5 * run().rewards.mean()
    assert policy.spec.learner == "model-based" and policy.parameter_count == 0
    assert policy.spec.chain.incumbent.loops[0].kp == pytest.approx(0.6, rel=0.01)
    why = " ".join(policy.spec.why)
    assert f"Heat holds Temperature at Setpoint with kp {policy.spec.chain.base.loops[0].kp:.4g}" in why
    assert "Outside inputs: Setpoint, Flow, Inlet" in why


def test_the_search_runs_the_same_pid_as_the_policy():
    from replaylake.engine.plant.replay import Replay, Scenarios
    from replaylake.learners.model_based.trials import Trials

    improvement, runs = improved(limits={"rate": 3.0}), model().runs
    loop = replace(
        model().incumbent[0], kp=2.0, kd=3.0, filter=0.5, level=0.1, feedforward={2: 0.4}, washout={1: 2.0}
    )
    policy, windows = improvement.pid([loop]), Windows.cut(runs, 60).sample(np.random.default_rng(0), 8)
    trials = Trials(model(), windows, improvement.caution)
    searched = trials.run([[loop]]).rewards[:-1, 0].numpy()
    replay, state, total = (
        Replay(Scenarios(model().dynamics, windows), model().reward),
        policy.initial_state(24),
        0,
    )
    for step in range(60):
        actions, state = policy.step(replay.observations, np.zeros(24), state, replay.applied)
        total += replay.step(actions)[1].reshape(3, 8) * windows.valid[:, step]
    assert total == pytest.approx(searched, rel=0.02, abs=0.2)


def test_a_constraint_keeps_the_tuning_from_what_breaks_it():
    free, held = (
        run(improved(**settings).policy()).actions
        for settings in ({}, {"limits": {"constraints": [{"when": "Heat > 66"}]}})
    )
    assert (held > 66).mean() < 0.7 * (free > 66).mean()


def test_the_correction_learns_and_stays_within_its_bound():
    settings = {
        "generations": 1,
        "controller": "neural",
        "hidden": [16],
        "max_correction": 4.0,
        "batch_size": 8,
    }
    policy = improved(**settings, correction_steps=40, learning_rate=0.01).policy()
    alone = improved(**settings | {"controller": "pid"}).policy()
    assert run(policy).rewards.mean() > 0.9 * run(alone).rewards.mean()
    readings = np.random.default_rng(0).normal(60, 30, (200, 4))
    assert 0 < abs(policy.act_batch(readings) - alone.act_batch(readings)).max() <= 4.001


class Undisturbed(Heater):
    """Its set point never changes and no operator steps in, so only the feedback moves the heat."""

    def inputs(self, stream, days, units):
        return [np.full((len(days), units), 68.0), *super().inputs(stream, days, units)[1:]]


def test_logs_that_cannot_identify_the_plant_get_a_step_test_and_keep_their_pid(monkeypatch):
    monkeypatch.setattr("replaylake.envs.plants.logs.MANUAL_SHARE", 0.0)
    data = logged_transitions(Undisturbed(), seed=1, steps=1000)
    with pytest.raises(DataError, match=r"cannot identify the plant.* step Heat up and down by \d"):
        trained(data, "model-based")
    policy = trained(data)
    assert policy.spec.chain.base == policy.spec.chain.incumbent
    assert "step Heat up and down" in " ".join(policy.spec.why)


def test_without_a_model_auto_clones_or_learns_values():
    assert without_model(replace(logs(), rewards=None))[:2] == ("bc", {"history": 4})
    config = TrainConfig(learner="auto", steps=150, settings={"hidden": [16], "learning_rate": 0.01})
    policy = train_pack(arms(), config, [0]).policies[0]
    assert policy.spec.learner == "iql" and policy.act([0.0]) == "good"
    assert "auto chose iql" in policy.spec.why[1]
    assert without_model(arms()).settings["disagreement_temperature"] > 0


def test_a_model_that_predicts_a_gait_is_not_trusted_to_improve_it():
    phase = 0.3 * np.arange(1201) + np.random.default_rng(0).normal(0, 0.01, 1201).cumsum()
    seen = np.column_stack([np.sin(phase), np.cos(phase)])
    gait = transitions(
        [1200], seen, np.tanh(3 * seen[:-1, :1] * seen[:-1, 1:]), seen[1:, 0] - 0.5 * seen[:-1, 1]
    )
    config = TrainConfig(learner="auto", steps=2, settings={"hidden": [4], "dynamics": "linear"})
    policy = train_pack(gait, config, [0]).policies[0]
    assert policy.spec.learner != "model-based" and "not the logs of a regulated plant" in policy.spec.why[0]


def test_another_learner_on_narrow_logs_points_to_auto():
    dithered = replace(
        logs(), actions={"": logs().actions[""] + np.random.default_rng(0).normal(0, 5, (logs().steps, 1))}
    )
    assert Variation.of(logs()).remembers and not Variation.of(dithered).narrow
    for data, expected in ((logs(), 1), (dithered, 0)):
        notes = []
        with listening(notes.append, Note):
            train_pack(data, TrainConfig(learner="iql", steps=1, settings={"hidden": [4]}), [0])
        assert sum("--learner auto" in note.text for note in notes) == expected


def test_tasks_in_turn_need_a_plain_learner():
    with pytest.raises(ConfigError, match="auto"):
        ContinualConfig.parse({"learner": "auto", "strategy": "finetune"}, "continual").check_tasks(
            {"a": logs().schema}
        )


def test_a_noiseless_pd_controller_is_paired_with_its_own_set_points(samples, monkeypatch):
    monkeypatch.setattr(neorl, "FOLDER", samples / "neorl2")
    data = neorl.logs("DMSD", "val")
    loops = find_pid(Runs.of(data.subset(np.arange(len(data.lengths)) < 50)))
    assert [(loop.measurement, loop.setpoint) for loop in loops] == [(0, 4), (1, 5)]
