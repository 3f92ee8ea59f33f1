import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from replaylake.core.episodes import EpisodeBatch
from replaylake.core.errors import DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, leaves
from replaylake.formats.containers import arrow
from tests.formats.helpers import assert_same_episodes

LEAVES = [
    Box(shape=(), dtype="float64"),
    Box(shape=(2, 3), dtype="float16", low=-1, high=1, names=tuple("abcdef")),
    Box(shape=(1,), dtype="int16"),
    Box(shape=(2, 4, 4), dtype="uint8", low=0, high=255, channels="first"),
    Box(shape=(2,), dtype="bool"),
    Discrete(n=3, start=-1, labels=("off", "low", "high")),
    MultiDiscrete(shape=(2,), nvec=(2, 3), start=(0, 0)),
    MultiBinary(shape=(2, 2)),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(Dict, members=st.dictionaries(st.sampled_from(["a", "b c", "é%", "0"]), inner, min_size=1))
        | st.builds(Tuple, members=st.lists(inner, min_size=1, max_size=2))
    ),
    max_leaves=3,
)


def random_batch(schema, seed, task=None):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 5, 4)
    steps = lengths.sum()

    def values(space, rows):
        return {
            path: (random.random((rows, *leaf.shape)) * 2).astype(leaf.dtype)
            for path, leaf in leaves(space).items()
        }

    absent = np.arange(steps) % 3 > 0
    return EpisodeBatch(
        lengths=lengths,
        observations=values(schema.observation_space, steps),
        actions=schema.action_space and values(schema.action_space, steps),
        rewards=schema.reward_dtype and random.random(steps).astype(schema.reward_dtype),
        terminated=np.array([True, True, False, False]),
        truncated=np.array([True, False, True, False]),
        final_observations=values(schema.observation_space, 4),
        has_final_observation=random.random(4) < 0.5,
        origins=[f"{seed}/{index}" for index in range(4)],
        infos={
            "success": np.ma.masked_array(np.ones(steps, bool), absent),
            "arm/pose": np.ma.masked_array(random.random((steps, 2, 2)), np.repeat(absent, 4)),
            "mode %": random.choice(["=1+1", "né"], steps),
        },
        seeds=[None, 0, 1, 2**64 - 1],
        tags=[{}, {"site": "north"}, {"load": 0.5}, {"ok": True}],
        task=task,
    )


@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=6, phases=[Phase.generate]
)
@given(SPACES, SPACES, st.sampled_from([None, "float32", "float64"]))
def test_every_space_flag_and_info_survives_every_format(lake, load, save, observed, acted, reward_dtype):
    name = f"case{len(lake.names())}"
    schema = Schema(observation_space=observed, action_space=acted, reward_dtype=reward_dtype)
    dataset = lake.append(name, schema, [random_batch(schema, len(lake.names()))]).dataset
    for format in ("d4rl", "minari", "parquet"):
        assert_same_episodes(dataset, load(save(name, format).path, into=name + format).dataset)


def test_parquet_returns_the_same_version_however_it_is_read_in_pieces(lake, load, save, monkeypatch):
    schema = Schema(observation_space=Dict(members={"a/b": LEAVES[1]}), action_space=None)
    dataset = lake.append("made", schema, [random_batch(schema, 1, "push"), random_batch(schema, 2)]).dataset
    path = save("made", "parquet").path
    assert pl.read_parquet(path)["reward"].to_list() == dataset.transitions().rewards.tolist()
    assert load(path).dataset.version == dataset.version
    monkeypatch.setattr(arrow, "BATCH_BYTES", 1)
    assert load(path, into="pieces").dataset.version == dataset.version
    with pytest.raises(DataError, match="needs actions"):
        save("made", "d4rl")


def test_parquet_that_has_lost_steps_is_refused(lake, load, save):
    schema = Schema(observation_space=LEAVES[0], action_space=LEAVES[0])
    lake.append("made", schema, [random_batch(schema, 0)])
    path = save("made", "parquet").path
    pq.write_table(pq.read_table(path).slice(1), path)
    with pytest.raises(DataError, match="steps of episode 0"):
        load(path)
