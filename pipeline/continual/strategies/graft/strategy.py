"""Grafting: each learner is distilled into a few weights of its own on a shared, frozen stock.

Stored rows slow forgetting down. The same bytes, spent on weights that no later task touches, stop it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from ....engine.features import ObservationScaler
from ....engine.nets.networks import Network
from ....learners.base import Learner
from ...context import Lesson
from ...state import State, placed
from ..base import Strategy
from ..student import Distillation, DistillationConfig
from .network import GraftedLayers, GraftedNetworks, Stock


class GraftConfig(DistillationConfig):
    rank: NonNegativeInt = 4  # of a task's change to each matrix of the stock
    learner_start: Literal["fresh", "nearest"] = "fresh"


class Graft(Strategy):
    Config = GraftConfig
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: State, lesson: Lesson) -> State:
        earlier: GraftedNetworks | None = state.network
        learner = lesson.new_learner()
        if earlier and lesson.index < len(earlier.grafts):
            start_from_nearest(learner, earlier, [lesson.index], lesson)
        elif earlier and self.config.learner_start == "nearest":
            start_from_nearest(learner, earlier, range(len(earlier.grafts)), lesson)
        lesson.train(learner)

        streams, hidden = lesson.pack.streams("graft"), self.config.keeper_hidden or learner.mlp_actor.hidden
        stock = earlier.stock.float() if earlier else Stock(streams, hidden)
        graft = GraftedLayers(streams, lesson.data.scalers, stock.hidden, self.config.rank if earlier else 0)
        trained = [graft] if earlier else [graft, stock]
        Distillation(partial(graft.forward, stock=stock), trained, lesson, self.config).fit()
        grafts = [earlier.graft(task) for task in range(len(earlier.grafts))] if earlier else []
        return State(GraftedNetworks(stock, placed(grafts, lesson.index, graft)))


def start_from_nearest(
    learner: Learner, earlier: GraftedNetworks, tasks: Sequence[int], lesson: Lesson
) -> None:
    """Each seed chooses among `tasks`. Nothing happens if none has the learner's spaces and sizes."""
    own, actor = lesson.tasks[lesson.index], learner.mlp_actor
    tasks = [task for task in tasks if not lesson.tasks[task].spaces_differ(own)]
    if not tasks or earlier.stock.hidden != actor.hidden:
        return
    sampler = lesson.sampler()
    rows = np.stack([sampler.draw(stream, 4)["rows"].ravel() for stream in lesson.pack.streams("kinship")])
    batch = sampler.gather({"rows": lesson.data.tensor(rows)})
    nearest, lowest = (
        lesson.network(actor.hidden, 1),
        torch.full_like(batch.rows[:, 0], torch.inf, dtype=torch.float),
    )
    for task in tasks:
        network = _in_present_units(earlier, task, lesson)
        error = lesson.data.scalers.actions.cloning_loss(network(batch.observations), batch.actions).mean(1)
        for best, weights in zip(nearest.parameters(), network.parameters(), strict=True):
            best.data[error < lowest] = weights.data[error < lowest]
        lowest = lowest.fmin(error)
    actor.copy_weights(nearest, range(lesson.action_size))
    learner.reset_targets()


def _in_present_units(earlier: GraftedNetworks, task: int, lesson: Lesson) -> Network:
    """That task's policy, reading observations as this task scales them."""
    graft, network = earlier.graft(task), lesson.network(earlier.stock.hidden, 1)
    layers = graft.layers(earlier.stock)
    layers[0] = _rescaled(*layers[0], lesson.scalers[task].observations, lesson.data.scalers.observations)
    network.encoder.load_state_dict(graft.encoder.state_dict())
    network.mlp.set_layers(layers)
    return network


def _rescaled(
    weight: Tensor, bias: Tensor, old: ObservationScaler, new: ObservationScaler
) -> tuple[Tensor, Tensor]:
    stretch, shift = weight.new_ones(weight.shape[1]), weight.new_zeros(1, weight.shape[1])
    stretch[: len(old.mean)] = weight.new_tensor(new.deviation / old.deviation)
    shift[0, : len(old.mean)] = weight.new_tensor((new.mean - old.mean) / old.deviation)
    return stretch[:, None] * weight, bias + shift @ weight
