"""A Decision Transformer with one backbone and a head per task, and the actor that runs it."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import nn

from ....engine.data import Scalers
from ....engine.nets.transformer import Backbone
from ....learners.dt.actor import blank_network
from ....learners.dt.network import DecisionNetwork, TransformerSettings
from ....policy.folder import ActorSpec
from ..transformers import HeadedSettings, TaskTransformers, _TaskTransformerActor


class HeadedTransformers(TaskTransformers):
    """One backbone. A task's head is the rest of a `DecisionNetwork`: its embeddings and its output layer."""

    def __init__(
        self,
        tasks: Sequence[TransformerSettings],
        heads: Sequence[DecisionNetwork],
        backbone: Backbone,
    ) -> None:
        super().__init__(tasks)
        self.backbone = backbone
        self.heads: Any = nn.ModuleList(heads)

    def network_of(self, task: int) -> DecisionNetwork:
        network = copy.deepcopy(self.heads[task])
        network.transformer = self.backbone
        return network

    def actor_spec(self, action_size: int) -> ActorSpec:
        settings = HeadedSettings(tasks=self.tasks)
        return ActorSpec(kind="headed-transformer", settings=settings.model_dump(mode="json"))


def head_of(network: DecisionNetwork) -> DecisionNetwork:
    """Return a copy of a network's head, without the backbone."""
    head = copy.deepcopy(network)
    del head.transformer
    return head


class HeadedTransformerActor(_TaskTransformerActor):
    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        shape = HeadedSettings.model_validate(settings)
        super().__init__(shape, scalers)
        heads = [head_of(blank_network(*task)) for task in zip(shape.tasks, scalers, strict=True)]
        backbone = blank_network(shape.tasks[0], scalers[0]).transformer
        self.network = HeadedTransformers(shape.tasks, heads, backbone)
