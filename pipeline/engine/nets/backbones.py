"""Pre-trained image networks, as pure functions of their weights: timm's ResNets and DINOv2.

They are written here because timm needs torchvision, and so that a saved policy acts with torch alone.
"""

import math
import re
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from ...core.errors import ConfigError
from ...core.settings import Settings

Weights = Mapping[str, Tensor]
_COARSEST_MAP = 14  # cells a side, for keypoints
_BATCH_NORM_EPSILON, _LAYER_NORM_EPSILON = 1e-5, 1e-6


class ResNet(Settings):
    """Gives the map of each of its four stages, since the last one alone is too coarse to steer by."""

    kind: Literal["resnet"] = "resnet"

    def side(self, wanted: int) -> int:
        return wanted

    def prepared(self, stored: Weights, side: int) -> dict[str, Tensor]:
        """Fold each batch norm into its convolution, so that tuning leaves its statistics alone."""
        weights = {}
        for layer in (name.removesuffix(".weight") for name, values in stored.items() if values.dim() == 4):
            norm = layer.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = stored[f"{norm}.weight"] * (stored[f"{norm}.running_var"] + _BATCH_NORM_EPSILON).rsqrt()
            weights[f"{layer}.weight"] = stored[f"{layer}.weight"] * scale[:, None, None, None]
            weights[f"{layer}.bias"] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale
        return weights

    def for_keypoints(self, weights: Weights, side: int) -> dict[str, Tensor]:
        """Drop the stages whose maps are too coarse to place things in. The first has a quarter of `side`."""
        coarse = tuple(f"layer{stage}." for stage in (2, 3, 4) if side / 2 ** (stage + 1) < _COARSEST_MAP)
        return {name: values for name, values in weights.items() if not name.startswith(coarse)}

    def maps(self, weights: Weights, images: Tensor) -> list[Tensor]:
        """A stage that was dropped repeats the map before it."""

        def convolve(x: Tensor, layer: str, stride: int = 1) -> Tensor:
            kernel = weights[f"{layer}.weight"]
            return functional.conv2d(x, kernel, weights[f"{layer}.bias"], stride, kernel.shape[-1] // 2)

        x, maps = functional.max_pool2d(convolve(images, "conv1", 2).relu(), 3, 2, 1), []
        for stage in range(1, 5):
            for index, block in enumerate(_blocks(weights, f"layer{stage}", "conv1.weight")):
                stride = 2 if stage > 1 and index == 0 else 1
                if f"{block}.conv3.weight" in weights:  # a bottleneck
                    inner = convolve(convolve(x, f"{block}.conv1").relu(), f"{block}.conv2", stride)
                    inner = convolve(inner.relu(), f"{block}.conv3")
                else:
                    inner = convolve(convolve(x, f"{block}.conv1", stride).relu(), f"{block}.conv2")
                if f"{block}.downsample.0.weight" in weights:
                    x = convolve(x, f"{block}.downsample.0", stride)
                x = (x + inner).relu()
            maps.append(x)
        return maps


class DINOv2(Settings):
    """A vision transformer (Oquab et al. 2023). Gives the map of its last layer's patches."""

    kind: Literal["dinov2"] = "dinov2"
    heads: PositiveInt
    patch: PositiveInt

    @classmethod
    def of(cls, config: Mapping[str, Any], where: str) -> Self:
        return cls.parse(
            {"heads": config.get("num_attention_heads"), "patch": config.get("patch_size")}, where
        )

    def side(self, wanted: int) -> int:
        return self.patch * math.ceil(wanted / self.patch)

    def prepared(self, stored: Weights, side: int) -> dict[str, Tensor]:
        """Resample the position embeddings for images of this side."""
        weights = {name: values for name, values in stored.items() if name != "embeddings.mask_token"}
        of_class, of_patches = weights["embeddings.position_embeddings"].tensor_split([1], 1)
        grid = of_patches.mT.unflatten(2, (math.isqrt(of_patches.shape[1]), -1))
        grid = functional.interpolate(grid, side // self.patch, mode="bicubic")
        return weights | {"embeddings.position_embeddings": torch.cat([of_class, grid.flatten(2).mT], 1)}

    def for_keypoints(self, weights: Weights, side: int) -> dict[str, Tensor]:
        return dict(weights)

    def maps(self, weights: Weights, images: Tensor) -> list[Tensor]:
        def of(layer: str) -> tuple[Tensor, Tensor]:
            return weights[f"{layer}.weight"], weights[f"{layer}.bias"]

        def normalise(x: Tensor, layer: str) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:], *of(layer), _LAYER_NORM_EPSILON)

        def attend(x: Tensor, layer: str) -> Tensor:
            query, key, value = (
                functional.linear(x, *of(f"{layer}.attention.{part}")).unflatten(2, (self.heads, -1))
                for part in ("query", "key", "value")
            )
            mixed = functional.scaled_dot_product_attention(
                *(each.transpose(1, 2) for each in (query, key, value))
            )
            return functional.linear(mixed.transpose(1, 2).flatten(2), *of(f"{layer}.output.dense"))

        patches = functional.conv2d(images, *of("embeddings.patch_embeddings.projection"), self.patch)
        x = torch.cat(
            [weights["embeddings.cls_token"].expand(images.shape[0], 1, -1), patches.flatten(2).mT], 1
        )
        x = x + weights["embeddings.position_embeddings"]
        for block in _blocks(weights, "encoder.layer", "norm1.weight"):
            inner = attend(normalise(x, f"{block}.norm1"), f"{block}.attention")
            x = x + inner * weights[f"{block}.layer_scale1.lambda1"]
            inner = functional.linear(normalise(x, f"{block}.norm2"), *of(f"{block}.mlp.fc1"))
            inner = functional.linear(functional.gelu(inner), *of(f"{block}.mlp.fc2"))
            x = x + inner * weights[f"{block}.layer_scale2.lambda1"]
        return [normalise(x, "layernorm")[:, 1:].mT.unflatten(2, patches.shape[2:])]


Backbone = ResNet | DINOv2


def backbone_of(config: Mapping[str, Any], name: str) -> Backbone:
    """Return the architecture that a model's config.json describes."""
    if re.fullmatch(r"resnet(18|34|50|101|152)", str(config.get("architecture"))):
        return ResNet()
    if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
        return DINOv2.of(config, f"image_encoder: the config.json of {name!r}")
    kind = config.get("architecture") or config.get("model_type")
    raise ConfigError(
        f"image_encoder: {name!r} is a model of the kind {kind!r}. It must be one of timm's ResNets, such as "
        "timm/resnet18.a1_in1k, or DINOv2 up to large, such as facebook/dinov2-small. Wrap any other as "
        "encoder=module:Class."
    )


def _blocks(weights: Weights, prefix: str, marker: str) -> list[str]:
    return list(takewhile(lambda block: f"{block}.{marker}" in weights, (f"{prefix}.{at}" for at in count())))
