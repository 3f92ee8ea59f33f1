"""Grafting: each learner is distilled into a few weights of its own on a shared, frozen backbone.

Stored rows slow forgetting down. The same bytes, spent on weights that no later task touches, stop it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from ....engine.data.scalers import ObservationScaler
from ....engine.nets.networks import Network
from ....learners.base import Learner
from ...context import TaskContext
from ...state import ContinualState, placed
from ..base import Strategy
from ..student import Distillation, DistillationConfig
from .network import FrozenBackbone, GraftedLayers, GraftedNetworks

# Far from its data a policy saturates, and then learns nothing. Against noisy actions, even a good one may
# err somewhat more than a fresh network, whose outputs are near 0.
_TIMES_A_FRESH_ERROR = 2


class GraftConfig(DistillationConfig):
    rank: NonNegativeInt = 4  # of a task's change to each matrix of the backbone
    learner_start: Literal["fresh", "nearest"] = "fresh"  # nearest uses an earlier task's weights


class Graft(Strategy):
    Config = GraftConfig
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        earlier: GraftedNetworks | None = state.network
        learner = context.new_learner()
        if earlier and context.index < len(earlier.grafts):
            start_from_nearest(learner, earlier, [context.index], context)
        elif earlier and self.config.learner_start == "nearest":
            start_from_nearest(learner, earlier, range(len(earlier.grafts)), context)
        context.train(learner)

        streams, hidden = context.pack.streams("graft"), self.config.keeper_hidden or learner.mlp_actor.hidden
        backbone = earlier.backbone.float() if earlier else FrozenBackbone(streams, hidden)
        is_frozen = bool(earlier or context.base)
        graft = GraftedLayers(streams, context.data.scalers, backbone.hidden, self.config.rank * is_frozen)
        if context.base_network:
            if not earlier:
                backbone.take_from(context.base_network)
            graft.to(context.pack.device).approximate(context.teacher(), backbone)
        trained = [graft] if is_frozen else [graft, backbone]
        Distillation(partial(graft.forward, backbone=backbone), trained, context, self.config).fit()
        grafts = [earlier.graft(task) for task in range(len(earlier.grafts))] if earlier else []
        return ContinualState(GraftedNetworks(backbone, placed(grafts, context.index, graft)))


def start_from_nearest(
    learner: Learner, earlier: GraftedNetworks, tasks: Sequence[int], context: TaskContext
) -> None:
    """Start each seed's actor from the nearest of `tasks` with the learner's spaces and sizes, if any."""
    own, actor = context.tasks[context.index], learner.mlp_actor
    tasks = [task for task in tasks if not context.tasks[task].spaces_differ(own)]
    if not tasks or earlier.backbone.hidden != actor.hidden:
        return
    sampler = context.sampler()
    rows = np.stack([sampler.draw(stream, 4)["rows"].ravel() for stream in context.pack.streams("kinship")])
    batch = sampler.gather({"rows": context.data.tensor(rows)})

    def error_of(network: Network) -> Tensor:
        return context.data.scalers.actions.cloning_loss(network(batch.observations), batch.actions).mean(1)

    nearest, is_new = context.network(actor.hidden, 1, actor), context.index == len(earlier.grafts)
    lowest = error_of(nearest) * _TIMES_A_FRESH_ERROR + (0 if is_new else torch.inf)
    candidates = [_in_present_units(earlier, task, context) for task in tasks]
    if context.base_network:
        candidates.append(context.network(actor.hidden, 1, context.base_network))
    for network in candidates:
        error = error_of(network)
        for best, weights in zip(nearest.parameters(), network.parameters(), strict=True):
            best.data[error < lowest] = weights.data[error < lowest]
        lowest = lowest.fmin(error)
    actor.copy_weights(nearest, range(context.action_size))
    learner.reset_targets()


def _in_present_units(earlier: GraftedNetworks, task: int, context: TaskContext) -> Network:
    """That task's policy, reading observations as this task scales them."""
    graft, network = earlier.graft(task), context.network(earlier.backbone.hidden, 1)
    layers = graft.layers(earlier.backbone)
    layers[0] = _rescaled(*layers[0], context.scalers[task].observations, context.data.scalers.observations)
    network.encoder.load_state_dict(graft.encoder.state_dict())
    network.mlp.set_layers(layers)
    return network


def _rescaled(
    weight: Tensor, bias: Tensor, old: ObservationScaler, new: ObservationScaler
) -> tuple[Tensor, Tensor]:
    stretch, shift = weight.new_ones(weight.shape[1]), weight.new_zeros(1, weight.shape[1])
    # Stretching by a constant sensor's stand-in deviation would give it a huge weight.
    stretch[: len(old.mean)] = weight.new_tensor(np.where(new.varies, new.deviation / old.deviation, 1))
    shift[0, : len(old.mean)] = weight.new_tensor((new.mean - old.mean) / old.deviation)
    return stretch[:, None] * weight, bias + shift @ weight
