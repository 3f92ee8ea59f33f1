"""Goal-conditioned predictive coding (Zeng et al. 2023).

A transformer squeezes the last few states and the goal into slots, from which the states around and ahead
must be rebuilt. An MLP then acts on the slots.
"""

from typing import Any, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ..engine.data import Scalers
from ..engine.data.goals import Goals, GoalSpace, WithGoals
from ..engine.nets.networks import GoalNetwork
from ..engine.nets.transformer import BidirectionalTransformer, in_fp32, seeded
from ..engine.objective import Noise, Phase
from ..policy.actors import WindowedActor, WindowState, refuse_target
from .base import LearnerNeeds, Problem
from .goal_base import GoalConfig, GoalLearner, GoalSettings

_MOST_MASKED = 0.8


class GCPCConfig(GoalConfig):
    batch_size: PositiveInt = 128  # the samples in each update
    width: PositiveInt = 64  # the numbers in each token
    layers: PositiveInt = 2  # the blocks of the backbone
    attention_heads: PositiveInt = 2  # in each attention layer
    context: PositiveInt = 5  # the states that it reads, the current one included
    slots: PositiveInt = 4  # the vectors that sum up a trajectory
    future: PositiveInt = 20  # how many steps ahead it predicts
    future_stride: PositiveInt = 4  # of those, every so many

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError("width must be a multiple of attention_heads")
        return self


class CodingSettings(GoalSettings):
    width: PositiveInt
    layers: PositiveInt
    attention_heads: PositiveInt
    context: PositiveInt
    slots: PositiveInt


class SlotEncoder(nn.Module):
    def __init__(self, goals: GoalSpace, shape: CodingSettings) -> None:
        super().__init__()
        self.goals, self._slots = goals, slice(0, shape.slots)
        self.state, self.goal = (
            nn.Linear(size, shape.width) for size in (goals.layout.vector_size, goals.size)
        )
        self.slots = nn.Parameter(torch.randn(1, shape.slots, shape.width) / 2)
        self.places = nn.Parameter(torch.randn(1, shape.context, shape.width) / 2)
        self.transformer = BidirectionalTransformer(shape.width, shape.layers, shape.attention_heads, 0.0)

    def forward(self, states: Tensor, shown: Tensor, goals: Tensor) -> Tensor:
        """Summarise the `shown` states of `[B, K, D]`, the current one last, as `[B, slots, W]`."""
        slots, goal = self.slots.expand(states.shape[0], -1, -1), self.goal(goals)[:, None]
        tokens = torch.cat([slots, goal, self.state(self.goals.blind(states)) + self.places], 1)
        always = shown.new_ones(shown.shape[0], slots.shape[1] + 1)
        return self.transformer(tokens, torch.cat([always, shown], 1), self._slots)


