"""Training a student, the network that acts, on the actions of a task's learner.

The student's settings, logs and random streams go by the name `keeper`, which stored policies hold.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ...core.settings import Settings
from ...engine.groups import Group, cosine_decay
from ...engine.nets.networks import Network
from ...engine.objective import Noise, Objective, Phase
from ...engine.transition_sampler import Batch
from ..context import Lesson
from ..memory import Memory, Recall, Recalled, recall_errors

_CANDIDATES_PER_ROW = 4  # for retrieval other than uniform


class KeeperConfig(Settings):
    keeper_steps: PositiveInt | None = None  # per task; by default half the learner's
    keeper_hidden: tuple[PositiveInt, ...] | None = Field(None, min_length=1)  # by default the learner's
    keeper_learning_rate: PositiveFloat = 2e-3
    replay_weight: NonNegativeFloat = 1.0
    retrieval: Literal["uniform", "interfered", "forgotten"] = "uniform"


class Keeper(Objective):
    """Each update takes a batch of the new task and as many memory rows, however many tasks there are."""

    def __init__(
        self,
        network: Network,
        teacher: Network,
        memories: Sequence[Memory],
        lesson: Lesson,
        config: KeeperConfig,
    ) -> None:
        self.network, self.teacher, self.lesson, self.config = network, teacher, lesson, config
        self.steps = config.keeper_steps or max(1, lesson.config.steps // 2)
        self.keeper = Group(
            network, lesson.pack, config.keeper_learning_rate, schedule=cosine_decay(self.steps)
        )
        self.recall = Recall(memories) if memories and all(memories) else None
        if self.recall and config.retrieval == "forgotten":
            self._errors_at_start = self.errors(self.recall.everything())

    def fit(self) -> None:
        self.lesson.trainer.fit(self, self.lesson.sampler(), self.steps, "keeper")

    def noise(self) -> dict[str, tuple[int, ...]]:
        per_row = 1 if self.config.retrieval == "uniform" else _CANDIDATES_PER_ROW
        return {"recalled": (per_row * self.lesson.batch_size,)}

    def phases(self) -> list[Phase]:
        return [Phase("keeper", [self.keeper], self.keeper_loss)]

    def keeper_loss(self, batch: Batch, noise: Noise) -> Tensor:
        new = self.taught(batch)
        if self.recall is None:
            return self.loss(new).mean(1)
        both = Recalled(
            *(torch.cat(pair, 1) for pair in zip(new, self.retrieve(new, noise["recalled"]), strict=True))
        )
        on_new, on_old = self.loss(both).unflatten(1, (2, -1)).mean(2).unbind(1)
        return on_new + self.config.replay_weight * on_old

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return {"new_task_error": self.errors(self.taught(batch)).mean(1)}

    def taught(self, batch: Batch) -> Recalled:
        actions = self.lesson.actions_of(self.teacher, batch.observations)
        return Recalled(
            batch.observations, actions, torch.full_like(batch.rows, self.lesson.index), batch.rows
        )

    def errors(self, rows: Recalled) -> Tensor:
        return recall_errors(self.network, rows, self.lesson.data.scalers.actions)

    def loss(self, rows: Recalled) -> Tensor:
        return self.errors(rows)

    def retrieve(self, new: Recalled, noise: Tensor) -> Recalled:
        assert self.recall
        candidates, count = self.recall.draw(noise), new.rows.shape[1]
        if self.config.retrieval == "uniform":
            return candidates
        if self.config.retrieval == "interfered":
            urgency = self._interference(new, candidates)
        else:
            with torch.no_grad():
                urgency = self.errors(candidates) - self._errors_at_start.take(candidates.rows)
            urgency[:, : count // 2] = torch.inf  # half stay uniform, so that no row starves
        return self.recall.at(candidates.rows.gather(1, urgency.topk(count).indices))

    def _interference(self, new: Recalled, candidates: Recalled) -> Tensor:
        """MIR (Aljundi et al. 2019): how much a trial step on the new batch would raise each error."""
        self.errors(new).mean(1).sum().backward()
        with torch.no_grad():
            before, weights = self.errors(candidates), self.keeper.weights.clone()
            self.keeper.weights.sub_(self.keeper.gradient, alpha=self.config.keeper_learning_rate)
            after = self.errors(candidates)
        self.keeper.weights.copy_(weights)
        self.keeper.gradient.zero_()
        return after - before


class DistillationConfig(Settings):
    keeper_steps: PositiveInt | None = None  # per task; by default half the learner's
    keeper_hidden: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
    keeper_learning_rate: PositiveFloat = 1e-2
    perturbation: NonNegativeFloat = 0.2  # in standard deviations of each sensor


class Distillation(Objective):
    """The student acts a little differently, and so meets states beside the logged ones. It learns those."""

    def __init__(
        self,
        student: Callable[[Tensor], Tensor],
        trained: Sequence[nn.Module],
        lesson: Lesson,
        config: DistillationConfig,
    ) -> None:
        self.student, self.teacher, self.lesson, self.config = student, lesson.teacher(), lesson, config
        self.steps = config.keeper_steps or max(1, lesson.config.steps // 2)
        parts = nn.ModuleList(trained)
        parts.members = len(lesson.pack)  # type: ignore[assignment]
        self.keeper = Group(
            parts, lesson.pack, config.keeper_learning_rate, schedule=cosine_decay(self.steps)
        )

    def fit(self) -> None:
        self.lesson.trainer.fit(self, self.lesson.sampler(), self.steps, "keeper")

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"perturbation": (self.lesson.batch_size, self.lesson.data.layout.vector_size)}

    def phases(self) -> list[Phase]:
        return [Phase("keeper", [self.keeper], self.keeper_loss)]

    def keeper_loss(self, batch: Batch, noise: Noise) -> Tensor:
        observations, offsets = batch.observations.clone(), noise["perturbation"]
        observations[..., : offsets.shape[-1]].add_(offsets, alpha=self.config.perturbation)
        return self.error(observations)

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return {"new_task_error": self.error(batch.observations)}

    def error(self, observations: Tensor) -> Tensor:
        with torch.no_grad():
            actions = self.lesson.actions_of(self.teacher, observations)
        return self.lesson.data.scalers.actions.cloning_loss(self.student(observations), actions).mean(1)
