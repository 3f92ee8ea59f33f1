"""The variants of d3rlpy, robomimic, RLlib and LeRobot that the public samples do not show."""

import base64
import io
import json
import os
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from replaylake.core.errors import DataError
from replaylake.core.spaces import Box, Discrete, Tuple
from tests.formats.helpers import column, d4rl_arrays, observations, write_hdf5


def test_d3rlpy_1_is_cut_by_episode_terminals_alone(tmp_path, load):
    arrays = d4rl_arrays(terminals=np.float32([1, 1, 0, 0]), timeouts=None, next_observations=None)
    imported = load(write_hdf5(tmp_path / "a", arrays | {"episode_terminals": np.float32([0, 1, 0, 1])}))
    assert (imported.format, observations(imported.dataset)) == ("d3rlpy", [[0, 1], [100, 101]])
    assert column(imported.dataset, "terminated") == [True, False]


def test_d3rlpy_2_with_tuple_observations(tmp_path, load):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 11}
    for index in range(11):
        arrays |= {f"observations_{index}_{member}": np.zeros((2, member + 1)) for member in (0, 1)}
        arrays |= {f"actions_{index}": [[0], [2]], f"rewards_{index}": [[0.0], [index]]}
        arrays[f"terminated_{index}"] = index == 10
    dataset = load(write_hdf5(tmp_path / "a.h5", arrays)).dataset
    assert column(dataset, "episode_return") == list(range(11))
    assert column(dataset, "truncated") == [True] * 10 + [False]
    members = tuple(Box(shape=(width,), dtype="float64") for width in (1, 2))
    assert dataset.schema.observation_space == Tuple(members=members)
    assert dataset.schema.action_space == Discrete(n=3)


def test_robomimic_is_cut_by_groups_and_keeps_its_splits(tmp_path, load):
    arrays = {"mask/train": [b"demo_10"]}
    for number, dones in ((2, [0, 0, 0]), (10, [0, 1, 1])):
        frames = np.arange(4 * 12, dtype=np.uint8).reshape(4, 2, 2, 3)
        demo = {"obs/camera": frames[:-1], "next_obs/camera": frames[1:], "actions": np.zeros((3, 2))}
        demo |= {"rewards": [0.0, 0, number], "dones": dones, "states": np.empty(0)}
        arrays |= {f"data/demo_{number}/{name}": values for name, values in demo.items()}
    with h5py.File(path := write_hdf5(tmp_path / "a.hdf5", arrays), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift"})
    dataset = load(path).dataset
    assert dataset.table()["episode_return", "terminated", "mask_train", "task"].rows() == [
        (2, False, False, "Lift"),
        (10, True, True, "Lift"),
    ]
    np.testing.assert_array_equal(next(dataset.episodes()).observations["camera"], frames, strict=True)


def packed(value):
    return base64.b64encode(pa.compress(pickle.dumps(value), "lz4", asbytes=True)).decode()


def fragment(episode, times, done=False):
    seen = 10.0 * episode + np.reshape(times, (-1, 1))
    return {
        "type": "SampleBatch",
        "eps_id": [episode] * len(times),
        "t": times,
        "obs": packed(seen),
        "new_obs": packed(seen + 1),
        "actions": [1] * len(times),
        "rewards": [1.0] * len(times),
        "terminateds": [False] * len(times),
        "truncateds": [False] * (len(times) - 1) + [done],
        "action_prob": [0.5] * len(times),
    }


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_rllib_fragments_are_joined_across_files_in_step_order(tmp_path, load):
    write_lines(tmp_path / "part-2.json", fragment(7, [0, 1]), fragment(3, [2], done=True))
    write_lines(tmp_path / "part-10.json", fragment(7, [2], done=True), fragment(3, [0, 1]))
    dataset = load(tmp_path / "part-*.json").dataset
    assert observations(dataset) == [[70, 71, 72, 73], [30, 31, 32, 33]]
    assert column(dataset, "truncated") == [True, True]
    assert next(dataset.episodes()).infos["action_prob"].tolist() == [0.5] * 3


def test_rllib_agents_are_kept_apart_and_a_gap_is_not_bridged(tmp_path, load):
    batches = {"red": fragment(1, [0, 1], done=True), "blue": fragment(1, [0, 5])}
    record = {"type": "MultiAgentBatch", "count": 2, "policy_batches": batches}
    dataset = load(write_lines(tmp_path / "a.json", record)).dataset
    assert observations(dataset) == [[10, 11, 12], [10, 11], [15, 16]]
    assert column(dataset, "module_id") == ["red", "blue", "blue"]


def test_rllib_tables_with_packed_cells_and_text_ids(tmp_path, load):
    cells = [packed(np.float32([step, 0])) for step in range(3)]
    table = {"eps_id": ["b7", "a1", "b7"], "agent_id": [None] * 3, "obs": cells, "actions": [0, 1, 0]}
    pq.write_table(pa.table(table | {"rewards": [1.0, 2, 4]}), tmp_path / "a.parquet")
    assert observations(load(tmp_path / "a.parquet").dataset) == [[0, 0, 2, 0], [1, 0]]


def test_rllib_faults_name_their_line(tmp_path, load):
    path = write_lines(tmp_path / "a.json", fragment(1, [0]), fragment(1, [1]) | {"obs": packed(os.getcwd)})
    with pytest.raises(DataError, match=r"a.json, line 2: the pickle names '\w+.getcwd'"):
        load(path)
    path.write_text(write_lines(path, fragment(1, [0]), fragment(1, [1])).read_text()[:-20])
    with pytest.raises(DataError, match=r"a.json, line 2 cannot be read"):
        load(path)


def write_lerobot(folder, cells):
    features = {"observation.image": {"dtype": "image"}, "observation.top": {"dtype": "video"}}
    info = {"codebase_version": "v3.0", "features": features, "data_path": "../elsewhere.parquet"}
    for name in ("meta", "data/chunk-000"):
        (folder / name).mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps(info))
    table = {"episode_index": [0, 0, 1], "frame_index": [1, 0, 0], "action": [0.5, 0.25, 1.0]}
    table |= {
        "observation.image": cells,
        "next.done": [True, False, True],
        "next.truncated": [False, False, True],
    }
    pq.write_table(pa.table(table), folder / "data/chunk-000/file-000.parquet")
    return folder


def test_lerobot_images_are_decoded_and_no_reward_is_made_up(tmp_path, load):
    frames, cells = np.arange(3 * 24, dtype=np.uint8).reshape(3, 2, 4, 3), []
    for frame in frames:
        Image.fromarray(frame).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": None})
    dataset = load(write_lerobot(tmp_path / "arm", cells)).dataset
    first = next(dataset.episodes())
    np.testing.assert_array_equal(first.observations["observation.image"], frames[[1, 0]], strict=True)
    assert (first.actions.tolist(), first.rewards) == ([0.25, 0.5], None)
    assert (column(dataset, "terminated"), column(dataset, "truncated")) == ([True, False], [False, True])


def test_paths_of_images_are_not_followed(tmp_path, load):
    np.savez(tmp_path / "a.npz", obs=["../frame.png"], actions=[0], rewards=[0], episode_starts=[True])
    for path in (
        tmp_path / "a.npz",
        write_lerobot(tmp_path / "arm", [{"bytes": None, "path": "../a.png"}] * 3),
    ):
        with pytest.raises(DataError, match="never followed"):
            load(path)
