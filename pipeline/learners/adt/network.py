"""A causal transformer over (prompt and observation, action) pairs, with the network that prompts it."""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ...core.settings import Settings
from ...engine.data.goals import GoalSpace
from ...engine.layout import Layout
from ...engine.nets.cnn import Encoder
from ...engine.nets.transformer import CausalTransformer, in_fp32, init_gpt_weights, seeded


class PromptedShape(Settings):
    width: PositiveInt
    layers: PositiveInt
    attention_heads: PositiveInt
    context: PositiveInt


class PromptedNetwork(nn.Module):
    """A prompt is a state's value, or with `goals` a subgoal. Its owner supplies the `prompter`."""

    prompter: nn.Module
    prompt_units: Tensor

    def __init__(
        self, stream: np.random.Generator, layout: Layout, action_size: int, shape: PromptedShape,
        goals: GoalSpace | None, dropout: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.goals, self.encoder, width = goals, Encoder([stream], layout), shape.width
        self.register_buffer("prompt_units", torch.ones(goals.size if goals else 1))
        with seeded(stream):
            self.situation_embedding = nn.Linear(len(self.prompt_units) + self.encoder.size, width)
            self.action_embedding = nn.Linear(action_size, width)
            # Places in the window, not steps of the episode: paths that cross at different times must join.
            self.places = nn.Parameter(0.02 * torch.randn(shape.context, 1, width))
            self.transformer = CausalTransformer(width, shape.layers, shape.attention_heads, dropout)
            self.head = nn.Linear(width, action_size)
            init_gpt_weights(self.transformer, self.head)

    def forward(self, prompts: Tensor, observations: Tensor, actions: Tensor) -> Tensor:
        """Map windows `[B, K, ...]` to outputs `[B, K, A]`. None sees its own action or later steps."""
        return self.outputs(
            torch.stack([self.situation(prompts, observations), self.action_embedding(actions)], 2)
        )

    def situation(self, prompts: Tensor, observations: Tensor) -> Tensor:
        if self.goals:
            prompts, observations = prompts - self.goals.of(observations), self.goals.blind(observations)
        features = self.encoder(observations.flatten(0, -2)[None]).view(*prompts.shape[:-1], -1)
        return self.situation_embedding(torch.cat([prompts / self.prompt_units, features], -1))

    def outputs(self, tokens: Tensor) -> Tensor:
        """Return the outputs for tokens `[B, K, 2, W]`."""
        hidden = self.transformer((tokens + self.places).flatten(1, 2)[:, :-1], slice(0, None, 2))[0]
        return in_fp32(self.head, hidden)
