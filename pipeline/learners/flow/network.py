"""A flow over chunks of actions, in units that each task's data sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ...core.settings import Settings
from ...engine.data.scalers import Actions
from ...engine.layout import Layout
from ...engine.nets.cnn import Encoder
from ...engine.nets.diffusion import Flow, Head
from ...policy.chunks import ChunkNetwork, ChunkSettings

_CODE_SIZE = 16  # with a length of about 1, since a large constant input slows learning


class FlowShape(Settings):
    width: PositiveInt = 256  # of the flow's layers
    blocks: int = Field(3, ge=1, le=64)  # the flow's residual blocks, of two layers each
    sampling_steps: int = Field(5, ge=1, le=1000)  # the Euler steps from noise to a sample
    sampling_noise: float = Field(1.0, ge=0, le=1)  # 1 gives a faithful sample, and less a more usual one


SAMPLING = ("replan_every", "sampling_steps", "sampling_noise")  # these may change after training


class FlowSettings(ChunkSettings, FlowShape):
    shared_by: int | None = Field(None, ge=1, le=2**16)  # tasks, each with a code and a head
    separate: bool = False  # each task has a network of its own


class Units(NamedTuple):
    """A scaled chunk is `centre + spread * sample`, plus `gains` times the features in `columns`."""

    columns: Tensor  # each has a number for each action at each step
    gains: Tensor
    centre: Tensor
    spread: Tensor


class FlowNetwork(ChunkNetwork):
    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, actions: Actions, settings: FlowSettings
    ) -> None:
        super().__init__()
        self.members, self.settings = len(streams), settings
        self.plan_size = self.noise_size = size = settings.chunk * actions.size
        tasks, code_size = settings.shared_by or 1, _CODE_SIZE if settings.shared_by else 0
        self.encoder = Encoder(streams, layout)
        self.flow = Flow(streams, size, self.encoder.size + code_size, settings.width, settings.blocks, tasks)
        # The buffers are `[S, tasks, n]`, and the same for every seed.
        codes = np.random.default_rng(0).standard_normal((tasks, code_size), np.float32) / _CODE_SIZE**0.5
        self.register_buffer("codes", torch.from_numpy(codes).repeat(len(streams), 1, 1))
        for name, value in Units(*map(torch.tensor, (0, 0.0, 0.0, 1.0)))._asdict().items():
            self.register_buffer(name, value.repeat(len(streams), tasks, size))

    def units(self, tasks: Head) -> Units:
        return Units(*(self.get_buffer(name)[0][tasks] for name in Units._fields))

    def trunk(self) -> dict[str, nn.Parameter]:
        """Return the parameters that tasks share: all but the heads."""
        return {name: each for name, each in self.named_parameters() if not name.startswith("flow.last.")}

    def condition(self, observations: Tensor, tasks: Head) -> Tensor:
        features = self.encoder.forward(observations)
        if not self.settings.shared_by:
            return features
        return torch.cat([features, self.get_buffer("codes")[0][tasks].expand(*features.shape[:-1], -1)], -1)

    def standardised(self, observations: Tensor, chunks: Tensor, tasks: Head) -> Tensor:
        origin, spread = self._frame(observations, tasks)
        return (chunks - origin) / spread

    def scaled(self, observations: Tensor, samples: Tensor, tasks: Head) -> Tensor:
        origin, spread = self._frame(observations, tasks)
        return (origin + spread * samples).clamp(-1, 1)

    def errors(self, observations: Tensor, chunks: Tensor, noise: Tensor, tasks: Head) -> Tensor:
        """Return the flow's loss at each step of scaled chunks, `[S, B, H]`."""
        data = self.standardised(observations, chunks, tasks)
        errors = self.flow.errors(data, self.condition(observations, tasks), noise, tasks)
        return errors.unflatten(-1, (self.settings.chunk, -1)).mean(-1)

    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor:
        condition, settings = self.condition(observations, task), self.settings
        samples = self.flow.sample(condition, settings.sampling_noise * noise, settings.sampling_steps, task)
        return self.scaled(observations, samples, task)

    def _frame(self, observations: Tensor, tasks: Head) -> tuple[Tensor, Tensor]:
        units = self.units(tasks)
        position = observations.gather(-1, units.columns.expand(*observations.shape[:-1], -1))
        return units.centre + units.gains * position, units.spread
