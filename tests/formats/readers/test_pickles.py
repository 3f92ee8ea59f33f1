import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from replaylake.core.errors import DataError
from replaylake.formats import errors
from replaylake.formats.containers import pickles
from replaylake.formats.errors import MalformedError
from tests.formats.helpers import column, d4rl_arrays, observations, write_pickle


def episode(steps=2, **changes):
    return {
        "observations": np.arange(steps * 1.0),
        "actions": np.ones((steps, 1)),
        "rewards": [1] * steps,
    } | changes


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_decision_transformer_episodes_end_by_termination_or_else_by_time_out(tmp_path, load):
    content = [episode(next_observations=np.array([1.0, 2]), terminals=[False, end]) for end in (True, False)]
    dataset = load(write_pickle(tmp_path / "dt", content)).dataset
    assert observations(dataset) == [[0, 1, 2], [0, 1, 2]]
    assert (column(dataset, "terminated"), column(dataset, "truncated")) == ([True, False], [False, True])


def test_a_dict_per_step_makes_dict_observations_and_infos(tmp_path, load):
    seen = [OrderedDict(arm=np.float32([step, 0]), grip=step) for step in range(3)]
    content = [episode(observations=seen, infos=np.array([{"hit": False}, {"hit": True}]))]
    read = next(load(write_pickle(tmp_path / "a.pkl", content)).dataset.episodes())
    assert read.observations["arm"].tolist() == [[0, 0], [1, 0], [2, 0]]
    assert read.infos["hit"].tolist() == [False, True]


def test_one_dict_of_flat_arrays_reads_as_d4rl(tmp_path, load):
    path = write_pickle(tmp_path / "a.pkl", d4rl_arrays(), protocol=0)
    assert observations(load(path).dataset) == [[0, 1, 2], [100, 101, 102]]


def test_an_episode_that_lacks_the_final_observation_of_the_others_is_named(tmp_path, load):
    content = [episode(5, observations=np.zeros(rows)) for rows in (6, 5, 6)]
    with pytest.raises(DataError, match=r"episode 1: observations .* 6 expected, 5 found"):
        load(write_pickle(tmp_path / "a.pkl", content))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_names_anything_else_is_never_run(protocol, tmp_path, load):
    content = [episode(extra=Calls(os.mkdir, (str(tmp_path / "ran"),)))]
    with pytest.raises(DataError, match=r"a.pkl: the pickle names '\w+.mkdir'"):
        load(write_pickle(tmp_path / "a.pkl", content, protocol))
    assert not (tmp_path / "ran").exists()


@given(
    arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0)),
    st.integers(0, 5),
    st.booleans(),
)
def test_arrays_and_scalars_come_back_equal_in_every_protocol(array, protocol, transposed):
    array = array.T if transposed else array
    content = pickles.loads(pickle.dumps({"array": array, "scalar": array.flat[0]}, protocol))
    np.testing.assert_array_equal(content["array"], array)
    np.testing.assert_array_equal(content["scalar"], array.flat[0])


def test_numpy_is_never_handed_bytes_as_pointers():
    assert pickles.loads(pickle.dumps(Calls(np.ndarray, ((1,), np.dtype(object), b"A" * 8)))).size == 0
    reconstruct, arguments, _ = np.empty(1, object).__reduce__()
    short = Calls(reconstruct, arguments, (1, (1000,), np.dtype(object), False, [1]))
    with pytest.raises(MalformedError, match="does not fill its shape"):
        pickles.loads(pickle.dumps(short))


def test_a_few_bytes_cannot_claim_much_memory_or_time():
    assert pickles.loads(b"\x80\x04K\x07r\xff\xff\xff\xff.") == 7  # stored at memo index 2**32 - 1
    with pytest.raises(MalformedError, match="cut short"):
        pickles.loads(b"\x80\x05\x96" + (2**40).to_bytes(8, "little"))
    with pytest.raises(MalformedError, match="tuple as a key"):
        pickles.loads(b"\x80\x04}K\x01" + b"2\x86" * 200 + b"Ns.")


def test_shared_and_circular_members_hit_the_limits(tmp_path, load, monkeypatch):
    monkeypatch.setattr(errors, "FREE_EXPANSION_BYTES", 1 << 20)
    circle = {}
    circle["again"] = circle
    big = episode(1, observations=np.zeros((1, 1 << 10)))
    for content, message in [
        ([episode(observations=circle)], "nested deeper"),
        ([episode(observations=[[[0] * 1000] * 1000] * 1000)], "numbers in nested lists"),
        ([big] * 1000, "expands to more than"),
    ]:
        with pytest.raises(DataError, match=message):
            load(write_pickle(tmp_path / "a.pkl", content))
