"""Policies that have no network of their own: a PID, or a switch between the experts of regimes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import ConfigError
from ..core.schema import Schema
from ..core.spaces import Box
from ..core.transitions import Transitions
from ..engine.data import Scalers
from ..engine.data.scalers import BoxActions, ObservationScaler, learnable_actions
from ..engine.layout import Layout
from .building import check_chain, familiar_region, ranges_of
from .config import PID, ChainConfig, LoggedRanges
from .folder import ActorSpec, PolicySpec, TaskSpec
from .policy import Policy
from .regimes import Regimes


def pid_policy(
    schema: Schema,
    pid: PID | Mapping[str, Any],
    *,
    name: str = "pid",
    data: Transitions | None = None,
    **settings: Any,
) -> Policy:
    """Return a PID as a policy for datasets of this schema, whose task is called `name`.

    `settings` may hold `limits`, `incumbent` and `derived`. With `data`, its logged extremes stand in for
    bounds that the action space lacks, as for a learned policy.
    """
    config = ChainConfig.parse({"base": pid, "action_mode": "correction"} | settings, "pid_policy")
    return chain_policy(schema, config, name, data)


def chain_policy(
    schema: Schema, config: ChainConfig, name: str, data: Transitions | None,
    regimes: Regimes | None = None, experts: Mapping[int, Policy] | None = None,
) -> Policy:  # fmt: skip
    """Return a policy with no network of its own: its chain's PID acts, or else the experts of `regimes`."""
    actions = learnable_actions(schema, name)
    ranges = (
        ranges_of(BoxActions.fit(actions, data.actions[""]))
        if data and data.actions and isinstance(actions, Box)
        else LoggedRanges()
    )
    if config.limits.familiar_margin is not None:
        if data is None:
            raise ConfigError("limits.familiar_margin needs the dataset that is familiar, as data=...")
        ranges = ranges.model_copy(update={"familiar": familiar_region(config.limits, schema, data)})
    own = check_chain(config, schema, name)
    layout = Layout.of(own.observation_space)
    mean, std = np.zeros(layout.vector_size), np.ones(layout.vector_size)
    if data:  # for measuring drift
        logged = ObservationScaler.fit(schema.observation_space, data.observations, data.steps)
        mean[: len(logged.mean)], std[: len(logged.mean)] = logged.mean, logged.deviation
    assert isinstance(own.action_space, Box)
    nothing = np.zeros(math.prod(actions.shape))
    spec = PolicySpec(
        tasks=(TaskSpec(name=name, dataset=schema, ranges=ranges),), learner="pid", seed=0, steps=0,
        network=ActorSpec(kind="none", settings={}), settings=config.declared, chain=config,
        regimes=regimes,
        trained_on=(f"{data.name}@{data.version}",) if data else (),
    )  # fmt: skip
    return Policy(
        spec,
        {},
        [Scalers(ObservationScaler(layout, mean, std), BoxActions(own.action_space, nothing, nothing))],
        experts=experts,
    )
