import numpy as np
import pytest
import torch

from replaylake.continual.sequence import learn_sequence
from replaylake.policy import Policy
from tests.continual.strategies.test_strategies import actions
from tests.continual.test_sequence import GOALS, config, run
from tests.toys import Slider, transitions


@pytest.mark.parametrize(("learner", "discrete"), [("td3bc", False), ("iql", True)])
def test_every_graft_acts_as_well_as_its_learner(learner, discrete):
    learned = run(config("graft", learner=learner), GOALS[:2], discrete=discrete)
    assert min(learned.learner_scores[0]) > 0.9
    np.testing.assert_allclose(learned.scores[0][-1], learned.learner_scores[0], atol=0.03)


def test_a_later_task_costs_only_its_graft_in_half_precision():
    one, two = (run(config("graft", 2, rank=3), GOALS[:tasks]) for tasks in (1, 2))
    first_layer, last_layer, biases, change, scalers = 32, 32, 32 + 32 + 1, 2 * 32 * 3, 8 * 4
    assert two.kept_bytes - one.kept_bytes == 2 * (first_layer + last_layer + biases + change) + scalers
    assert not two.policies[0].carried


def test_updating_the_first_task_leaves_the_others_exactly_as_they_were(tmp_path):
    settings = config("graft", 120, learner="bc")
    before = run(settings, skill=0.0)
    after = run(settings, GOALS[:1], skill=1.0, start=Policy.load(before.policies[0].save(tmp_path / "p")))
    assert after.scores[0][-1][-1] > 0.85 > 0.4 > before.scores[0][-1][0]
    for task in (1, 2):
        np.testing.assert_array_equal(actions(after.policies[0], task), actions(before.policies[0], task))


def test_a_learner_starts_from_the_task_that_explains_its_data_best():
    """The third dataset shows the first task again, but with other means and spreads."""
    settings = {"learner": "bc", "keeper_steps": 180}
    (start,) = run(config("graft", 180, **settings), GOALS[:2], skill=1.0).policies
    again = Slider(GOALS[0])

    def learner_score(learner_start):
        barely = config("graft", 1, learner="bc", learner_start=learner_start)
        tasks = [lambda: again.data(0.5, name="again")]
        learned = learn_sequence(tasks, barely, [0, 1], start=start, score=again.score)
        return min(scores[-1] for scores in learned.learner_scores)

    assert learner_score("nearest") > 0.9 > 0.4 > learner_score("fresh")


def test_a_learner_starts_afresh_if_every_earlier_task_is_far_from_its_data():
    (start,) = run(config("graft", 180, learner="bc"), GOALS[:1], skill=1.0).policies
    opposite = [lambda: Slider(-2 * GOALS[0]).data(1.0, name="opposite")]
    nearest, fresh = (
        learn_sequence(opposite, config("graft", 2, learner="bc", learner_start=how), [0], start=start)
        for how in ("nearest", "fresh")
    )
    np.testing.assert_array_equal(actions(nearest.policies[0], 1), actions(fresh.policies[0], 1))


def test_a_sensor_that_has_stopped_moving_does_not_spoil_a_start_from_the_nearest_task():
    def task(spread):
        rows = np.random.default_rng(0).uniform(-1, 1, (201, 2)) * [1, spread]
        wanted = (0.5 * rows[:200, :1] + 300 * rows[:200, 1:]).astype("float32")
        return transitions([200], rows, wanted, np.zeros(200), name=str(spread))

    settings = config("graft", 180, learner="bc", learner_start="nearest", keeper_steps=180)
    (policy,) = learn_sequence([lambda: task(0.001), lambda: task(0)], settings, [0]).policies
    errors = policy.act_batch(task(0).observations[""][:200], 1) - task(0).actions[""]
    assert np.abs(errors).mean() < 0.03


def test_separate_meets_a_budget_by_distilling_the_same_learners():
    whole, small = (
        run(config("separate", 120, learner="bc", **size), GOALS[:2], skill=1.0)
        for size in ({}, {"keeper_hidden": [8], "keeper_steps": 120})
    )
    assert whole.learner_scores == small.learner_scores
    assert small.kept_bytes < whole.kept_bytes / 10
    assert min(small.scores[0][-1]) > 0.85
    assert small.policies[0].actor.network.networks[0].mlp.weights[0].dtype == torch.float32
