"""The two baselines: fine-tuning, which does nothing against forgetting, and one policy per task."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import PositiveInt
from torch import nn

from ...core.settings import Settings
from ...engine.data import Scalers
from ...engine.nets.networks import Network
from ...policy.actors import NetworkPerTask
from ...policy.folder import ActorSpec
from ..context import TaskContext
from ..state import ContinualState, placed
from .base import Strategy, trained_network
from .student import Distillation, DistillationConfig


class FinetuneConfig(Settings):
    heads: Literal["per-task", "shared"] = "per-task"  # whether tasks have their own last layer


class Finetune(Strategy):
    """Each task's learner starts from the last one's actor."""

    Config = FinetuneConfig
    fixed_settings = ("heads",)

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        shared = self.config.heads == "shared"
        context.train(context.continuing_learner(state.network, shared))
        return ContinualState(trained_network(context, 1 if shared else None))


class SeparateSettings(Settings):
    hidden: tuple[tuple[PositiveInt, ...], ...]  # of each task's network


class SeparateNetworks(nn.Module):
    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.members, self.networks = networks[0].members, nn.ModuleList(networks)

    def actor_spec(self, action_size: int) -> ActorSpec:
        networks: list[Any] = list(self.networks)
        return ActorSpec(kind="separate", settings={"hidden": [list(each.hidden) for each in networks]})


class Separate(Strategy):
    """It never forgets and never shares. With `keeper_hidden`, each learner is distilled to that size."""

    Config = DistillationConfig
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        context.train(context.new_learner())
        network = context.teacher()
        if self.config.keeper_hidden:
            network = context.network(self.config.keeper_hidden, 1)
            Distillation(network.forward, [network], context, self.config).fit()
        earlier = state.network.networks if state.network else []
        return ContinualState(SeparateNetworks(placed(earlier, context.index, network)))


class SeparateActor(NetworkPerTask):
    network: SeparateNetworks

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        super().__init__(scalers)
        sizes = SeparateSettings.model_validate(settings).hidden
        self.network = SeparateNetworks([self.blank(task, sizes[task]) for task in range(len(scalers))])

    def network_of(self, task: int) -> Any:
        return self.network.networks[task]
