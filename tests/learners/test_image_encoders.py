"""Pre-trained image encoders. tests/engine/test_backbones.py checks the real models."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import stored_rows
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.engine.data import TrainingData
from replaylake.engine.nets.cnn import Keypoints
from replaylake.engine.vision import Vision
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy import Policy
from replaylake.policy.onnx import onnx_bytes
from tests.image_models import write_model
from tests.learners.support import small, weights
from tests.onnx_sessions import needs_onnx, session_of
from tests.toys import Slider, transitions

FROZEN = Path(__file__).parents[1] / "frozen" / "image-encoders"
SPACE = Dict(
    members={
        "joint": Box.of([1]),
        "top": Box.of((12, 16), "uint8", 0, 255),
        "wrist": Box.of((3, 8, 8), "uint8", 0, 255, channels="first"),
    }
)
SCHEMA = Schema(observation_space=SPACE, action_space=Box.of([1], low=-1, high=1))


def scene(episodes=8, seed=0, name="scene"):
    """The right action moves the joint to a bar that only the top camera shows."""
    stream, rows = np.random.default_rng(seed), 5 * episodes
    bars, joints = stream.integers(1, 15, rows), stream.uniform(-0.5, 0.5, (rows, 1)).astype("float32")
    top = 255 * (np.abs(np.arange(16) - bars[:, None, None]) < 2).repeat(12, 1).astype("uint8")
    columns = {"joint": joints, "top": top, "wrist": np.full((rows, 3, 8, 8), 99, "uint8")}
    actions = (bars[:, None] / 16 - 0.5 - joints)[: 4 * episodes]
    return transitions(
        [4] * episodes, columns, actions, stream.random(4 * episodes), schema=SCHEMA, name=name
    )


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


def trained(data, model, learner="bc", steps=2, seeds=(0,), **settings):
    config = small(learner, steps, **{"batch_size": 8, "image_encoder": model} | settings)
    return train_pack(data, config, seeds).policies[-1]


def first(data):
    return {path: rows[0] for path, rows in data.observations.items()}


@pytest.mark.parametrize("pooling", ["keypoints", "moments"])
@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_frozen_features_and_joints_teach_where_things_are(kind, pooling, tmp_path):
    settings = {"batch_size": 64, "learning_rate": 3e-3, "image_encoder_pooling": pooling}
    policy = trained(scene(60), write_model(tmp_path, kind), steps=200, **settings)
    new = scene(10, seed=1)
    errors = policy.act_batch(new.observations)[: new.steps] - new.actions[""]
    assert np.abs(errors).mean() < 0.06  # the bar alone, or the joint alone, would leave 0.2


def test_a_keypoint_moves_with_the_thing_that_it_has_found():
    reader, maps = Keypoints([np.random.default_rng(0)], 2 * 8 * 8, 8), torch.zeros(1, 2, 2, 8, 8)
    reader.mixtures.data[:] = torch.tensor([1.0, 0.0])
    maps[0, 0, 0, 1, 2] = maps[0, 1, 0, 7, 3] = 30
    maps[0, 1, 1, 4, 4] = 30  # in a channel that it does not read
    before, after = reader(maps.flatten(2))[0, :, ::32]
    torch.testing.assert_close(after - before, torch.tensor([6, 1]) * 4 / 8)


@pytest.mark.parametrize(("side", "stages", "cells"), [(16, 1, 4), (111, 1, 28), (112, 2, 14), (224, 3, 14)])
def test_keypoints_use_the_deepest_stage_that_is_fine_enough(side, stages, cells, model):
    vision = Vision.open(model, [(8, 8, 3)], side, 0, whole_map=True)
    assert max(name.split(".")[1] for name in vision.tensors if ".layer" in name) == f"layer{stages}"
    assert vision.spec.map_side == cells


@needs_onnx
@pytest.mark.parametrize("pooling", ["keypoints", "moments"])
@pytest.mark.slow
def test_a_saved_or_exported_policy_acts_without_the_model(model, pooling, tmp_path):
    data = scene()
    policy = trained(data, model, image_encoder_rate=0.5, image_encoder_pooling=pooling, learning_rate=0.01)
    shutil.rmtree(model)
    loaded, expected = Policy.load(policy.save(tmp_path / "policy")), policy.act_batch(data.observations)
    assert (loaded.spec.format, loaded.fingerprint) == (2, policy.fingerprint)
    np.testing.assert_array_equal(loaded.act_batch(data.observations), expected)
    inputs = {f"observation/{path}": rows for path, rows in data.observations.items()}
    np.testing.assert_allclose(session_of(onnx_bytes(loaded, 0)).run(None, inputs)[0], expected, atol=1e-4)
    with pytest.raises(DataError, match="wrist"):
        loaded.act({path: value for path, value in first(data).items() if path != "wrist"})

    tensors = load_file(path := tmp_path / "policy" / "weights.safetensors")
    save_file({name: values for name, values in tensors.items() if name != "vision.1.std"}, path)
    with pytest.raises(DataError, match=r"image encoder .* does not fit"):
        Policy.load(tmp_path / "policy")


def test_tuning_moves_the_encoder_at_its_share_of_the_rate_and_each_seed_by_itself(model):
    data, settings = scene(), {"image_encoder_rate": 0.25, "learning_rate": 0.01, "image_shift": 0}
    policy = trained(data, model, steps=1, **settings)
    original, tuned = policy.scalers[0].vision.tensors, policy.actor.network.encoder.tuned._tensors(0)
    moves = {name: float((tuned[name] - values).abs().max()) for name, values in original.items()}
    assert moves["backbone.conv1.weight"] == pytest.approx(0.0025, rel=0.01)  # Adam's first step is its rate
    assert not any(move for name, move in moves.items() if not name.startswith("backbone."))
    alone, packed = (trained(data, model, seeds=seeds, **settings) for seeds in ([1], [0, 1]))
    torch.testing.assert_close(weights(alone), weights(packed), atol=1e-4, rtol=0)
    assert trained(data, model).actor.network.encoder.tuned is None


def test_each_image_is_encoded_once_until_it_or_the_model_changes(model, tmp_path, monkeypatch):
    data, counts, encode = replace(scene(), cache_dir=tmp_path / "cache"), [], Vision.raw_features

    def counting(self, tensors, camera, pixels):
        counts.append(int(pixels.flatten(1).any(1).sum()))  # a model is first tried on a black image
        return encode(self, tensors, camera, pixels)

    def encoded(data, **settings):
        counts.clear()
        trained(data, model, **settings)
        return sum(counts)

    monkeypatch.setattr(Vision, "raw_features", counting)
    assert encoded(data) == 2 * 40
    assert encoded(data, learner="iql", seeds=[1, 2]) == 0
    assert encoded(replace(scene(seed=1), cache_dir=data.cache_dir)) == 40  # the wrist saw nothing new
    assert encoded(data, image_encoder_size=24) == 2 * 40
    write_model(tmp_path / "model", seed=1)
    assert encoded(data) == 2 * 40


def test_training_sees_what_acting_sees_also_from_mapped_data(model, tmp_path):
    data = scene()
    scalers = trained(data, model).scalers[0]
    np.save(tmp_path / "top.npy", data.observations["top"])
    on_disk = data.observations | {"top": np.load(tmp_path / "top.npy", mmap_mode="r")}
    for each in (data, replace(data, observations=on_disk, cache_dir=tmp_path)):
        prepared = TrainingData(each, scalers, torch.device("cpu"))
        assert prepared.mapped == (each is not data)
        seen = prepared.observations(torch.arange(40))
        np.testing.assert_allclose(seen, scalers.observations.features(data.observations, 40), atol=2e-3)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [("iql", {}), ("dt", {"image_encoder_rate": 0.1}), ("dtr", {}), ("gciql", {}), ("bc", {"history": 2})],
)
def test_other_learners_read_the_camera_through_it(learner, settings, model):
    data = scene()
    policy, actions = trained(data, model, learner, **settings), []
    for top in (data.observations["top"][0], np.zeros((12, 16), "uint8")):
        policy.reset(goal=first(data) if policy.needs_goal else None)
        actions.append(policy.act(first(data) | {"top": top}))
    assert actions[0] != actions[1]
    if policy.critics:
        assert np.isfinite(policy.value(data.observations)).all()


def test_later_tasks_and_warm_starts_keep_the_encoder(model, tmp_path):
    settings = {"image_encoder": model, "hidden": [8], "batch_size": 8}
    config = ContinualConfig(learner="bc", strategy="replay", selector="random", steps=2, settings=settings)
    (one,) = learn_sequence([scene], config, [0]).policies
    (two,) = learn_sequence([lambda: scene(seed=1, name="later")], config, [0], start=one).policies
    loaded = Policy.load(two.save(tmp_path / "policy"))
    assert torch.equal(loaded.scalers[1].vision.tensors["0.mean"], one.scalers[0].vision.tensors["0.mean"])
    with pytest.raises(ConfigError, match="give back no images"):
        stored_rows(loaded, 0)
    with pytest.raises(ConfigError, match="image_encoder_rate=0"):
        train_pack(scene(), small("bc", 1, image_encoder_rate=0.1, **settings), [0], warm_start=one)
    with pytest.raises(ConfigError, match="it has image_encoder="):
        config.model_copy(update={"settings": {}}).check_tasks({"later": SCHEMA}, one.spec)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_encoder": "resnet"}, "neither a folder nor a Hugging Face model"),
        ({"observation_keys": ["joint"]}, "needs a camera"),
        ({"observation_keys": ["joint", "rist"]}, "no key 'rist'. Did you mean 'wrist'"),
        ({"encoder": "mine:Encoder"}, "either it or image_encoder"),
        ({"image_encoder": None, "image_encoder_rate": 0.1}, "need an image_encoder"),
    ],
)
def test_settings_that_cannot_work_are_refused_from_the_schema(settings, message, model):
    with pytest.raises((ConfigError, DataError), match=message):
        small("bc", 1, **{"image_encoder": model} | settings).check(SCHEMA)


def test_a_model_or_camera_that_cannot_work_is_refused_from_the_schema(model, tmp_path):
    config, folder = small("bc", 1, image_encoder=model), tmp_path / "model"
    with pytest.raises(DataError, match="needs a camera"):
        config.check(Slider().schema)
    with pytest.raises(DataError, match="has 4 channels"):
        config.check(SCHEMA.model_copy(update={"observation_space": Box.of((8, 8, 4), "uint8", 0, 255)}))
    with pytest.raises(ConfigError, match="takes no image_encoder"):
        TrainConfig(learner="auto", settings={"image_encoder": model}).check(SCHEMA)
    own_code = {"model_type": "mine", "auto_map": {"AutoModel": "modeling.Mine"}}
    for name, content, message in [
        ("model.safetensors", "cut short", "damaged"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("config.json", json.dumps(own_code), "of the kind 'mine'"),
        ("config.json", "[", "not a JSON object"),
    ]:
        (folder / name).write_text(content) if content else (folder / name).unlink()
        with pytest.raises(ConfigError, match=message):
            config.check(SCHEMA)


def test_a_name_that_the_hub_does_not_give_is_refused(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match="typo' is no folder, and the Hugging Face Hub gave no"):
        small("bc", 1, image_encoder="timm/resnet18.typo").check(SCHEMA)


@pytest.mark.parametrize("kind", ["resnet", "dinov2", "keypoints"])
def test_a_stored_policy_acts_as_when_it_was_written(kind):
    """If this fails, mend the code: never rewrite tests/frozen."""
    policy, episode = Policy.load(FROZEN / kind), json.loads((FROZEN / "episodes.json").read_text())
    actions = list(map(policy.act, episode["observations"]))
    expected = episode["actions"] | {"keypoints": json.loads((FROZEN / "keypoints.json").read_text())}
    np.testing.assert_allclose(actions, expected[kind], atol=1e-4)
