"""Settings of the search for regimes. Importing this does not import torch."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ...core.settings import Settings


class RegimeConfig(Settings):
    """Holds the settings by which logs are sorted into regimes. `auto` stands for their defaults."""

    stretch_steps: int = Field(
        800, ge=400, description="The steps, over all units, that are assigned to a regime together."
    )
    min_steps: PositiveInt = Field(
        5000, description="The steps for which a change must last to count as a new regime."
    )
    sample_steps: PositiveInt = Field(
        20_000, description="The steps that each regime keeps, besides those within the window."
    )
    threshold: PositiveFloat = Field(
        0.075, description="The excess loss, a log of a ratio of squared errors, that may mark a change."
    )
    conflict: PositiveFloat = Field(
        0.025, description="The loss from sharing one model with a regime that confirms the change."
    )
    most: int = Field(8, ge=1, le=64, description="With this many regimes, logs join the nearest one.")

    @model_validator(mode="before")
    @classmethod
    def _read_auto(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "auto":
            raise ValueError(f"give auto, or settings such as {{min_steps: 10000}}, not {given!r}")
        return {} if given == "auto" else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 4 * self.stretch_steps <= self.min_steps <= self.sample_steps:
            raise ValueError("min_steps must be at least four times stretch_steps, and at most sample_steps")
        return self
