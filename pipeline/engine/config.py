"""Settings of the training loop, the same for every learner. Importing this does not import torch."""

from typing import Any, Literal

from pydantic import (
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from ..core.settings import Settings


class EngineConfig(Settings):
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    precision: Literal["auto", "fp32", "tf32", "bf16"] = "auto"
    threads: PositiveInt | Literal["auto"] = "auto"
    cuda_graph: bool | Literal["auto"] = "auto"
    data_budget: ByteSize = ByteSize(4 * 2**30)  # larger data is sampled from a memory-mapped cache
    weighting: Literal["uniform", "return", "advantage"] = "uniform"
    weighting_temperature: PositiveFloat = 0.1  # lower favours the best episodes more
    image_shift: NonNegativeInt = 4  # the largest random shift of a training image, in pixels
    observation_keys: tuple[str, ...] | None = Field(None, min_length=1)  # of a Dict; by default all
    log_every: PositiveInt = 500
    checkpoint_seconds: NonNegativeFloat = 60.0

    @field_validator("observation_keys", mode="before")
    @classmethod
    def _split_at_commas(cls, keys: Any) -> Any:
        return [key.strip() for key in keys.split(",")] if isinstance(keys, str) else keys

    @model_serializer(mode="wrap")
    def _without_default_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        """The settings are part of a policy's fingerprint, which must not change with a release."""
        values = dump(self)
        if self.observation_keys is None:
            values.pop("observation_keys", None)
        return values
