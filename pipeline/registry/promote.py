"""From a trained policy to the champion, and back. Each step completes on a rerun if it was interrupted."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import RegistrySection
from ..core.errors import ConfigError, ReplaylakeError
from ..core.settings import Settings
from ..project import Project
from ..runner.run import run_stage
from ..runner.stage import Stage
from .loading import open_policy, reading
from .register import DECISION_FILE, changing, enrol, write_card

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.registry import RegisteredVersion
    from ..tracking.runs import Run
    from ..tracking.store import TrackingStore


@dataclass(frozen=True)
class Move:
    """The champion's version after a promotion or a rollback, and before it."""

    model: str
    version: int | None  # None where a roll-out ends and no unit is left a version
    previous: int | None


class Challenger(Settings):
    version: int


@dataclass(kw_only=True)
class RegisterChallenger(Stage[Challenger]):
    kind = "register"
    result_type = Challenger
    name = "challenger"

    project: Project
    config: RegistrySection
    folder: Path
    is_incumbent: bool = False

    def __post_init__(self) -> None:
        from ..policy import Policy

        self.policy = Policy.load(self.folder)
        self.name = "incumbent" if self.is_incumbent else "challenger"

    def datasets(self) -> list[str]:
        return list(self.policy.spec.trained_on)

    def inputs(self) -> dict[str, Any]:
        return {"policy": self.policy.fingerprint}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Challenger:
        from ..tracking.registry import set_challenger, set_incumbent

        with changing(self.project, self.config.model):
            version, _ = enrol(self.project, run, self.config.model, self.policy, self.folder, {})
            (set_incumbent if self.is_incumbent else set_challenger)(run.store, version)
        run.log_metrics({"version": version.version})
        return Challenger(version=version.version)


def register_challenger(
    project: Project, model: str, folder: Path | str, decision: Mapping[str, Any] | None = None
) -> int:
    """Register the policy in `folder` as the challenger, unless it is the champion. Return its version."""
    config = RegistrySection.parse({"model": model}, "register")
    stage = RegisterChallenger(project=project, config=config, folder=Path(folder).resolve())
    version = run_stage(project, stage).result.version
    if decision is not None:
        record_decision(project, model, version, decision)
    return version


def register_incumbent(project: Project, model: str, folder: Path | str) -> int:
    """Register the policy in `folder` as the incumbent, and return its version."""
    config = RegistrySection.parse({"model": model}, "register")
    stage = RegisterChallenger(
        project=project, config=config, folder=Path(folder).resolve(), is_incumbent=True
    )
    return run_stage(project, stage).result.version


def record_decision(project: Project, model: str, version: int, decision: Mapping[str, Any]) -> None:
    """Keep the gate's latest decision with the version, and show it on the card."""
    from ..tracking import registry

    with changing(project, model) as store:
        found = registry.resolve(store, f"models:/{model}/{version}")
        policy = open_policy(project, found.uri)
        if found.run_id:
            text = json.dumps({"format": 1, "decision": dict(decision)}, indent=2, default=str)
            registry.attach(store, found.run_id, DECISION_FILE, text)
        registry.set_tags(store, found, {"verdict": str(decision.get("verdict"))})
        write_card(project, store, found, policy)


def champion_version(project: Project, model: str) -> int | None:
    """Return the champion's version, or None if the model has none."""
    return _version_with(project, model, "champion")


def incumbent_version(project: Project, model: str) -> int | None:
    """Return the incumbent's version, or None if the model has none."""
    return _version_with(project, model, "incumbent")


def rollout_version(project: Project, model: str) -> int | None:
    """Return the version that is on trial on some units, if any is."""
    return _version_with(project, model, "rollout")


def _version_with(project: Project, model: str, alias: str) -> int | None:
    from ..tracking.registry import list_versions, with_alias

    with reading(project) as store:
        found = with_alias(list_versions(store, model), alias)
    return found.version if found else None


def champion(project: Project, model: str) -> "Policy | None":
    """Load the champion, if the model has one."""
    version = champion_version(project, model)
    return None if version is None else open_policy(project, f"models:/{model}/{version}")


