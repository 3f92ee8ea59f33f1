"""One network, whose learner also clones the memory: BC replay, and DER++ (Buzzega et al. 2020)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...core.settings import Settings
from ...engine.objective import Noise
from ...learners.base import Learner
from ..context import Lesson
from ..hooks import Guard
from ..memory import Memory, Recall, recall_errors
from ..state import State
from .base import Strategy, other_tasks, remember, trained_network


class ReplayConfig(Settings):
    replay_weight: NonNegativeFloat = 1.0


class DERConfig(ReplayConfig):
    logged_weight: NonNegativeFloat = 0.1  # it clones the logging policy, so keep it small on poor data


class RecallingGuard(Guard):
    def __init__(self, learner: Learner, memories: Sequence[Memory], config: Settings) -> None:
        super().__init__(learner)
        self.recall, self.config, self.actions = Recall(memories), config, learner.problem.actions

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"recalled": (self.learner.config.batch_size,)}


class CloneStored(RecallingGuard):
    config: ReplayConfig

    def extra_loss(self, noise: Noise) -> Tensor:
        errors = recall_errors(self.network, self.recall.draw(noise["recalled"]), self.actions)
        return self.config.replay_weight * errors.mean(1)


class CloneStoredAndLogged(CloneStored):
    config: DERConfig

    def noise(self) -> dict[str, tuple[int, ...]]:
        return super().noise() | {"logged": (self.learner.config.batch_size,)}

    def extra_loss(self, noise: Noise) -> Tensor:
        assert self.recall.table.logged_actions is not None
        rows = self.recall.draw(noise["logged"])
        logged = rows._replace(actions=torch.embedding(self.recall.table.logged_actions, rows.rows))
        errors = recall_errors(self.network, logged, self.actions)
        return super().extra_loss(noise) + self.config.logged_weight * errors.mean(1)


class Replay(Strategy):
    Config: ClassVar[type[Settings]] = ReplayConfig
    keeps_rows = needs_state = True
    guard: type[RecallingGuard] = CloneStored
    keeps_logged_actions = False

    def learn_task(self, state: State, lesson: Lesson) -> State:
        learner, memories = lesson.continuing_learner(state.network), other_tasks(state, lesson)
        lesson.train(
            learner, self.guard(learner, memories, self.config) if memories and all(memories) else None
        )
        return State(trained_network(lesson), remember(state, lesson, self.keeps_logged_actions))


class DER(Replay):
    Config = DERConfig
    guard = CloneStoredAndLogged
    keeps_logged_actions = True
