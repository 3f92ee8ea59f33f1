"""The baseline that does nothing against forgetting: each task's learner starts from the last one's actor."""

from typing import Literal

from ...core.settings import Settings
from ..context import Lesson
from ..state import State
from .base import Strategy, trained_network


class FinetuneConfig(Settings):
    heads: Literal["per-task", "shared"] = "per-task"


class Finetune(Strategy):
    Config = FinetuneConfig
    fixed_settings = ("heads",)

    def learn_task(self, state: State, lesson: Lesson) -> State:
        shared = self.config.heads == "shared"
        lesson.train(lesson.continuing_learner(state.network, shared))
        return State(trained_network(lesson, 1 if shared else None))
