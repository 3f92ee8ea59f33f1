import re

import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import EnvSpec, ReferenceScores
from replaylake.evaluation.results import Curve, Evaluation, SeedRecord, TaskRecord, Training
from replaylake.evaluation.summary import Summary, best_method
from replaylake.report.ranking import Comparison
from replaylake.report.results_page import write_page

REFERENCES = ReferenceScores(random=-200, expert=-100)


def method(name, finals, references=REFERENCES, tasks=("a", "b"), diverged=False):
    """Each seed scores -110 on a task just learned, and in the end its entry of `finals` on the first."""
    curves = [Curve(task=task, phase="td3bc", steps=[5, 10], values={"q": [1.0, None]}) for task in tasks]
    seeds = [
        SeedRecord(
            seed=seed,
            divergence=None,
            curves=curves,
            returns=[[-110, None], [final, -110]],
            learner_returns=[-100, -160],
        )
        for seed, final in enumerate(finals)
    ]
    evaluation = Evaluation(episodes=2, returns={seed: [final, -110] for seed, final in enumerate(finals)})
    about = {
        "episodes": 4,
        "steps": 80,
        "mean_return": -150,
        "env": EnvSpec(id="Env-v0"),
        "references": references,
    }
    training = Training(
        name=name,
        config={"learner": "td3bc", "settings": {}},
        network={"hidden": [64, 32]},
        parameters=1234,
        kept_bytes=56_700,
        score_episodes=2,
        tasks=[TaskRecord(name=task, ref=f"{task}@0", **about) for task in tasks],
        seeds=seeds + [SeedRecord(seed=9, divergence="q was not finite", curves=curves)] * diverged,
    )
    return Summary(training, evaluation)


@pytest.fixture
def page_of(tmp_path):
    return lambda methods: write_page(Comparison.of(methods), tmp_path / "index.html").read_text()


def text_of(page):
    return " ".join(re.sub(r"<[^>]+>", " ", page).split())


def test_figures_are_normalised_means_over_the_seeds_that_did_not_diverge():
    summary = method("oer", [-130, -150], diverged=True)

    assert summary.final_score.by_seed == pytest.approx({0: 0.8, 1: 0.7})
    assert summary.final_score.interval == pytest.approx(
        (0.75 - 12.706 * 0.05, 0.75 + 12.706 * 0.05), abs=1e-3
    )
    expected = {"final_score": 0.75, "forgetting": 0.3, "learner_score": 0.7, "retention": 0.75 / 0.7}
    rest = {"held_out_score": 0.75, "kept_bytes": 56_700, "diverged_seeds": 1}
    found = summary.metrics()
    assert {name: found[name] for name in expected | rest} == pytest.approx(expected | rest)
    assert not found.keys() & {"forward_transfer", "area_under_curve", "curve_transfer", "actor_dormant"}


def test_without_references_scores_are_raw_and_have_no_ratio(page_of):
    summary = method("oer", [-130], references=None)
    assert (summary.final_score.mean, summary.final_score.interval, summary.retention) == (-120, None, None)
    assert "Scores are raw returns" in page_of([summary])


def test_the_page_states_the_figures_and_needs_no_other_file(page_of):
    methods = [method("finetune", [-190, -180]), method("oer", [-130, -150], diverged=True)]
    page = page_of(methods)

    assert best_method(methods).name == "oer"
    for fact in (
        "Best method oer Its final score 0.75 Its forgetting 0.30",
        "untrained 0.00 -200.0 0.00 -200.0",
        "1 oer 1 0.700 0.40 0.70 0.700 0.150",  # the last is its gain over finetune's seed 1
        "after b 0.60 -140.0 0.90 -110.0",
        "-100.0 2 of 2 seeds beat the data",
        "-160.0 0 of 2 seeds beat the data",
        "hidden=[64, 32] 1,234 10 td3bc",
        "56.7 kB",
        "oer on a, b, seed 9, diverged: q was not finite.",
    ):
        assert fact in text_of(page)
    assert re.findall(r'(?:src|href)="(.{18})', page) == ["data:image/svg+xml"] * 6
    assert page_of(methods) == page


def test_names_stay_text(page_of):
    page = page_of([method("<script>", [-130], tasks=("<b>$x^$", "b"))])
    assert "<script>" not in page and "&lt;b&gt;$x^$" in page


def test_methods_on_different_data_are_not_compared(page_of):
    with pytest.raises(ConfigError, match="not trained on the same data"):
        page_of([method("one", [-130]), method("two", [-130], tasks=("a", "c"))])


def test_a_damaged_result_is_named(tmp_path):
    (tmp_path / "training.json").write_text('{"format": 2}')
    with pytest.raises(DataError, match=r"training\.json is damaged"):
        Training.load(tmp_path)
