import numpy as np
import pytest

from replaylake.evaluation.config import GateConfig
from replaylake.evaluation.gate.verdict import TaskComparison, compare_estimates, decide
from replaylake.evaluation.ope.estimates import ValueEstimate, return_scale
from tests.evaluation.support import CHEAP, always, arms, estimated

UNSURE = "not-enough-evidence"


def task(low, high, doubts=()):
    gain = ValueEstimate(estimate=(low + high) / 2, interval=(low, high))
    return TaskComparison(task="t", against="champion", gain=gain, margin=1, tolerance=2, doubts=list(doubts))


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([(1.1, 3)], "promote"),
        ([(0.9, 30)], UNSURE),
        ([(0.1, 0.9)], "reject"),
        ([(-9, 0.9)], "reject"),
        ([(-3, -1)], "reject"),
        ([(5, 6, ["unsupported"])], UNSURE),
        ([(5, 6), (-1.9, -1)], "promote"),
        ([(50, 60), (-2.1, 0.5)], UNSURE),
        ([(50, 60), (-4, -2.1)], "reject"),
        ([(5, 6), (5, 6, ["unsupported"])], UNSURE),
        ([(-4, -3), (5, 6, ["unsupported"])], "reject"),
        ([(0, 0), (0, 0)], "reject"),
        ([(0, 0), (0, 2)], UNSURE),
    ],
)
def test_the_rule(gains, verdict):
    found, reasons = decide([task(*gain) for gain in gains])
    assert found == verdict and len(reasons) == len(gains) and all(len(reason) > 5 for reason in reasons)


def test_luck_in_the_episodes_cancels_and_more_tasks_widen_the_interval():
    data = arms()
    data.rewards[:] += 20 * data.observations[""][:100, 0]
    bad, good = (estimated(always(data, choice), data, steps=100) for choice in (0, 1))
    assert good.interval[0] < bad.estimate
    one, three = (compare_estimates("t", good, bad, GateConfig(**CHEAP, margin=0), tasks) for tasks in (1, 3))
    assert decide([one])[0] == "promote"
    assert three.gain.interval[0] < one.gain.interval[0]


def test_returns_that_never_vary_still_give_a_margin():
    assert return_scale(np.full(20, 200.0), None) == 200
    assert return_scale(np.zeros(20), None) == 1
