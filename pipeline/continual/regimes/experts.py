"""Putting the experts of several regimes together as one policy."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from ...core.transitions import Transitions
from ...engine.plant.runs import Runs
from ...policy import Policy
from ...policy.config import ChainConfig
from ...policy.controllers import chain_policy
from ...policy.regimes import Regime, Regimes
from .models import Regressors

_RESPONSE_STEPS = 10


def switching_policy(
    data: Transitions,
    chain: ChainConfig,
    regressors: Regressors,
    experts: Mapping[int, Policy],
    samples: Mapping[int, Transitions],
) -> Policy:
    """Return a policy for `data` that recognises each regime by a model of its sample."""
    runs = {regime: Runs.of(samples[regime]) for regime in experts}
    moments = {regime: regressors.moments(each) for regime, each in runs.items()}
    noise = np.sqrt(np.mean([each.error(each.fit()) for each in moments.values()], 0))
    sensors, signals = len(runs[min(runs)].sensors), runs[min(runs)].signals.shape[1]
    weights = {regime: regressors.in_plant_units(each.fit(), signals) for regime, each in moments.items()}

    # The expert for the plant that responds most is the gentlest, and so the safest to begin with.
    order = sorted(
        experts, key=lambda at: -np.square(_response(weights[at], regressors, sensors) / noise).sum()
    )
    # Halfway between two regimes the bolder expert may be unstable, so a model there speaks for the gentler.
    halfway = [(gentle, (weights[gentle] + weights[bold]) / 2) for gentle, bold in pairwise(order)]
    models = [*((regime, weights[regime]) for regime in order), *halfway]
    regimes = Regimes(
        models=[Regime(number=regime, weights=own.tolist()) for regime, own in models],
        moved=regressors.moved,
        noise=noise.tolist(),
    )
    return chain_policy(data.schema, chain, data.name, data, regimes, experts)


def _response(weights: np.ndarray, regressors: Regressors, sensors: int) -> np.ndarray:
    """Return how far each moved sensor has gone, `[actions, moved]`, a while after a step in each action."""
    signals = (len(weights) - 1) // regressors.lags
    now, past = np.eye(signals)[sensors:], np.zeros((signals - sensors, len(weights) - 1))
    for _ in range(regressors.lags + _RESPONSE_STEPS):
        past = np.hstack([now, past[:, :-signals]])
        now[:, regressors.moved] += past @ weights[1:]
    return now[:, regressors.moved]
