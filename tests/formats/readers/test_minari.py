"""Against the real Minari package: it writes what is imported here, and loads what is exported."""

import json
import shutil

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import as_space
from tests.formats.helpers import assert_equal_values, column, d4rl_arrays, write_hdf5

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NESTED = spaces.Dict(
    arm=spaces.Box(-1, 1, (2, 3)),
    pair=spaces.Tuple((spaces.Discrete(3, start=1), spaces.MultiBinary(2))),
    dials=spaces.MultiDiscrete([2, 5]),
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def samples(space, count):
    batched = gymnasium.vector.utils.batch_space(space, count)
    batched.seed(count)
    return batched.sample()


def episode(observed, steps):
    return EpisodeBuffer(
        observations=samples(observed, steps + 1),
        actions=samples(spaces.Discrete(4), steps),
        rewards=np.arange(steps) / 3,
        terminations=np.arange(steps) == (2 if steps == 3 else -1),
        truncations=np.arange(steps) == 3,
        infos={"clock": np.arange(steps + 1), "pose": np.ones((steps + 1, 2, 2))},
        seed=2**63 + steps,
    )


def create(observed, data_format="hdf5", **options):
    return minari.create_dataset_from_buffers(
        "made-v0",
        [episode(observed, 3), episode(observed, 4)],
        observation_space=observed,
        action_space=spaces.Discrete(4),
        data_format=data_format,
        **options,
    )


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        for field in ("observations", "actions", "rewards", "terminations", "truncations"):
            assert_equal_values(getattr(one, field), getattr(other, field))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_nested_spaces_import_from_every_storage_and_export_back(data_format, tmp_path, load, save):
    create(NESTED, data_format)
    made = [episode(NESTED, 3), episode(NESTED, 4)]
    dataset = load(tmp_path / "made-v0").dataset
    assert dataset.schema.observation_space == as_space(NESTED)
    assert_same(dataset.episodes(), made)
    assert column(dataset, "seed") == [2**63 + 3, 2**63 + 4]
    infos = next(dataset.episodes()).infos
    assert (infos["clock"].tolist(), infos["pose"].shape) == ([1, 2, 3], (3, 2, 2))
    save("data", "minari", "again-v0")
    again = minari.load_dataset("again-v0")
    assert (again.observation_space, again.total_steps) == (NESTED, 7)
    assert_same(again, made)


@pytest.mark.parametrize("jpeg", [True, False])
def test_images_are_what_minari_itself_reads_and_export_without_loss(jpeg, tmp_path, load, save):
    made = create(spaces.Box(0, 255, (32, 32, 3), np.uint8), jpeg_encoding=jpeg)
    assert_same(load(tmp_path / "made-v0").dataset.episodes(), made)
    assert_same(minari.MinariDataset(save("data", "minari").path / "data"), made)


def test_a_dataset_that_has_grown_adds_only_its_new_episodes(tmp_path, load):
    made = create(NESTED)
    load(tmp_path / "made-v0")
    made.update_dataset_from_buffer([episode(NESTED, 2)])
    imported = load(tmp_path / "made-v0")
    assert (imported.added, imported.duplicates, column(imported.dataset, "length")) == (1, 2, [3, 4, 2])


def test_the_older_layout_keeps_its_metadata_in_the_hdf5_file(tmp_path, load):
    create(NESTED)
    data = tmp_path / "made-v0" / "data"
    with h5py.File(data / "main_data.hdf5", "a") as file:
        metadata = json.loads((data / "metadata.json").read_text())
        file.attrs.update({name: metadata[name] for name in ("observation_space", "action_space")})
    (data / "metadata.json").unlink()
    assert load(data / "main_data.hdf5").dataset.schema.observation_space == as_space(NESTED)


def test_a_text_member_is_left_out_and_named(tmp_path, load):
    observed = spaces.Dict(mission=spaces.Text(4), door=spaces.Discrete(2))
    steps = {"actions": [0], "rewards": [1.0], "terminations": [True], "truncations": [False]}
    buffer = EpisodeBuffer(observations={"mission": ["go", "go"], "door": np.array([0, 1])}, **steps)
    minari.create_dataset_from_buffers(
        "made-v0", [buffer], observation_space=observed, action_space=spaces.Discrete(2)
    )
    imported = load(tmp_path / "made-v0")
    assert list(imported.dataset.schema.observation_space.members) == ["door"]
    assert "the text in mission" in imported.notes.remarks[0]


def test_an_episode_without_its_final_observation_is_named(tmp_path, load, lake):
    create(spaces.Box(0, 1, (2,)))
    with h5py.File(tmp_path / "made-v0/data/main_data.hdf5", "a") as file:
        file["episode_1/observations"].resize(4, axis=0)
    with pytest.raises(DataError, match=r"episode 1: observations .* 5 expected, 4 found"):
        load(tmp_path / "made-v0")
    assert "data" not in lake


def test_a_half_copied_dataset_is_refused(tmp_path, load):
    create(NESTED, "arrow")
    shutil.rmtree(tmp_path / "made-v0/data/1")
    with pytest.raises(DataError, match="promises 2 episodes, but 1 are there"):
        load(tmp_path / "made-v0")


def test_minari_rebuilds_the_env_of_an_export_and_stand_ins_are_counted(tmp_path, load, save):
    arrays = d4rl_arrays(observations=np.eye(4, 3, dtype=np.float32), next_observations=None)
    load(write_hdf5(tmp_path / "a.hdf5", arrays), env="Pendulum-v1")
    exported = save("data", "minari")
    assert exported.notes.counts == {"unknown final observations written as a repeat of the one before": 2}
    again = minari.load_dataset(exported.path.name)
    assert again.recover_environment().action_space == again.action_space
    assert again[0].observations.tolist() == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_an_export_replaces_an_earlier_one_but_no_other_folder(tmp_path, load, save):
    create(NESTED)
    load(tmp_path / "made-v0")
    assert save("data", "minari").path == save("data", "minari").path
    for format in ("minari", "d4rl"):
        with pytest.raises(ConfigError, match="made-v0"):
            save("data", format, "made-v0")
    assert minari.load_dataset("made-v0").total_episodes == 2
