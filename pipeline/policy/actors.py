"""Actors map scaled observations to scaled actions: their base classes, and the plain MLP's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from ..catalogue import ACTORS, LEARNERS
from ..core.errors import ConfigError
from ..core.resolve import resolve_built_in
from ..core.settings import Settings
from ..engine.data import Scalers
from ..engine.data.goals import GoalSpace
from ..engine.data.scalers import Actions
from ..engine.nets.networks import Network
from .folder import ActorSpec

SEEDS = 2**24  # that an episode can have. A float32 holds each exactly.


class Actor(ABC):
    """Stateless: all that an episode has to remember goes in and out as `memory`."""

    network: torch.nn.Module
    settings: Any
    reads_history = False
    goals: GoalSpace | None = None  # of an actor that needs a goal
    adjustable: tuple[str, ...] = ()  # those of its `settings` that may change after training
    takes_every_task = False  # it is built from the scalers of all tasks, since their spaces may differ
    samples = False  # its actions depend on the episode's seed
    chunk = 1  # the steps that it plans at once
    packs_memory = False  # its memory's `state`, a tensor `[B, n]`, is all that changes in an episode

    def initial_memory(self, batch: int, task: int, target: float | None) -> Any:
        """Return the memory at the start of `batch` episodes. By default there is none."""
        refuse_target(target)

    @abstractmethod
    def step(self, features: Tensor, rewards: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """Map features `[B, D]` to scaled actions `[B, A]`. `rewards` are the previous step's, raw."""

    def seeded(self, memory: Any, seeds: Tensor) -> Any:
        """Return a first `memory` with the episodes' seeds `[B]`, each below `SEEDS`."""
        return memory

    def aim(self, memory: Any, goals: Tensor) -> Any:
        """Return `memory` with these standardised goals `[B, G]`. It may be called before any step."""
        raise NotImplementedError

    def applied(self, memory: Any, actions: Tensor) -> Any:
        """Return `memory` with these scaled actions `[B, A]` as the last step's, but for rows of NaN."""
        return memory

    def plain_network(self, memory: Any) -> tuple[Network, slice] | None:
        """Return the network and its outputs that `step` chooses from, if that is all it does."""
        return None


def build_actor(spec: ActorSpec, scalers: Sequence[Scalers]) -> Actor:
    """Build an actor of the right shape, with arbitrary weights."""
    learner = resolve_built_in(spec.kind, LEARNERS, "learner") if spec.kind in LEARNERS else None
    kind = getattr(learner, "Actor", None) or resolve_built_in(spec.kind, ACTORS, "kind of policy network")
    return kind(spec.settings, scalers if kind.takes_every_task else scalers[0])


def refuse_target(target: float | None) -> None:
    if target is not None:
        raise ConfigError("This policy takes no target return; a Decision Transformer does.")


def checked_target(target: float | None, default: float) -> float:
    if target is not None and not (
        np.ndim(target) == 0 and np.asarray(target).dtype.kind in "iuf" and np.isfinite(target)
    ):
        raise ConfigError(f"The target return must be finite, got {target!r}.")
    return float(default if target is None else target)


class MLPSettings(Settings):
    hidden: tuple[PositiveInt, ...]
    outputs: PositiveInt  # of each head
    heads: PositiveInt = 1  # one for all tasks, or one per task


class MLPActor(Actor):
    """A shared trunk. Head k is the k-th slice of the last layer."""

    network: Network

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = shape = MLPSettings.model_validate(settings)
        streams = [np.random.default_rng(0)]
        self.network = Network(
            streams, scalers.observations.layout, shape.hidden, shape.outputs * shape.heads
        )
        self._actions = scalers.actions

    def initial_memory(self, batch: int, task: int, target: float | None) -> slice:
        refuse_target(target)
        start = task * self.settings.outputs if self.settings.heads > 1 else 0
        return slice(start, start + self.settings.outputs)

    def step(self, features: Tensor, rewards: Tensor, memory: slice) -> tuple[Tensor, slice]:
        return self._actions.choose(self.network.forward(features[None])[0, :, memory]), memory

    def plain_network(self, memory: slice) -> tuple[Network, slice]:
        return self.network, memory


class NoNetwork(Actor):
    """Corrects nothing, so that the policy is its base PID."""

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.network, self._size = torch.nn.Module(), scalers.actions.size

    def step(self, features: Tensor, rewards: Tensor, memory: None) -> tuple[Tensor, None]:
        return features.new_zeros(len(features), self._size), memory


