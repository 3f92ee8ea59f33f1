import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from replaylake.evaluation.results import OffPolicy, States
from replaylake.report.ranking import Comparison
from replaylake.report.ranking_charts import bytes_chart
from replaylake.report.results_page import write_report
from replaylake.report.task_charts import Projection, sequence_chart
from tests.report.results import entry

X = ([0.1, 0.4, 0.5, 0.9], [0.2, 0.6, 0.7, 2.0])
Y = ([0.1, 0.3, 0.3, 0.6], [0.5, 0.5, 0.6, 0.8])


def test_sequences_are_the_strata_and_runs_the_scores():
    entries = [entry(name, f"s{at}", runs[at]) for name, runs in (("y", Y), ("x", X)) for at in range(2)]
    entries += [entry("partial", "s0", [5.0, 5.0]), entry("x", "raw", [9.0], references=None)]
    entries += [entry("x", "alone", [9.0])]
    comparison = Comparison("study", entries, baseline="y")

    x, y = comparison.overall
    assert (x.method, x.runs, y.method, comparison.pooled) == ("x", 8, "y", ["s0", "s1"])
    expected = {"iqm": 0.55, "mean": 0.675, "optimality_gap": 0.45, "probability_of_improvement": 0.625}
    assert {name: value.mean for name, value in x.values.items()} == pytest.approx(expected)
    assert all(low < mean < high for mean, (low, high) in x.values.values())
    partial, x, y = comparison.rankings[0].standings
    assert (partial.rank, x.value("probability_of_improvement").mean) == (1, 0.65625)
    assert "probability_of_improvement" not in y.values


def test_an_estimate_that_cannot_be_trusted_ranks_last():
    def estimated(name, value, doubt=None):
        plain = entry(name, "logs", [0.0], tasks=["a"], references=None)
        figures = {"off_policy": [OffPolicy(estimate=value, doubt=doubt)]}
        return replace(plain, results={0: plain.results[0].model_copy(update=figures)})

    entries = [estimated("wild", 99.0, "unsupported"), estimated("poor", 1.0), estimated("good", 2.0)]
    (ranking,) = Comparison("study", entries, "poor").rankings
    assert [standing.entry.method for standing in ranking.ranked] == ["good", "poor", "wild"]
    assert ranking.score_name == "estimated_return"
    assert entries[0].problems == ["wild on logs, seed 0, has no estimate to trust: unsupported (task a)."]


def test_the_files_state_the_figures_and_what_is_missing(tmp_path):
    entries = [
        entry("poor", "s", [0.2, 0.4, None], kept_bytes=2500, folder=tmp_path),
        entry("good", "s", [0.9], seeds=(0, 1), folder=tmp_path),
        entry("broken", "s", [], seeds=(0,), failures={0: "A bug."}),
    ]
    (tmp_path / "notes.txt").write_text("mine")
    files = write_report(Comparison("study", entries, "poor"), tmp_path)
    texts = {file.name: file.read_text() for file in files}

    # The gain is 0.9 - 0.2, of the one seed that both have.
    assert "| 1 | good | 1 of 2 | 0.900 | 0.700 | 90.0% | 0.10 | 1.00 | 1.0 kB |" in texts["tables.md"]
    assert r"2 & poor & 2 of 3 & 0.300 {\scriptsize [-0.971, 1.571]} & n/a & 30.0\%" in texts["tables.tex"]
    good, poor, broken = csv.DictReader(texts["cells.csv"].splitlines())
    assert (good["final_score_low"], poor["kept_bytes"], broken["rank"]) == ("", "2500", "")
    assert json.loads(texts["results.json"])["cells"][1]["scores"] == {"0": 0.2, "1": 0.4}
    page = texts["index.html"]
    for fact in (
        "Not trained yet: 1 seed.",
        "seed 2, diverged: q was",
        "broken on s, seed 0, failed: A bug.",
    ):
        assert fact in page
    assert set(re.findall(r'(?:src|href)="(.{18})', page)) == {"data:image/svg+xml"}
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_names_stay_text_in_every_file(tmp_path):
    name = "=<b>|*a*_ $x^$\n\\input{y}&%"
    entries = [entry(method, name, [0.5], [name, "b"], folder=tmp_path) for method in (name, "_other")]
    texts = {file.name: file.read_text() for file in write_report(Comparison(name, entries, name), tmp_path)}

    assert "<b>|" not in texts["index.html"] and "=&lt;b&gt;|" in texts["index.html"]
    assert r"| =\<b\>\|\*a\*\_ \$x^\$ \\input{y}\&% |" in texts["tables.md"]
    assert r"\input" not in texts["tables.tex"]
    assert r"*a*\_ \$x\textasciicircum{}\$ \textbackslash{}input\{y\}\&\% &" in texts["tables.tex"]
    for file in ("cells.csv", "seeds.csv", "scores.csv", "overall.csv"):
        assert next(csv.DictReader(texts[file].splitlines()))["method"].startswith("'=<b>")


def test_charts_of_many_methods_name_few():
    tasks = [f"task-{number}" for number in range(20)]
    entries = [entry(f"m{at}", "s", [1 - at / 100], tasks, kept_bytes=1000 + at) for at in range(60)]
    (ranking,) = Comparison("study", entries, "m59").rankings

    (legend,) = sequence_chart(ranking, "m59").legends
    assert [text.get_text() for text in legend.texts][-3:] == ["7. m6", "60. m59", "others"]
    assert len(bytes_chart(ranking).legends[0].texts) == 24


def test_the_gap_tells_a_memory_on_the_policys_path_from_one_beside_it():
    visited = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1000, 0]
    near, far = States(visited[:50], visited), States(visited[:50] + np.array([5, 0, 0]), visited)
    projection = Projection.of([near, far])
    assert projection.gap(far) > 5 * projection.gap(near) > 0
    assert projection.explained == pytest.approx(1) and projection.points(visited).shape == (200, 2)
    assert Projection.of([States(visited[:5, :1], visited[:, :1])]).points(visited[:, :1]).shape == (200, 2)


def test_few_seeds_or_seeds_that_agree_get_no_interval_that_claims_certainty():
    def chance_and_score(ours, theirs):
        comparison = Comparison("study", [entry("ours", "s", ours), entry("theirs", "s", theirs)], "theirs")
        best = comparison.rankings[0].standings[0]
        return best.value("probability_of_improvement"), best.value("final_score")

    chance, score = chance_and_score([1.0, 1.0], [0.1, 0.2])
    assert (chance.mean, chance.interval, score.mean, score.interval) == (1, None, 1, None)
    chance, score = chance_and_score([0.3, 0.5, 0.7, 0.8, 0.9], [0.1, 0.2, 0.4, 0.6, 0.75])
    assert chance.interval[0] < chance.mean < chance.interval[1] and score.interval
