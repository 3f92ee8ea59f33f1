import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replaylake.core.episodes import EpisodeBatch
from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, leaves
from replaylake.lake import Lake
from tests.lake.counting import SCHEMA, add, counting, files_of

DTYPES = ["bool", "uint8", "int8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]
IMAGES = [(2, 64, 64), (64, 64, 3), (3, 64, 3)]

leaf_spaces = st.one_of(
    st.builds(Box.of, st.lists(st.integers(0, 3), max_size=3), st.sampled_from(DTYPES)),
    st.builds(Box.of, st.sampled_from(IMAGES), st.just("uint8")),
    st.builds(Discrete, n=st.integers(1, 9), start=st.integers(-3, 3), labels=st.none()),
    st.just(MultiDiscrete(shape=(2, 2), nvec=(2, 3, 4, 5), start=(0, -1, 2, 0), dtype="int16")),
    st.just(MultiBinary(shape=(2, 3))),
)
keys = st.text("aA./% é*^$", max_size=3)
spaces = st.recursive(
    leaf_spaces,
    lambda inner: (
        st.builds(Dict, members=st.dictionaries(keys, inner, min_size=1, max_size=3))
        | st.builds(Tuple, members=st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=5,
)
tag_values = st.text(max_size=3) | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-9, 9)


def sample(space, rows, random):
    return {path: sample_leaf(leaf, (rows, *leaf.shape), random) for path, leaf in leaves(space).items()}


def sample_leaf(leaf, shape, random):
    if isinstance(leaf, Discrete):
        return random.integers(leaf.start, leaf.start + leaf.n, shape)
    if isinstance(leaf, MultiDiscrete):
        start, count = np.reshape(leaf.start, leaf.shape), np.reshape(leaf.nvec, leaf.shape)
        return random.integers(start, start + count, shape).astype(leaf.dtype)
    if isinstance(leaf, MultiBinary) or leaf.dtype == "bool":
        return random.integers(2, size=shape).astype(leaf.dtype)
    bits = np.frombuffer(random.bytes(int(np.prod(shape)) * np.dtype(leaf.dtype).itemsize), leaf.dtype)
    return np.where(np.isfinite(bits), bits, -np.zeros((), leaf.dtype)).reshape(shape)


def bits(columns):
    return columns and {path: (rows.dtype, rows.shape, rows.tobytes()) for path, rows in columns.items()}


@given(
    observation_space=spaces,
    action_space=st.none() | spaces,
    reward_dtype=st.sampled_from([None, "float32", "float64"]),
    tags=st.lists(st.dictionaries(keys.filter(len), tag_values, max_size=2), min_size=1, max_size=4),
    seed=st.integers(0, 2**64 - 1),
)
def test_any_space_returns_bit_for_bit(observation_space, action_space, reward_dtype, tags, seed):
    schema = Schema(observation_space=observation_space, action_space=action_space, reward_dtype=reward_dtype)
    random, count = np.random.default_rng(seed), len(tags)
    lengths = random.integers(1, 5, count)
    batch = EpisodeBatch(
        lengths=lengths,
        observations=sample(observation_space, lengths.sum(), random),
        actions=action_space and sample(action_space, lengths.sum(), random),
        rewards=reward_dtype and random.normal(size=lengths.sum()).astype(reward_dtype),
        terminated=random.random(count) < 0.5,
        truncated=random.random(count) < 0.5,
        final_observations=sample(observation_space, count, random),
        has_final_observation=np.ones(count, bool),
        origins=[str(number) for number in range(count)],
        seeds=[seed] * count,
        tags=tags,
    )
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake(Path(folder, "lake"))
        dataset = lake.open(lake.append("any", schema, [batch]).dataset.snapshot(Path(folder, "copy")))
        (back,) = dataset.batches()
        assert dataset.schema == schema
        assert len(dataset.scan().collect()) == lengths.sum()
        assert len(dataset.table()) == count
        assert bits(dataset.transitions(data_budget=0).observations) == bits(
            dataset.transitions().observations
        )
    for field in ("observations", "actions", "final_observations"):
        assert bits(getattr(back, field)) == bits(getattr(batch, field))
    for field in ("lengths", "rewards", "terminated", "truncated", "origins"):
        np.testing.assert_array_equal(getattr(back, field), getattr(batch, field), strict=True)
    assert (back.tags, back.seeds) == (tags, batch.seeds)


def test_dict_members_match_by_name_and_keep_their_order(lake):
    members = {"z": Box.of([2, 3]), "a": Discrete(n=2)}
    actions = {"z": np.arange(12, dtype=np.float32).reshape(2, 2, 3), "a": np.array([1, 0])}
    for number, order in ((1, "za"), (5, "az")):
        schema = SCHEMA.model_copy(
            update={"action_space": Dict(members={key: members[key] for key in order})}
        )
        lake.append("data", schema, [counting([number], actions={key: actions[key] for key in order})])
    for episode in lake.open("data").episodes():
        assert list(episode.actions) == ["z", "a"]
        assert bits(episode.actions) == bits(actions)


def test_infos_may_come_late_lack_steps_and_widen(lake, tmp_path):
    add(lake, [0])
    last_only = np.ma.masked_array([False, True], [True, False])
    add(lake, [1], infos={"success": last_only, "load": np.array([1, 2]), "mode": np.array(["on", "é"])})
    pose = np.ma.masked_array(np.arange(6.0).reshape(3, 2), [[0, 0], [1, 1], [0, 0]])
    dataset = add(lake, [2], infos={"load": np.array([0.5, np.nan, 1.5]), "pose": pose})
    lake.compact("data")
    for version in (dataset, lake.open(dataset.snapshot(tmp_path / "copy"))):
        first, second, third = (episode.infos for episode in version.episodes())
        assert first["success"].tolist() == [None]
        assert (second["success"].tolist(), second["mode"].tolist()) == ([None, True], ["on", "é"])
        np.testing.assert_array_equal(third["load"], [0.5, np.nan, 1.5])
        assert third["pose"].tolist() == [[0, 1], [None, None], [4, 5]]
        assert version.table()["load"].to_list() == [None, 2, 1.5]
        assert version.scan().select("info/success").collect().to_series().to_list()[:4] == [
            None,
            None,
            True,
            None,
        ]
    (chosen,) = lake.select("data", into="good", where="success").episodes()
    assert bits({"load": chosen.infos["load"]}) == bits({"load": np.array([1, 2])})
    with pytest.raises(DataError, match="info/load is"):
        add(lake, [4], infos={"load": np.array(["high"])})


def test_an_episode_keeps_its_id_beside_others_with_more_infos(lake, tmp_path):
    alone = add(lake, [0])
    beside = counting([0, 1], infos={"x": np.ma.masked_array([7, 1, 2], [True, False, False])})
    assert lake.append("data", SCHEMA, [beside]).duplicates == 1
    lake.append("both", SCHEMA, [beside])
    chosen = lake.select("both", into="data", where="x IS NULL")
    assert files_of(chosen.snapshot(tmp_path / "a")) == files_of(alone.snapshot(tmp_path / "b"))


def test_floats_are_split_into_byte_streams(lake, root):
    add(lake, range(4))
    group = pq.read_metadata(next((root / "steps").iterdir())).row_group(0)
    columns = map(group.column, range(group.num_columns))
    split = {column.path_in_schema for column in columns if "BYTE_STREAM_SPLIT" in column.encodings}
    assert split == {"observation.list.element", "reward"}
