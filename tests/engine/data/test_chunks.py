from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.core.errors import DataError
from replaylake.engine.data import Scalers, TrainingData
from replaylake.engine.data.batches import TransitionSampler
from replaylake.engine.data.chunks import ChunkSampler, chunk_lengths, complete_chunks
from replaylake.engine.data.weighting import RowDistribution
from tests.toys import transitions

# Episodes of 4, 2 and 3 steps. The second terminates, and the third lacks its final observation.
DATA = transitions(
    [4, 2, 3], np.arange(12)[:, None], np.arange(9)[:, None] / 10, 2.0 ** np.arange(9),
    terminated=np.array([False, True, False]), final=np.array([True, True, False]),
)  # fmt: skip


@pytest.fixture(scope="module")
def chunks():
    data = TrainingData(DATA, Scalers.fit(DATA), torch.device("cpu"))
    steps = TransitionSampler(data, RowDistribution(np.arange(9), None), 9, reward_scale=1.0)
    return ChunkSampler(steps, 3, discount=0.5).gather({"rows": torch.arange(9)[None]})


def raw(features):
    return (features[0, ..., 0] * np.arange(9).std() + 4).round().tolist()


def test_a_chunk_never_crosses_the_end_of_its_episode(chunks):
    rows = [[0, 1, 2], [1, 2, 3], [2, 3, 3], [3, 3, 3], [4, 5, 5], [5, 5, 5], [6, 7, 8], [7, 8, 8], [8, 8, 8]]
    assert (10 * chunks.actions[0]).round().tolist() == raw(chunks.observations_along) == rows
    assert chunks.real[0].sum(1).tolist() == [3, 3, 2, 1, 2, 1, 3, 2, 1]
    assert chunks.mean(torch.where(chunks.real, 2.0, 99.0)).tolist() == [2]


def test_a_chunk_is_one_long_step(chunks):
    usable = complete_chunks(DATA, 3)
    assert np.flatnonzero(usable).tolist() == [0, 1, 4, 5]
    assert chunks.rewards[0, usable].tolist() == [1 + 2 / 2 + 4 / 4, 2 + 4 / 2 + 8 / 4, 16 + 32 / 2, 32]
    assert chunks.continues[0, usable].tolist() == [0.25, 0.25, 0, 0]
    assert raw(chunks.next_observations)[:2] == [3, 9]


def test_a_chunk_stops_before_a_manual_step():
    assert chunk_lengths(replace(DATA, manual=np.arange(9) == 2), 3)[:2].tolist() == [2, 1]


def test_chunks_that_no_episode_completes_are_refused():
    with pytest.raises(DataError, match="Lower chunk"):
        complete_chunks(replace(DATA, terminated=np.zeros(3, bool)), 5)
