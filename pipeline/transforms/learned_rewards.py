"""What the transforms that fit a reward model to a file of labels share."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from ..core.schema import Schema
from ..engine.data import Scalers, TrainingData
from .base import Needs, StoredBatch, Transform
from .labels import LabelSettings


class RewardModelSettings(LabelSettings):
    holdout: float = Field(0.15, ge=0, le=0.5)  # the share of the labels that the fit is checked on
    hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)  # the width of each hidden layer
    steps: PositiveInt = 1500  # the updates of the fit
    learning_rate: PositiveFloat = 3e-3  # the optimiser's step size


class LearnedRewards(Transform):
    """`fit` leaves a reward for each step in `rewards`. Logged rewards are never learned from."""

    needs = Needs(actions=True, images_allowed=True)
    file_settings = ("labels",)
    rewards: np.ndarray

    @cached_property
    def data(self) -> TrainingData:
        transitions = self.transitions()
        return TrainingData(transitions, Scalers.fit(transitions), self.trainer.pack.device)

    @property
    def steps_per_pass(self) -> int:
        """How many steps a model is given at once for labelling."""
        return 256 if self.data.layout.images else 2**14

    def schema(self) -> Schema:
        return self.schema_with_rewards()

    def episodes(self) -> Iterator[StoredBatch]:
        logged: Any = self.data.transitions.rewards
        if logged is not None and logged.std() and self.rewards.std():
            self.report["correlation_with_logged_rewards"] = np.corrcoef(logged, self.rewards)[0, 1]
        first = 0
        for batch in self.batches():
            yield self.labelled(batch, rewards=self.rewards[first : (first := first + batch.offsets[-1])])
