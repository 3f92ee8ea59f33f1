"""The settings of what reads a learner's observations: the user's own module, or a pre-trained one."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ..core.files import files_digest
from ..core.hub import model_file
from ..core.settings import Settings


class EncoderConfig(Settings):
    encoder: str | None = Field(
        None, description="Your torch module, as module:Class, that turns observations into features."
    )
    image_encoder: str | None = Field(
        None,
        min_length=1,
        description="A pre-trained network for the cameras, in place of the small CNN: a Hugging Face name "
        "such as timm/resnet18.a1_in1k or facebook/dinov2-small, or a folder with such a model.",
    )
    image_encoder_rate: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The image encoder's learning rate, as a share of the learner's. At 0 it is frozen, and "
        "each image is encoded only once.",
    )
    image_encoder_size: int | None = Field(
        None,
        ge=8,
        le=1024,
        description="The side of the square that images are resized to for the image encoder. By default it "
        "is the cameras' longest side, up to 224.",
    )
    image_encoder_pooling: Literal["keypoints", "moments"] = Field(
        "keypoints",
        description="How the image encoder's maps are read. Keypoints need fewer demonstrations. Moments "
        "read every stage of a ResNet, and take a small part of the cache.",
    )

    @field_validator("encoder")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and ":" not in name:
            raise ValueError(
                f"give a class, or its name as module:Class, not {name!r}. A pre-trained model goes in "
                "image_encoder"
            )
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.encoder and self.image_encoder:
            raise ValueError("encoder reads the cameras too, so give either it or image_encoder")
        if not self.image_encoder and (self.image_encoder_rate or self.image_encoder_size):
            raise ValueError("image_encoder_rate and image_encoder_size need an image_encoder")
        return self

    def model_digests(self) -> dict[str, list[str]]:
        """Hash the pre-trained model's files, since a folder can change and keep its name."""
        if not self.image_encoder:
            return {}
        names = ("config.json", "model.safetensors")
        files = [model_file(self.image_encoder, name, "image_encoder") for name in names]
        return {"image_encoder": [files_digest([path], path.parent) for path in files]}
