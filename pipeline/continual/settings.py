"""The settings of a continual run that strategies and selectors read. It does not import torch."""

from typing import Literal

from pydantic import ByteSize, Field, PositiveInt

from ..core.settings import Settings


class SequenceConfig(Settings):
    infer_task: bool = False  # keep a small model of each task, so that the policy can tell which it faces
    inference_steps: PositiveInt = 2000
    inference_hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)


class BudgetConfig(Settings):
    replay_scope: Literal["per-task", "total"] = "per-task"
    replay_bytes: ByteSize | None = None  # in place of the number of rows
    replay_unit: Literal["rows", "episodes"] = "rows"
