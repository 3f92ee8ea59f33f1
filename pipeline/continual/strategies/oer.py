"""Offline experience replay (Gai, Wang and He 2023), with its dual behaviour cloning.

A fresh learner solves the task undisturbed. The student, which is what acts, then clones that learner on the
task's data while it keeps cloning the earlier ones on the memory.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ...core.settings import Settings
from ...core.spaces import Box
from ...engine.data import Scalers
from ...engine.data.batches import Batch
from ...engine.layout import Layout
from ...engine.nets.networks import Network
from ...policy.actors import NetworkPerTask
from ...policy.folder import ActorSpec
from ..context import TaskContext
from ..memory import ReplayBatch, ReplayMemory, pad_to_width
from ..selectors.base import seeds_of
from ..state import ContinualState
from .base import Strategy, other_tasks, own_learner, remember
from .student import ReplayStudent, StudentConfig

_NEVER = -1e9  # the logit of an action that a task does not have


class OER(Strategy):
    Config = StudentConfig
    keeps_rows = needs_state = True
    takes_differing_spaces = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        context.train(own_learner(state, context))
        if context.spaces_differ:
            student = SlottedStudent(state, other_tasks(state, context), context, self.config)
            student.fit()
            return ContinualState(student.network, self.memories(state, context))
        teacher = context.teacher()
        network = context.student(self.config.keeper_hidden or teacher.hidden, state.network)
        ReplayStudent(network, teacher, other_tasks(state, context), context, self.config).fit()
        return ContinualState(network, self.memories(state, context))

    def memories(self, state: ContinualState, context: TaskContext) -> list[ReplayMemory]:
        return remember(state, context)


class Joint(OER):
    keeps_rows = False

    def memories(self, state: ContinualState, context: TaskContext) -> list[ReplayMemory]:
        rows = np.arange(context.data.transitions.steps)
        new = [seed.memory_of(rows) for seed in seeds_of(context)]
        return (
            [old + own for old, own in zip(other_tasks(state, context), new, strict=True)]
            if state.memories
            else new
        )


class SlottedSettings(Settings):
    hidden: tuple[PositiveInt, ...] = Field(min_length=1)


class SlottedNetwork(nn.Module):
    def __init__(
        self, streams: Sequence[np.random.Generator], scalers: Sequence[Scalers], hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.inputs = _input_slots([each.observations.layout for each in scalers])
        ends = list(accumulate(each.actions.size for each in scalers))
        self.outputs = [range(end - each.actions.size, end) for each, end in zip(scalers, ends, strict=True)]
        self._width = max(slot.stop for slot in self.inputs)
        self.network = Network(streams, Layout.of(Box.of((self._width,))), hidden, ends[-1])
        self.members, self.hidden = len(streams), tuple(hidden)
        for name, slots in (("first_inputs", self.inputs), ("first_outputs", self.outputs)):
            self.register_buffer(name, torch.tensor([slot.start for slot in slots]), persistent=False)

    def forward(self, observations: Tensor, tasks: Tensor, size: int) -> Tensor:
        """Return outputs `[S, B, size]` for zero-padded rows. Those past a task's own mean nothing."""
        places = self._places("first_inputs", tasks, observations.shape[-1], self._width)
        slotted = observations.new_zeros(*tasks.shape, self._width).scatter_add_(2, places, observations)
        places = self._places("first_outputs", tasks, size, self.network.outputs)
        return self.network.forward(slotted).gather(2, places)

    def grow_from(self, earlier: "Network | SlottedNetwork") -> None:
        """Copy the weights of a smaller network. Slots and heads are only ever added at the end."""
        source = earlier.network if isinstance(earlier, SlottedNetwork) else earlier
        for old, new in zip(source.parameters(), self.network.parameters(), strict=True):
            new.data[:, : old.shape[1], : old.shape[2]] = old.data

    def actor_spec(self, action_size: int) -> ActorSpec:
        return ActorSpec(kind="slotted", settings={"hidden": list(self.hidden)})

    def _places(self, firsts: str, tasks: Tensor, count: int, end: int) -> Tensor:
        places = self.get_buffer(firsts)[tasks][..., None] + torch.arange(count, device=tasks.device)
        return places.clamp_(max=end - 1)


class SlottedActor(NetworkPerTask):
    network: SlottedNetwork

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        super().__init__(scalers)
        hidden = SlottedSettings.model_validate(settings).hidden
        self.network = SlottedNetwork([np.random.default_rng(0)], scalers, hidden)

    def network_of(self, task: int) -> Network:
        own, whole = self.blank(task, self.network.hidden), self.network.network.mlp.layers
        inputs, outputs = list(self.network.inputs[task]), list(self.network.outputs[task])
        whole[0] = whole[0][0][:, inputs], whole[0][1]
        whole[-1] = whole[-1][0][..., outputs], whole[-1][1][..., outputs]
        own.mlp.set_layers(whole)
        return own


def _input_slots(layouts: Sequence[Layout]) -> list[range]:
    slots: list[range] = []
    for task, layout in enumerate(layouts):
        first, end = layouts.index(layout), max((slot.stop for slot in slots), default=0)
        slots.append(slots[first] if first < task else range(end, end + layout.vector_size))
    return slots


class SlottedStudent(ReplayStudent):
    """All rows are filled up with zeros to the widest task's size."""

    network: Any

    def __init__(
        self,
        state: ContinualState,
        memories: Sequence[ReplayMemory],
        context: TaskContext,
        config: StudentConfig,
    ) -> None:
        teacher, actions = context.teacher(), [each.actions for each in context.scalers]
        network: Any = SlottedNetwork(context.pack.streams("keeper"), context.scalers, state.network.hidden)
        network.to(context.pack.device).grow_from(state.network)
        self._width, size = max(map(len, network.inputs)), max(map(len, network.outputs))
        self._has_action, self._is_continuous = (
            torch.tensor(values, device=context.pack.device)
            for values in (
                [[column < each.size for column in range(size)] for each in actions],
                [each.continuous for each in actions],
            )
        )
        super().__init__(network, teacher, memories, context, config)

    def labelled(self, batch: Batch) -> ReplayBatch:
        return self._padded(super().labelled(batch))

    def retrieve(self, new: ReplayBatch, noise: Tensor) -> ReplayBatch:
        return self._padded(super().retrieve(new, noise))

    def errors(self, rows: ReplayBatch) -> Tensor:
        rows, has_action = self._padded(rows), self._has_action[rows.tasks]
        outputs = self.network.forward(rows.observations, rows.tasks, has_action.shape[-1])
        squared = ((outputs.tanh() - rows.actions).square() * has_action).sum(-1) / has_action.sum(-1)
        nll = -(outputs.masked_fill(~has_action, _NEVER).log_softmax(-1) * rows.actions).sum(-1)
        return squared.where(self._is_continuous[rows.tasks], nll)

    def _padded(self, rows: ReplayBatch) -> ReplayBatch:
        return rows._replace(
            observations=pad_to_width(rows.observations, self._width),
            actions=pad_to_width(rows.actions, self._has_action.shape[1]),
        )
