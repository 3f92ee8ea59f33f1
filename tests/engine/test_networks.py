import numpy as np
import pytest
import torch
from torch.nn import functional

from replaylake.core.spaces import Box
from replaylake.engine.data.training_data import shift_images
from replaylake.engine.groups import Group, Target, cosine_decay
from replaylake.engine.layout import Layout
from replaylake.engine.nets.mlp import StackedMLP
from replaylake.engine.nets.networks import Ensemble, Network, dormant_share
from replaylake.engine.pack import Pack

PACK = Pack((0, 1), torch.device("cpu"))
LAYOUT = Layout.of(Box.of((5,)))


def plain_mlp(x, layers, layer_norm=False):
    for weight, bias in layers[:-1]:
        x = (x @ weight + bias).relu()
        x = functional.layer_norm(x, x.shape[-1:]) if layer_norm else x
    return x @ layers[-1][0] + layers[-1][1]


def copies(layers):
    return [[tensor.detach().clone().requires_grad_() for tensor in layer] for layer in layers]


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("outputs", [1, 3, 40])
@pytest.mark.parametrize("hidden", [(16,), (16, 8, 24), (256, 256)], ids=str)
def test_the_hand_written_backward_pass_equals_autograd(hidden, outputs, layer_norm):
    group = Group(Network(PACK.streams("n"), LAYOUT, hidden, outputs, layer_norm=layer_norm), PACK, 1e-3)
    reference = copies(group.network.mlp.layers)
    x = torch.randn(2, 200, 5, generator=torch.Generator().manual_seed(0))
    ours, theirs = x.clone().requires_grad_(), x.clone().requires_grad_()
    group.track_gradient(True)
    (group(ours).square().mean() + group(2 * ours).mean()).backward()
    (
        plain_mlp(theirs, reference, layer_norm).square().mean()
        + plain_mlp(2 * theirs, reference, layer_norm).mean()
    ).backward()
    torch.testing.assert_close(ours.grad, theirs.grad)
    for layer, expected in zip(group.network.mlp.layers, reference, strict=True):
        torch.testing.assert_close([tensor.grad for tensor in layer], [tensor.grad for tensor in expected])


def test_a_group_steps_like_adamw_on_each_seed_with_its_own_clipping():
    group = Group(
        Network(PACK.streams("n"), LAYOUT, (8,), 2), PACK, 1e-2, weight_decay=0.1, max_gradient_norm=1.0
    )
    x = torch.randn(2, 9, 5, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e3, 1.0]).view(
        2, 1, 1
    )
    alone = copies([(weight[1], bias[1]) for weight, bias in group.network.mlp.layers])
    parameters = [tensor for layer in alone for tensor in layer]
    optimiser = torch.optim.AdamW(parameters, 1e-2, weight_decay=0.1)
    group.track_gradient(True)
    for _ in range(5):
        group(x).square().sum().backward()
        group.step()
        optimiser.zero_grad()
        plain_mlp(x[1], alone).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
    torch.testing.assert_close(
        [tensor[1] for layer in group.network.mlp.layers for tensor in layer], parameters
    )


def test_a_target_trails_its_source():
    group = Group(Network(PACK.streams("n"), LAYOUT, (8,), 1), PACK, 1e-3)
    target, before = Target(group, 0.25), group.network.mlp.biases[1].clone()
    group.weights += 4
    target.follow()
    torch.testing.assert_close(target.network.mlp.biases[1], before + 1)


def test_an_ensemble_scores_many_actions_as_it_scores_each():
    critics = Ensemble(PACK.streams("n"), LAYOUT, (8,), 1, action_size=2, copies=3).requires_grad_(False)
    observations, actions = torch.randn(2, 7, 5), torch.randn(2, 4, 7, 2)
    together = critics(observations, actions)
    torch.testing.assert_close(together[:, :, 2], critics(observations, actions[:, 2]))
    torch.testing.assert_close(together[:, :1], critics(observations, actions, first_only=True))
    assert not torch.allclose(together[:, 0], together[:, 1])


def test_the_schedule_rises_and_then_falls_to_nearly_nothing():
    rates = [
        cosine_decay(1000, warm_up=10)(torch.tensor(count)).item() for count in (1.0, 10.0, 500.0, 1000.0)
    ]
    assert rates == pytest.approx([0.1, 1, 0.5, 0], abs=2e-3)


def test_dormant_units():
    assert dormant_share([torch.tensor([[[0.0, 1, 3], [0, 0, 4]]])]).item() == pytest.approx(1 / 3)


def test_a_shift_repeats_the_edge():
    images = torch.arange(18, dtype=torch.uint8).view(2, 3, 3, 1)
    shifted = shift_images(images, torch.tensor([[1, 0], [0, -2]]))[..., 0]
    np.testing.assert_array_equal(shifted, [[[3, 4, 5], [6, 7, 8], [6, 7, 8]], [[9] * 3, [12] * 3, [15] * 3]])


def test_computing_some_outputs_alone_gives_the_same_values_and_gradients():
    network = StackedMLP(PACK.streams("network"), (3, 8, 12))
    group, inputs, results = Group(network, PACK, 1e-3), torch.randn(2, 5, 3), []
    group.track_gradient(True)
    for forward in (lambda: network(inputs)[..., 4:6], lambda: network(inputs, outputs=range(4, 6))):
        group.gradient.zero_()
        outputs = forward()
        outputs.square().sum().backward()
        results.append((outputs.detach(), group.gradient.clone()))
    torch.testing.assert_close(*results)
    assert results[0][1].any()
