import numpy as np
import pytest

from replaylake.evaluation import metrics as lifelong
from replaylake.evaluation import statistics
from replaylake.evaluation.metrics import (
    area_under_curve,
    backward_transfer,
    curve_transfer,
    final_score,
    forgetting,
    forgetting_from_peak,
    forgetting_over_all,
    forward_transfer,
    learning_area,
)
from replaylake.evaluation.statistics import mean_interval


@pytest.mark.parametrize(
    ("untrained", "scores", "expected"),
    [
        ([0.1, 0.1, 0.2], [[0.8, 0.2, 0.1], [0.9, 0.7, 0.4], [0.5, 0.6, 0.9]], (2 / 3, 0.2, -0.2, 0.15)),
        ([0.1, 0.1], [[0.9, 0.3], [0.6, 0.8]], (0.7, 0.3, -0.3, 0.2)),
        ([0.1, 0.1], [[0.9, None], [0.6, 0.8]], (0.7, 0.3, -0.3, None)),
        ([0.1, 0.1], [[None, None], [None, 0.8]], (None, None, None, None)),
        ([0.1], [[0.9]], (0.9, None, None, None)),
        ([], [], (None, None, None, None)),
    ],
)
def test_matrix_metrics(untrained, scores, expected):
    found = (
        final_score(scores),
        forgetting(scores),
        backward_transfer(scores),
        forward_transfer(scores, untrained),
    )
    assert found == pytest.approx(expected)


def test_interval_uses_students_t():
    # The standard error is 1 / sqrt(2), and t at 4 degrees of freedom is 2.7764 (95%) or 2.1318 (90%).
    assert mean_interval([1, 2, 3, 4, 5]) == pytest.approx((1.0368, 4.9632), abs=1e-4)
    assert mean_interval([1, 2, 3, 4, 5], 0.9) == pytest.approx((1.4926, 4.5074), abs=1e-4)
    assert mean_interval([2, 2]) == (2, 2)


def test_one_seed_has_no_interval():
    assert mean_interval([3.0]) is None


UNTRAINED = [0.1, 0.1, 0.2]
MATRIX = [[0.8, 0.2, 0.1], [0.9, 0.7, 0.4], [0.5, 0.6, 0.9]]


def near(expected):
    return pytest.approx(expected, abs=1e-6)


def test_the_variants_of_forgetting():
    assert (forgetting_over_all(MATRIX), forgetting_from_peak(MATRIX)) == near((0.133333, 0.25))
    for scores in ([[0.9]], [[None, None], [0.6, 0.8]]):
        assert (forgetting_over_all(scores), forgetting_from_peak(scores)) == (None, None)


def test_continual_worlds_forward_transfer():
    assert curve_transfer([0.2, 0.6, 1.0], [0.0, 0.4, 0.8]) == near(0.333333)
    assert curve_transfer([0.2, 0.6], [1.0, 1.0]) is None
    assert curve_transfer([0.2, 0.6], [0.1]) is None


def test_liberos_areas():
    curves = [[0.1, 0.8, 0.6], [0.2, 0.5, 0.7], [0.4, 0.9, 0.9]]
    assert list(map(learning_area, curves)) == near([0.566667, 0.466667, 0.733333])
    assert area_under_curve(curves, MATRIX) == near(0.640741)
    assert area_under_curve([], MATRIX) is None


def test_l2metrics_of_the_matrix():
    changes = (lifelong.ratio, lifelong.contrast)
    assert lifelong.performance_maintenance(MATRIX) == near(-0.1)
    assert [lifelong.forward_change(MATRIX, UNTRAINED, change) for change in changes] == near([2.166667, 0.2])
    assert [lifelong.backward_change(MATRIX, change) for change in changes] == near([0.845899, -0.101271])
    assert lifelong.backward_change([[0.9]], lifelong.ratio) is None


def test_l2metrics_of_curves():
    curve, expert = [20, 60, 80, 80, 80], [10, 30, 50, 70, 100]
    assert lifelong.relative_performance([*curve, 99], expert) == near(1.230769)
    assert lifelong.sample_efficiency(curve, expert) == near(1.6)
    poor, falling, flat = [1, 2, 19], [50, 80, 10], [80, 80, 80]
    assert [lifelong.sample_efficiency(each, expert) for each in (poor, falling, flat)] == [0, 0, None]
    assert [lifelong.recovery_time(curve, each) for each in ([50, 70, 85], [50, 70])] == [2, 3]
    assert [lifelong.performance_recovery(times) for times in ([8, 5, 4], [8])] == [2, None]
    assert lifelong.smoothed(curve) == curve
    assert lifelong.smoothed([0, 3, 6] * 5)[1:-1] == near([3] * 13)


def test_rliables_aggregates():
    x, y = [[0.1, 0.4, 0.5, 0.9], [0.2, 0.6, 0.7, 2.0]], [[0.1, 0.3, 0.3, 0.6], [0.5, 0.5, 0.6, 0.8]]
    pooled = np.concatenate(x)
    assert (statistics.interquartile_mean(pooled), statistics.optimality_gap(pooled)) == near((0.55, 0.45))
    assert statistics.probability_of_improvement(x, y) == 0.625
    assert statistics.bootstrap_interval(statistics.interquartile_mean, [[0, 1], [2, 4]]) == (1, 2.5)
    # Redrawing across the strata would give an interval of some width.
    assert statistics.bootstrap_interval(lambda runs: runs.mean(-1), [[0, 0], [4, 4]]) == (2, 2)


def test_the_interval_of_improvement_redraws_both_sides():
    assert statistics.improvement_interval([[0, 2]], [[1, 1]]) == (0, 1)
    assert statistics.improvement_interval([[1, 1]], [[0, 2]]) == (0, 1)
    assert statistics.improvement_interval([[2, 3], [0, 1]], [[0, 1], [2, 3]]) == (0.5, 0.5)
    assert statistics.improvement_interval([[2, 3], [1]], [[0, 1], [2, 3]]) is None
    assert statistics.bootstrap_interval(statistics.interquartile_mean, [[0, 1], [2]]) is None


def test_a_ratios_interval_is_paired_and_holds_the_truth_as_often_as_it_says():
    assert statistics.ratio_interval([0.45, 0.9], [0.5, 1.0]) == near((0.9, 0.9))
    random = np.random.default_rng(0)
    below = random.normal(1, 0.1, (2000, 5))
    above = 0.9 * below + random.normal(0, 0.03, below.shape)
    intervals = np.array(list(map(statistics.ratio_interval, above, below)))
    assert ((intervals[:, 0] < 0.9) & (intervals[:, 1] > 0.9)).mean() == pytest.approx(0.95, abs=0.015)
