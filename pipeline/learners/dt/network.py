"""A causal backbone over (return to go, observation, action) triples."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor, nn

from ...core.settings import Settings
from ...engine.data import TrainingData
from ...engine.data.windows import Windows
from ...engine.layout import Layout
from ...engine.nets.cnn import Encoder
from ...engine.nets.dynamics import LEAST_STD, typical_change
from ...engine.nets.state_space import StateSpace
from ...engine.nets.transformer import Backbone, CausalTransformer, in_fp32, init_gpt_weights, seeded

TOKENS_PER_STEP = 3  # and one more with regions
OPTIONS = ("backbone", "state_size", "forecasts", "regions")


class TransformerShape(Settings):
    width: PositiveInt
    layers: PositiveInt
    attention_heads: PositiveInt
    context: PositiveInt
    longest_episode: PositiveInt  # later steps share the last one's embedding
    return_scale: PositiveFloat
    backbone: Literal["attention", "state-space"] = "attention"
    state_size: PositiveInt = 1  # per channel of a state-space layer
    forecasts: bool = False  # it also predicts the next observation and return
    regions: int | None = Field(None, ge=2)  # bins per action, named by a token ahead of the action's own

    @model_serializer(mode="wrap")
    def _without_unused_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """They would change the fingerprint of a plain Decision Transformer."""
        fields = TransformerShape.model_fields
        return {k: v for k, v in dump(self).items() if k not in OPTIONS or v != fields[k].default}

    @property
    def tokens_per_step(self) -> int:
        return TOKENS_PER_STEP + bool(self.regions)


class DecisionNetwork(nn.Module):
    transformer: Backbone  # stored weights go by this name, whatever the backbone

    def __init__(
        self,
        stream: np.random.Generator,
        layout: Layout,
        action_size: int,
        shape: TransformerShape,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.encoder = Encoder([stream], layout)
        with seeded(stream):
            self.step_embedding = nn.Embedding(shape.longest_episode, width)
            self.return_embedding = nn.Linear(1, width)
            self.observation_embedding = nn.Linear(self.encoder.size, width)
            self.action_embedding = nn.Linear(action_size, width)
            self.transformer = _backbone(shape, dropout)
            self.head = nn.Linear(width, action_size)
            init_gpt_weights(self.step_embedding, self.head)
            if shape.backbone == "attention":
                init_gpt_weights(self.transformer)
            if shape.forecasts:
                self.forecast = Forecast(width, layout.vector_size)
                init_gpt_weights(self.forecast)
            if shape.regions:
                self.regions = Regions(width, action_size, shape.regions)

    def forward(self, returns_to_go: Tensor, observations: Tensor, actions: Tensor, steps: Tensor) -> Tensor:
        """Map windows `[B, K, ...]` to outputs `[B, K, A]`.

        Each sees no later step, and of its own action at most the region.
        """
        return self.read_out(self.hidden_states(self.tokens(returns_to_go, observations, actions, steps)))

    def tokens(self, returns_to_go: Tensor, observations: Tensor, actions: Tensor, steps: Tensor) -> Tensor:
        """Embed each step as `[..., tokens_per_step, W]`."""
        tokens = [self.situation_tokens(returns_to_go, observations, steps)]
        if self.shape.regions:
            tokens.append(self.region_token(self.regions.of(actions), steps))
        return torch.cat([*tokens, self.action_token(actions, steps)], -2)

    def hidden_states(self, tokens: Tensor) -> Tensor:
        """Map `[B, K, tokens_per_step, W]` to the states `[B, K, W]` just ahead of the actions."""
        per_step = tokens.shape[2]
        return self.transformer(tokens.flatten(1, 2)[:, :-1], slice(per_step - 2, None, per_step))[0]

    def every_hidden_state(self, tokens: Tensor) -> Tensor:
        """Return a state for every token. A step's last has seen its action, so forecasts read it."""
        return self.transformer(tokens.flatten(1, 2))[0].unflatten(1, tokens.shape[1:3])

    def situation_tokens(self, returns_to_go: Tensor, observations: Tensor, steps: Tensor) -> Tensor:
        """Embed what is known before acting as `[..., 2, W]`. Returns are in raw units."""
        features = self.encoder(observations.flatten(0, -2)[None]).view(*steps.shape, -1)
        returns = self.return_embedding(returns_to_go[..., None] / self.shape.return_scale)
        return torch.stack([returns, self.observation_embedding(features)], -2) + self._when(steps)

    def region_token(self, codes: Tensor, steps: Tensor) -> Tensor:
        return self.regions.embedding(codes)[..., None, :] + self._when(steps)

    def action_token(self, actions: Tensor, steps: Tensor) -> Tensor:
        return self.action_embedding(actions)[..., None, :] + self._when(steps)

    def read_out(self, hidden: Tensor) -> Tensor:
        return in_fp32(self.head, hidden)

    def take_weights(self, weights: Mapping[str, Tensor], share: float = 1.0) -> None:
        """Move a `share` of the way to those `weights`. Of the step embeddings, only those that both have.

        The forecast's units stay, since they belong to a task's data.
        """
        units = dict(self.named_buffers())
        for name, theirs in weights.items():
            if name not in units:
                ours = self.get_parameter(name).data
                ours[: len(theirs)].lerp_(theirs[: len(ours)].to(ours.device), share)

    def _when(self, steps: Tensor) -> Tensor:
        return self.step_embedding(steps.clamp(max=self.shape.longest_episode - 1))[..., None, :]


