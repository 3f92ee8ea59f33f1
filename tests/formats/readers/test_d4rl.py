from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from replaylake.core.errors import DataError
from replaylake.formats import episodes
from replaylake.formats.base import Notes, Source
from tests.formats.helpers import column, d4rl_arrays, observations, write_hdf5


def test_a_last_step_keeps_its_own_next_observation(tmp_path, load):
    dataset = load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays())).dataset
    assert observations(dataset) == [[0, 1, 2], [100, 101, 102]]
    assert column(dataset, "truncated") == [True, True]


def test_without_next_observations_none_is_borrowed(tmp_path, load):
    dataset = load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays(next_observations=None))).dataset
    assert observations(dataset) == [[0, 1], [100, 101]]
    assert dataset.transitions().complete_rows().tolist() == [True, False, True, False]


def test_an_unflagged_reset_shows_in_the_next_observations(tmp_path, load):
    imported = load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays(timeouts=None)))
    assert observations(imported.dataset) == [[0, 1, 2], [100, 101, 102]]
    assert imported.notes.counts["unflagged ends found where the next observation jumps"] == 1


def test_without_timeouts_the_time_limit_cuts_and_a_second_reading_replaces_the_first(tmp_path, load):
    terminals = np.arange(12).reshape(-1, 1) == 4
    arrays = {"observations": np.zeros((12, 2)), "actions": np.zeros((12, 1)), "rewards": np.ones((12, 1))}
    path = write_hdf5(tmp_path / "a.hdf5", arrays | {"terminals": terminals})
    first = load(path)
    assert column(first.dataset, "length") == [5, 7]
    assert "--time-limit" in " ".join(first.notes.remarks)
    dataset = load(path, time_limit=3).dataset
    assert column(dataset, "episode_return") == [3, 2, 3, 3, 1]
    assert column(dataset, "terminated") == [False, True, False, False, False]
    assert column(dataset, "truncated") == [True, False, True, True, False]


def test_infos_are_kept_and_metadata_is_not_sliced(tmp_path, load):
    extras = {"infos/qpos": np.eye(4), "infos/note": 7, "metadata/algorithm": b"sac"}
    dataset = load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays() | extras)).dataset
    assert {name: rows.tolist() for name, rows in next(dataset.episodes()).infos.items()} == {
        "qpos": np.eye(4)[:2].tolist()
    }


def test_a_file_named_as_d4rl_names_it_gets_its_env_and_reference_scores(tmp_path, load):
    schema = load(write_hdf5(tmp_path / "hopper_medium-v2.hdf5", d4rl_arrays())).dataset.schema
    assert (schema.env.id, schema.env.time_limit) == ("Hopper-v4", 1000)
    assert schema.references.normalise(3234.3) == 1


def test_the_same_arrays_read_from_an_npz(tmp_path, load):
    np.savez_compressed(tmp_path / "a.npz", **d4rl_arrays())
    assert observations(load(tmp_path / "a.npz").dataset) == [[0, 1, 2], [100, 101, 102]]


def test_an_export_has_the_arrays_that_were_imported(tmp_path, load, save):
    load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays()))
    with h5py.File(save("data", "d4rl").path) as file:
        for name, values in d4rl_arrays().items():
            np.testing.assert_array_equal(file[name][()], values, strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None}, "none of its arrays is named like actions"),
        ({"actions": np.zeros((3, 1))}, "actions has the wrong number of rows: 4 expected, 3 found"),
        ({"rewards": np.zeros((4, 2))}, "one number per step"),
        ({"terminals": np.float32([0, 0.5, 0, 0])}, "row 1 is 0.5"),
        ({"next_observations": np.zeros((4, 2))}, "differ in shape"),
        ({"observations": [b"a"] * 4}, "array of numbers"),
        ({"rewards": np.float32([1, 2, np.nan, 4])}, "episode 1, step 0: reward is nan"),
        ({name: values[:0] for name, values in d4rl_arrays().items()}, "holds no steps"),
    ],
)
def test_a_faulty_file_is_named_and_nothing_is_stored(changes, message, tmp_path, load, lake):
    with pytest.raises(DataError, match=f"faulty.hdf5.*{message}"):
        load(write_hdf5(tmp_path / "faulty.hdf5", d4rl_arrays(**changes)))
    assert "data" not in lake


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(st.sampled_from("...ej"), min_size=1), st.integers(1, 9), st.none() | st.integers(1, 4))
def test_cuts_do_not_depend_on_the_size_of_a_block(monkeypatch, marks, block_rows, limit):
    """An "e" is a flagged end, and a "j" a jump in the observations."""
    expected = [0]
    for mark in marks:
        expected[-1] += 1
        if mark != "." or expected[-1] == limit:
            expected.append(0)
    seen, ends = np.arange(len(marks), dtype=float), np.array(marks) == "e"
    steps = episodes.FlatSteps(
        observations={"": seen},
        next_observations={"": seen + 1 + (np.array(marks) == "j")},
        actions={"": seen},
        rewards=seen,
        ends=ends,
        terminated=ends,
        truncated=np.zeros_like(ends),
        time_limit=limit,
    )
    monkeypatch.setattr(episodes, "BATCH_BYTES", block_rows * 24)
    batches = list(episodes.cut(steps, Source(Path(__file__), "any"), Notes()))
    assert [length for batch in batches for length in batch.lengths] == [n for n in expected if n]
    assert np.concatenate([batch.observations[""] for batch in batches]).tolist() == seen.tolist()
