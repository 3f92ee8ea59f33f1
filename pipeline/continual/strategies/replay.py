"""One network, whose learner also clones the memory: BC replay, and DER++ (Buzzega et al. 2020)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...core.settings import Settings
from ...engine.objective import Noise
from ...learners.base import Learner
from ..context import TaskContext
from ..hooks import Hooks
from ..memory import ReplayBatch, ReplayMemory, ReplaySampler, replay_errors
from ..state import ContinualState
from .base import Strategy, other_tasks, remember, trained_network


class ReplayConfig(Settings):
    replay_weight: NonNegativeFloat = 1.0  # of the loss on the memory, against the new task's


class DERConfig(ReplayConfig):
    logged_weight: NonNegativeFloat = 0.1  # it clones the logging policy, so keep it small on poor data


class ReplayHooks(Hooks):
    def __init__(self, learner: Learner, memories: Sequence[ReplayMemory], config: Settings) -> None:
        super().__init__(learner)
        self.replay, self.config, self.actions = ReplaySampler(memories), config, learner.problem.actions

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"replayed": (self.learner.config.batch_size,)}

    def errors(self, rows: ReplayBatch, noise: Noise) -> Tensor:
        return replay_errors(self.network, rows, self.actions)


class CloneStored(ReplayHooks):
    config: ReplayConfig

    def extra_loss(self, noise: Noise) -> Tensor:
        errors = self.errors(self.replay.draw(noise["replayed"]), noise)
        return self.config.replay_weight * errors.mean(1)


class CloneStoredAndLogged(CloneStored):
    config: DERConfig

    def noise(self) -> dict[str, tuple[int, ...]]:
        return super().noise() | {"logged": (self.learner.config.batch_size,)}

    def extra_loss(self, noise: Noise) -> Tensor:
        assert self.replay.table.logged_actions is not None
        rows = self.replay.draw(noise["logged"])
        logged = rows._replace(actions=torch.embedding(self.replay.table.logged_actions, rows.rows))
        errors = self.errors(logged, noise)
        return super().extra_loss(noise) + self.config.logged_weight * errors.mean(1)


class Replay(Strategy):
    Config: ClassVar[type[Settings]] = ReplayConfig
    keeps_rows = needs_state = True
    hooks: type[ReplayHooks] = CloneStored
    keeps_logged_actions = False

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learner, memories = context.continuing_learner(state.network), other_tasks(state, context)
        context.train(
            learner, self.hooks(learner, memories, self.config) if memories and all(memories) else None
        )
        return ContinualState(trained_network(context), remember(state, context, self.keeps_logged_actions))


class DER(Replay):
    Config = DERConfig
    hooks = CloneStoredAndLogged
    keeps_logged_actions = True
