"""Observation encoders: a small CNN or a pre-trained one for each image, beside the unchanged vector part."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layout import Layout
from ..vision import BACKBONE, Vision, cell_centres
from .mlp import initial_weights
from .user_encoder import UserEncoder

ImageShape = tuple[int, int, int]  # height, width, channels
IMAGE_FEATURES = 64
_CHANNELS = (16, 32, 32, 32, 32, 32)
_SMALLEST_SIDE = 6


class ImageEncoder(nn.Module):
    """Halves an image until it is small, then projects it: `[members, B, H*W*C]` to `[members, B, 64]`."""

    def __init__(self, streams: Sequence[np.random.Generator], shape: ImageShape) -> None:
        super().__init__()
        self.shape = shape
        height, width, channels = shape
        depths = [channels]
        while len(depths) == 1 or (max(height, width) > _SMALLEST_SIDE and len(depths) <= len(_CHANNELS)):
            depths.append(_CHANNELS[len(depths) - 1])
            height, width = (height + 1) // 2, (width + 1) // 2
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(depths):
            he_gain = 6**0.5  # keeps the signal's size through the ReLUs
            self.kernels.append(he_gain * initial_weights(streams, (outputs, inputs, 3, 3), 9 * inputs))
            self.biases.append(torch.zeros(len(streams), outputs))
        size = height * width * depths[-1]
        self.projection = nn.Parameter(initial_weights(streams, (size, IMAGE_FEATURES), size))

    def forward(self, pixels: Tensor, every: int = 1) -> Tensor:
        if pixels.is_cuda:
            return self._encode_together(pixels, slice(None, None, every))
        return torch.stack([self._encode(images, index * every) for index, images in enumerate(pixels)])

    def _encode(self, pixels: Tensor, member: int) -> Tensor:
        x = pixels.unflatten(-1, self.shape).permute(0, 3, 1, 2)
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            x = functional.conv2d(x, kernel[member], bias[member], stride=2, padding=1).relu_()
        return _squashed(x.flatten(1) @ self.projection[member])

    def _encode_together(self, pixels: Tensor, members: slice) -> Tensor:
        """Each member is a group of one convolution, which saves a GPU launches but slows a CPU."""
        count, batch = pixels.shape[:2]
        x = pixels.unflatten(-1, self.shape).permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            weights = kernel[members].flatten(0, 1), bias[members].flatten()
            x = functional.conv2d(x, *weights, stride=2, padding=1, groups=count).relu_()
        return _squashed(torch.bmm(x.reshape(batch, count, -1).transpose(0, 1), self.projection[members]))


class Projection(nn.Module):
    """Stands in for `ImageEncoder` on a pre-trained encoder's features, which would swamp a few joints."""

    def __init__(self, streams: Sequence[np.random.Generator], size: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(initial_weights(streams, (size, IMAGE_FEATURES), size))
        # Standardised features centre on zero, where the layer norm alone would magnify any noise.
        self.bias = nn.Parameter(initial_weights(streams, (1, IMAGE_FEATURES), 1))

    def forward(self, features: Tensor, every: int = 1) -> Tensor:
        projected = torch.baddbmm(self.bias[::every], features.flatten(1, -2), self.projection[::every])
        return _squashed(projected).view(*features.shape[:-1], IMAGE_FEATURES)


class Keypoints(nn.Module):
    """Stands in for `ImageEncoder` on a pre-trained encoder's map: a spatial softmax (Finn et al. 2016).

    Each keypoint is where a learned mixture of the channels is high. Its weights are the same in every cell,
    so it finds a thing in places where no demonstration had it.
    """

    def __init__(self, streams: Sequence[np.random.Generator], size: int, side: int) -> None:
        super().__init__()
        self.side, channels = side, size // side**2
        self.mixtures = nn.Parameter(initial_weights(streams, (IMAGE_FEATURES // 2, channels), channels))

    def forward(self, features: Tensor, every: int = 1) -> Tensor:
        maps = features.flatten(1, -2).unflatten(-1, (-1, self.side**2))
        heat = (self.mixtures[::every, None] @ maps).float().softmax(-1).unflatten(-1, (self.side, -1))
        places = 2 * cell_centres(self.side, heat.device)  # about as spread as a standardised joint
        points = torch.cat([(heat.sum(-1) * places).sum(-1), (heat.sum(-2) * places).sum(-1)], -1)
        return points.view(*features.shape[:-1], IMAGE_FEATURES)


class TunedVision(nn.Module):
    """A pre-trained encoder for all cameras. Its weights are the original ones plus `rate` times `changes`.

    Adam's steps do not depend on a gradient's scale, so it learns at `rate` times its group's learning rate.
    """

    def __init__(self, members: int, vision: Vision, shapes: Sequence[ImageShape]) -> None:
        super().__init__()
        self._vision, self._shapes, self._keys = vision, shapes, sorted(vision.tensors)
        self._tuned = [key for key in self._keys if key.startswith(BACKBONE)]
        for index, key in enumerate(self._keys):  # the scalers store them
            self.register_buffer(f"original_{index}", vision.tensors[key], persistent=False)
        self.changes = nn.ParameterList(
            torch.zeros(members, vision.tensors[key].numel()) for key in self._tuned
        )

    def forward(self, images: Sequence[Tensor], every: int = 1) -> list[Tensor]:
        """Map each camera's `[members, ..., H*W*C]` to `[members, ..., size]`."""
        members = [self._tensors(index * every) for index in range(images[0].shape[0])]
        encoded = []
        for camera, (pixels, shape) in enumerate(zip(images, self._shapes, strict=True)):
            pairs = zip(members, pixels, strict=True)
            features = [self._vision.features(own, camera, rows.reshape(-1, *shape)) for own, rows in pairs]
            encoded.append(torch.stack(features).view(*pixels.shape[:-1], self._vision.size))
        return encoded

    def _tensors(self, member: int) -> dict[str, Tensor]:
        tensors = {key: getattr(self, f"original_{index}") for index, key in enumerate(self._keys)}
        for key, change in zip(self._tuned, self.changes, strict=True):
            tensors[key] = tensors[key].add(
                change[member].view_as(tensors[key]), alpha=self._vision.spec.rate
            )
        return tensors


def _reader(streams: Sequence[np.random.Generator], shape: ImageShape, vision: Vision | None) -> nn.Module:
    if vision is None:
        return ImageEncoder(streams, shape)
    side = vision.spec.map_side
    return Keypoints(streams, vision.size, side) if side else Projection(streams, vision.size)


def _squashed(features: Tensor) -> Tensor:
    return functional.layer_norm(features.float(), (IMAGE_FEATURES,)).tanh()


class Encoder(nn.Module):
    """Passes an observation's vector part through, and puts a CNN's features in place of each image.

    Where the layout names the user's own encoder, that gives all the features.
    """

    def __init__(self, streams: Sequence[np.random.Generator], layout: Layout) -> None:
        super().__init__()
        self.user = UserEncoder(streams, layout) if layout.encoder else None
        self.size = self.user.size if self.user else layout.vector_size + IMAGE_FEATURES * len(layout.images)
        shapes, vision = [] if self.user else layout.image_shapes, layout.vision
        self.images = nn.ModuleList(_reader(streams, shape, vision) for shape in shapes)
        self.tuned = TunedVision(len(streams), vision, shapes) if vision and not vision.frozen else None
        self._sizes = [layout.vector_size, *layout.image_widths]

    def forward(self, observations: Tensor, every: int = 1) -> Tensor:
        if self.user:
            return self.user.forward(observations, every)
        if len(self._sizes) == 1:
            return observations
        vector, *images = observations.split(self._sizes, dim=-1)
        if self.tuned:
            images = self.tuned.forward(images, every)
        encoded = (encode(pixels, every) for encode, pixels in zip(self.images, images, strict=True))
        return torch.cat([vector, *encoded], dim=-1)
