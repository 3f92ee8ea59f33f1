from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.engine.nets.world_models import SparseGrids, SparseShape, node_weights
from replaylake.policy import Policy
from tests.learners.support import Interrupted, stop_at
from tests.toys import Slider, transitions

NEURAL = {"hidden": [24], "batch_size": 64, "learning_rate": 0.02}
SIZES = {"losse": {"grids": 8}, "hypercrl": NEURAL | {"hyper_hidden": [16]}, "finetune-model": NEURAL}
LEFT, RIGHT = Slider(-0.5), Slider(0.5)


def config(strategy, steps=200, **settings):
    planner = {"horizon": 3, "hold": 1, "samples": 16, "device": "cpu"}
    return ContinualConfig(strategy=strategy, steps=steps, settings=planner | SIZES[strategy] | settings)


def learn(config, *tasks, **options):
    return learn_sequence([lambda data=data: data for data in tasks], config, [0], **options)


@cache
def data(task):
    return task.data(0.1, 100, name=f"goal {task.goal}")


@cache
def left(strategy):
    return learn(config(strategy), data(LEFT)).policies[0]


def predictions(policy, task=0):
    """The next position and the reward, over a grid of positions and actions."""
    grid = torch.cartesian_prod(torch.linspace(-1.5, 1.5, 9), torch.linspace(-1, 1, 5))
    return torch.column_stack(policy.actor.network.simulator(task)(*grid.split(1, 1))[:2])


def drift(strategy, **settings):
    """How far the first task's predictions move while the second is learned."""
    (policy,) = learn(config(strategy, **settings), data(RIGHT), start=left(strategy)).policies
    assert RIGHT.score(policy, 1) > 0.85
    return (predictions(policy) - predictions(left(strategy))).abs().mean(), LEFT.score(policy, 0)


def test_losse_and_hypercrl_keep_a_task_that_a_finetuned_model_forgets():
    (losse, hyper, tuned) = (drift(strategy) for strategy in SIZES)
    assert losse[0] == 0 and hyper[0] < tuned[0] / 10
    assert min(losse[1], hyper[1]) > 0.85


def test_without_its_penalty_hypercrl_forgets():
    moved, score = drift("hypercrl", penalty=0)
    assert moved > 0.1 and score < 0.8


def test_a_position_is_shared_between_the_two_nodes_beside_it():
    torch.testing.assert_close(node_weights(torch.tensor(1.7), 3), torch.tensor([0, 0.3, 0.7, 0]))


def test_the_features_are_sparse_and_acting_reads_the_same_ones():
    stream = np.random.default_rng(0)
    grids = SparseGrids(SparseShape(grids=7, bins=4), 3, 2, stream)
    grids.weights.copy_(torch.from_numpy(stream.normal(size=grids.weights.shape)))
    inputs = torch.from_numpy(stream.normal(size=(50, 3))).float()
    features = grids.features(inputs)
    assert features.shape == (50, 7 * 25) and features.count_nonzero(1).unique().tolist() == [7 * 4]
    inputs[0] = 1e6
    torch.testing.assert_close(grids.predictor()(inputs), grids.features(inputs) @ grids.weights)


def test_losse_does_not_depend_on_the_order_of_its_data():
    whole, start = LEFT.data(0.3, 60, name=data(LEFT).name), left("losse")
    is_low = whole.observations[""][whole.offsets[:-1], 0] < 0
    low, high = whole.subset(is_low), whole.subset(~is_low)
    at_once, rising, falling, half = (
        predictions(learn(config("losse"), *parts, start=start).policies[0])
        for parts in ([whole], [low, high], [high, low], [high])
    )
    torch.testing.assert_close(rising, at_once, atol=1e-4, rtol=0)
    torch.testing.assert_close(falling, at_once, atol=1e-4, rtol=0)
    assert (half - at_once).abs().max() > 1e-3


def test_losse_keeps_sums_whose_size_does_not_grow_with_the_data():
    few, many = (learn(config("losse"), LEFT.data(episodes=count)) for count in (5, 150))
    features = 8 * 36
    sums = 4 * features * (features + 1) // 2 + 8 * features * 3
    assert few.kept_bytes == many.kept_bytes
    assert sum(tensor.nbytes for tensor in few.policies[0].carried.values()) == sums < few.kept_bytes


def test_losse_takes_discrete_actions_after_continuous_ones():
    task = Slider(0.3, discrete=True)
    (policy,) = learn(config("losse"), data(task), start=left("losse")).policies
    assert task.score(policy, 1) > 0.85 and LEFT.score(policy, 0) > 0.85


