"""The Triton kernels against torch's own operations, and whole runs that use them."""

import numpy as np
import pytest
import torch

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.engine.groups import Group, cosine_decay
from replaylake.engine.kernels import fused_kernels
from replaylake.engine.nets.mlp import StackedMLP
from replaylake.engine.pack import Pack
from replaylake.engine.runtime import Runtime
from tests.toys import Slider

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
PACK = Pack((0, 1, 2, 3), torch.device("cuda"))


def group(sizes, layer_norm=False, **options):
    network = StackedMLP(PACK.streams("weights"), sizes, layer_norm)
    network.members = len(PACK)
    return Group(network, PACK, 1e-2, **options)


def normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32)).cuda()


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 0.05), ("bf16", 0.15)])
@pytest.mark.parametrize(
    ("sizes", "rows", "layer_norm", "part"),
    [
        ((23, 256, 256, 1), 256, False, {}),
        ((5, 300, 70, 9), 131, False, {"every": 2, "outputs": range(3, 6)}),
        ((17, 64, 64, 6), 33, True, {}),
    ],
)
def test_fused_layers_give_torchs_outputs_and_gradients(sizes, rows, layer_norm, part, precision, tolerance):
    def results(precision):
        runtime, layers = Runtime(PACK.device, precision, 1), group(sizes, layer_norm)
        inputs = normal(len(PACK) // part.get("every", 1), rows, sizes[0]).requires_grad_()
        layers.track_gradient(True)
        with runtime.active(compiled=True):
            assert bool(fused_kernels.get()) == (precision != "fp32")
            for _ in range(2):  # gradients add up
                with runtime.autocast():
                    outputs = layers(inputs, **part)
                (outputs * normal(*outputs.shape)).sum().backward()
        return [outputs.detach(), inputs.grad, *(each.grad for each in layers.parameters)]

    outputs, *gradients = (
        float((found - exact).norm() / exact.norm())
        for found, exact in zip(results(precision), results("fp32"), strict=True)
    )
    assert outputs < tolerance / 10
    assert max(gradients) < tolerance  # rounding flips a few ReLUs, each of which changes a gradient a lot


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "schedule": cosine_decay(30, 5)}])
def test_the_fused_optimiser_takes_torchs_steps(options):
    def stepped(precision):
        layers = group((7, 50, 3), **options)
        with Runtime(PACK.device, precision, 1).active(compiled=True):
            for gradient in normal(30, *layers.gradient.shape):
                layers.gradient += gradient
                layers.step()
        return layers.weights

    torch.testing.assert_close(stepped("tf32"), stepped("fp32"), rtol=0, atol=1e-5)


def test_a_nan_reaches_the_output_where_divergence_is_looked_for():
    with Runtime(PACK.device, "tf32", 1).active(compiled=True):
        assert group((4, 32, 32, 1))(torch.full((4, 8, 4), torch.nan, device="cuda")).isnan().all()


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_oer_learns(precision):
    tasks = [Slider(-0.8), Slider(0.8)]
    settings = {"device": "cuda", "precision": precision, "learning_rate": 1e-3, "dynamics_steps": 200}
    settings["compile"] = True
    learned = learn_sequence(
        [lambda task=task: task.data(name=str(task.goal)) for task in tasks],
        ContinualConfig(steps=600, replay_rows=100, settings=settings),
        [0, 1],
        score=lambda policy, index: tasks[index].score(policy, index),
    )
    assert min(score for matrix in learned.scores for score in matrix[-1]) > 0.85
