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
from ..learners.pretraining.actor import MultiTaskActor
from ..policy import Policy
from ..policy.actors import MLPActor
from ..policy.folder import PolicySpec, TaskSpec
from .config import ContinualConfig

_ROWS_TO_COMPARE = 2048


def base_sizes(base: Policy) -> list[int]:
    """Return the hidden layers of a base, or refuse a policy that no strategy can start from."""
    if not isinstance(base.actor, MultiTaskActor):
        raise ConfigError("--base takes a policy that `pretrain` made. To add tasks to another, use --from.")
    if not isinstance(base.actor.inner, MLPActor):
        raise ConfigError(
            f"--base needs a base with an MLP actor, such as bc's or iql's, not {base.spec.learner}'s."
        )
    return list(base.actor.inner.network.hidden)


def defaults_from(base: Policy, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what a run leaves open: the base's learner, unless that is a plug-in, and its sizes."""
    grafts = ContinualConfig.parse(dict(given), "continual").strategy == "graft"
    # A graft starts close to its learner, and the usual rate would undo that.
    gentle = {"keeper_learning_rate": 3e-4} if grafts else {}
    settings = {"hidden": base_sizes(base)} | gentle | given["settings"]
    learner = {} if ":" in base.spec.learner else {"learner": base.spec.learner}
    return learner | dict(given) | {"settings": settings}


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
    learner, hidden = config.learner_config, base_sizes(base)
    if config.strategy_class.learner_class or not isinstance(learner, MLPConfig) or config.chain.declared:
        raise ConfigError(
            "--base needs a learner with a plain MLP actor, and no history or limits. Use a strategy such as "
            "graft, separate, finetune or oer."
        )
    sizes = {"hidden": learner.hidden, "keeper_hidden": config.recorded_settings().get("keeper_hidden")}
    for key, own in sizes.items():
        if own and list(own) != hidden and (key == "hidden" or config.strategy == "graft"):
            raise ConfigError(f"The base has hidden={hidden}, so {key} cannot be {list(own)}.")
    for name, schema in tasks.items():
        if how := base.spec.tasks[0].spaces_differ(TaskSpec(name=name, dataset=schema)):
            raise DataError(f"The base and {name!r} differ in {how}.")


def starting_network(base: Policy, data: TrainingData, members: int) -> Network:
    """Return the base as a plain network, told whichever of its tasks best explains these actions."""
    actor = base.actor
    assert isinstance(actor, MultiTaskActor)
    transitions, scalers, count = data.transitions, data.scalers, len(base.spec.tasks)
    assert transitions.actions
    rows = np.unique(np.linspace(0, transitions.steps - 1, _ROWS_TO_COMPARE).astype(int))
    observations = torch.from_numpy(scalers.observations.vectors(transitions.observations, rows))[None]
    actions = torch.from_numpy(scalers.actions.encode(transitions.actions[""][rows]))[None]

    def error(task_weights: torch.Tensor) -> float:
        return float(scalers.actions.cloning_loss(actor.mlp_for(task_weights)(observations), actions).mean())

    nearest = min([torch.full((count,), 1 / count), *torch.eye(count)], key=error)
    return actor.mlp_for(nearest, members).to(data.device)
