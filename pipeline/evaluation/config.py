"""Settings of an estimate from logs, and of the gate. Importing this does not import torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..core.settings import Settings
from ..engine.config import DEVICE_PATTERN

LONGEST_HORIZON = 100_000
Metric = Literal["return", "success", "final-success"]


class EstimateConfig(Settings):
    discount: float = Field(1.0, gt=0, le=1)  # 1 gives an episode's plain return
    horizon: int | None = Field(None, ge=1, le=LONGEST_HORIZON)  # the most steps of an episode that count
    refits: int = Field(8, ge=2, le=1000)  # resamples of the episodes, which give the interval
    steps: PositiveInt = 2000  # updates of each refit
    hidden: tuple[PositiveInt, ...] = Field((64, 64, 64), min_length=1)  # the width of each hidden layer
    batch_size: PositiveInt = 128  # the samples in each update
    learning_rate: PositiveFloat = 7e-3  # the optimiser's step size
    max_rows: PositiveInt = 200_000  # of more steps than this, a sample of whole episodes is read
    confidence: float = Field(0.95, gt=0, lt=1)  # the level of the interval
    min_support: float = Field(0.95, ge=0, le=1)  # the share of situations with the action logged
    seed: NonNegativeInt = 0  # fixes all random draws
    device: str = Field("auto", pattern=DEVICE_PATTERN)  # where the estimate is fitted


class GateConfig(EstimateConfig):
    metric: Metric = Field(
        "return", description="What is compared in a simulator, as in `evaluation.metric`."
    )
    margin: NonNegativeFloat | None = None  # the gain to be shown, as a return
    tolerance: NonNegativeFloat | None = None  # the loss allowed on a continual policy's other tasks
    min_episodes: int = Field(10, ge=2)  # with fewer, there is no verdict
    pick_share: float = Field(0.3, gt=0, lt=1)  # of the held-out episodes, spent on picking among seeds
    episodes: int = Field(50, ge=2)  # per task, in a simulator
    earlier_challengers: NonNegativeInt = Field(
        0,
        description="Those that failed against this champion and share the risk, besides the registry's.",
    )
    approval: bool = False  # a promote verdict waits for `model promote`
