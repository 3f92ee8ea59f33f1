from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from replaylake.envs.plants import PID, PLANTS, simulate
from replaylake.envs.plants.logs import logged_transitions
from replaylake.evaluation.config import GateConfig
from replaylake.evaluation.gate.verdict import compare_estimates, decide
from replaylake.evaluation.ope.episodes import CannotEstimate, LoggedEpisodes
from replaylake.evaluation.ope.estimator import estimate_value
from replaylake.evaluation.ope.support import action_support
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import pid_policy
from tests.evaluation.support import CHEAP

HEATER, CONFIG = PLANTS["heater"], GateConfig(steps=50)


@cache
def logs():
    return LoggedEpisodes(logged_transitions(HEATER, seed=2, steps=2000), CONFIG)


def pid(factor, **settings):
    loop = {"measurement": "Temperature", "setpoint": "Setpoint", "kp": 0.6 * factor, "ki": 0.04 * factor}
    return pid_policy(logs().data.schema, loop, **settings)


@cache
def estimate(factor):
    return estimate_value(pid(factor), 0, logs())


def verdict(challenger, champion=None, **settings):
    return decide([compare_estimates("heater", challenger, champion, CONFIG.model_copy(update=settings))])


def test_the_gains_interval_holds_the_simulators():
    gains = np.array(HEATER.gains) * np.repeat([1, 3], 24)[:, None, None]
    rewards = simulate(HEATER, PID(HEATER, gains), units=24, steps=1500, seed=5, copies=2).rewards
    truth = (rewards[:, 24:].mean() - rewards[:, :24].mean()) * logs().data.lengths.mean()
    found = compare_estimates("heater", estimate(3), None, CONFIG)
    assert found.method == "model" and 0 < found.gain.interval[0] < truth < found.gain.interval[1]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (3, None, "promote"),
        (1, None, "reject"),
        (0.5, None, "reject"),
        (30, None, "reject"),
        (1, 30, "promote"),
    ],
)
def test_verdicts_on_a_pids_logs(ours, theirs, expected):
    assert verdict(estimate(ours), theirs and estimate(theirs))[0] == expected
    assert estimate(30).runs_away


def test_each_failed_challenger_widens_the_next_ones_interval():
    lows = [
        compare_estimates("heater", estimate(3), None, GateConfig(earlier_challengers=count)).gain.interval[0]
        for count in (0, 1, 19, 500)
    ]
    assert lows[0] > lows[1] > lows[2] == lows[3]


def test_a_constraint_vetoes_a_better_policy():
    found = estimate_value(pid(3, limits={"constraints": [{"when": "Heat > 62"}]}), 0, logs())
    outcome, (reason,) = verdict(found)
    assert outcome == "reject" and "A constraint vetoes it. In the model, Heat > 62 on" in reason
    harmless = estimate_value(pid(3, limits={"constraints": [{"when": "Temperature > 90"}]}), 0, logs())
    assert verdict(harmless)[0] == "promote"


def test_support_is_measured_against_what_the_controller_really_varied():
    data = logs().data
    shifted = data.actions[""] + 2  # percent of the range
    assert action_support(data, shifted) > 0.9
    assert action_support(data, shifted, logs().variation) == 0
    assert action_support(data, data.actions[""], logs().variation) == 1


def test_a_transformer_is_judged_in_the_model():
    settings = {"width": 8, "layers": 1, "context": 2, "batch_size": 8}
    policy = train_pack(logs().data, TrainConfig(learner="dt", steps=1, settings=settings), [0]).policies[0]
    found = estimate_value(policy, 0, logs())
    assert found.method == "model" and verdict(found)[0] == "reject"


def test_a_model_that_fails_its_checks_is_not_believed():
    data = logs().data
    hidden = np.random.default_rng(0).normal(0, 10, data.steps)  # a cost that no sensor shows
    noisy = LoggedEpisodes(replace(data, rewards=data.rewards + hidden), GateConfig(**CHEAP))
    with pytest.raises(CannotEstimate, match=r"No plant model can stand in\. No short formula"):
        estimate_value(pid(3), 0, noisy)


def test_a_wrong_model_does_not_give_the_incumbent_its_logged_return():
    judge = LoggedEpisodes(logs().data, CONFIG).judge
    (loop,) = judge.model.incumbent
    judge.model = replace(judge.model, incumbent=[replace(loop, kp=loop.kp / 5, ki=loop.ki / 5)])
    assert "fails its self-check" in judge.doubt
