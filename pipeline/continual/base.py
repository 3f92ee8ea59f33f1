"""Starting a continual run from a base that `pretrain` made."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema
from ..engine.data import TrainingData
from ..engine.nets.networks import Network
from ..learners.base import MLPConfig
from ..learners.dt.learner import DTConfig
from ..learners.dt.network import DecisionNetwork
from ..learners.pretraining.training import adaptable_actor
from ..policy import Policy
from ..policy.actors import MLPActor
from ..policy.folder import PolicySpec, TaskSpec
from .config import ContinualConfig

_ROWS_TO_COMPARE = 2048
_LEARNING_RATE = 3e-4  # at cloning's usual rate, a few demonstrations overwrite what the base knows
_SIZES = ("hidden", "width", "layers", "attention_heads")
_STUDENTS_OF_A_BASE = ("graft", "oer", "joint", "generative")
_DEFAULTS: dict[str, dict[str, Any]] = {
    # Such a student starts close to its learner, and the usual rate would undo that.
    **{name: {"keeper_learning_rate": _LEARNING_RATE} for name in _STUDENTS_OF_A_BASE},
    "loradt": {"merge_weight": 0.0},  # the base stays as it is, so nothing is forgotten
}


def defaults_from(learner: str, settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what a run leaves open from its base's `learner`, unless that is a plug-in, and `settings`."""
    fields = {} if ":" in learner else {"learner": learner}
    fields = fields | ({} if "hidden" in settings else {"strategy": "loradt"}) | dict(given)
    config = ContinualConfig.parse(fields, "continual")
    sizes = {key: settings[key] for key in (*_SIZES, "context") if key in settings}
    gentle = {"learning_rate": _LEARNING_RATE} | _DEFAULTS.get(config.strategy, {})
    return fields | {"settings": sizes | gentle | config.settings}


def check_network(learner: str, settings: Mapping[str, Any], config: ContinualConfig) -> None:
    """Refuse a run whose network cannot start from a base that was made with this learner and settings."""
    kind, advice = (
        (MLPConfig, "a plain MLP actor, and a strategy such as graft, separate, finetune or oer")
        if "hidden" in settings
        else (DTConfig, "a Decision Transformer, and the strategy loradt or mhdt")
    )
    if config.strategy_class.learner_class or not isinstance(config.learner_config, kind):
        raise ConfigError(f"A base by {learner} needs a learner with {advice}.")
    if key := next(iter(config.chain.declared), None):
        raise ConfigError(f"A run from a base cannot have the setting {key}.")
    own = config.recorded_settings()
    pairs = [(key, key) for key in _SIZES]
    pairs += [("hidden", "keeper_hidden")] * (config.strategy in _STUDENTS_OF_A_BASE)
    for theirs, ours in pairs:
        if theirs in settings and own.get(ours) not in (None, settings[theirs]):
            raise ConfigError(f"The base has {theirs}={settings[theirs]}, so {ours} cannot be {own[ours]}.")


def check_base(
    base: Policy | None, config: ContinualConfig, tasks: Mapping[str, Schema], start: PolicySpec | None
) -> None:
    """Refuse, before any training, a base that does not fit the run or the policy that it continues."""
    if start and (had := start.settings.get("base")) != (base and base.fingerprint):
        raise ConfigError(
            f"This policy started from the base with the fingerprint {had}. Give that one again with --base."
            if had
            else "This policy started without a base, so it cannot take one now."
        )
    if base is None:
        return
    adaptable_actor(base, "--base")
    check_network(base.spec.learner, base.spec.settings, config)
    for name, schema in tasks.items():
        if how := base.spec.tasks[0].spaces_differ(TaskSpec(name=name, dataset=schema)):
            raise DataError(f"The base and {name!r} differ in {how}.")


def starting_transformer(base: Policy) -> DecisionNetwork:
    """Return the base as a plain Decision Transformer, told the mean of its tasks."""
    count = len(base.spec.tasks)
    return adaptable_actor(base, "--base").transformer_for(torch.full((count,), 1 / count))


def starting_network(base: Policy, data: TrainingData, members: int) -> Network | None:
    """Return an MLP base as a plain network, told whichever of its tasks best explains these actions."""
    actor = adaptable_actor(base, "--base")
    if not isinstance(actor.inner, MLPActor):
        return None
    transitions, scalers, count = data.transitions, data.scalers, len(base.spec.tasks)
    assert transitions.actions
    rows = np.unique(np.linspace(0, transitions.steps - 1, _ROWS_TO_COMPARE).astype(int))
    observations = torch.from_numpy(scalers.observations.vectors(transitions.observations, rows))[None]
    actions = torch.from_numpy(scalers.actions.encode(transitions.actions[""][rows]))[None]

    def error(task_weights: torch.Tensor) -> float:
        return float(scalers.actions.cloning_loss(actor.mlp_for(task_weights)(observations), actions).mean())

    nearest = min([torch.full((count,), 1 / count), *torch.eye(count)], key=error)
    return actor.mlp_for(nearest, members).to(data.device)
