import pytest

from replaylake.evaluation.results import Curve, SeedRecord
from replaylake.evaluation.summary import METRICS, Summary
from tests.report.results import training
from tests.stages.support import REPOSITORY


def seed(**figures):
    return SeedRecord(**{"seed": 0, "divergence": None, "curves": []} | figures)


OWN = seed(
    returns=[[90, None], [60, 80]],
    zero_shot_returns=[None, 20],
    learner_returns=[90, 80],
    learning_returns=[[20, 60, 100], [20, 60, 100]],
    inference_accuracy=[1.0, 0.5],
    curves=[
        Curve(task=task, phase="learner", steps=[1, 2], values={"actor_dormant": shares})
        for task, shares in (("a", [0.0, 0.1]), ("b", [0.2, 0.3]))
    ],
)
FROM_SCRATCH = [
    seed(seed=number, learner_returns=[90, 90], learning_returns=[[0, 40 + shift, 80]] * 2)
    for number, shift in enumerate((-10, 10), 1)
]


def test_a_runs_raw_returns_become_every_metric():
    summary = Summary(training([OWN], "ab"), reference=training(FROM_SCRATCH, "ab"))
    expected = {
        "final_score": 0.7,
        "learner_score": 0.85,
        "forgetting": 0.3,
        "forgetting_over_all": 0.15,
        "forgetting_from_peak": 0.3,
        "backward_transfer": -0.3,
        "forward_transfer": 0.2,
        "curve_transfer": 1 / 3,
        "learning_area": 0.6,
        "area_under_curve": 0.6,
        "performance_maintenance": -0.3,
        "backward_ratio": 61 / 91,
        "backward_contrast": -30 / 152,
        "forward_ratio": 21,
        "forward_contrast": 20 / 22,
        "relative_performance": 183 / 123,
        "sample_efficiency": 101 / 81,
        "plasticity_loss": 0.05,
        "actor_active": None,
        "actor_dormant": 0.3,
        "inference_accuracy": 0.75,
    }
    assert {name: estimate.mean for name, estimate in summary.estimates.items()} == pytest.approx(expected)
    assert summary.units("actor_dormant", 0).mean == 0.1


def test_a_seed_is_paired_with_the_references_same_seed():
    summary = Summary(training([OWN], "ab"), reference=training([*FROM_SCRATCH, OWN], "ab"))
    found = summary.metrics()
    assert (found["curve_transfer"], found["plasticity_loss"], found["relative_performance"]) == (0, 0, 1)


def test_raw_returns_have_no_ratio_and_no_untrained_score():
    summary = Summary(training([OWN], "ab", None), reference=training(FROM_SCRATCH, "ab", None))
    ratios = {"retention", "forward_transfer", "curve_transfer", "backward_ratio", "relative_performance"}
    assert summary.metrics()["forgetting"] == 30 and not ratios & summary.metrics().keys()


def test_the_docs_define_every_metric():
    text = (REPOSITORY / "docs/reference/metrics.md").read_text("utf-8")
    assert [name for name in METRICS if f"`{name}`" not in text] == []