def _backbone(shape: TransformerShape, dropout: float) -> Backbone:
    if shape.backbone == "attention":
        return CausalTransformer(shape.width, shape.layers, shape.attention_heads, dropout)
    return StateSpace(shape.width, shape.layers, shape.state_size, shape.tokens_per_step, dropout)


class TransformerSettings(TransformerShape):
    target_return: float
    # The returns to go that the data holds. The model is never asked for one outside them.
    lowest_to_go: float
    highest_to_go: float


class Forecast(nn.Module):
    """The change that a step makes to the observation's vector, then its reward, each of about unit size."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, vector_size: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, vector_size + 1)
        self.register_buffer("centre", torch.zeros(vector_size + 1))
        self.register_buffer("spread", torch.ones(vector_size + 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return in_fp32(self.head, hidden)

    def measure(self, data: TrainingData) -> None:
        rewards = data.transitions.logged_rewards()
        spread = max(float(rewards.std()), LEAST_STD * float(np.abs(rewards).max())) or 1.0
        self.spread.copy_(torch.cat([typical_change(data), torch.tensor([spread])]))
        self.centre[-1] = float(rewards.mean())

    def targets(self, batch: Windows) -> Tensor:
        size = len(self.spread) - 1
        change = batch.transitions.next_observations[..., :size] - batch.observations[..., :size]
        return (torch.cat([change, batch.rewards[..., None]], -1) - self.centre) / self.spread

    def means(self, errors: Tensor, batch: Windows) -> tuple[Tensor, Tensor]:
        """Return each seed's mean of `errors` for the next observation, and for the return."""
        of_observation = errors[..., :-1].sum(-1) / max(1, errors.shape[-1] - 1)
        return batch.mean(of_observation, batch.has_next), batch.mean(errors[..., -1])

    def outcomes(self, hidden: Tensor, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next observations' features, and the rewards in raw units."""
        predicted = self(hidden) * self.spread + self.centre
        return observations + predicted[..., :-1], predicted[..., -1]


class Regions(nn.Module):
    """Cuts each action's range into equal bins. A bin's code says which of the inner edges lie below it."""

    def __init__(self, width: int, action_size: int, bins: int) -> None:
        super().__init__()
        self.bins, size = bins, action_size * (bins - 1)
        self.embedding, self.head = nn.Linear(size, width), nn.Linear(width, size)

    def forward(self, hidden: Tensor) -> Tensor:
        """Return the logit of each number of the code."""
        return in_fp32(self.head, hidden)

    def of(self, actions: Tensor) -> Tensor:
        edges = torch.arange(1, self.bins, device=actions.device) * (2 / self.bins) - 1
        return (actions[..., None] > edges).flatten(-2).float()

    def chosen(self, hidden: Tensor) -> Tensor:
        """Return the code of each action's median bin."""
        above = (self(hidden) > 0).unflatten(-1, (-1, self.bins - 1)).sum(-1, keepdim=True)
        return (above > torch.arange(self.bins - 1, device=hidden.device)).flatten(-2).float()
