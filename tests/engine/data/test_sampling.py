from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete, MultiDiscrete
from replaylake.engine.config import EngineConfig
from replaylake.engine.data import Scalers, TrainingData
from replaylake.engine.data.batches import TransitionSampler, scaled_rewards
from replaylake.engine.data.scalers import ObservationScaler
from replaylake.engine.data.weighting import RowDistribution, episode_logits
from replaylake.engine.data.windows import WindowSampler
from tests.toys import transitions


def prepared(data):
    return TrainingData(data, Scalers.fit(data), torch.device("cpu"))


def raw(data, features):
    scaler = data.scalers.observations
    return (features.numpy() * scaler.deviation + scaler.mean).round(4).squeeze().tolist()


def all_steps(data, rows):
    distribution = RowDistribution.over(data, data.transitions.complete_rows(), EngineConfig())
    return TransitionSampler(data, distribution, 1, reward_scale=1.0).gather({"rows": torch.tensor([rows])})


def test_no_step_links_two_episodes_and_only_termination_stops_the_value():
    data = prepared(
        transitions(
            [2, 2],
            [[0], [1], [100], [101], [2], [102]],
            [[0.1], [0.2], [0.3], [0.4]],
            [1] * 4,
            terminated=[True, False],
        )
    )
    batch = all_steps(data, [0, 1, 2, 3])
    assert raw(data, batch.next_observations) == [1, 2, 101, 102]
    assert (batch.rewards + 0.9 * batch.continues * 10).tolist() == [[10, 1, 10, 10]]
    assert batch.has_next_action.tolist() == [[True, False, True, False]]
    assert batch.next_actions[batch.has_next_action].flatten().tolist() == pytest.approx([0.2, 0.4])


def test_a_last_step_without_its_outcome_serves_no_value_learning():
    data = transitions(
        [2, 2], np.zeros((6, 1)), np.zeros((4, 1)), [1] * 4, terminated=[True, False], final=False
    )
    assert data.complete_rows().tolist() == [True, True, True, False]
    single = prepared(transitions([1], np.zeros((2, 1)), np.zeros((1, 1)), [1], final=False))
    with pytest.raises(DataError, match="next observation is known"):
        all_steps(single, [0])


def test_the_return_to_go_stops_at_the_episode_end():
    data = transitions([2, 2], np.zeros((6, 1)), np.zeros((4, 1)), [1, 1, 100, 1])
    assert data.returns_to_go().tolist() == [2, 1, 101, 1]


@pytest.mark.parametrize("weighting", ["uniform", "return", "advantage"])
def test_a_window_stays_inside_one_episode(weighting):
    numbers = np.repeat([0, 1, 2, 3], [2, 1, 3, 3])
    data = prepared(
        transitions([2, 1, 3, 3], np.append(numbers, [9] * 4)[:, None], np.zeros((9, 1)), numbers % 2)
    )
    config = EngineConfig(weighting=weighting, weighting_temperature=1)
    sampler = WindowSampler(data, RowDistribution.over(data, np.ones(9, bool), config), 10_000, 3)
    starts = torch.from_numpy(sampler.draw(np.random.default_rng(0), 1)["rows"])
    windows = sampler.gather({"rows": starts})
    assert (np.array(raw(data, windows.observations)) == numbers[starts[0], None]).all()
    assert windows.real.sum(-1).tolist() == np.array([2, 1, 1, 3, 2, 1, 3, 2, 1])[starts].tolist()


def shares(data, **settings):
    rows = RowDistribution.over(prepared(data), np.ones(data.steps, bool), EngineConfig(**settings))
    return np.bincount(rows.draw(np.random.default_rng(0), (50_000,)), minlength=data.steps) / 50_000


def test_weights_follow_return_or_what_the_start_does_not_explain():
    data = transitions([1] * 4, [[0], [0], [1], [1]] * 2, np.zeros((4, 1)), [0, 1, 9, 10])
    by_return = np.exp([0, 0.1, 0.9, 1]) / np.exp([0, 0.1, 0.9, 1]).sum()
    by_advantage = np.exp([0, 1, 0, 1]) / (2 + 2 * np.e)
    assert shares(data, weighting="return", weighting_temperature=1) == pytest.approx(by_return, abs=0.01)
    assert shares(data, weighting="advantage", weighting_temperature=1) == pytest.approx(
        by_advantage, abs=0.01
    )
    assert episode_logits(np.full(3, 7.0), 0.1).tolist() == [0, 0, 0]


def test_rewards_are_centred_only_where_no_episode_terminates():
    data = transitions([2], np.zeros((3, 1)), np.zeros((2, 1)), [-6, -2])
    assert scaled_rewards(data, None).tolist() == [-1, 1]
    assert scaled_rewards(replace(data, terminated=np.array([True])), None).tolist() == [-3, -1]
    assert scaled_rewards(data, 0.5).tolist() == [-3, -1]


def test_choices_are_one_hot_and_a_small_signal_on_a_large_offset_survives():
    space = Dict(members={
        "clock": Box.of((2,), "float64"),
        "gear": Discrete(n=2, start=1),
        "valves": MultiDiscrete(shape=(2,), nvec=(2, 3), start=(0, -1)),
    })  # fmt: skip
    columns = {
        "clock": np.array([[1e6 - 1e-3, 5], [1e6 + 1e-3, 5]]),
        "gear": np.array([1, 2]),
        "valves": np.array([[0, 1], [1, -1]]),
    }
    features = ObservationScaler.fit(space, columns, 2).features(columns, 2)
    np.testing.assert_allclose(
        features, [[-1, 0, 1, 0, 1, 0, 0, 0, 1], [1, 0, 0, 1, 0, 1, 1, 0, 0]], atol=1e-6
    )


def test_memory_mapped_data_gives_the_same_batches(tmp_path):
    stream = np.random.default_rng(0)
    columns = {
        "camera": stream.integers(256, size=(90, 3, 4, 5), dtype=np.uint8),
        "speed": stream.random((90, 2)),
    }
    space = Dict(
        members={"camera": Box.of((3, 4, 5), "uint8", 0, 255, channels="first"), "speed": Box.of((2,))}
    )
    schema = Schema(observation_space=space, action_space=Box.of((1,)))
    data = transitions([8] * 10, columns, stream.random((80, 1)), np.ones(80), schema=schema)
    for name, column in columns.items():
        np.save(tmp_path / name, column)
    mapped = prepared(
        replace(data, observations={name: np.load(tmp_path / f"{name}.npy", "r") for name in columns})
    )
    rows = stream.integers(80, size=70).tolist()
    assert mapped.mapped
    for field in ("observations", "next_observations", "actions"):
        assert torch.equal(
            getattr(all_steps(mapped, rows), field), getattr(all_steps(prepared(data), rows), field)
        )
