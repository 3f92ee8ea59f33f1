"""The baseline that does nothing against forgetting: each task's learner starts from the last one's actor."""

from typing import Literal

from ...core.settings import Settings
from ..context import TaskContext
from ..state import ContinualState
from .base import Strategy, trained_network


class FinetuneConfig(Settings):
    heads: Literal["per-task", "shared"] = "per-task"


class Finetune(Strategy):
    Config = FinetuneConfig
    fixed_settings = ("heads",)

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        shared = self.config.heads == "shared"
        context.train(context.continuing_learner(state.network, shared))
        return ContinualState(trained_network(context, 1 if shared else None))