class CodingNetwork(nn.Module):
    def __init__(
        self, stream: np.random.Generator, goals: GoalSpace, shape: CodingSettings, outputs: int
    ) -> None:
        super().__init__()
        with seeded(stream):
            self.summariser = SlotEncoder(goals, shape)
        self.policy = GoalNetwork(
            [stream], goals, shape.hidden, outputs, extra_inputs=shape.slots * shape.width
        )

    def forward(self, states: Tensor, shown: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for an action, and the slots. Cloning passes no gradient to the encoder."""
        slots = self.summariser(states, shown, goals)
        outputs = self.policy.forward(states[None, :, -1], goals[None], slots.detach().flatten(1)[None])
        return outputs[0], slots


class SlotDecoder(nn.Module):
    """States `[B, places, D]` from the slots alone."""

    def __init__(self, shape: CodingSettings, places: int, size: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.randn(1, places, shape.width) / 2)
        self.transformer = BidirectionalTransformer(shape.width, 1, shape.attention_heads, 0.0)
        self.head = nn.Linear(shape.width, size)

    def forward(self, slots: Tensor) -> Tensor:
        tokens = torch.cat([slots, self.places.expand(len(slots), -1, -1)], 1)
        return in_fp32(self.head, self.transformer(tokens, None, slice(slots.shape[1], None)))


class GCPC(GoalLearner):
    Config = GCPCConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, seeds_can_share_a_pack=False, images_allowed=False)
    actor_kind = "predictive-coding"

    def __init__(self, config: GCPCConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        sizes = config.model_dump(include=set(CodingSettings.model_fields))
        self.settings = CodingSettings(**sizes, goal_columns=self.goals.columns)
        (stream,) = problem.pack.streams("actor")
        self.actor = self.group(CodingNetwork(stream, self.goals, self.settings, problem.actions.size))
        ahead = range(1, min(config.future, int(problem.data.lengths.max())) + 1, config.future_stride)
        self._offsets = torch.tensor([*range(1 - config.context, 1), *ahead], device=problem.pack.device)
        with seeded(stream):
            self.decoder = self.group(
                SlotDecoder(self.settings, len(self._offsets), problem.layout.vector_size)
            )

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows = self.config.batch_size
        return {"masked_share": (rows, 1), "mask": (rows, self.config.context)}

    def phases(self) -> list[Phase]:
        return [Phase("total", [self.actor, self.decoder], self.total_loss)]

    def total_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        share, draws = (torch.special.ndtr(noise[name][0]) for name in ("masked_share", "mask"))
        is_current = self._offsets[: self.config.context] == 0
        reconstruction, cloning = self.losses(batch, (draws > _MOST_MASKED * share) | is_current)
        return reconstruction + cloning

    def losses(self, batch: WithGoals, unmasked: Tensor | bool) -> tuple[Tensor, Tensor]:
        (goals,), context = batch.goals, self.config.context
        states, real = self.states_around(goals)
        outputs, slots = self.actor(states[:, :context], real[:, :context] & unmasked, goals.values[0])
        # Where it is going tells the policy more than where it is, which the policy sees for itself.
        moves = self.goals.blind(states - states[:, context - 1, None])
        errors = (self.decoder(slots) - moves).square().mean(-1)
        cloning = self.problem.actions.cloning_loss(outputs, batch.actions[0]).mean()
        return ((errors * real).sum() / real.sum())[None], cloning[None]

    def states_around(self, goals: Goals) -> tuple[Tensor, Tensor]:
        """Return the states `[B, T, D]` around each step, and which of them its episode really has."""
        source, rows = goals.source, goals.starts[0, :, None]
        offsets = self._offsets.maximum(-source.steps_before(rows)).minimum(source.steps_left(rows))
        return source.data.observations(source.ahead(rows, offsets)), offsets == self._offsets

    def diagnostics(self, batch: WithGoals) -> dict[str, Tensor]:
        return dict(zip(("rebuilding_error", "cloning_error"), self.losses(batch, True), strict=True))


class CodingActor(WindowedActor):
    """The state is, for each of the last steps, its features and a 1; zeros before the episode began."""

    network: CodingNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        shape, layout = CodingSettings.model_validate(settings), scalers.observations.layout
        self.goals, self._actions = GoalSpace(layout, shape.goal_columns), scalers.actions
        self.network = CodingNetwork(np.random.default_rng(0), self.goals, shape, scalers.actions.size)
        self._per_step = layout.vector_size + 1
        self.state_size = shape.context * self._per_step

    def initial_memory(self, batch: int, task: int, target: float | None) -> WindowState:
        refuse_target(target)
        return WindowState(torch.zeros(batch, self.state_size))

    def advance(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, Tensor]:
        assert memory.goals is not None
        state = torch.cat([memory.state[:, self._per_step :], features, torch.ones_like(features[:, :1])], 1)
        steps = state.unflatten(1, (-1, self._per_step))
        outputs, _ = self.network.forward(steps[..., :-1], steps[..., -1] > 0, memory.goals)
        return self._actions.choose(outputs), state
