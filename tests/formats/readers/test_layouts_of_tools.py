"""Files laid out as their tools' own writers lay them out."""

import io
import json

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from replaylake.core.errors import DataError
from tests.formats.helpers import RunsCode, column, d4rl_arrays, observations, write_hdf5, write_spec

RISING = np.arange(8, dtype=np.float32)[:, None]


def test_ogbench_ends_each_episode_with_a_row_that_is_no_step(load, tmp_path):
    path = tmp_path / "pointmaze-medium-navigate-v0.npz"
    np.savez(path, observations=RISING, actions=-RISING, terminals=np.arange(8) % 4 == 3)
    dataset = load(path).dataset
    assert observations(dataset) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert dataset.transitions().actions[""].ravel().tolist() == [0, -1, -2, -4, -5, -6]
    assert (column(dataset, "terminated"), dataset.schema.reward_dtype) == ([False, False], None)


@pytest.mark.parametrize(("discount", "terminated"), [(1, False), (0, True)])
def test_exorl_and_dreamer_start_with_a_filler(discount, terminated, load, tmp_path):
    steps = {"action": -RISING[:4], "reward": 10 * RISING[:4], "discount": np.float32([1, 1, 1, discount])}
    np.savez(tmp_path / "exorl.npz", observation=RISING[:4], physics=RISING[:4], **steps)
    flags = {
        "is_first": RISING[:4, 0] == 0,
        "is_last": RISING[:4, 0] == 3,
        "is_terminal": steps["discount"] == 0,
    }
    np.savez(tmp_path / "dreamer.npz", position=RISING[:4], **steps, **flags)
    for name in ("exorl", "dreamer"):
        (episode,) = load(tmp_path / f"{name}.npz", into=name).dataset.episodes()
        assert episode.observations.ravel().tolist() == [0, 1, 2, 3]
        assert (episode.actions.ravel().tolist(), episode.rewards.tolist()) == ([-1, -2, -3], [10, 20, 30])
        assert (episode.terminations[-1], episode.truncations[-1]) == (terminated, not terminated)


def write_buffer(path, version, **data):
    group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=version)
    for name, values in {
        **{f"data/{name}": data[name] for name in data},
        "meta/episode_ends": [3, 8],
    }.items():
        group.create_array(name, data=np.asarray(values), chunks=(2, *np.shape(values)[1:]))
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_buffer_is_cut_at_its_episode_ends(version, load, tmp_path):
    path = write_buffer(tmp_path / "a.zarr", version, state=RISING, action=-RISING, keypoint=2 * RISING)
    assert observations(load(path).dataset) == [[0, 1, 2], [3, 4, 5, 6, 7]]
    chosen = load(path, into="chosen", spec=write_spec(tmp_path, observation="keypoint")).dataset
    assert observations(chosen)[0] == [0, 2, 4]
    path = write_buffer(tmp_path / "b.zarr", version, eef_pose=RISING, joints=RISING, action=-RISING)
    assert list(load(path, into="robot").dataset.schema.observation_space.members) == ["eef_pose", "joints"]


def test_a_zarr_array_cannot_name_pickle_as_its_codec(load, tmp_path):
    described = write_buffer(tmp_path / "a.zarr", 2, state=RISING, action=RISING) / "data/state/.zarray"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(DataError, match="state is stored with pickle"):
        load(tmp_path / "a.zarr")


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_torch_file_holds_tensors_or_arrays_and_runs_no_code(is_zip, load, tmp_path):
    arrays = {name: torch.from_numpy(values) for name, values in d4rl_arrays().items()}
    arrays["rewards"] = arrays["rewards"].numpy()
    torch.save(arrays, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    assert observations(load(tmp_path / "a.pt").dataset) == [[0, 1, 2], [100, 101, 102]]
    arrays["more"] = RunsCode(tmp_path / "ran")
    torch.save(arrays, tmp_path / "b.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(DataError, match="none was run"):
        load(tmp_path / "b.pt")
    assert not (tmp_path / "ran").exists()


def test_aloha_gives_the_same_frames_compressed_or_not(load, tmp_path):
    pixels = np.full((8, 16, 32, 3), (200, 100, 0), np.uint8)
    Image.fromarray(pixels[0, ..., ::-1]).save(file := io.BytesIO(), "JPEG")  # as OpenCV takes the channels
    padded = np.tile(np.frombuffer(file.getvalue() + bytes(9), np.uint8), (8, 1))
    arrays = {"observations/qpos": RISING, "action": -RISING, "base_action": RISING}
    for name, frames in (("raw", pixels), ("jpeg", padded)):
        path = write_hdf5(tmp_path / f"{name}.hdf5", arrays | {"observations/images/top": frames})
        imported = load(path, into=name, spec=write_spec(tmp_path, image_size=[4, 8]))
        (episode,) = imported.dataset.episodes()
        np.testing.assert_allclose(
            episode.observations["images"]["top"], pixels[:, :4, :8].astype(int), atol=3
        )
        assert (imported.format, episode.actions[2].tolist(), episode.rewards) == ("aloha", [-2, 2], None)


def test_maniskill_goes_on_after_a_success_and_takes_its_env_from_the_json(load, tmp_path):
    succeeded, cube = np.arange(7) == 4, np.where(RISING > 4, 1000 + RISING, RISING)
    steps = {
        "env_states/actors/cube": cube,
        "actions": -RISING[:7],
        "terminated": succeeded,
        "success": succeeded,
    }
    path = write_hdf5(tmp_path / "trajectory.h5", {f"traj_3/{name}": steps[name] for name in steps})
    with h5py.File(path, "a") as file:
        file.create_group("traj_3/obs")
    described = {"env_info": {"env_id": "PickCube-v1"}, "episodes": [{"episode_id": 3, "episode_seed": 9}]}
    path.with_suffix(".json").write_text(json.dumps(described))
    (episode,) = load(path).dataset.episodes()
    np.testing.assert_array_equal(episode.observations["actors"]["cube"], cube)
    assert (episode.task, episode.seed, episode.tags) == ("PickCube-v1", 9, {"success": False})


def test_libero_pairs_an_action_with_the_observation_before_it(load, tmp_path):
    last = np.uint8(np.arange(8) == 7)
    demo = {
        "actions": RISING,
        "obs/ee_pos": RISING.cumsum(0),
        "rewards": last,
        "dones": last,
        "states": RISING,
    }
    path = write_hdf5(tmp_path / "a.hdf5", {f"data/demo_0/{name}": demo[name] for name in demo})
    with h5py.File(path, "a") as file:
        file["data"].attrs["problem_info"] = json.dumps({"language_instruction": '"open the drawer"'})
    (episode,) = load(path).dataset.episodes()
    np.testing.assert_array_equal(np.diff(episode.observations["ee_pos"], axis=0), episode.actions)
    assert (episode.task, episode.rewards.tolist()) == ("open the drawer", [0] * 6 + [1])
    assert episode.infos["states"].ravel().tolist() == [*range(1, 8)]