def rolled_back(project: Project, model: str) -> set[str]:
    """Return the fingerprints of the policies that only a person may promote again."""
    from ..tracking.registry import list_versions

    with reading(project) as store:
        versions = list_versions(store, model)
    return {version.fingerprint for version in versions if version.rolled_back and version.fingerprint}


def promote(
    project: Project, model: str, version: int | None = None, reason: str = "", *, unattended: bool = False
) -> Move:
    """Make a version the champion, by default the challenger. `unattended` refuses a rolled-back one."""
    from ..tracking import registry

    with changing(project, model) as store:
        versions, found = registry.known_versions(store, model), _version_or_challenger(store, model, version)
        if unattended and found.rolled_back:
            raise ConfigError(f"{found.uri} was rolled back, so only `replaylake model promote` promotes it.")
        open_policy(project, found.uri)  # a champion that cannot be loaded would stop whatever serves it
        previous = registry.with_alias(versions, registry.CHAMPION)
        registry.set_champion(store, found, reason or "promoted")
    return Move(model, found.version, previous.version if previous else None)


def roll_out(
    project: Project, model: str, version: int | None, units: Sequence[str], reason: str = ""
) -> int:
    """Give some units a version, by default the challenger, while the rest keep the champion. Return it."""
    from ..tracking import registry

    if not units or not all(units):
        raise ConfigError("A roll-out needs the names of its units, as the logs' column `unit` has them.")
    with changing(project, model) as store:
        found = _version_or_challenger(store, model, version)
        if registry.CHAMPION in found.aliases:
            raise ConfigError(f"{found.uri} is the champion, so every unit has it already.")
        open_policy(project, found.uri)
        registry.set_rollout(store, found, list(dict.fromkeys(units)), reason or "rolled out")
    return found.version


def rollback(
    project: Project, model: str, reason: str = "", *, to_incumbent: bool = False, only: int | None = None
) -> Move:
    """Go one step back: end a roll-out, or else restore the previous champion, or at last the incumbent.

    What gives way is marked. `to_incumbent` goes all the way at once. With `only`, any other champion stays.
    """
    from ..tracking import registry

    reason = reason or "rolled back"
    with changing(project, model) as store:
        versions = registry.known_versions(store, model)
        current, incumbent, on_trial = (
            registry.with_alias(versions, alias)
            for alias in (registry.CHAMPION, registry.INCUMBENT, registry.ROLLOUT)
        )
        if only is not None and (current and current.version) != only:
            raise ReplaylakeError("The champion changed during this run, so nothing moved. Run it again.")
        if to_incumbent and incumbent is None:
            raise ConfigError(f"The model {model!r} has no incumbent. `replaylake model incumbent` adds one.")
        if on_trial:
            registry.end_rollout(store, on_trial, reason)
            if not to_incumbent or current in (None, incumbent):
                remaining = current or incumbent
                return Move(model, remaining.version if remaining else None, on_trial.version)
        if current is None:
            raise ConfigError(f"The model {model!r} has no champion to roll back.")
        restored = incumbent if to_incumbent else registry.previous_champion(versions) or incumbent
        if restored is None or current == incumbent:
            cause = "is back at its incumbent" if incumbent else "has no earlier champion to go back to"
            raise ConfigError(
                f"The model {model!r} {cause}, so version {current.version} stays. "
                "`replaylake model promote` takes any version."
            )
        open_policy(project, restored.uri)
        registry.roll_back(store, current, restored, reason)
    return Move(model, restored.version, current.version)


def _version_or_challenger(store: "TrackingStore", model: str, version: int | None) -> "RegisteredVersion":
    """A version on trial comes before a later challenger, which may have been rejected."""
    from ..tracking import registry

    if version is not None:
        return registry.resolve(store, f"models:/{model}/{version}")
    versions = registry.known_versions(store, model)
    for alias in (registry.ROLLOUT, registry.CHALLENGER):
        if found := registry.with_alias(versions, alias):
            return found
    raise ConfigError(f"The model {model!r} has no challenger. Name the version to promote.")
