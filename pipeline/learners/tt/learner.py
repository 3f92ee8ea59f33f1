"""The Trajectory Transformer (Janner et al. 2021): model every number of an episode as a token, and plan."""

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ...core.errors import DataError
from ...core.schema import Schema
from ...core.spaces import Box
from ...core.transitions import Transitions
from ...engine.data import TrainingData
from ...engine.data.windows import Windows
from ...engine.layout import Layout
from ...engine.mapped import take
from ...engine.nets.dynamics import sample_rows
from ...engine.objective import Noise, Phase
from ..base import LearnerNeeds, Problem
from ..sequence_base import SequenceLearner, SequenceModelConfig
from .actor import BeamSearchSettings, BeamSettings
from .network import TokenNetwork

_MOST_TOKENS = 1024  # in a window: attention's memory grows with the square


class TTConfig(SequenceModelConfig, BeamSearchSettings):
    attention_heads: PositiveInt = 4  # in each attention layer
    context: int = Field(5, ge=2)  # the steps that the model sees at once
    max_gradient_norm: PositiveFloat = 1.0  # larger gradients are scaled down to this
    bins: int = Field(100, ge=2)  # the tokens into which each number is cut
    action_weight: PositiveFloat = 5.0  # of an action's tokens; the others weigh 1
    termination_penalty: NonNegativeFloat = 0.0  # taken off the reward of a step that terminates


class TT(SequenceLearner):
    Config = TTConfig
    needs = LearnerNeeds(
        rewards=True, discrete_actions_allowed=True, seeds_can_share_a_pack=False, images_allowed=False
    )
    actor_kind = "beam-search"

    def __init__(self, config: TTConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = BeamSettings(
            **config.model_dump(include=set(BeamSettings.model_fields) - {"context", "bins"}),
            context=self.fixed("context", min(config.context, int(problem.data.lengths.max()))),
            bins=max(config.bins, problem.actions.size if problem.discrete else 0),
        )
        stream, size = problem.pack.streams("actor")[0], problem.layout.vector_size
        self.model = TokenNetwork(stream, size, problem.actions, self.settings, config.dropout)
        self.actor = self.group(self.model, problem.steps)
        weights = torch.ones(self.settings.context, self.model.per_step + 1)
        weights[:, list(self.model.action_columns)] = config.action_weight
        weights[0, 0] = 0
        self._weights = (weights / weights.mean()).to(problem.pack.device)

    @classmethod
    def check_schema(cls, config: TTConfig, schema: Schema, name: str) -> None:
        actions = int(np.prod(schema.action_space.shape)) if isinstance(schema.action_space, Box) else 1
        per_step = Layout.of(schema.observation_space).vector_size + actions + 1
        if per_step * config.context > _MOST_TOKENS:
            raise DataError(
                f"tt needs {per_step} tokens for a step of {name!r}, and {config.context} steps of context "
                f"would pass its limit of {_MOST_TOKENS}. Lower context, or use dt."
            )

    def measure(self, data: TrainingData) -> None:
        steps, scalers = data.transitions, data.scalers
        rewards = steps.logged_rewards() - self.config.termination_penalty * steps.terminal_rows()
        outcomes = np.stack([rewards, values_after(steps, rewards, self.config.discount)], 1).astype(
            np.float32
        )
        self._outcomes, rows = data.tensor(outcomes), sample_rows(np.ones(steps.steps, bool))
        assert steps.actions
        if scalers.actions.continuous:
            actions = list(scalers.actions.encode(take(steps.actions[""], rows)).T)
        else:
            actions = [np.arange(scalers.actions.size)]
        columns = [*scalers.observations.vectors(steps.observations, rows).T, *actions, *outcomes.T]
        for column, values in enumerate(columns):
            self.model.bins.fit(column, values)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Windows, noise: Noise) -> Tensor:
        rewards, values = torch.embedding(self._outcomes, batch.rows).unbind(-1)
        numbers = self.model.numbers(batch.observations, batch.actions, rewards)
        tokens = self.model.bins(torch.cat([numbers, values[..., None]], -1))[0]
        nll = -self.model(tokens[..., :-1]).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
        return batch.mean((nll * self._weights).mean(-1)[None])


def values_after(data: Transitions, rewards: np.ndarray, discount: float) -> np.ndarray:
    """Return, for each step, the discounted sum of its episode's later rewards."""
    values, rows, left = np.zeros(data.steps), data.last_rows, data.lengths - 1
    while len(rows := rows[left > 0] - 1):
        values[rows], left = rewards[rows + 1] + discount * values[rows + 1], left[left > 0] - 1
    return values
