"""Cameras, joints and an instruction together, from a LeRobot recording to an ONNX policy."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import replaylake
from replaylake.core.spaces import Box, Dict
from tests.image_models import write_model
from tests.onnx_sessions import needs_onnx, session_of
from tests.stages.support import SMALL

CAMERA, JOINTS = "observation.images.top", "observation.state"
SIGNS = {"move to the bar": 1, "move away from the bar": -1}


def observations(count, seed):
    """Return observations, and the way from each joint to the bar that the camera shows."""
    stream = np.random.default_rng(seed)
    bars, joints = stream.integers(1, 15, count), stream.uniform(-0.5, 0.5, (count, 2)).astype("float32")
    lit = np.abs(np.arange(16)[:, None] - bars[:, None, None, None]) < 2
    images = np.broadcast_to(255 * lit, (count, 12, 16, 3)).astype("uint8")
    return {CAMERA: images, JOINTS: joints}, (bars[:, None] / 16 - 0.5 - joints).astype("float32")


def write_recording(project, cli):
    space = Dict(members={CAMERA: Box.of((12, 16, 3), "uint8", 0, 255), JOINTS: Box.of([2])})
    spaces = {"observation_space": space, "action_space": Box.of([2])}
    for seed, (instruction, sign) in enumerate(SIGNS.items()):
        seen, ways = observations(201, seed)
        first, *later = ({key: rows[at] for key, rows in seen.items()} for at in range(201))
        with project.lake.recorder("rig", **spaces, task=instruction) as rig, rig.episode(first) as episode:
            for step, observation in enumerate(later):
                episode.step(sign * ways[step], 0.0, observation, truncated=step == 199)
    cli("export", "rig", "--format", "lerobot", "--out", "recording")
    Path("recording/meta/replaylake.json").unlink()  # which a recording from elsewhere would lack


@needs_onnx
@pytest.mark.slow
def test_a_recording_becomes_an_onnx_policy_that_needs_all_three(project, cli):
    write_recording(project, cli)
    cli("import", "recording", "--into", "bars")
    settings = {"image_encoder": write_model(Path("model"), "dinov2"), "chunk": 1, "relative_to": "null"}
    settings |= {"width": 32, "blocks": 1, "batch_size": 64, "learning_rate": 0.01, "sampling_steps": 2}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    command = ["pretrain", "bars", "--learner", "flow", "--steps", 300, "--workers", 1, *flags]
    assert "needs a camera" in cli(*command, "--set", f"observation_keys={JOINTS}", fails=True)
    (folder,) = cli(*command)["policies"]
    assert len(list((project.cache / "image-features").iterdir())) == 1
    shutil.rmtree("model")

    policy, (seen, ways) = replaylake.load_policy(folder), observations(30, 9)
    for instruction, sign in SIGNS.items():
        assert np.abs(policy.act_batch(seen, instruction) - sign * ways).mean() < 0.1  # any two leave 0.2

    cli("model", "export", folder, "--task", instruction, "--out", "robot")
    (model,) = Path("robot").rglob("*.onnx")
    session, inputs = session_of(model.read_bytes()), {f"observation/{key}": seen[key] for key in seen}
    inputs |= {"reward": np.zeros(30, "float32"), "state": np.zeros((30, 4), "float32")}
    policy.reset(instruction, seed=0)
    expected = policy.act({key: rows[0] for key, rows in seen.items()})
    np.testing.assert_allclose(session.run(None, inputs)[0][0], expected, atol=1e-4)


def test_a_trained_seed_is_reused_only_while_the_models_folder_is_unchanged(project, cli):
    seen, ways = observations(8, 0)
    project.lake.from_arrays("bars", observations=seen, actions=ways, terminations=np.arange(8) == 7)

    def fingerprint(seed):
        model = f"image_encoder={write_model(Path('model'), 'dinov2', seed)}"
        (folder,) = cli("train", "bars", "--learner", "bc", "--steps", 1, *SMALL, "--set", model)["policies"]
        return replaylake.load_policy(folder).fingerprint

    assert fingerprint(0) != fingerprint(1)
