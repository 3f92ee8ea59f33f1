"""Actors that carry a state from step to step, and how they give an ONNX graph or refuse to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..core.errors import ConfigError
from .actors import Actor


class Recurrence(Protocol):
    """`Actor.step` with its memory as one tensor `[B, state_size]`, which is zeros at an episode's start."""

    state_size: int
    target: Any  # the return that it aims for, or None

    @property
    def step(self) -> Callable[..., tuple[Tensor, Tensor]]:
        """From the features, the reward, the state and any goals, to the actions and the next state."""


class OwnGraph(ABC):
    """Without this, an actor's `step` is traced as it is, or refused if the actor reads the history."""

    @abstractmethod
    def recurrence(self, memory: Any) -> Recurrence | None:
        """Return the graph of episodes that start from `memory`, or None to trace `step` itself."""


def no_graph(reason: str) -> ConfigError:
    return ConfigError(
        f"This policy has no ONNX form, because {reason}. With --no-onnx, only the policy folder is written."
    )


def recurrence_of(actor: Actor, memory: Any, learner: str) -> Recurrence | None:
    if isinstance(actor, OwnGraph):
        return actor.recurrence(memory)
    if actor.reads_history:
        raise no_graph(f"what this {learner} policy carries from step to step is not a tensor of one size")
    return None


def present_slot(steps: Tensor, context: int) -> Tensor:
    """Flag the place of each episode's present step, `[B, K]`."""
    return torch.arange(context) == steps.clamp(max=context - 1)[:, None]


def slide_window(window: Tensor, steps: Tensor) -> Tensor:
    """Return the window `[B, K, ...]` with room for the step after these."""
    context = window.shape[1]
    shifted = window.index_select(1, torch.tensor([*range(1, context), 0]))
    return torch.where((steps + 1 >= context).view(-1, *[1] * (window.dim() - 1)), shifted, window)


class WindowState(NamedTuple):
    state: Tensor
    target: float | None = None
    goals: Tensor | None = None


class WindowedActor(Actor, OwnGraph):
    reads_history = True
    state_size: int

    @abstractmethod
    def advance(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, Tensor]:
        """Return scaled actions, and the next state."""

    def step(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, WindowState]:
        actions, state = self.advance(features, rewards, memory)
        return actions, memory._replace(state=state)

    def aim(self, memory: WindowState, goals: Tensor) -> WindowState:
        return memory._replace(goals=goals)

    def recurrence(self, memory: WindowState) -> Recurrence:
        return _Advancing(self, self.state_size, memory.target)


@dataclass
class _Advancing:
    actor: WindowedActor
    state_size: int
    target: float | None

    def step(
        self, features: Tensor, reward: Tensor, state: Tensor, goals: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self.actor.advance(features, reward, WindowState(state, self.target, goals))
