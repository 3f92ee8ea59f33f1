"""Giving a training run its pre-trained image encoder."""

import torch

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema
from ..core.spaces import describe, label
from ..core.transitions import Transitions
from ..engine.data import Scalers
from ..engine.data.image_features import image_features, mean_and_std
from ..engine.layout import Layout
from ..engine.vision import Vision
from ..policy.folder import PolicySpec
from .encoder_config import EncoderConfig


def open_image_encoder(config: EncoderConfig, schema: Schema, name: str) -> Vision:
    """Read the model for a dataset's cameras, or refuse the model or the cameras."""
    assert config.image_encoder
    layout = Layout.of(schema.observation_space)
    if not layout.images:
        raise DataError(
            f"image_encoder needs a camera, and the observations that are read of {name!r} have none: "
            f"{describe(schema.observation_space)}. A camera is a uint8 Box of height, width and channels."
        )
    for path, (_, _, channels) in zip(layout.images, layout.image_shapes, strict=True):
        if channels not in (1, 3):
            raise DataError(
                f"image_encoder reads grey or RGB images, and {label('observation', path)} of {name!r} has "
                f"{channels} channels. Leave it out with observation_keys, or train without image_encoder."
            )
    size, rate = config.image_encoder_size, config.image_encoder_rate
    whole_map = config.image_encoder_pooling == "keypoints"
    return Vision.open(config.image_encoder, layout.image_shapes, size, rate, whole_map)


def with_image_encoder(
    scalers: Scalers, data: Transitions, config: EncoderConfig, device: torch.device
) -> Scalers:
    """Return the scalers with the config's image encoder, standardised on this data, unless they have one."""
    if scalers.vision or not config.image_encoder:
        return scalers
    vision = open_image_encoder(config, data.schema, data.name)
    tables = image_features(data, scalers.with_vision(vision).observations.layout, device)
    return scalers.with_vision(vision.with_statistics([mean_and_std(each[: data.steps]) for each in tables]))


def require_same_image_encoder(config: EncoderConfig, start: PolicySpec) -> None:
    """Refuse to carry on from a policy whose weights rest on other features."""
    if not (start.vision or config.image_encoder):  # a plug-in may have settings of these names
        return
    settings = start.settings | ({"image_encoder_pooling": start.vision.pooling} if start.vision else {})
    for key in ("image_encoder", "image_encoder_size", "image_encoder_rate", "image_encoder_pooling"):
        if (old := settings.get(key, EncoderConfig.model_fields[key].default)) != getattr(config, key):
            raise ConfigError(f"Cannot start from this policy: it has {key}={old}, which cannot change.")
