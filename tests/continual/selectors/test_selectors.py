from dataclasses import replace

import numpy as np
import pytest

from replaylake.continual.memory import fair_shares
from replaylake.continual.selectors.heuristics import hashed_uniform
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError
from tests.continual.test_sequence import config
from tests.toys import Slider, transitions


def memory(datasets, selector, rows, steps=2, **settings):
    tasks = [lambda data=data, name=name: replace(data, name=str(name)) for name, data in enumerate(datasets)]
    (policy,) = learn_sequence(
        tasks, config("replay", steps, rows, selector=selector, **settings), [0]
    ).policies
    return {name.removeprefix("memory."): values.numpy() for name, values in policy.carried.items()}


def rows_of(kept):
    return set(kept["episodes"] * 10 + kept["steps"])


def blank(lengths):
    steps = sum(lengths)
    return transitions(lengths, np.zeros((steps + len(lengths), 1)), np.zeros((steps, 1)), np.arange(steps))


ODD = [3, 504, 1205]


def with_odd_rows(field, value):
    data = Slider().data(1.0)
    values = getattr(data, field)
    (values[""] if isinstance(values, dict) else values)[ODD] = value
    return data


def test_reward_keeps_the_best_paid():
    assert rows_of(memory([with_odd_rows("rewards", 5)], "reward", 3)) == set(ODD)


def test_surprise_keeps_the_largest_td_errors():
    assert rows_of(memory([with_odd_rows("rewards", -50)], "surprise", 3)) == set(ODD)


def test_coverage_keeps_the_loneliest():
    assert rows_of(memory([with_odd_rows("observations", 4)], "coverage", 3)) == set(ODD)


def test_match_leaves_out_actions_that_the_policy_would_not_take():
    assert not rows_of(memory([with_odd_rows("actions", 10)], "match", 1900, 200, learner="bc")) & set(ODD)


def test_model_leaves_out_what_it_cannot_explain():
    kept = memory([with_odd_rows("rewards", 3)], "model", 1900, dynamics_steps=100, dynamics_hidden=[16])
    assert not rows_of(kept) & set(ODD)


def test_the_reservoir_holds_the_newest_rows_and_a_uniform_sample_of_all():
    kept = memory([blank([10] * 50)] * 3, "reservoir", 120)
    assert len(kept["tasks"]) == 120
    newest = kept["tasks"] == 2
    assert set(range(440, 500)) <= set((kept["episodes"] * 10 + kept["steps"])[newest])
    assert np.bincount(kept["tasks"]) - [0, 0, 60] == pytest.approx([20] * 3, abs=10)
    tickets = np.stack([hashed_uniform(seed, 0, np.arange(10), 0) for seed in range(2000)])
    assert (tickets.argsort(1).argsort(1) >= 7).mean(0) == pytest.approx([0.3] * 10, abs=0.04)


def test_a_small_task_leaves_its_share_to_the_others():
    assert fair_shares([10, 100, 100], 90) == [10, 40, 40]
    datasets = [blank([1] * count) for count in (10, 100, 100)]
    kept = memory(datasets, "reward", 90, replay_scope="total")
    assert np.bincount(kept["tasks"]).tolist() == [10, 40, 40]
    assert sorted(kept["episodes"][kept["tasks"] == 1]) == list(range(60, 100))


def test_whole_episodes_are_never_cut():
    kept = memory([blank([7, 7, 12])], "reward", 10, replay_unit="episodes")
    assert (kept["episodes"].tolist(), kept["steps"].tolist()) == ([1] * 7, list(range(7)))


def test_a_budget_in_bytes_is_kept():
    kept = memory([blank([50])], "random", 1000, replay_bytes=210)
    assert sum(values.nbytes for values in kept.values()) == 200


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (6, {"replay_unit": "episodes"}, "the shortest has 7"),
        (1, {"replay_scope": "total"}, "leaves one of 2 tasks none"),
        (9, {"replay_bytes": 10}, "one row takes 20"),
    ],
)
def test_a_budget_too_small_is_an_error(rows, settings, message):
    with pytest.raises(ConfigError, match=message):
        memory([blank([7, 7])] * 2, "random", rows, **settings)
