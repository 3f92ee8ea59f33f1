import numpy as np
import pytest
import torch

from replaylake.catalogue import LEARNERS
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.learners.training import train_pack
from tests.learners.cases import CASES
from tests.learners.support import small, weights
from tests.toys import Slider, transitions

FORMS = [(name, False) for name in LEARNERS] + [(name, True) for name in LEARNERS if CASES[name].discrete]


def trained(learner, steps, data, **settings):
    """The last seed of a pack, without dropout, whose masks a GPU draws in its own way."""
    kind = small(learner, steps).learner_class
    no_dropout = {"dropout": 0.0} if "dropout" in kind.Config.model_fields else {}
    config = small(learner, steps, **{"device": "cuda", "batch_size": 16} | no_dropout | settings)
    seeds = [0, 1] if kind.needs.seeds_can_share_a_pack else [0]
    return weights(train_pack(data, config, seeds).policies[-1])


def slider(discrete=False):
    return Slider(discrete=discrete).data(episodes=30)


def camera():
    stream = np.random.default_rng(0)
    space = Dict(members={"speed": Box.of((1,)), "camera": Box.of((16, 16, 3), "uint8", 0, 255)})
    schema = Schema(observation_space=space, action_space=Box.of((1,), low=-1, high=1))
    seen = {
        "camera": stream.integers(256, size=(60, 16, 16, 3), dtype=np.uint8),
        "speed": stream.random((60, 1)),
    }
    return transitions([5] * 10, seen, stream.uniform(-1, 1, (50, 1)), stream.random(50), schema=schema)


@pytest.mark.parametrize(("learner", "discrete"), FORMS)
def test_captured_updates_agree_with_the_cpu(learner, discrete, same_noise, replays):
    """The capture is also checked against plain updates on the GPU, and must pass."""
    on_gpu = trained(learner, 5, slider(discrete), precision="fp32", cuda_graph=True)
    on_cpu = trained(learner, 5, slider(discrete), precision="fp32", device="cpu")
    assert replays
    assert (on_gpu - on_cpu).abs().mean() < 1e-5


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_lower_precision_is_captured_and_takes_much_the_same_steps(learner, precision):
    if precision == "tf32" and "emulation" in torch.cuda.CUDAGraph.__module__:
        pytest.skip("only a real CUDA device has TF32")
    start = trained(learner, 1, slider(), precision="fp32", learning_rate=1e-12)
    exact = trained(learner, 4, slider(), precision="fp32")
    rounded = trained(learner, 4, slider(), precision=precision, cuda_graph=True, compile=True)
    assert (rounded - exact).abs().mean() < 0.2 * (exact - start).abs().mean()


@pytest.mark.parametrize("learner", ["bc", "td3bc", "dt"])
def test_images_are_captured_and_agree_with_the_cpu(learner, same_noise):
    on_gpu = trained(learner, 4, camera(), precision="fp32", cuda_graph=True)
    assert (on_gpu - trained(learner, 4, camera(), precision="fp32", device="cpu")).abs().mean() < 1e-5
    assert trained(learner, 4, camera(), cuda_graph=True, compile=True).isfinite().all()
