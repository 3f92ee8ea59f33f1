"""Small files to import, and comparing datasets."""

import json
import pickle

import h5py
import numpy as np
from polars.testing import assert_frame_equal


def write_hdf5(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            if values is not None:
                file[name] = values
    return path


def write_pickle(path, content, protocol=4):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def d4rl_arrays(**changes):
    """Two episodes of two steps, both timed out. The second one's observations start at 100."""
    return {
        "observations": np.float32([[0], [1], [100], [101]]),
        "next_observations": np.float32([[1], [2], [101], [102]]),
        "actions": np.float32([[0.1], [0.2], [0.3], [0.4]]),
        "rewards": np.float32([1, 2, 3, 4]),
        "terminals": np.zeros(4, bool),
        "timeouts": np.array([False, True, False, True]),
    } | changes


def column(dataset, name):
    return dataset.table()[name].to_list()


def observations(dataset):
    return [episode.observations.ravel().tolist() for episode in dataset.episodes()]


def assert_equal_values(ours, theirs):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = tuple(ours.values()), tuple(theirs[key] for key in ours)
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_equal_values(*pair)
    elif ours is None:
        assert theirs is None
    else:
        np.testing.assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
        ours, theirs = np.ma.compressed(ours), np.ma.compressed(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=ours.dtype.kind != "U")


def assert_same_episodes(ours, theirs):
    assert ours.schema == theirs.schema
    assert_frame_equal(*(each.scan().drop("episode").collect() for each in (ours, theirs)), check_exact=True)
    one, other = ours.transitions(), theirs.transitions()  # a scan lacks the final observations
    assert_equal_values(one.observations, other.observations)
    assert_equal_values(one.has_final_observation, other.has_final_observation)
    assert_equal_values(next(ours.episodes()).infos, next(theirs.episodes()).infos)  # and the infos' shapes


def write_spec(folder, **keys):
    (folder / "spec.yaml").write_text(json.dumps(keys))
    return folder / "spec.yaml"


class RunsCode:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
