"""HyperCRL (Huang et al. 2021): a hypernetwork turns a task's embedding into that task's world model.

While it learns a task, it is held to the weights that it gave for each of the others.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...engine.data.batches import Batch
from ...engine.nets.world_models import HyperModel, HyperShape
from ...engine.objective import Noise
from ..context import TaskContext
from ..state import ContinualState
from .world_models import WorldModelLearner, WorldModelStrategy


class HyperCRLConfig(HyperShape):
    penalty: NonNegativeFloat = 0.5  # the weight of the loss that protects earlier tasks


class HyperLearner(WorldModelLearner):
    def __init__(self, model: HyperModel, context: TaskContext, penalty: float) -> None:
        super().__init__(model, context)
        others = [task for task in range(context.task_count) if task != self.task]
        self._others = model.embeddings[others].detach()  # no gradient reaches them, so they never move
        self._before = model.generate(self._others)
        self._penalty = penalty / max(1, len(others))

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        weights = self.model.generate(torch.cat([self.model.embeddings[self.task, None], self._others]))
        drift = (weights[1:] - self._before).square().sum()
        return self.error(self.model.predictor_from(weights[0]), batch) + self._penalty * drift


class HyperCRL(WorldModelStrategy):
    Config, Model = HyperCRLConfig, HyperModel
    fixed_settings = tuple(HyperShape.model_fields)

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        model = self.grown_model(state, context)
        context.train(HyperLearner(model, context, self.config.penalty))
        return ContinualState(model)
