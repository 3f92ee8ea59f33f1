import gc
import pickle
import tempfile

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from replaylake.core.errors import DataError
from replaylake.core.spaces import Box, Dict
from tests.lake.counting import SCHEMA, add, counting, length_of

budgets = pytest.mark.parametrize("budget", [2**30, 0], ids=["in memory", "from files"])


def everything(items, **options):
    batches = list(DataLoader(items, batch_size=7, **options))
    return {name: torch.cat([batch[name] for batch in batches]).tolist() for name in batches[0]}


@budgets
def test_rows_are_the_transitions_whose_successor_is_known(lake, small_blocks, budget):
    dataset = add(lake, range(12), has_final_observation=np.arange(12) < 8)
    found, expected = everything(dataset.torch(data_budget=budget)), dataset.to_d4rl(next_observations=True)
    assert len(found["rewards"]) == dataset.steps - 2  # episodes 9 and 11 were cut short
    for name in ("observations", "actions", "rewards", "next_observations"):
        assert found[name] == expected[name].tolist()
    assert found["terminations"] == expected["terminals"].tolist()
    assert sum(found["truncations"]) == 4


@budgets
@pytest.mark.parametrize("pad", [False, True])
def test_windows_stay_in_their_episode_and_padding_is_masked(lake, budget, pad):
    found = everything(add(lake, range(8)).torch(3, pad=pad, data_budget=budget))
    starts = [(n, t) for n in range(8) for t in range(length_of(n) if pad else max(1, length_of(n) - 2))]
    expected = {
        "observations": lambda n, t: [n, t],
        "actions": lambda n, t: t,
        "rewards": lambda n, t: n,
        "returns_to_go": lambda n, t: n * (length_of(n) - t),
        "timesteps": lambda n, t: t,
        "terminations": lambda n, t: t == length_of(n) - 1 and n % 2 == 0,
        "truncations": lambda n, t: t == length_of(n) - 1 and n % 2 == 1,
        "mask": lambda n, t: True,
    }
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        blank = [0, 0] if name == "observations" else 0
        assert found[name] == [
            [value(n, t) if t < length_of(n) else blank for t in range(start, start + 3)]
            for n, start in starts
        ]


def test_workers_and_other_ways_of_batching_give_the_same(lake):
    items = add(lake, range(9)).torch(2, data_budget=0)
    expected = everything(items)
    assert everything(items, num_workers=2) == expected
    assert everything(items, collate_fn=lambda batch: default_collate(list(batch))) == expected
    assert everything(ConcatDataset([items])) == everything(Subset(items, range(len(items)))) == expected
    assert [item["rewards"].tolist() for item in items] == expected["rewards"]
    assert items[-1]["rewards"].tolist() == expected["rewards"][-1]


def test_what_exceeds_the_budget_is_not_sent_to_a_spawned_worker_and_its_files_go(
    lake, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frames = np.random.default_rng(0).integers(256, size=(10, 100, 100), dtype=np.uint8)
    space = Dict(members={"camera": Box.of([100, 100], "uint8"), "joint": Box.of([], "float64")})
    observations = {"camera": frames, "joint": np.arange(10.0)}
    finals = {name: rows[:4] for name, rows in observations.items()}
    batch = counting(
        range(4), observations=observations, final_observations=finals, actions=None, rewards=None
    )
    schema = SCHEMA.model_copy(
        update={"observation_space": space, "action_space": None, "reward_dtype": None}
    )
    dataset = lake.append("data", schema, [batch]).dataset
    items = dataset.torch(data_budget=1000)
    sent = pickle.dumps(items)
    assert len(sent) < frames[0].nbytes
    seen = pickle.loads(sent)[4]["observations"]
    assert np.array_equal(seen["camera"], frames[4])
    assert (seen["joint"].item(), seen["joint"].dtype) == (4, torch.float32)
    assert list(dataset.torch(observation_keys=["joint"])[0]["observations"]) == ["joint"]
    del items
    gc.collect()
    assert list(tmp_path.glob("replaylake-*")) == []


def test_lone_steps_without_successors_point_to_windows(lake):
    ends = {"has_final_observation": np.zeros(2, bool), "terminated": np.zeros(2, bool)}
    dataset = add(lake, [0, 4], **ends)
    with pytest.raises(DataError, match="window=1"):
        dataset.torch()
    assert len(dataset.torch(1)) == 2
