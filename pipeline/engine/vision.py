"""A pre-trained image encoder, fitted to a task's cameras. It is stored with the task's scalers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional

from ..core.errors import ConfigError
from ..core.hub import model_config, model_file
from ..core.settings import Settings
from .nets.backbones import Backbone, backbone_of

BACKBONE = "backbone."  # begins the names of the tensors that tuning changes
_SETTING, _WEIGHTS_FILE = "image_encoder", "model.safetensors"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LARGEST_SIDE = 224  # what these models were trained on
_LARGEST_FEATURE = 10.0  # in standard deviations
_LEAST_STD = 0.1  # of the usual one: a feature, or a camera, that hardly varied must not swamp the rest later
_IMAGES_AT_ONCE = 16
_MISFITS = (KeyError, IndexError, RuntimeError, TypeError, ValueError)


class VisionSpec(Settings):
    name: str
    backbone: Backbone = Field(discriminator="kind")
    rate: float = Field(0.0, ge=0, le=1)  # of the learner's learning rate; 0 where it is frozen
    map_side: PositiveInt | None = None  # where the features are a whole map, in which to find keypoints

    @property
    def pooling(self) -> str:
        return "keypoints" if self.map_side else "moments"


@dataclass(frozen=True, eq=False)
class Vision:
    """Turns each camera's images into `size` standardised features.

    They are either one whole map, or each channel's mean over its map and its first moments down and across.
    Both keep where things are, which the usual pooling discards.
    """

    spec: VisionSpec
    tensors: Mapping[str, Tensor]  # on the host

    @classmethod
    def open(
        cls, name: str, shapes: Sequence[tuple[int, int, int]], side: int | None, rate: float, whole_map: bool
    ) -> Self:
        """Read a model for cameras of these heights, widths and channels."""
        config = model_config(name, _SETTING)
        backbone = backbone_of(config, name)
        side = backbone.side(side or min(_LARGEST_SIDE, max(max(shape[:2]) for shape in shapes)))
        path = model_file(name, _WEIGHTS_FILE, _SETTING)
        try:
            stored = {key: values.float() for key, values in sorted(load(path.read_bytes()).items())}
            weights, map_side = backbone.prepared(stored, side), None
            if whole_map:
                weights = backbone.for_keypoints(weights, side)
                map_side = backbone.maps(weights, torch.zeros(1, 3, side, side))[-1].shape[-1]
            tensors = {BACKBONE + key: values for key, values in weights.items()}
            colours = _IMAGENET | config.get("pretrained_cfg", {})
            tensors |= {f"colours.{key}": torch.tensor(colours[key]).view(3, 1, 1) for key in _IMAGENET}
            for camera, (height, width, _) in enumerate(shapes):
                tensors[f"{camera}.down"] = _resampling(height, side)
                tensors[f"{camera}.across"] = _resampling(width, side).T
            vision = cls(VisionSpec(name=name, backbone=backbone, rate=rate, map_side=map_side), tensors)
            size = vision.raw_features(tensors, 0, torch.zeros(1, *shapes[0])).shape[1]
        except (SafetensorError, *_MISFITS) as error:
            raise ConfigError(
                f"{_SETTING}: the {_WEIGHTS_FILE} of {name!r} is damaged, or does not fit its config.json: "
                f"{error!r:.200}"
            ) from error
        return vision.with_statistics([(np.zeros(size), np.ones(size))] * len(shapes))

    def fits(self, shapes: Sequence[tuple[int, int, int]]) -> bool:
        """Tell whether its tensors can encode cameras of these shapes."""
        try:
            return all(
                self.features(self.tensors, camera, torch.zeros(1, *shape)).shape == (1, self.size)
                for camera, shape in enumerate(shapes)
            )
        except _MISFITS:
            return False

    def with_statistics(self, by_camera: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Return it with each camera's mean and standard deviation of the raw features."""
        tensors = dict(self.tensors)
        for camera, (mean, std) in enumerate(by_camera):
            if self.spec.map_side:
                mean, std = _by_channel(mean, std, self.spec.map_side**2)
            tensors[f"{camera}.mean"] = torch.tensor(mean, dtype=torch.float32)
            std = std.clip(min=_LEAST_STD * max(std.mean(), _LEAST_STD * np.abs(mean).mean(), 1e-3))
            tensors[f"{camera}.std"] = torch.tensor(std, dtype=torch.float32)
        return replace(self, tensors=tensors)

    def statistics(self) -> dict[str, Tensor]:
        """Return the tensors that `standardised` reads."""
        return {key: values for key, values in self.tensors.items() if key.endswith((".mean", ".std"))}

    @property
    def frozen(self) -> bool:
        return not self.spec.rate

    @cached_property
    def size(self) -> int:
        return len(self.tensors["0.mean"])

    def raw_features(self, tensors: Mapping[str, Tensor], camera: int, pixels: Tensor) -> Tensor:
        """Encode `[N, H, W, C]` from 0 to 1. `tensors` are its own, perhaps tuned or on another device."""
        images, down = pixels.permute(0, 3, 1, 2), tensors[f"{camera}.down"]
        if images.shape[2:] != (len(down), len(down)):
            images = down @ images @ tensors[f"{camera}.across"]
        images = (images - tensors["colours.mean"]) / tensors["colours.std"]  # grey becomes three channels
        weights = {key.removeprefix(BACKBONE): values for key, values in tensors.items()}
        maps = self.spec.backbone.maps(weights, images)
        if self.spec.map_side:
            return maps[-1].float().flatten(1)
        return torch.cat([_moments(each.float()) for each in maps], 1)

    def features(self, tensors: Mapping[str, Tensor], camera: int, pixels: Tensor) -> Tensor:
        return standardised(tensors, camera, self.raw_features(tensors, camera, pixels))

    def encode(self, camera: int, images: np.ndarray) -> np.ndarray:
        """Return the features of a camera's bytes `[N, H, W, C]`."""
        parts = torch.from_numpy(images.astype(np.float32) / 255).split(_IMAGES_AT_ONCE)
        return torch.cat([self.features(self.tensors, camera, part) for part in parts]).numpy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it never changes, so a target network can share it


def standardised(tensors: Mapping[str, Tensor], camera: int, raw: Tensor) -> Tensor:
    scaled = (raw - tensors[f"{camera}.mean"]) / tensors[f"{camera}.std"]
    return scaled.clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)


def cell_centres(side: int, device: torch.device) -> Tensor:
    """Return where the cells of a map lie along one side, from -1 to 1."""
    return (2 * torch.arange(side, device=device) + 1) / side - 1


def _by_channel(mean: np.ndarray, std: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Pool the statistics of each channel's cells, so that a thing looks the same wherever it is."""
    mean, std = mean.reshape(-1, cells), std.reshape(-1, cells)
    return mean.mean(1).repeat(cells), np.sqrt(np.square(std).mean(1) + mean.var(1)).repeat(cells)


def _moments(maps: Tensor) -> Tensor:
    """From square maps `[N, C, side, side]` to `[N, 3 C]`."""
    places = cell_centres(maps.shape[-1], maps.device)
    rows, columns = maps.mean(3), maps.mean(2)
    return torch.cat([rows.mean(2), (rows * places).mean(2), (columns * places).mean(2)], 1)


def _resampling(old: int, new: int) -> Tensor:
    """An antialiased resize as a matrix `[new, old]`, whose product is the same in any ONNX runtime."""
    return functional.interpolate(torch.eye(old)[None, None], (new, old), mode="bilinear", antialias=True)[
        0, 0
    ]
