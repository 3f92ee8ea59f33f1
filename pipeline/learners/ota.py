"""Option-aware temporally abstracted values (Ahn et al. 2025), on HIQL's two levels.

Far from the goal, one-step values differ by less than their noise. So subgoals are judged by a value that
counts jumps of several steps, and only actions by the one-step value.
"""

from pydantic import Field, PositiveInt

from .base import Problem
from .hiql import HIQL, HIQLConfig


class OTAConfig(HIQLConfig):
    option_steps: PositiveInt = Field(
        5, description="The steps in one jump of the high level's value. 1 gives HIQL."
    )


class OTA(HIQL):
    Config = OTAConfig

    def __init__(self, config: OTAConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.high_value = self.goal_value(config.option_steps) if config.option_steps > 1 else None
        self._values += filter(None, [self.high_value])
