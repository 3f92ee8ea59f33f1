"""PackNet (Mallya and Lazebnik 2018): each task takes a share of the free weights, which then never move."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from ...core.errors import ConfigError
from ...core.settings import Settings
from ...engine.data import Scalers
from ...engine.nets.networks import Network
from ...learners.base import Learner
from ...policy.actors import MLPSettings, NetworkPerTask, mlp_spec
from ...policy.folder import ActorSpec, Tensors
from ..context import TaskContext
from ..hooks import Hooks
from ..state import ContinualState
from .base import Strategy, trained_network

FREE = 255  # the owner of a weight that no task has taken


class PackNetConfig(Settings):
    released_share: float = Field(0.6, gt=0, lt=1)  # of the weights that were free before the task
    retraining_share: float = Field(0.25, gt=0, lt=1)  # of the task's updates, spent after pruning


class OwnedNetwork(nn.Module):
    """A network with a head per task, and the task that owns each weight of its trunk."""

    def __init__(self, network: Network, owners: Tensors) -> None:
        super().__init__()
        self.members, self.network, self._names = network.members, network, list(owners)
        for index, owner in enumerate(owners.values()):
            self.register_buffer(f"owners_{index}", owner)

    def owners(self) -> Tensors:
        return {name: self.get_buffer(f"owners_{index}") for index, name in enumerate(self._names)}

    def actor_spec(self, action_size: int) -> ActorSpec:
        return ActorSpec(
            kind="owned", settings=mlp_spec(self.network, self.network.outputs // action_size).settings
        )


class FreezeWeights(Hooks):
    """Puts the `held` weights back after every step, so not even the optimiser's momentum moves them."""

    def __init__(self, learner: Learner, held: Tensors) -> None:
        super().__init__(learner)
        self._held, self._values = self.flat(held).bool(), self.actor.weights.clone()

    def after_step(self) -> None:
        torch.where(self._held, self._values, self.actor.weights, out=self.actor.weights)


class PackNet(Strategy):
    Config = PackNetConfig

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        earlier: OwnedNetwork | None = state.network
        if context.index >= FREE or (
            earlier and context.index < earlier.network.outputs // context.action_size
        ):
            raise ConfigError(f"packnet takes up to {FREE} tasks, and cannot learn a known one again.")
        learner = context.continuing_learner(earlier.network if earlier else None)
        weights = learner.mlp_actor.trunk()
        owners = (
            earlier.owners()
            if earlier
            else {name: torch.full_like(w, FREE, dtype=torch.uint8) for name, w in weights.items()}
        )
        retraining = max(1, round(self.config.retraining_share * context.config.steps))
        hooks = FreezeWeights(learner, {name: owner != FREE for name, owner in owners.items()})
        context.train(learner, hooks, max(1, context.config.steps - retraining))

        for name, owner in owners.items():
            share = 0.0 if "biases" in name else self.config.released_share
            owners[name] = owner.masked_fill(
                _largest_free(weights[name], owner == FREE, share), context.index
            )
            weights[name].data.masked_fill_(owners[name] == FREE, 0)
        hooks = FreezeWeights(learner, {name: owner != context.index for name, owner in owners.items()})
        context.train(learner, hooks, retraining, "retraining")
        return ContinualState(OwnedNetwork(trained_network(context), owners))


def _largest_free(weights: Tensor, free: Tensor, released_share: float) -> Tensor:
    """Per seed, the free weights that are left once the smallest share of them is released."""
    sizes = weights.detach().abs().masked_fill(~free, -1).flatten(1)
    ranks = sizes.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return (ranks < (1 - released_share) * free.flatten(1).sum(1, keepdim=True)).view(free.shape)


class OwnedActor(NetworkPerTask):
    """Task k runs on the weights of tasks 0 to k."""

    network: OwnedNetwork

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        super().__init__(scalers)
        shape = MLPSettings.model_validate(settings)
        network = self.blank(0, shape.hidden, shape.heads)
        owners = {
            name: torch.zeros(weights.shape, dtype=torch.uint8) for name, weights in network.trunk().items()
        }
        self.network = OwnedNetwork(network, owners)

    def network_of(self, task: int) -> Network:
        whole, size = self.network.network, self.scalers[task].actions.size
        own = self.blank(task, whole.hidden)
        own.copy_weights(whole, range(task * size, (task + 1) * size))
        for name, owner in self.network.owners().items():
            own.get_parameter(name).masked_fill_(owner > task, 0)
        return own
