"""Acting from plans that last several steps, such as chunks of actions, with a receding horizon.

An episode's state is its seed, its place in the present plan, and that plan. The noise of a plan follows from
the seed by integer arithmetic, so `act`, a server and an ONNX runtime all draw the same.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.data import Scalers
from .actors import SEEDS, Actor, OwnGraph, refuse_target

_PRIME = 2**31 - 1  # the square of any smaller number fits int64
_MULTIPLIER, _INCREMENT = 1140671485, 12820163  # they lead through all seeds before any comes again
_LEVELS = 2**23  # of a uniform number, whose midpoints float32 holds exactly
MOST_CHUNK = 1024


class ChunkSettings(Settings):
    chunk: int = Field(ge=1, le=MOST_CHUNK)
    replan_every: PositiveInt

    @model_validator(mode="after")
    def _check_replanning(self) -> Self:
        check_replanning(self.chunk, self.replan_every)
        return self


def check_replanning(chunk: int | str, replan_every: int | None) -> None:
    if isinstance(chunk, int) and replan_every and replan_every > chunk:
        raise ValueError(f"replan_every must not exceed chunk, which is {chunk}")


def usual_replanning(chunk: int, data: Transitions) -> int:
    """Return half a chunk, but no more steps than an episode has, since the others were never learned."""
    return min(max(1, chunk // 2), int(data.lengths.max()))


class ChunkNetwork(nn.Module, ABC):
    """Built from random streams, a layout, the actions and settings. Its tensors lead with `[S, B]`."""

    settings: Any
    plan_size: int
    noise_size = 0  # the normal numbers that a plan takes

    @abstractmethod
    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor: ...

    def follow(self, observations: Tensor, plan: Tensor, place: Tensor) -> Tensor:
        """Return the scaled action at `place` `[S, B, 1]` in a plan, which by default is a chunk of them."""
        size = self.plan_size // self.settings.chunk
        return plan.gather(-1, place * size + torch.arange(size))


class RecedingHorizon:
    """One task's step, on a state that is zeros at the start of an episode with the seed 0."""

    target = None

    def __init__(self, network: ChunkNetwork, task: int) -> None:
        self.network, self.task, self.state_size = network, task, 2 + network.plan_size

    def step(
        self, features: Tensor, reward: Tensor, state: Tensor, may_plan: bool = True
    ) -> tuple[Tensor, Tensor]:
        network, every = self.network, self.network.settings.replan_every
        seeds, place, plan = state[:, :1].long() % SEEDS, state[:, 1:2].long() % every, state[:, 2:]
        if may_plan:
            noise = normal_noise(seeds, network.noise_size) if network.noise_size else features
            is_due, fresh = place == 0, network.plan(features[None], noise[None], self.task)[0]
            plan = torch.where(is_due, fresh, plan)
            seeds = torch.where(is_due, (seeds * _MULTIPLIER + _INCREMENT) % SEEDS, seeds)
        actions = network.follow(features[None], plan[None], place[None])[0]
        return actions, torch.cat([seeds.float(), ((place + 1) % every).float(), plan], 1)

    def applied(self, state: Tensor, actions: Tensor) -> Tensor:
        return state


def normal_noise(seeds: Tensor, size: int) -> Tensor:
    """Return `size` standard normal numbers for each of the seeds `[B, 1]`, by hashing and Box-Muller."""
    mixed = (seeds * 48271 + 1_234_567_891) % _PRIME
    for offset in (7919 * torch.arange(2 * size), 987_654_321, 192_837_465):
        mixed = (mixed * mixed + offset) % _PRIME
    uniform = ((mixed % _LEVELS).float() + 0.5) / _LEVELS
    return (-2 * uniform[:, :size].log()).sqrt() * (2 * math.pi * uniform[:, size:]).cos()


class ChunkMemory(NamedTuple):
    horizon: RecedingHorizon
    state: Tensor


class ChunkActor(Actor, OwnGraph):
    """A subclass names its network and that network's settings."""

    Network: ClassVar[Any]
    Settings: ClassVar[type[ChunkSettings]] = ChunkSettings
    network: Any
    adjustable: tuple[str, ...] = ("replan_every",)
    packs_memory = True

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = self.Settings.model_validate(settings)
        self.network = self.blank(scalers)
        self.chunk, self.reads_history = self.settings.chunk, self.settings.replan_every > 1
        self.samples = self.network.noise_size > 0

    def blank(self, scalers: Scalers) -> ChunkNetwork:
        streams = [np.random.default_rng(0)]
        return self.Network(streams, scalers.observations.layout, scalers.actions, self.settings)

    def horizon_of(self, task: int) -> RecedingHorizon:
        return RecedingHorizon(self.network, task)

    def initial_memory(self, batch: int, task: int, target: float | None) -> ChunkMemory:
        refuse_target(target)
        horizon = self.horizon_of(task)
        return ChunkMemory(horizon, torch.zeros(batch, horizon.state_size))

    def seeded(self, memory: ChunkMemory, seeds: Tensor) -> ChunkMemory:
        return memory._replace(state=torch.cat([seeds[:, None].float(), memory.state[:, 1:]], 1))

    def step(self, features: Tensor, rewards: Tensor, memory: ChunkMemory) -> tuple[Tensor, ChunkMemory]:
        # A graph cannot branch, and so plans at every step. Here a plan is made only when one is due.
        is_due = not (memory.state[:, 1].long() % self.settings.replan_every).all()
        actions, state = memory.horizon.step(features, rewards, memory.state, is_due)
        return actions, memory._replace(state=state)

    def recurrence(self, memory: ChunkMemory) -> RecedingHorizon:
        return memory.horizon
