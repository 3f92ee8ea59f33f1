"""From a trained policy to the champion, and back. Each step completes on a rerun if it was interrupted."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import RegistrySection
from ..core.errors import ConfigError
from ..core.settings import Settings
from ..project import Project
from ..runner.run import run_stage
from ..runner.stage import Stage
from .loading import open_policy, reading
from .register import DECISION_FILE, changing, enrol, write_card

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.runs import Run


@dataclass(frozen=True)
class Move:
    """The champion's version after a promotion or a rollback, and before it."""

    model: str
    version: int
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

    def __post_init__(self) -> None:
        from ..policy import Policy

        self.policy = Policy.load(self.folder)

    def datasets(self) -> list[str]:
        return list(self.policy.spec.trained_on)

    def inputs(self) -> dict[str, Any]:
        return {"policy": self.policy.fingerprint}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Challenger:
        from ..tracking.registry import set_challenger

        with changing(self.project, self.config.model):
            version, _ = enrol(self.project, run, self.config.model, self.policy, self.folder, {})
            set_challenger(run.store, version)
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
    from ..tracking.registry import CHAMPION, list_versions, with_alias

    with reading(project) as store:
        found = with_alias(list_versions(store, model), CHAMPION)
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
        versions = registry.known_versions(store, model)
        if version is not None:
            found = registry.resolve(store, f"models:/{model}/{version}")
        elif challenger := registry.with_alias(versions, registry.CHALLENGER):
            found = challenger
        else:
            raise ConfigError(f"The model {model!r} has no challenger. Name the version to promote.")
        if unattended and found.rolled_back:
            raise ConfigError(f"{found.uri} was rolled back, so only `replaylake model promote` promotes it.")
        open_policy(project, found.uri)  # a champion that cannot be loaded would stop whatever serves it
        previous = registry.with_alias(versions, registry.CHAMPION)
        registry.set_champion(store, found, reason or "promoted")
    return Move(model, found.version, previous.version if previous else None)


def rollback(project: Project, model: str, reason: str = "") -> Move:
    """Restore the champion before this one, and mark this one. Each call goes one further back."""
    from ..tracking import registry

    with changing(project, model) as store:
        versions = registry.known_versions(store, model)
        if (current := registry.with_alias(versions, registry.CHAMPION)) is None:
            raise ConfigError(f"The model {model!r} has no champion to roll back.")
        if (restored := registry.previous_champion(versions)) is None:
            raise ConfigError(
                f"The model {model!r} has no earlier champion to go back to, so version {current.version} "
                "stays. `replaylake model promote` takes any version."
            )
        open_policy(project, restored.uri)
        registry.roll_back(store, current, restored, reason or "rolled back")
    return Move(model, restored.version, current.version)
