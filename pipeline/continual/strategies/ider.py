"""Idempotent experience replay (IDER), carried over from classification to control.

As in OER, a student clones each task's learner and the memory. It also reads a guess of its action, and
learns to give its own answer back. The student as it was before this task must give that answer back too.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...engine.data import Scalers
from ...engine.data.batches import Batch
from ...engine.layout import Layout
from ...engine.losses import soft_actions
from ...engine.nets.mlp import StackedMLP
from ...engine.nets.networks import Network
from ...engine.objective import Noise
from ...policy.actors import Actor, MLPSettings, refuse_target
from ...policy.folder import ActorSpec
from ..context import TaskContext
from ..memory import ReplayBatch, ReplayMemory
from ..state import ContinualState
from .base import Strategy, other_tasks, remember
from .student import ReplayStudent, StudentConfig


class IDERConfig(StudentConfig):
    memory_distillation: NonNegativeFloat = 0.5  # of the earlier student's loss on the memory
    new_distillation: NonNegativeFloat = 0.4  # of the same loss on the new observations


class IdempotentNetwork(nn.Module):
    """A trunk with a head per task. The guess joins in after the first hidden layer."""

    def __init__(self, streams: Sequence[np.random.Generator], layout: Layout, shape: MLPSettings) -> None:
        super().__init__()
        self.members, self.shape = len(streams), shape
        first, *others = shape.hidden
        self.front = Network(streams, layout, (), first)
        self.back = StackedMLP(streams, (first + shape.outputs, *others, shape.heads * shape.outputs))

    def features(self, observations: Tensor) -> Tensor:
        return self.front.forward(observations).relu()

    def answer(self, features: Tensor, guesses: Tensor, tasks: Tensor) -> Tensor:
        """Return the outputs `[S, B, A]` of each row's own head."""
        outputs, size = self.back.forward(torch.cat([features, guesses], -1)), self.shape.outputs
        return outputs.gather(2, tasks[..., None] * size + torch.arange(size, device=tasks.device))

    def first_answer(self, features: Tensor, tasks: Tensor, continuous: bool) -> Tensor:
        """Answer the blank guess: the middle of a continuous range, or equal probabilities."""
        size = self.shape.outputs
        return self.answer(
            features, features.new_full((*tasks.shape, size), 0 if continuous else 1 / size), tasks
        )

    def copy_weights(self, source: "IdempotentNetwork") -> None:
        """Copy all weights of a network that may have fewer heads."""
        for name, weights in source.named_parameters():
            self.get_parameter(name).data[..., : weights.shape[-1]] = weights

    def actor_spec(self, action_size: int) -> ActorSpec:
        return ActorSpec(kind="idempotent", settings=self.shape.model_dump(mode="json"))


class IdempotentStudent(ReplayStudent):
    config: IDERConfig

    def __init__(
        self, network: IdempotentNetwork, before: IdempotentNetwork | None, teacher: Network,
        memories: Sequence[ReplayMemory], context: TaskContext, config: IDERConfig,
    ) -> None:  # fmt: skip
        self.now, self.before, self.actions = network, before, context.data.scalers.actions
        # Only `errors` runs the network there, and it is replaced here.
        super().__init__(cast(Network, network), teacher, memories, context, config)

    def student_loss(self, batch: Batch, noise: Noise) -> Tensor:
        new, config = self.labelled(batch), self.config
        if self.replay is None or self.before is None:
            return self._cloning(new, *self.answers(new)).mean(1)
        old = self.retrieve(new, noise["replayed"])
        # The earlier student has no head for this task, so new observations take the recalled rows' heads.
        crossed = old._replace(observations=new.observations)
        rows = ReplayBatch(*(torch.cat(parts, 1) for parts in zip(new, old, crossed, strict=True)))
        first, second = self.answers(rows)
        on_new, on_old, _ = self._cloning(rows, first, second).unflatten(1, (3, -1)).mean(2).unbind(1)

        earlier = slice(new.rows.shape[1], None)
        guesses = soft_actions(self.actions, first[:, earlier])
        features = self.before.features(rows.observations[:, earlier])
        returned = soft_actions(self.actions, self.before.answer(features, guesses, rows.tasks[:, earlier]))
        at_old, at_new = (guesses - returned).square().unflatten(1, (2, -1)).mean((2, 3)).unbind(1)
        distillation = config.memory_distillation * at_old + config.new_distillation * at_new
        return on_new + config.replay_weight * on_old + distillation

    def answers(self, rows: ReplayBatch) -> tuple[Tensor, Tensor]:
        """Return the outputs for a blank guess, and then for that answer as the guess."""
        features = self.now.features(rows.observations)
        first = self.now.first_answer(features, rows.tasks, self.actions.continuous)
        return first, self.now.answer(features, soft_actions(self.actions, first), rows.tasks)

    def errors(self, rows: ReplayBatch) -> Tensor:
        return self._cloning(rows, *self.answers(rows))

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        first, second = (soft_actions(self.actions, each) for each in self.answers(self.labelled(batch)))
        return super().diagnostics(batch) | {"idempotence_gap": (first - second).abs().mean((1, 2))}

    def _cloning(self, rows: ReplayBatch, first: Tensor, second: Tensor) -> Tensor:
        return (
            self.actions.cloning_loss(first, rows.actions) + self.actions.cloning_loss(second, rows.actions)
        ) / 2


class IDER(Strategy):
    Config = IDERConfig
    keeps_rows = needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        context.train(context.new_learner())
        teacher, before = context.teacher(), state.network
        hidden = before.shape.hidden if before else self.config.keeper_hidden or teacher.hidden
        shape = MLPSettings(hidden=hidden, outputs=context.action_size, heads=context.task_count)
        network = IdempotentNetwork(context.pack.streams("keeper"), context.data.layout, shape)
        network.to(context.pack.device).requires_grad_(False)
        if before:
            network.copy_weights(before)
        IdempotentStudent(network, before, teacher, other_tasks(state, context), context, self.config).fit()
        return ContinualState(network, remember(state, context))


class IdempotentActor(Actor):
    network: IdempotentNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        shape, layout = MLPSettings.model_validate(settings), scalers.observations.layout
        self.network = IdempotentNetwork([np.random.default_rng(0)], layout, shape)
        self._actions = scalers.actions

    def initial_memory(self, batch: int, task: int, target: float | None) -> int:
        refuse_target(target)
        return task

    def step(self, features: Tensor, rewards: Tensor, memory: int) -> tuple[Tensor, int]:
        hidden = self.network.features(features[None])
        tasks = torch.full_like(hidden[..., 0], memory, dtype=torch.long)
        outputs = self.network.first_answer(hidden, tasks, self._actions.continuous)
        return self._actions.choose(outputs[0]), memory
