"""Losse-FTL (Liu et al. 2024): least squares on sparse features, from sums over every step ever seen.

A sum does not depend on the order of its terms, so later data cannot push earlier data out.
"""

import torch
from pydantic import Field
from torch import Tensor

from ...engine.nets.world_models import SparseGrids, SparseModel, SparseShape
from ..context import TaskContext
from ..state import ContinualState, missing_state
from .world_models import LoggedOutcomes, WorldModelStrategy


class LosseConfig(SparseShape):
    ridge: float = Field(1e-5, ge=1e-7)  # per step; any less would drown in the stored sums' rounding


class Losse(WorldModelStrategy):
    Config, Model = LosseConfig, SparseModel
    takes_differing_spaces = True
    fixed_settings = tuple(SparseShape.model_fields)

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        model, logged = self.grown_model(state, context), LoggedOutcomes(context)
        grids, units = model.tasks[context.index], model.units[context.index]
        names = f"{context.index}.feature_products", f"{context.index}.outcome_products"
        is_known = state.network is not None and context.index < len(state.network.tasks)
        if is_known and names[0] not in state.extras:
            raise missing_state(context.tasks[context.index].name)
        with context.trainer.runtime.active():
            products, outcomes = _sums(grids, logged)
            upper = torch.ones_like(products, dtype=torch.bool).triu_()  # the rest mirrors it
            if is_known:
                earlier = torch.zeros_like(products).masked_scatter_(upper, state.extras[names[0]].double())
                products += earlier + earlier.triu(1).T
                outcomes += state.extras[names[1]][0]
            kept = dict(zip(names, (products[upper].float()[None], outcomes[None]), strict=True))
            units.mean, grids.weights.data = self._solve(products, outcomes)
            logged.widen_limits(units)
            context.trainer.note("learner", {"model_error": [_error(grids, units.mean, logged)]})
        return ContinualState(model, extras=state.extras | kept)

    def _solve(self, products: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
        """The mean outcome and the weights. Where no step has been, the model falls back on that mean."""
        totals = products.sum(1) / self.config.grids  # of each feature, as a step's sum to the grids' number
        steps, mean = totals.sum() / self.config.grids, outcomes.sum(0) / totals.sum()
        products.diagonal().add_(self.config.ridge * steps)
        return mean.float(), torch.linalg.solve(products, outcomes - totals[:, None] * mean).float()


def _sums(grids: SparseGrids, logged: LoggedOutcomes) -> tuple[Tensor, Tensor]:
    """Of each feature times each feature, and times each outcome."""
    with_outcomes = torch.zeros_like(grids.weights, dtype=torch.float64)
    with_features = with_outcomes.new_zeros(len(with_outcomes), len(with_outcomes))
    for inputs, outcomes in logged.chunks():
        features = grids.features(inputs.double())
        with_features.addmm_(features.T, features)
        with_outcomes.addmm_(features.T, outcomes.double())
    return with_features, with_outcomes


def _error(grids: SparseGrids, mean: Tensor, logged: LoggedOutcomes) -> float:
    """As the neural models log it: the mean square, with each outcome in units of its spread."""
    predict, (_, deviation) = grids.predictor(), logged.moments()
    misses = ((predict(inputs) + mean - outcomes).square().sum(0) for inputs, outcomes in logged.chunks())
    shares = torch.stack(list(misses)).sum(0) / int(logged.usable.sum()) / deviation.square()
    return float(shares.where(deviation > 0, 0).mean())
