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
from ...engine.features import Layout
from ...engine.groups import Group, cosine_decay
from ...engine.nets.diffusion import Denoiser
from ...engine.objective import Noise, Objective, Phase
from ...engine.transition_sampler import Batch
from ..config import ContinualConfig
from ..context import Lesson
from ..memory import Memory, Recall, outputs_of_heads
from ..state import State
from .base import Strategy, own_learner
from .student import Keeper, KeeperConfig

_CODE_SIZE = 16


class GenerativeConfig(KeeperConfig):
    generator_steps: PositiveInt | None = None  # per task; by default the learner's
    generator_hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)
    generated_rows: PositiveInt = 10_000  # over all earlier tasks; made for each new task, then dropped


class Generator(Objective):
    """Learns the new task's observations and its own samples of the others, with equal weight per task."""

    def __init__(self, denoiser: Denoiser, dreams: Sequence[Memory], lesson: Lesson, steps: int) -> None:
        self.denoiser, self.lesson, self.recall = denoiser, lesson, Recall(dreams) if dreams else None
        self.generator = Group(denoiser, lesson.pack, 2e-3, schedule=cosine_decay(steps))
        self.codes = task_codes(lesson)

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows = self.lesson.batch_size
        return {
            "recalled": (rows,),
            "source": (rows,),
            "level": (rows, 1),
            "corruption": (rows, self.denoiser.size),
        }

    def phases(self) -> list[Phase]:
        return [Phase("generator", [self.generator], self.generator_loss)]

    def generator_loss(self, batch: Batch, noise: Noise) -> Tensor:
        observations, tasks = batch.observations, torch.full_like(batch.rows, self.lesson.index)
        if self.recall:
            old, is_new = (
                self.recall.draw(noise["recalled"]),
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
    def check(cls, config: ContinualConfig, tasks: Mapping[str, Schema]) -> None:
        super().check(config, tasks)
        if any(Layout.of(schema.observation_space).images for schema in tasks.values()):
            raise ConfigError(
                "generative cannot make up images. Use a strategy that stores rows, such as oer."
            )

    def learn_task(self, state: State, lesson: Lesson) -> State:
        config, layout = self.config, lesson.data.layout
        denoiser = Denoiser(
            lesson.pack.streams("denoiser"), layout.vector_size, _CODE_SIZE, config.generator_hidden
        )
        denoiser.to(lesson.pack.device).requires_grad_(False)
        if state.extras:
            denoiser.load_state_dict(state.extras)
        dreams = self._dreams(denoiser, state, lesson) if lesson.task_count > 1 else []

        lesson.train(own_learner(state, lesson))
        teacher = lesson.teacher()
        network = lesson.network(config.keeper_hidden or teacher.hidden, lesson.task_count, state.network)
        Keeper(network, teacher, dreams, lesson, config).fit()
        steps = config.generator_steps or lesson.config.steps
        lesson.trainer.fit(Generator(denoiser, dreams, lesson, steps), lesson.sampler(), steps, "generator")
        return State(network, extras=denoiser.state_dict())

    def _dreams(self, denoiser: Denoiser, state: State, lesson: Lesson) -> list[Memory]:
        earlier = np.delete(np.arange(lesson.task_count), lesson.index)
        tasks = lesson.data.tensor(np.repeat(earlier, max(1, self.config.generated_rows // len(earlier))))
        noise = [
            stream.standard_normal((len(tasks), denoiser.size), np.float32)
            for stream in lesson.pack.streams("dreams")
        ]
        by_seed = tasks.expand(len(noise), -1)
        observations = denoiser.sample(task_codes(lesson)[by_seed], lesson.data.tensor(np.stack(noise)))
        actions = lesson.data.scalers.actions.choose(
            outputs_of_heads(state.network(observations), by_seed, lesson.action_size)
        )
        no_source = torch.zeros_like(tasks)
        return [
            Memory(*rows, tasks, no_source, no_source) for rows in zip(observations, actions, strict=True)
        ]


def task_codes(lesson: Lesson) -> Tensor:
    """Fixed, nearly orthogonal codes, so that the generator does not grow with the number of tasks."""
    angles = np.outer(np.arange(1, lesson.task_count + 1), np.sqrt(np.arange(2, _CODE_SIZE + 2)) * 997)
    return lesson.data.tensor(np.sin(angles).astype(np.float32))
