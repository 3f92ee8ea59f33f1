"""LoRA-DT (Huang et al. 2024): one Decision Transformer with low-rank adapters per task, and no memory.

The first task trains everything. For each later one a copy is fine-tuned, a share of the change is merged
into all but the feed-forward layers, and then the task's adapters on those layers are trained. A base takes
the place of the first task, as in TAIL.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call

from ...core.errors import DataError
from ...core.settings import Settings
from ...engine.data import Scalers
from ...engine.data.windows import Windows
from ...engine.nets.mlp import initial_weights
from ...engine.objective import Noise, Objective, Phase
from ...learners.dt.actor import blank_network
from ...learners.dt.learner import DecisionTransformer
from ...learners.dt.network import DecisionNetwork, TransformerSettings
from ...policy.folder import ActorSpec
from ..base import starting_transformer
from ..context import TaskContext
from ..state import ContinualState, placed
from .transformers import (
    HeadedSettings,
    TaskTransformers,
    TransformerStrategy,
    _TaskTransformerActor,
    transformer_learner,
)


class LoRADTConfig(Settings):
    merge_weight: float = Field(0.02, ge=0, le=1)  # at 0, earlier tasks' actions never change
    rank: PositiveInt = 8  # of each adapter
    adapter_steps: PositiveInt | None = None  # per task; by default the learner's
    adapter_learning_rate: PositiveFloat = 1e-2  # the adapters' step size


class Adapters(nn.Module):
    """One pair for each of the named `layers`. B starts at zero, so at first they change nothing."""

    def __init__(self, stream: np.random.Generator, layers: Mapping[str, nn.Linear], rank: int) -> None:
        super().__init__()
        self.rank, self._layers = rank, list(layers)
        self.down, self.up = nn.ParameterList(), nn.ParameterList()
        for layer in layers.values():
            self.down.append(initial_weights([stream], (rank, layer.in_features), layer.in_features)[0])
            self.up.append(torch.zeros(layer.out_features, rank))

    def weights_for(self, backbone: nn.Module) -> dict[str, Tensor]:
        """Return W + BA for each adapted layer of `backbone`, by parameter name."""
        with torch.autocast(self.up[0].device.type, enabled=False):  # bf16 would round a small BA away
            return {
                f"{layer}.weight": torch.addmm(backbone.get_parameter(f"{layer}.weight"), up, down)
                for layer, up, down in zip(self._layers, self.up, self.down, strict=True)
            }


class AdaptedSettings(HeadedSettings):
    ranks: tuple[PositiveInt, ...]  # of each task's adapters


class AdaptedTransformers(TaskTransformers):
    """One whole network, and for each task adapters on its backbone."""

    def __init__(
        self, tasks: Sequence[TransformerSettings], shared: DecisionNetwork, adapters: Sequence[Adapters]
    ) -> None:
        super().__init__(tasks)
        self.shared = shared
        self.adapters: Any = nn.ModuleList(adapters)

    def network_of(self, task: int) -> DecisionNetwork:
        network = copy.deepcopy(self.shared)
        network.shape = self.tasks[task]
        for name, weights in self.adapters[task].weights_for(network.transformer).items():
            network.transformer.get_parameter(name).data = weights.detach()
        return network

    def actor_spec(self, action_size: int) -> ActorSpec:
        settings = AdaptedSettings(tasks=self.tasks, ranks=tuple(each.rank for each in self.adapters))
        return ActorSpec(kind="adapted-transformer", settings=settings.model_dump(mode="json"))


def longest_of(tasks: Sequence[TransformerSettings]) -> TransformerSettings:
    """Return the task whose step embeddings cover every other's."""
    return max(tasks, key=lambda task: task.longest_episode)


class Adaptation(Objective):
    """The learner's loss, over the adapters alone."""

    def __init__(
        self,
        network: DecisionNetwork,
        adapters: Adapters,
        learner: DecisionTransformer,
        steps: int,
        rate: float,
    ) -> None:
        self.network, self.adapters, self.actions = network, adapters, learner.problem.actions
        self.group = learner.group(adapters, steps, rate)

    def phases(self) -> list[Phase]:
        return [Phase("adapter", [self.group], self.adapter_loss)]

    def adapter_loss(self, batch: Windows, noise: Noise) -> Tensor:
        adapted = self.adapters.weights_for(self.network.transformer)
        weights = {f"transformer.{name}": values for name, values in adapted.items()}
        outputs = functional_call(self.network, weights, batch.inputs(), tie_weights=False)
        return batch.mean(self.actions.cloning_loss(outputs, batch.actions))


class LoRADT(TransformerStrategy):
    Config = LoRADTConfig

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        earlier: AdaptedTransformers | None = state.network
        learner = transformer_learner(earlier, context)
        layers = learner.model.transformer.feed_forward_layers()
        adapters = Adapters(context.pack.streams("adapters")[0], layers, self.config.rank)
        if earlier is None and context.base:
            earlier = AdaptedTransformers([], starting_transformer(context.base), [])
        if earlier is None:
            context.train(learner)
            return ContinualState(AdaptedTransformers([learner.settings], learner.model, [adapters]))

        if context.index == len(earlier.tasks):
            learner.model.take_weights(earlier.shared.state_dict())
            learner.reset_targets()
        elif earlier.adapters[context.index].rank == adapters.rank:
            adapters = earlier.adapters[context.index]
        context.train(learner)

        tasks = placed(earlier.tasks, context.index, learner.settings)
        shared = blank_network(longest_of(tasks), context.data.scalers)
        self._merge(shared, earlier.shared, learner.model)

        network = copy.deepcopy(learner.model)  # for its dropout and the task's return scale
        network.take_weights(shared.state_dict())
        steps = self.config.adapter_steps or context.config.steps
        adaptation = Adaptation(network, adapters, learner, steps, self.config.adapter_learning_rate)
        context.trainer.fit(
            adaptation, learner.sampler(context.data, context.config.engine), steps, "adapter"
        )
        return ContinualState(
            AdaptedTransformers(tasks, shared, placed(earlier.adapters, context.index, adapters))
        )

    def _merge(self, shared: DecisionNetwork, old: DecisionNetwork, new: DecisionNetwork) -> None:
        shared.take_weights(new.state_dict())  # stays only for steps past every earlier task's episodes
        shared.take_weights(old.state_dict())
        adapted = tuple(f"transformer.{name}." for name in new.transformer.feed_forward_layers())
        others = {name: weights for name, weights in new.state_dict().items() if not name.startswith(adapted)}
        shared.take_weights(others, self.config.merge_weight)


class AdaptedTransformerActor(_TaskTransformerActor):
    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        shape = AdaptedSettings.model_validate(settings)
        super().__init__(shape, scalers)
        if len(shape.ranks) != len(scalers):
            raise DataError(f"This policy has {len(scalers)} tasks, and adapters for {len(shape.ranks)}.")
        shared = blank_network(longest_of(shape.tasks), scalers[0])
        layers, stream = shared.transformer.feed_forward_layers(), np.random.default_rng(0)
        self.network = AdaptedTransformers(
            shape.tasks, shared, [Adapters(stream, layers, rank) for rank in shape.ranks]
        )
