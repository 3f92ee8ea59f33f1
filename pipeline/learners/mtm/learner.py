"""Masked Trajectory Models (Wu et al. 2023): rebuild a window of steps from a random part of it."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from ...engine.data import TrainingData
from ...engine.data.windows import Windows
from ...engine.objective import Noise, Phase
from ..base import LearnerNeeds, Problem
from ..dt.learner import DTConfig
from ..sequence_base import SequenceLearner
from .actor import MaskedSettings
from .network import ACTION, KINDS, OBSERVATION, MaskedNetwork

_CUT_SHARE = 0.6  # of the windows; the others show what follows an action, which recovering it needs
_CUTS = (0.1, 0.3)  # the probability that the cut falls on a step's return, and on that or its observation


class MTMConfig(DTConfig):
    layers: PositiveInt = 2  # of the encoder
    decoder_layers: PositiveInt = 1  # the blocks after the encoder
    attention_heads: PositiveInt = 4  # in each attention layer
    context: int = Field(4, ge=2)  # the steps that the model sees at once
    dropout: float = Field(0.0, ge=0, lt=1)  # the share of activations dropped in training
    action_weight: PositiveFloat = 5.0  # of the actions' error; the other kinds weigh 1
    hidden_shares: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(
        (0.0, 0.0, 0.5, 1.0),
        min_length=1,
        description="Each kind of token in each window is hidden with one of these probabilities.",
    )


class MTM(SequenceLearner):
    Config = MTMConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, seeds_can_share_a_pack=False, images_allowed=False)
    actor_kind = "masked"

    def __init__(self, config: MTMConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        longest, best = int(problem.data.lengths.max()), float(self.problem.data.returns().max())
        self.settings = MaskedSettings(
            **config.model_dump(include={"width", "layers", "decoder_layers", "attention_heads"}),
            context=self.fixed("context", min(config.context, longest + 1)),  # with the final observation
            longest_episode=self.fixed("longest_episode", longest),
            target_return=best if config.target_return is None else config.target_return,
        )
        stream, sizes = problem.pack.streams("actor")[0], (problem.layout.vector_size, problem.actions.size)
        self.model = MaskedNetwork(stream, *sizes, self.settings, config.dropout)
        self.actor = self.group(self.model, problem.steps)
        self._shares = torch.tensor(config.hidden_shares, device=problem.pack.device)

    def measure(self, data: TrainingData) -> None:
        self.model.measure(data)

    def noise(self) -> dict[str, tuple[int, ...]]:
        batch, context = self.config.batch_size, self.settings.context
        return {
            "shares": (batch, 1, len(KINDS)),
            "hidden": (batch, context, len(KINDS)),
            "cut": (2, batch, 1, 1),
        }

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def shown(self, noise: Noise) -> Tensor:
        """Flag a random part of the tokens `[B, K, 3]` that come before a random cut."""
        shares, hidden, cut = (
            torch.special.ndtr(noise[name][0]).clamp(max=1 - 1e-6) for name in self.noise()
        )
        spared = hidden >= self._shares.take((shares * len(self._shares)).long())
        first_cut = (cut[0] * self.settings.context / _CUT_SHARE).long() * len(KINDS) + sum(
            cut[1] > probabilities for probabilities in _CUTS
        )
        order = torch.arange(spared[0].numel(), device=spared.device).view(spared.shape[1:])
        return spared & (order < first_cut)

    def actor_loss(self, batch: Windows, noise: Noise) -> Tensor:
        # The first place after an episode's end holds its final observation.
        observations = torch.cat(
            [batch.observations[:, :, :1], batch.transitions.next_observations[:, :, :-1]], 2
        )
        observed = torch.cat([batch.real[..., :1], batch.has_next[..., :-1]], -1)
        shown = self.shown(noise) & torch.stack([batch.real, observed, batch.real], -1)[0]
        # Copying a shown change or action would crowd out predicting a hidden one.
        seen = shown[..., OBSERVATION]
        to_predict = pad(observed[..., 1:] & ~(seen[:, 1:] & seen[:, :-1]), (0, 1))
        returns = self.model.return_tokens(batch.returns_to_go, batch.steps)
        rebuilt = self.model(returns[0], observations[0], batch.actions[0], shown)
        changes = self.model.changes(observations[0])[None]
        cloning = self.problem.actions.cloning_loss(rebuilt.actions, batch.actions)
        return (
            batch.mean((rebuilt.returns - returns).square())
            + batch.mean((rebuilt.observations - observations).square().mean(-1), observed)
            + batch.mean((rebuilt.changes - changes).square().mean(-1), to_predict)
            + self.config.action_weight * batch.mean(cloning, batch.real & ~shown[..., ACTION])
        )