@pytest.mark.parametrize(("pay", "stays"), [(1.0, True), (-1.0, False)])
@pytest.mark.parametrize("strategy", ["losse", "finetune-model"])
def test_a_plan_counts_no_reward_past_a_termination(strategy, pay, stays):
    """Every step pays alike, and a positive action ends the episode. Its next observation is not logged."""
    stream = np.random.default_rng(0)
    actions = stream.uniform(-1, 1, (400, 1))
    ends = actions[:, 0] > 0
    logged = transitions(
        [1] * 400, stream.normal(size=(800, 1)), actions, [pay] * 400, terminated=ends, final=~ends
    )
    (policy,) = learn(config(strategy, 60), logged).policies
    assert (policy.act([0.0]) < 0) == stays


@pytest.mark.parametrize("strategy", SIZES)
def test_a_saved_policy_acts_alike_anywhere_in_a_batch_and_takes_the_next_task(strategy, tmp_path):
    loaded, positions = Policy.load(left(strategy).save(tmp_path / "p")), np.linspace(-1, 1, 7)[:, None]
    together, _ = left(strategy).step({"": positions}, np.zeros(7), loaded.initial_state(7))
    np.testing.assert_allclose(loaded.act(positions[3]), together[3], atol=1e-3)
    assert loaded.adjusted(horizon=1).act(positions[3]) != together[3]
    later = ContinualConfig.following(loaded.spec, {"steps": 2, "settings": {"horizon": 5}})
    from_disk, from_memory = (learn(later, data(RIGHT), start=each) for each in (loaded, left(strategy)))
    assert from_disk.policies[0].fingerprint == from_memory.policies[0].fingerprint
    assert from_disk.policies[0].spec.network.settings["horizon"] == 5


@pytest.mark.parametrize(("strategy", "step"), [("hypercrl", 62), ("losse", 1)])
def test_a_killed_run_resumes_to_the_same_policy(strategy, step, tmp_path):
    settings, tasks = config(strategy, 62, checkpoint_seconds=0), (data(LEFT), data(RIGHT))
    with pytest.raises(Interrupted):
        learn(settings, *tasks, checkpoints=tmp_path, on_log=stop_at(step, task=tasks[1].name))
    resumed, unbroken = learn(settings, *tasks, checkpoints=tmp_path), learn(settings, *tasks)
    assert resumed.policies[0].fingerprint == unbroken.policies[0].fingerprint
    assert resumed.logs == unbroken.logs


@pytest.mark.parametrize("scored", ["matrix", "final"])
def test_the_learners_score_and_curve_are_of_the_task_being_learned(scored):
    learned = learn(
        config("hypercrl", 2), data(LEFT), data(RIGHT), score=lambda _, task: task + 1.0, scored=scored,
        curve_points=1,
    )  # fmt: skip
    assert learned.learner_scores == [[1, 2]]
    assert [log.values["return"] for log in learned.logs] == [[1], [2]]


def test_a_learner_that_other_methods_share_is_set_aside_with_its_settings():
    shared = {"alpha": 1.0, "hidden": [8], "batch_size": 8}
    hyper = ContinualConfig(strategy="hypercrl", learner="td3bc", steps=1, settings=shared)
    assert (hyper.learner, hyper.settings) == ("world-model", {"hidden": [8], "batch_size": 8})
    with pytest.raises(ConfigError, match="Unknown setting 'alpha'"):
        config("hypercrl", alpha=1.0).check_tasks({"a": LEFT.schema})


CAMERA = Schema(observation_space=Box.of((8, 8, 3), dtype="uint8"), action_space=Box.of((1,)))


@pytest.mark.parametrize(
    ("settings", "schema", "message"),
    [
        ({}, CAMERA, "cannot predict images"),
        ({}, LEFT.schema.model_copy(update={"reward_dtype": None}), "no rewards, which losse plans for"),
        ({"grids": 9}, LEFT.schema, "grids=8, which cannot change to 9"),
        ({"bins": 99}, LEFT.schema, "at most 6000 fit"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, schema, message):
    with pytest.raises((ConfigError, DataError), match=message):
        config("losse", **settings).check_tasks({"next": schema}, left("losse").spec)


def test_a_planner_cannot_infer_its_task_nor_learn_from_steps_without_outcomes():
    with pytest.raises(ConfigError, match="reads no history"):
        config("losse", infer_task=True).check_tasks({"a": LEFT.schema})
    lone = transitions([1] * 4, np.zeros((8, 1)), np.zeros((4, 1)), np.zeros(4))
    with pytest.raises(DataError, match="No step of 'toy' terminated or has its next observation"):
        learn(config("losse"), replace(lone, has_final_observation=np.zeros(4, bool)))
