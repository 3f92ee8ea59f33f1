"""The settings of a continual run that strategies and selectors read. It does not import torch."""

from typing import Literal

from pydantic import ByteSize, Field, PositiveInt

from ..core.settings import Settings
from ..learners.config import TrainConfig


class ContinualSettings(TrainConfig):
    """`steps` and `replay_rows` count per task. `settings` also reaches the strategy and the selector."""

    strategy: str = "graft"
    selector: str = "mbes"
    replay_rows: PositiveInt = 1000


class TaskInferenceConfig(Settings):
    infer_task: bool = False  # keep a small model of each task, so that the policy can tell which it faces
    inference_steps: PositiveInt = 2000  # the updates of each task's model
    inference_hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)  # that model's layers


class BudgetConfig(Settings):
    replay_scope: Literal["per-task", "total"] = "per-task"  # what the memory's budget is for
    replay_bytes: ByteSize | None = None  # in place of the number of rows
    replay_unit: Literal["rows", "episodes"] = "rows"  # what is kept or dropped whole
