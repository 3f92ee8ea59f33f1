"""Generative replay, after CuGRO (Liu et al. 2024): a diffusion model stands in for the stored rows.

It makes up observations of the earlier tasks, and the old keeper says what to do there.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from ...core.errors import ConfigError
from ...core.schema import Schema
from ...engine.data.batches import Batch
from ...engine.groups import Group, cosine_decay
from ...engine.layout import Layout
from ...engine.nets.diffusion import Denoiser
from ...engine.objective import Noise, Objective, Phase
from ..context import TaskContext
from ..memory import ReplayMemory, ReplaySampler, own_head_outputs
from ..settings import ContinualSettings
from ..state import ContinualState
from .base import Strategy, own_learner
from .student import ReplayStudent, StudentConfig

_CODE_SIZE = 16


class GenerativeConfig(StudentConfig):
    generator_steps: PositiveInt | None = None  # per task; by default the learner's
    generator_hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)  # the generator's layers
    generated_rows: PositiveInt = 10_000  # over all earlier tasks; made for each new task, then dropped


class ObservationGenerator(Objective):
    """Learns the new task's observations and its own samples of the others, with equal weight per task."""

    def __init__(
        self, denoiser: Denoiser, generated: Sequence[ReplayMemory], context: TaskContext, steps: int
    ) -> None:
        self.denoiser, self.context, self.replay = (
            denoiser,
            context,
            ReplaySampler(generated) if generated else None,
        )
        self.generator = Group(denoiser, context.pack, 2e-3, schedule=cosine_decay(steps))
        self.codes = task_codes(context)

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows = self.context.batch_size
        return {
            "replayed": (rows,),
            "source": (rows,),
            "level": (rows, 1),
            "corruption": (rows, self.denoiser.size),
        }

    def phases(self) -> list[Phase]:
        return [Phase("generator", [self.generator], self.generator_loss)]

    def generator_loss(self, batch: Batch, noise: Noise) -> Tensor:
        observations, tasks = batch.observations, torch.full_like(batch.rows, self.context.index)
        if self.replay:
            old, is_new = (
                self.replay.draw(noise["replayed"]),
                torch.special.ndtr(noise["source"]) * len(self.codes) < 1,
            )
            observations, tasks = (
                observations.where(is_new[..., None], old.observations),
                tasks.where(is_new, old.tasks),
            )
        return self.denoiser.loss(
            observations, torch.embedding(self.codes, tasks), noise["level"], noise["corruption"]
        )


class Generative(Strategy):
    Config = GenerativeConfig
    needs_state = True

    @classmethod
    def check(cls, config: ContinualSettings, tasks: Mapping[str, Schema]) -> None:
        super().check(config, tasks)
        if any(Layout.of(schema.observation_space).images for schema in tasks.values()):
            raise ConfigError(
                "generative cannot make up images. Use a strategy that stores rows, such as oer."
            )

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        config, layout = self.config, context.data.layout
        denoiser = Denoiser(
            context.pack.streams("denoiser"), layout.vector_size, _CODE_SIZE, config.generator_hidden
        )
        denoiser.to(context.pack.device).requires_grad_(False)
        if state.extras:
            denoiser.load_state_dict(state.extras)
        generated = self._generate(denoiser, state, context) if context.task_count > 1 else []

        context.train(own_learner(state, context))
        teacher = context.teacher()
        network = context.student(config.keeper_hidden or teacher.hidden, state.network)
        ReplayStudent(network, teacher, generated, context, config).fit()
        steps = config.generator_steps or context.config.steps
        context.trainer.fit(
            ObservationGenerator(denoiser, generated, context, steps), context.sampler(), steps, "generator"
        )
        return ContinualState(network, extras=denoiser.state_dict())

    def _generate(
        self, denoiser: Denoiser, state: ContinualState, context: TaskContext
    ) -> list[ReplayMemory]:
        earlier = np.delete(np.arange(context.task_count), context.index)
        tasks = context.data.tensor(np.repeat(earlier, max(1, self.config.generated_rows // len(earlier))))
        noise = [
            stream.standard_normal((len(tasks), denoiser.size), np.float32)
            for stream in context.pack.streams("dreams")
        ]
        by_seed = tasks.expand(len(noise), -1)
        observations = denoiser.sample(task_codes(context)[by_seed], context.data.tensor(np.stack(noise)))
        actions = context.data.scalers.actions.choose(
            own_head_outputs(state.network(observations), by_seed, context.action_size)
        )
        no_source = torch.zeros_like(tasks)
        return [
            ReplayMemory(*rows, tasks, no_source, no_source)
            for rows in zip(observations, actions, strict=True)
        ]


def task_codes(context: TaskContext) -> Tensor:
    """Return fixed, nearly orthogonal codes, so that the generator does not grow with the tasks."""
    angles = np.outer(np.arange(1, context.task_count + 1), np.sqrt(np.arange(2, _CODE_SIZE + 2)) * 997)
    return context.data.tensor(np.sin(angles).astype(np.float32))
