"""The real pre-trained models, on a photograph. These skip where the Hugging Face Hub is out of reach."""

import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file

from replaylake.core.errors import ConfigError
from replaylake.core.hub import model_file
from replaylake.engine.vision import Vision

SUIT, UNIFORM = 834, 652  # among ImageNet's classes


def raw_features(name, side):
    """Of Matplotlib's portrait of Grace Hopper, which is 600 by 512."""
    try:
        for filename in ("config.json", "model.safetensors"):
            model_file(name, filename, "This test")
    except ConfigError as error:
        pytest.skip(str(error))
    photo = torch.tensor(np.array(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))) / 255
    vision = Vision.open(name, [photo.shape], side, 0, whole_map=False)
    return vision.raw_features(vision.tensors, 0, photo[None])[0]


def test_resnet_18_with_its_own_classifier_sees_a_suit_or_a_uniform():
    pooled = raw_features(name := "timm/resnet18.a1_in1k", None)[-3 * 512 : -2 * 512]
    stored = load_file(model_file(name, "model.safetensors", "This test"))
    assert (stored["fc.weight"] @ pooled + stored["fc.bias"]).topk(2).indices.tolist() == [SUIT, UNIFORM]


def test_dinov2_agrees_with_the_transformers_library():
    """The figures are the mean over the patches of its Dinov2Model, for the first channels."""
    expected = [-1.1967, 0.9962, 1.6936, -0.9122, 1.4809]
    np.testing.assert_allclose(raw_features("facebook/dinov2-small", 112)[:5], expected, atol=0.001)
