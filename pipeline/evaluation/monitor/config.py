"""The settings of `monitor`. Importing this does not import torch."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ...core.settings import Settings
from ...policy.config import Formula


class KPI(Settings):
    """A figure of the user's, in plant units, that is followed from period to period."""

    formula: Formula = Field(
        description="Of sensors, actions, infos and `reward`. A condition gives its share of the steps."
    )
    total: bool = Field(False, description="Add it up over each period, in place of taking its mean.")
    unit: str = Field("", description="Shown beside it, such as kWh.")
    min: float | None = Field(None, description="The check fails if the recent periods are below this.")
    max: float | None = Field(None, description="The check fails if the recent periods are above this.")

    @model_validator(mode="before")
    @classmethod
    def _accept_a_formula_alone(cls, given: Any) -> Any:
        return {"formula": given} if isinstance(given, str) else given


class MonitorConfig(Settings):
    period: Literal["auto", "hour", "day"] = Field(
        "auto", description="What figures are reported per; by default the day, given a week of logs."
    )
    recent: int = Field(
        14, ge=2, description="How many periods are checked, and compared with as many before."
    )
    since: datetime | None = Field(
        None, description="When the version took control; by default its actions are recognised in the logs."
    )
    min_gain_share: NonNegativeFloat = Field(
        0.0, description="The share of the promised gain that the realised gain must be able to reach."
    )
    max_drift: PositiveFloat = Field(
        3.0, description="How far a sensor's mean may move, in standard deviations of the training data."
    )
    max_fallback: float = Field(
        0.05, ge=0, le=1, description="The share of steps at which readings may be bad or unfamiliar."
    )
