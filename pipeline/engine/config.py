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

DEVICE_PATTERN = r"^(auto|cpu|mps|cuda(:\d+)?)$"


class EngineConfig(Settings):
    """Holds the settings of the training loop."""

    device: str = Field(
        "auto",
        pattern=DEVICE_PATTERN,
        description="Where to train: cpu, cuda, cuda:N or mps. auto takes a CUDA device if there is one.",
    )
    precision: Literal["auto", "fp32", "tf32", "bf16"] = Field(
        "auto", description="The precision of matrix products. auto follows the hardware and the width."
    )
    threads: PositiveInt | Literal["auto"] = Field(
        "auto", description="The CPU threads of each worker. auto gives narrow networks one."
    )
    cuda_graph: bool | Literal["auto"] = Field(
        "auto", description="Whether to replay updates as a CUDA graph. auto does so if a check passes."
    )
    compile: bool | Literal["auto"] = Field(
        "auto",
        description="Whether to use fused kernels and, on a CPU, to replay recorded updates. auto does so "
        "in fits of 1,000 updates or more.",
    )
    data_budget: ByteSize = Field(
        ByteSize(4 * 2**30),
        description="Larger data is sampled from a memory-mapped cache. Unless set, a GPU allows half its "
        "free memory.",
    )
    weighting: Literal["uniform", "return", "advantage"] = Field(
        "uniform", description="Draws an episode's steps more often if its return or advantage is high."
    )
    weighting_temperature: PositiveFloat = Field(0.1, description="Lower values favour the best episodes.")
    image_shift: NonNegativeInt = Field(4, description="The largest random shift of an image, in pixels.")
    observation_keys: tuple[str, ...] | None = Field(
        None, min_length=1, description="The parts of a Dict observation to learn from; by default all."
    )
    log_every: PositiveInt = Field(500, description="The number of updates between logs.")
    checkpoint_seconds: NonNegativeFloat = Field(60.0, description="The seconds between checkpoints.")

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
