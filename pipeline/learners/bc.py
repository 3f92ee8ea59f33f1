"""Behaviour cloning, of all episodes or of the best few."""

import numpy as np
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.data.batches import Batch
from ..engine.data.weighting import rows_of_best_episodes
from ..engine.objective import Noise, Phase
from .base import Fraction, Learner, LearnerNeeds, MLPConfig, Problem


class BCConfig(MLPConfig):
    learning_rate: Fraction = 1e-3  # the optimiser's step size
    top_fraction: Fraction = 1.0  # the share of episodes to keep, best return first


class BC(Learner):
    Config = BCConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, isolated_steps_allowed=True)

    def __init__(self, config: BCConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        if self.config.top_fraction == 1:
            return super().usable_rows(data)
        return rows_of_best_episodes(data, self.config.top_fraction)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        return self.problem.actions.cloning_loss(self.actor(batch.observations), batch.actions).mean(1)
