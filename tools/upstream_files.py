"""Has other tools write tests/formats/upstream: `python tools/upstream_files.py FOLDER [NAME...]`.

It needs Python 3.12 with lerobot[dataset], imitation, ray[rllib], msgpack-numpy and tensorflow-datasets, and
not replaylake. `python tools/upstream_files.py FOLDER read-lerobot` has LeRobot read one of our exports.

Every file holds two episodes of 5 and 7 steps. At step t of episode e, the state is (e, t), the action is
(t / 8, -e), the reward is t + 1, and the camera sees a flat colour of (20 t + 20, 100 e, 200).
"""

import shutil
import sys
from pathlib import Path

import numpy as np

LENGTHS = (5, 7)
TASKS = ("pick up the cube", "open the drawer")


def states(episode: int) -> np.ndarray:
    return np.array([(episode, step) for step in range(LENGTHS[episode] + 1)], np.float32)


def actions(episode: int) -> np.ndarray:
    return np.array([(step / 8, -episode) for step in range(LENGTHS[episode])], np.float32)


def rewards(episode: int) -> np.ndarray:
    return np.arange(1, LENGTHS[episode] + 1, dtype=np.float32)


def frame(episode: int, step: int) -> np.ndarray:
    return np.full((64, 96, 3), (20 * step + 20, 100 * episode, 200), np.uint8)


def lerobot(folder: Path) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["shoulder", "elbow"]},
        "observation.images.top": {
            "dtype": "video",
            "shape": (64, 96, 3),
            "names": ["height", "width", "channels"],
        },
        "action": {"dtype": "float32", "shape": (2,), "names": ["shoulder.goal", "elbow.goal"]},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("local/test", 30, features, root=folder, video_backend="pyav")
    for episode, length in enumerate(LENGTHS):
        for step in range(length):
            values = (
                states(episode)[step],
                frame(episode, step),
                actions(episode)[step],
                rewards(episode)[[step]],
            )
            dataset.add_frame(dict(zip(features, values, strict=True)) | {"task": TASKS[episode]})
        dataset.save_episode()
    dataset.finalize()
    shutil.rmtree(folder / "images", ignore_errors=True)


def imitation(folder: Path) -> None:
    from imitation.data import serialize, types

    made = [types.TrajectoryWithRew(states(at), actions(at), None, at == 0, rewards(at)) for at in (0, 1)]
    serialize.save(folder, made)


def rllib(folder: Path) -> None:
    """Pack episodes as RLlib's recorder does. The second is cut in two, as at the end of a rollout."""
    import msgpack
    import msgpack_numpy
    import pyarrow as pa
    import pyarrow.parquet as pq
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    chunks = []
    for episode, length in enumerate(LENGTHS):
        chunks.append(SingleAgentEpisode(f"episode{episode}"))
        chunks[-1].add_env_reset(states(episode)[0])
        for step in range(length):
            if (episode, step) == (1, 3):
                chunks.append(chunks[-1].cut(len_lookback_buffer=1))
            ends = {("terminated", "truncated")[episode]: step == length - 1}
            chunks[-1].add_env_step(
                states(episode)[step + 1],
                actions(episode)[step],
                rewards(episode)[step],
                extra_model_outputs={"action_logp": np.float32(-step)},
                **ends,
            )
    chunks[1:] = [chunk.to_numpy() for chunk in chunks[1:]]
    packed = [msgpack.packb(chunk.get_state(), default=msgpack_numpy.encode) for chunk in chunks]
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"item": packed}), folder / "run-000001-00001.parquet")


def rlds(folder: Path) -> None:
    import struct

    import tensorflow_datasets as tfds
    from google_crc32c import value as crc

    kinds = tfds.features
    step = {
        "observation": {
            "state": kinds.Tensor(shape=(2,), dtype=np.float32),
            "image": kinds.Image(shape=(64, 96, 3)),
        },
        "action": kinds.Tensor(shape=(2,), dtype=np.float32, encoding="zlib"),
        "reward": kinds.Scalar(np.float32),
        "language_instruction": kinds.Text(),
    } | dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_)
    features = kinds.FeaturesDict(
        {"steps": kinds.Dataset(step), "episode_metadata": {"operator": kinds.Text()}}
    )
    folder.mkdir(parents=True)
    features.save_config(str(folder))

    def checked(data: bytes) -> bytes:  # TFRecord's framing, which only TensorFlow itself would write
        return data + struct.pack("<I", ((crc(data) >> 15 | crc(data) << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    with (folder / "demo-train.tfrecord-00000-of-00001").open("wb") as file:
        for episode, length in enumerate(LENGTHS):
            steps = [
                {
                    "observation": {"state": states(episode)[at], "image": png(frame(episode, at))},
                    "action": actions(episode)[min(at, length - 1)] * (at < length),
                    "reward": np.float32((at + 1) * (at < length)),
                    "language_instruction": TASKS[episode],
                    "is_first": at == 0,
                    "is_last": at == length,
                    "is_terminal": (episode, at) == (0, length),
                }
                for at in range(length + 1)
            ]
            record = features.serialize_example({"steps": steps, "episode_metadata": {"operator": "left"}})
            file.write(checked(struct.pack("<Q", len(record))) + checked(record))


def png(pixels: np.ndarray) -> object:
    import io

    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return io.BytesIO(file.getvalue())


def read_lerobot(folder: Path) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/export", root=folder, delta_timestamps=None)
    print(dataset, dataset.meta.stats["action"], dataset[len(dataset) - 1], sep="\n")


if __name__ == "__main__":
    root, names = Path(sys.argv[1]), sys.argv[2:]
    if names == ["read-lerobot"]:
        read_lerobot(root)
    for write in (lerobot, imitation, rllib, rlds):
        if write.__name__ in names or not names:
            shutil.rmtree(root / write.__name__, ignore_errors=True)
            write(root / write.__name__)
