"""Which spaces an imported dataset gets, and what an env changes."""

import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import Box, Discrete, MultiDiscrete
from tests.formats.helpers import column, d4rl_arrays, write_hdf5


@pytest.fixture
def file(tmp_path):
    def file(name, width=3, **changes):
        arrays = d4rl_arrays(observations=np.zeros((4, width), np.float32), next_observations=None)
        return write_hdf5(tmp_path / f"{name}.hdf5", arrays | changes)

    return file


def test_spaces_from_the_data_are_announced_and_take_a_file_with_a_wider_range(file, load):
    first = load(file("a"))
    assert first.dataset.schema.action_space == Box(shape=(1,))
    assert "come from the data" in first.notes.remarks[0]
    assert load(file("b", actions=np.full((4, 1), 50.0))).added == 2


def test_files_imported_together_share_the_widest_dtype(file, load):
    dataset = load(file("a"), file("b", actions=np.full((4, 1), 0.1))).dataset
    assert 0.1 in dataset.transitions().actions[""]


def test_choices_are_counted_over_all_files_and_a_later_file_may_use_fewer(file, load):
    paths = file("a", actions=np.int32([0, 1, 1, 0])), file("b", actions=np.int64([[0], [3], [0], [0]]))
    assert load(*paths).dataset.schema.action_space == Discrete(n=4)
    assert load(file("c", actions=np.zeros(4, int))).dataset.schema.action_space == Discrete(n=4)


def test_several_integers_are_several_choices(file, load):
    space = load(file("a", actions=[[0, -1], [2, 0], [1, 1], [0, 0]])).dataset.schema.action_space
    assert space == MultiDiscrete(shape=(2,), nvec=(3, 3), start=(0, -1))


def test_an_env_gives_its_bounds_and_values_keep_every_bit(file, load):
    imported = load(file("a", actions=np.array([0.1, -2, 2.5, -3])), env="Pendulum-v1")
    assert imported.dataset.schema.action_space == Box(shape=(1,), dtype="float64", low=-2, high=2)
    assert imported.dataset.transitions().actions[""].tolist() == [[0.1], [-2], [2.5], [-3]]
    assert imported.notes.counts == {"steps with an action outside the action space, kept unchanged": 2}


def test_an_env_knows_choices_that_the_file_never_uses(file, load):
    dataset = load(file("a", width=2, actions=np.float32([[0], [1], [0], [0]])), env="MountainCar-v0").dataset
    assert dataset.schema.action_space == Discrete(n=3)
    assert dataset.transitions().actions[""].tolist() == [0, 1, 0, 0]


def test_only_a_lone_terminal_flag_at_the_limit_becomes_a_time_out_also_in_later_files(file, load):
    flags = {"terminals": [0, 1, 0, 1], "timeouts": [0, 0, 0, 1]}
    dataset = load(file("a", **flags), env="Pendulum-v1", time_limit=2).dataset
    assert (column(dataset, "terminated"), column(dataset, "truncated")) == ([False, True], [True, True])
    assert load(file("a", **flags)).dataset.version == dataset.version


def test_terminal_flags_at_one_length_suggest_a_time_limit(file, load):
    imported = load(file("a", terminals=[0, 1, 0, 1], timeouts=[0, 0, 0, 0]))
    assert "--time-limit 2" in " ".join(imported.notes.remarks)


def test_a_file_that_does_not_fit_is_refused(file, load):
    with pytest.raises(DataError, match=r"observations are Box\(\[5\].* the env Pendulum-v1 has Box\(\[3\]"):
        load(file("a", width=5), env="Pendulum-v1")
    with pytest.raises(DataError, match=r"b.hdf5.*\(5,\) where \(3,\) is expected"):
        load(file("a"), file("b", width=5))
    load(file("a"))
    with pytest.raises(DataError, match="the dataset 'data' has"):
        load(file("b", width=5))
    with pytest.raises(ConfigError, match="need bounds"):
        load(file("a"), normalised_actions=True)
