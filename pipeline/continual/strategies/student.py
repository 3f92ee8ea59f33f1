"""Training a student, the network that acts, on the actions of a task's learner.

The student's settings, logs and random streams go by the name `keeper`, which stored policies hold.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ...core.settings import Settings
from ...engine.data.batches import Batch
from ...engine.groups import Group, cosine_decay
from ...engine.nets.networks import Network
from ...engine.objective import Noise, Objective, Phase
from ..context import TaskContext
from ..memory import ReplayBatch, ReplayMemory, ReplaySampler, replay_errors

_CANDIDATES_PER_ROW = 4  # for retrieval other than uniform


class StudentConfig(Settings):
    keeper_steps: PositiveInt | None = None  # per task; by default half the learner's
    keeper_hidden: tuple[PositiveInt, ...] | None = Field(None, min_length=1)  # by default the learner's
    keeper_learning_rate: PositiveFloat = 2e-3  # the student's step size
    replay_weight: NonNegativeFloat = 1.0  # of the loss on the memory, against the new task's
    retrieval: Literal["uniform", "interfered", "forgotten"] = "uniform"  # which memory rows are replayed


class ReplayStudent(Objective):
    """Each update takes a batch of the new task and as many memory rows, however many tasks there are."""

    def __init__(
        self,
        network: Network,
        teacher: Network,
        memories: Sequence[ReplayMemory],
        context: TaskContext,
        config: StudentConfig,
    ) -> None:
        self.network, self.teacher, self.context, self.config = network, teacher, context, config
        self.steps = config.keeper_steps or max(1, context.config.steps // 2)
        self.group = Group(
            network, context.pack, config.keeper_learning_rate, schedule=cosine_decay(self.steps)
        )
        self.replay = ReplaySampler(memories) if memories and all(memories) else None
        if self.replay and config.retrieval == "forgotten":
            self._errors_at_start = self.errors(self.replay.everything())

    def fit(self) -> None:
        self.context.trainer.fit(self, self.context.sampler(), self.steps, "keeper")

    def noise(self) -> dict[str, tuple[int, ...]]:
        per_row = 1 if self.config.retrieval == "uniform" else _CANDIDATES_PER_ROW
        return {"replayed": (per_row * self.context.batch_size,)}

    def phases(self) -> list[Phase]:
        return [Phase("keeper", [self.group], self.student_loss)]

    def student_loss(self, batch: Batch, noise: Noise) -> Tensor:
        new = self.labelled(batch)
        if self.replay is None:
            return self.loss(new).mean(1)
        both = ReplayBatch(
            *(torch.cat(pair, 1) for pair in zip(new, self.retrieve(new, noise["replayed"]), strict=True))
        )
        on_new, on_old = self.loss(both).unflatten(1, (2, -1)).mean(2).unbind(1)
        return on_new + self.config.replay_weight * on_old

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return {"new_task_error": self.errors(self.labelled(batch)).mean(1)}

    def labelled(self, batch: Batch) -> ReplayBatch:
        actions = self.context.actions_of(self.teacher, batch.observations)
        return ReplayBatch(
            batch.observations, actions, torch.full_like(batch.rows, self.context.index), batch.rows
        )

    def errors(self, rows: ReplayBatch) -> Tensor:
        return replay_errors(self.network, rows, self.context.data.scalers.actions)

    def loss(self, rows: ReplayBatch) -> Tensor:
        return self.errors(rows)

    def retrieve(self, new: ReplayBatch, noise: Tensor) -> ReplayBatch:
        assert self.replay
        candidates, count = self.replay.draw(noise), new.rows.shape[1]
        if self.config.retrieval == "uniform":
            return candidates
        if self.config.retrieval == "interfered":
            priority = self._interference(new, candidates)
        else:
            with torch.no_grad():
                priority = self.errors(candidates) - self._errors_at_start.take(candidates.rows)
            priority[:, : count // 2] = torch.inf  # half stay uniform, so that no row starves
        return self.replay.at(candidates.rows.gather(1, priority.topk(count).indices))

    def _interference(self, new: ReplayBatch, candidates: ReplayBatch) -> Tensor:
        """MIR (Aljundi et al. 2019): how much a trial step on the new batch would raise each error."""
        self.errors(new).mean(1).sum().backward()
        with torch.no_grad():
            before, weights = self.errors(candidates), self.group.weights.clone()
            self.group.weights.sub_(self.group.gradient, alpha=self.config.keeper_learning_rate)
            after = self.errors(candidates)
        self.group.weights.copy_(weights)
        self.group.gradient.zero_()
        return after - before


class DistillationConfig(Settings):
    keeper_steps: PositiveInt | None = None  # per task; by default half the learner's
    keeper_hidden: tuple[PositiveInt, ...] | None = Field(None, min_length=1)  # the student's
    keeper_learning_rate: PositiveFloat = 1e-2  # the student's step size
    perturbation: NonNegativeFloat = 0.2  # in standard deviations of each sensor


class Distillation(Objective):
    """The student acts a little differently, and so meets states beside the logged ones. It learns those."""

    def __init__(
        self,
        student: Callable[[Tensor], Tensor],
        trained: Sequence[nn.Module],
        context: TaskContext,
        config: DistillationConfig,
    ) -> None:
        self.student, self.teacher, self.context, self.config = student, context.teacher(), context, config
        self.steps = config.keeper_steps or max(1, context.config.steps // 2)
        parts = nn.ModuleList(trained)
        parts.members = len(context.pack)  # type: ignore[assignment]
        self.group = Group(
            parts, context.pack, config.keeper_learning_rate, schedule=cosine_decay(self.steps)
        )

    def fit(self) -> None:
        self.context.trainer.fit(self, self.context.sampler(), self.steps, "keeper")

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"perturbation": (self.context.batch_size, self.context.data.layout.vector_size)}

    def phases(self) -> list[Phase]:
        return [Phase("keeper", [self.group], self.student_loss)]

    def student_loss(self, batch: Batch, noise: Noise) -> Tensor:
        observations, offsets = batch.observations.clone(), noise["perturbation"]
        observations[..., : offsets.shape[-1]].add_(offsets, alpha=self.config.perturbation)
        return self.error(observations)

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return {"new_task_error": self.error(batch.observations)}

    def error(self, observations: Tensor) -> Tensor:
        with torch.no_grad():
            actions = self.context.actions_of(self.teacher, observations)
        return self.context.data.scalers.actions.cloning_loss(self.student(observations), actions).mean(1)