def mlp_spec(network: Network, heads: int = 1) -> ActorSpec:
    settings = MLPSettings(hidden=network.hidden, outputs=network.outputs // heads, heads=heads)
    return ActorSpec(kind="mlp", settings=settings.model_dump(mode="json"))


def weights_of_seed(network: torch.nn.Module, index: int) -> dict[str, Tensor]:
    """Copy one seed's weights out of a pack."""
    stacked = getattr(network, "members", 1) > 1
    return {
        name: (tensor[index : index + 1] if stacked else tensor)
        .cpu()
        .clone(memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }


class NetworkPerTask(Actor):
    """Each task acts through a plain network with one head, which is put together on first use."""

    takes_every_task = True

    def __init__(self, scalers: Sequence[Scalers]) -> None:
        self.scalers = scalers
        self._networks: dict[int, Network] = {}

    def initial_memory(self, batch: int, task: int, target: float | None) -> int:
        refuse_target(target)
        if task not in self._networks:
            self._networks[task] = self.network_of(task)
        return task

    def step(self, features: Tensor, rewards: Tensor, memory: int) -> tuple[Tensor, int]:
        return self.scalers[memory].actions.choose(self._networks[memory].forward(features[None])[0]), memory

    def plain_network(self, memory: int) -> tuple[Network, slice]:
        return self._networks[memory], slice(None)

    @abstractmethod
    def network_of(self, task: int) -> Network: ...

    def blank(self, task: int, hidden: Sequence[int], heads: int = 1) -> Network:
        layout, size = self.scalers[task].observations.layout, self.scalers[task].actions.size
        return Network([np.random.default_rng(0)], layout, hidden, heads * size).requires_grad_(False)


class NumpyMLP:
    def __init__(self, network: Network, head: slice, actions: Actions) -> None:
        """`head` is the task's part of the outputs. The network must have no image and no layer norm."""
        layers = [
            (weight.detach().numpy()[0], bias.detach().numpy()[0]) for weight, bias in network.mlp.layers
        ]
        *self._hidden, (weight, bias) = layers
        self._head = weight[:, head][:, : actions.size], bias[:, head][:, : actions.size]
        self._continuous = actions.continuous

    @property
    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [*self._hidden, self._head]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """What `decode` takes: scaled actions, or a score for each choice."""
        values = features
        for weight, bias in self._hidden:
            values = values.dot(weight)
            values += bias
            np.maximum(values, 0, out=values)
        values = values.dot(self._head[0]) + self._head[1]
        return np.tanh(values) if self._continuous else values


class Recurrence(Protocol):
    """`Actor.step` with its memory as one tensor `[B, state_size]`, which is zeros at an episode's start."""

    state_size: int
    target: Any  # the return that it aims for, or None

    @property
    def step(self) -> Callable[..., tuple[Tensor, Tensor]]:
        """From the features, the reward, the state and any goals, to the actions and the next state."""

    def applied(self, state: Tensor, actions: Tensor) -> Tensor:
        """Do to the state what `Actor.applied` does to a memory."""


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


def with_last_action(state: Tensor, header: int, context: int, ending: Tensor) -> Tensor:
    """Put `ending` `[B, n]`, but for rows of NaN, at the end of the last finished step's slot.

    The state is the count of steps, more numbers up to `header`, and then `context` slots.
    """
    window, steps = state[:, header:].unflatten(1, (context, -1)), state[:, :1].long()
    last = (torch.arange(context) == steps.clamp(max=context - 1) - 1)[..., None]
    kept, old = window.split([window.shape[2] - ending.shape[1], ending.shape[1]], 2)
    new = torch.where(last & ~ending.isnan()[:, None], ending[:, None], old)
    return torch.cat([state[:, :header], torch.cat([kept, new], 2).flatten(1)], 1)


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

    def applied(self, memory: WindowState, actions: Tensor) -> WindowState:
        return memory._replace(state=self.with_action(memory.state, actions))

    def with_action(self, state: Tensor, actions: Tensor) -> Tensor:
        """Return the state with these actions as the last step's. By default it holds no actions."""
        return state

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

    def applied(self, state: Tensor, actions: Tensor) -> Tensor:
        return self.actor.with_action(state, actions)
