"""The incumbent, which is the controller that wrote the logs: registering it, and holding policies to it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..core.errors import ConfigError
from ..core.events import note
from ..core.spaces import Box
from ..learners.config import TrainConfig
from ..policy.config import PID, ChainConfig, Limits
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy

if TYPE_CHECKING:
    from ..core.transitions import Transitions
    from ..policy import Policy

Declared = PID | Literal["clone"]
_CLONING = TrainConfig(learner="bc", steps=5000, settings={"hidden": [64, 64], "learning_rate": 1e-3})
_HISTORY = 4
_LEAST_STEPS_FOR_HISTORY = 20  # of an average episode


def register_incumbent(project: Project, model: str, declared: Declared, ref: str, limits: Limits) -> int:
    """Make a PID, or a clone of the controller in the dataset `ref`, the incumbent. Return its version."""
    data = project.lake.open(ref).transitions()
    return _register(project, model, _policy_of(declared, data, _own_limits(limits)))


def ensure_incumbent(
    project: Project, model: str, declared: Declared | None, ref: str, limits: Limits
) -> int | None:
    """Return the incumbent's version, if any. Register one that is newly declared, or whose limits changed.

    The logs are cloned only once, since later ones may come from a champion.
    """
    if (version := releasing.incumbent_version(project, model)) is None:
        return register_incumbent(project, model, declared, ref, limits) if declared else None
    known = open_policy(project, f"models:/{model}/{version}")
    chain, wanted = known.spec.chain, _own_limits(limits)
    if isinstance(declared, PID) and declared != pid_of(known):
        return register_incumbent(project, model, declared, ref, limits)
    if limits != Limits() and wanted != (chain and chain.limits):
        return _register(project, model, known.with_limits(wanted))
    return version


def pid_of(policy: "Policy") -> PID | None:
    """Return the PID that a policy is, if it is nothing more."""
    return policy.spec.chain.corrected if policy.spec.chain and policy.spec.network.kind == "none" else None


def with_incumbent(config: TrainConfig, incumbent: "Policy", limits: Limits) -> TrainConfig:
    """Give a training's `limits` the incumbent's PID. A network joins them afterwards, in `held_to`."""
    if not config.chain.declared.get("limits") or config.chain.incumbent:
        return config
    changes: dict[str, Any] = {}
    if pid := pid_of(incumbent):
        changes = {"incumbent": pid}
    elif isinstance(incumbent.action_space, Box) and config.chain.limits == limits:
        changes = {"limits": _without_incumbent(limits)}
    return config.parse(dict(config) | {"settings": config.settings | changes}, "limits")


def held_to(incumbent: "Policy", limits: Limits, into: Path, folders: Sequence[Path]) -> list[Path]:
    """Return the folders of these policies, or of copies that have a cloned incumbent among their limits."""
    from ..policy import Policy

    if limits == Limits() or pid_of(incumbent) or not isinstance(incumbent.action_space, Box):
        return list(folders)
    held = []
    for index, folder in enumerate(folders):
        policy = Policy.load(folder)
        if (policy.spec.chain or ChainConfig()).limits == _without_incumbent(limits):
            folder = policy.with_limits(limits, incumbent=incumbent).save(into / f"candidate-{index}")
        held.append(folder)
    return held


def _without_incumbent(limits: Limits) -> Limits:
    fallback = None if limits.fallback == "incumbent" else limits.fallback
    return limits.model_copy(update={"distance": {}, "fallback": fallback})


def _own_limits(limits: Limits) -> Limits:
    """Where a learned policy would fall back to the incumbent, the incumbent holds its last action."""
    holds = limits != Limits() and limits.fallback in (None, "incumbent")
    dropped: dict[str, Any] = {"distance": {}, "familiar_margin": None, "constraints": ()}
    return limits.model_copy(update=dropped | ({"fallback": "hold"} if holds else {}))


def _policy_of(declared: Declared, data: "Transitions", limits: Limits) -> "Policy":
    from ..policy import pid_policy

    if data.actions is None:
        raise ConfigError(f"{data.name!r} has no actions, so it has no incumbent.")
    if pid := declared if isinstance(declared, PID) else _identified(data):
        return pid_policy(data.schema, pid, name=data.name, data=data, limits=limits)
    clone = _cloned(data)
    return clone if limits == Limits() else clone.with_limits(limits)


def _identified(data: "Transitions") -> PID | None:
    from ..engine.plant.incumbent import find_pid
    from ..engine.plant.runs import Runs, unsuitable
    from ..learners.model_based.gains import as_pid, described

    if unsuitable(data) or not (loops := find_pid(runs := Runs.of(data))):
        return None
    note(f"The incumbent: {described(pid := as_pid(loops, runs))}.")
    return pid


def _cloned(data: "Transitions") -> "Policy":
    """History and changes let a network follow a controller's integral."""
    from ..learners.training import train_pack

    note(f"No PID explains the actions of {data.name!r}, so a network is trained to clone them.")
    settings = dict(_CLONING.settings)
    if isinstance(data.schema.action_space, Box) and data.lengths.mean() >= _LEAST_STEPS_FOR_HISTORY:
        settings |= {"history": _HISTORY, "action_mode": "change"}
    return train_pack(data, _CLONING.model_copy(update={"settings": settings}), [0]).policies[0]


def _register(project: Project, model: str, policy: "Policy") -> int:
    with tempfile.TemporaryDirectory() as scratch:
        return releasing.register_incumbent(project, model, policy.save(Path(scratch, "incumbent")))
