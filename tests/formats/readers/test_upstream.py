"""Files that the tools themselves wrote, by tools/upstream_files.py, which also says what they hold."""

import json
import pickle
import shutil
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replaylake.core.errors import DataError
from replaylake.formats.readers import lerobot_videos
from tests.formats.helpers import RunsCode, column, write_spec
from tools.upstream_files import LENGTHS, TASKS, actions, frame, rewards, states

pytest.importorskip("av")
pytest.importorskip("tfrecord")

FILES = Path(__file__).parents[1] / "upstream"
CAMERA = "observation.images.top"


@pytest.fixture
def robot(tmp_path):
    return Path(shutil.copytree(FILES / "lerobot", tmp_path / "robot"))


@pytest.mark.parametrize(
    ("name", "state", "has_final", "terminated", "truncated"),
    [
        ("lerobot", "observation.state", False, [False, False], [False, False]),
        ("imitation", None, True, [True, False], [False, False]),
        ("rllib", None, True, [True, False], [False, True]),
        ("rlds", "state", True, [True, False], [False, False]),
    ],
)
def test_the_episodes_come_back(name, state, has_final, terminated, truncated, load):
    imported = load(FILES / name)
    assert (imported.format, column(imported.dataset, "length")) == (name, list(LENGTHS))
    for number, episode in enumerate(imported.dataset.episodes()):
        seen = episode.observations[state] if state else episode.observations
        np.testing.assert_array_equal(seen, states(number)[: LENGTHS[number] + has_final])
        np.testing.assert_array_equal(episode.actions, actions(number))
        np.testing.assert_array_equal(episode.rewards, rewards(number))
    assert column(imported.dataset, "terminated") == terminated
    assert column(imported.dataset, "truncated") == truncated


def assert_frames(dataset, key, size=(64, 96)):
    """Neighbouring frames differ by 20, and the codec by a few levels."""
    for number, episode in enumerate(dataset.episodes()):
        for step, pixels in enumerate(episode.observations[key]):
            np.testing.assert_allclose(pixels, frame(number, step)[: size[0], : size[1]].astype(int), atol=6)


def test_lerobot_brings_its_videos_joint_names_and_instructions(load):
    dataset = load(FILES / "lerobot").dataset
    assert_frames(dataset, CAMERA)
    assert dataset.schema.observation_space.members["observation.state"].names == ("shoulder", "elbow")
    assert dataset.schema.action_space.names == ("shoulder.goal", "elbow.goal")
    assert column(dataset, "task") == list(TASKS)


def test_a_spec_chooses_and_resizes_cameras(load, tmp_path):
    spec = write_spec(tmp_path, observation="observation.images.*", image_size=[16, 24])
    dataset = load(FILES / "lerobot", spec=spec).dataset
    assert list(dataset.schema.observation_space.members) == [CAMERA]
    assert_frames(dataset, CAMERA, (16, 24))
    with pytest.raises(DataError, match=r"Did you mean 'observation\.state'"):
        load(FILES / "lerobot", spec=write_spec(tmp_path, observation="observation.stat"), into="other")


def test_frames_go_by_timestamp_and_a_missing_one_is_never_made_up(robot, load):
    table = pq.read_table(path := robot / "data/chunk-000/file-000.parquet")
    pq.write_table(table.take([0, 2, 4, 6, 11]), path)
    first, second = load(robot).dataset.episodes()
    np.testing.assert_allclose(first.observations[CAMERA][:, 0, 0, 0], [20, 60, 100], atol=6)
    np.testing.assert_allclose(second.observations[CAMERA][:, 0, 0, 0], [40, 140], atol=6)
    at = table.column_names.index("timestamp")
    pq.write_table(table.set_column(at, "timestamp", pa.array(table["timestamp"].to_numpy() + 1 / 30)), path)
    with pytest.raises(DataError, match=r"file-000\.mp4, episode 1: it has no frame at 0\.400 s"):
        load(robot, into="late")


def test_version_2_has_a_video_for_each_episode(robot, load):
    pq.write_table(pq.read_table(path := robot / "data/chunk-000/file-000.parquet").slice(0, 5), path)
    (folder := robot / "videos/chunk-000" / CAMERA).mkdir(parents=True)
    (robot / "videos" / CAMERA / "chunk-000/file-000.mp4").rename(folder / "episode_000000.mp4")
    shutil.rmtree(robot / "meta/episodes")
    info = json.loads((robot / "meta/info.json").read_text())
    (robot / "meta/info.json").write_text(json.dumps(info | {"codebase_version": "v2.1"}))
    assert_frames(load(robot).dataset, CAMERA)


def test_a_dataset_without_its_videos_says_so_and_can_still_grow(load, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(lerobot_videos, "find_spec", lambda _: None)
        without = load(FILES / "lerobot")
    assert "replaylake[video]" in " ".join(without.notes.remarks)
    assert load(FILES / "lerobot").dataset.version == without.dataset.version


def test_rlds_brings_images_instructions_and_episode_metadata(load):
    dataset = load(FILES / "rlds").dataset
    assert_frames(dataset, "image")
    assert column(dataset, "task") == list(TASKS)
    assert next(dataset.episodes()).tags == {"operator": "left", "split": "train"}


def test_rllib_keeps_model_outputs_and_never_unpickles(load, tmp_path):
    assert [*load(FILES / "rllib").dataset.episodes()][1].infos["action_logp"].tolist() == [*range(0, -7, -1)]
    state = msgpack.unpackb(pq.read_table(FILES / "rllib")["item"][0].as_py())
    state["infos"] = {
        b"nd": True,
        b"kind": b"O",
        b"type": "|O",
        b"data": pickle.dumps(RunsCode(tmp_path / "ran")),
    }
    pq.write_table(pa.table({"item": [msgpack.packb(state)]}), tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet", into="other").steps == 5
    assert not (tmp_path / "ran").exists()
