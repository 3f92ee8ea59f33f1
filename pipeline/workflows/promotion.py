"""A model's challenger through the gate: decide, record the decision, and move the alias if it says so."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import ConfigError, ReplaylakeError
from ..project import Project
from ..registry import promote as releasing
from ..registry.loading import open_policy, reading
from ..runner.run import run_stage
from ..stages.gate import Decision, Gate, GateConfig
from ..tracking import registry


@dataclass(frozen=True)
class Challenge:
    decision: Decision
    version: int  # the challenger's
    champion: int | None  # afterwards


def challenge(
    project: Project, model: str, config: GateConfig, data: Sequence[str], trusted: Sequence[str] = ()
) -> Challenge:
    with reading(project) as store:
        versions = registry.known_versions(store, model)
    challenger, champion = (
        registry.with_alias(versions, a) for a in (registry.CHALLENGER, registry.CHAMPION)
    )
    if challenger is None:
        raise ConfigError(
            f"The model {model!r} has no challenger. `replaylake model register FOLDER {model}` adds one."
        )
    reigning = champion.version if champion else None
    with reading(project) as store, registry.downloaded_policy(store, challenger.uri) as folder:
        stage = Gate(
            project=project,
            name=model,
            config=config,
            candidates=[folder],
            champion=open_policy(project, champion.uri) if champion else None,
            data=data,
            barred=releasing.rolled_back(project, model),
            trusted=trusted,
        )
        decision = run_stage(project, stage).result.model_copy(update={"chosen": challenger.uri})
    releasing.record_decision(project, model, challenger.version, decision.model_dump(mode="json"))
    if decision.verdict != "promote" or config.approval:
        return Challenge(decision, challenger.version, reigning)
    if releasing.champion_version(project, model) != reigning:
        raise ReplaylakeError("The champion changed while the gate ran, so nothing moved. Run it again.")
    releasing.promote(project, model, challenger.version, "passed the gate", unattended=True)
    return Challenge(decision, challenger.version, challenger.version)
