from collections import Counter

import numpy as np
import pytest

from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Discrete
from replaylake.core.transitions import Transitions
from replaylake.engine.data import Scalers
from replaylake.engine.data.batches import TransitionSampler
from replaylake.engine.data.weighting import RowDistribution
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import make_trainer, prepare
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.model_rollouts import NoveltyIndex, rollouts
from replaylake.transforms.world_model import DiffusionBehaviour, LearnedSimulator
from tests.transforms.walks import PICTURES, episodes, marked, pictures, store, walks

SMALL = {"hidden": [32], "members": 2, "batch_size": 64, "steps": 200, "episodes": 20, "attempts": 200}
ROOMS = Schema(observation_space=Discrete(n=4), action_space=Discrete(n=2))
LINE = Schema(observation_space=Box(shape=(1,)), action_space=Box(shape=(1,), low=-1, high=1))


def crossing(first_rewards):
    """Rooms 0 and 1 lead to room 2. Only those who came from 1 take the exit that pays 3."""
    observations, actions = np.tile([[0, 2, 3], [1, 2, 3]], (20, 1)), np.tile([[0, 0], [0, 1]], (20, 1))
    rewards = np.tile(np.column_stack([first_rewards, [0, 3]]), (20, 1))
    ends = {"terminated": np.ones(40, bool), "has_final_observation": np.zeros(40, bool)}
    return episodes(ROOMS, observations, actions, rewards, **ends)


def test_two_halves_are_joined_into_an_episode_that_beats_all(lake):
    source = store(lake, "halves", crossing([2, 0]), ROOMS)
    result = apply_transform(lake, "stitch", source, "joined", **SMALL)
    made = marked(result.dataset, "synthetic")
    assert made.lengths.tolist() == [2] * 20 and made.terminated.all() and made.isolated is None
    assert made.observations[""][:40].tolist() == [0, 2] * 20 and made.rewards.tolist() == [2, 3] * 20
    assert not made.has_final_observation.any()
    assert (result.report["best_logged_return"], result.report["predicted_return"]) == (3, 5)
    assert result.report["replayed_return_error"] == 0 and len(result.dataset) == 60


def test_a_rollout_that_only_equals_the_best_is_kept_only_against_rivals_from_its_own_start(lake):
    store(lake, "halves", crossing([0, 0]), ROOMS)
    with pytest.raises(DataError, match=r"None of 200 rollouts beat .* led by 0\. .* set rivals"):
        apply_transform(lake, "stitch", "halves", "joined", **SMALL)
    assert "joined" not in lake
    made = apply_transform(lake, "stitch", "halves", "joined", rivals=5, keep_source=False, **SMALL).dataset
    assert {(each.observations[0], each.rewards.sum()) for each in made.episodes()} == {(0, 3)}


@pytest.fixture(scope="module")
def line():
    """Walkers on a line take strides near 0.8 or -0.8, and none between."""
    stream = np.random.default_rng(0)
    actions = (stream.choice([-0.8, 0.8], (200, 3, 1)) + stream.normal(0, 0.02, (200, 3, 1))).astype("f4")
    positions = np.concatenate([stream.uniform(-1, 1, (200, 1, 1)), actions / 4], 1).cumsum(1).astype("f4")
    logged = Transitions.from_episodes(LINE, episodes(LINE, positions, actions, actions[..., 0]))
    trainer = make_trainer(TrainConfig(steps=1, settings={"hidden": [8]}), [0], None, [])
    return prepare(logged, Scalers.fit(logged), trainer), trainer


def test_the_behaviour_model_keeps_both_ways_of_a_fork(line):
    data, trainer = line
    behaviour = DiffusionBehaviour(trainer.pack, data, [64, 64], 128, 600)
    trainer.fit(behaviour, TransitionSampler(data, RowDistribution(np.arange(600), None), 128), 600, "fork")
    actions = behaviour.act(np.zeros((500, 1)), np.random.default_rng(0), 10)
    assert 0.35 < np.mean(actions > 0) < 0.65 and np.mean(np.abs(actions) < 0.4) < 0.2  # a Gaussian: 0.38


def test_rollouts_are_dropped_where_the_model_cannot_be_trusted(line):
    data, trainer = line
    world, starts = (
        LearnedSimulator(data, trainer, [32], 4, 64, 300),
        data.transitions.observations[""][:600:3, 0],
    )

    def played(stride, chosen, most_disagreement):
        dropped = Counter()
        act = lambda observations: np.full((len(observations), 1), stride)  # noqa: E731
        return list(rollouts(world, act, np.flatnonzero(chosen), most_disagreement, dropped)), +dropped

    central, far = np.abs(starts) < 0.1, starts == starts.max()
    kept, dropped = played(0.8, central, 2)
    assert len(kept) == central.sum() and not dropped
    assert all(np.diff(each.observations[:, 0]) == pytest.approx(0.2, abs=0.03) for each in kept)
    assert all(2.2 < each.cautious_return < each.rewards.sum() < 2.6 for each in kept)
    assert played(0.8, central, 0.01) == ([], {"uncertain": central.sum()})
    assert world.step(np.array([[4.0]]), np.array([[0.8]])).disagreement > 2
    assert played(1.0, far, np.inf) == ([], {"outside": far.sum()})


def test_an_action_that_was_never_logged_there_is_unfamiliar(line):
    familiarity = NoveltyIndex(line[0], np.random.default_rng(0))
    logged, unlogged = familiarity.novelty(np.zeros((2, 1)), np.array([[0.8], [0.0]]))
    assert logged < 1 and unlogged > 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"batch": walks(3, 3), "without": ["actions"]}, "needs actions"),
        ({"batch": walks(3, 3), "without": ["rewards"]}, "needs rewards"),
        ({"batch": pictures(), "schema": PICTURES}, "without images"),
        ({"batch": walks(3, 1)}, "one step each"),
        ({"batch": walks(1, 5001)}, "an episode of 5,001 steps"),
        ({"batch": walks(40, 30, terminated=np.ones(40, bool))}, "would stop at random"),
    ],
)
def test_unusable_data_is_refused_and_nothing_is_written(lake, source, message):
    with pytest.raises(DataError, match=message):
        apply_transform(lake, "stitch", store(lake, "halves", **source), "joined", **SMALL | {"steps": 20})
    assert "joined" not in lake
