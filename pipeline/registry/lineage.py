"""Where a policy came from. It is stored with each version, so reading it needs only the registry."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import JsonValue

from ..core.errors import ReplaylakeError
from ..core.settings import Settings
from ..evaluation.results import Training
from ..project import Project
from ..runner.run import run_that_wrote

if TYPE_CHECKING:
    from ..lake import Lake
    from ..policy import Policy
    from ..tracking.registry import RegisteredVersion
    from ..tracking.store import TrackingStore

LINEAGE_FILE = "lineage.json"
_COMMIT = "mlflow.source.git.commit"


class LakeOperation(Settings):
    """The lake's commit that made a dataset version."""

    ref: str
    operation: str
    details: dict[str, JsonValue]
    parents: list[str]


class DatasetLineage(Settings):
    ref: str
    episodes: int | None = None  # None, like the rest, where the lake did not have this version
    steps: int | None = None
    sources: dict[str, int] = {}  # episodes by source file
    behaviours: dict[str, int] = {}  # episodes by the policy that played them
    made_by: list[LakeOperation] = []  # its own commit, then those of the datasets it was derived from
    made_up: dict[str, int] = {}  # episodes that are model_labelled, and synthetic


class Lineage(Settings):
    format: Literal[1] = 1
    fingerprint: str
    config: dict[str, JsonValue]
    training_run: str | None
    commit: str | None  # of the training run, or else of the run that registered it
    parent: str | None  # the fingerprint of the policy that training started from
    datasets: list[DatasetLineage]


def trace(
    project: Project, store: "TrackingStore", policy: "Policy", folder: Path | None, run_id: str | None
) -> Lineage:
    """`folder` is where training left the policy, and `run_id` is the run that registers it."""
    from ..tracking.registry import run_params_and_tags

    is_trained = folder and (folder.parent / Training.FILE).is_file()
    training_run = run_that_wrote(project, folder.parent) if folder and is_trained else None
    trained = run_params_and_tags(store, training_run)
    return Lineage(
        fingerprint=policy.fingerprint,
        config=policy.spec.model_dump(mode="json", exclude={"format", "tasks", "trained_on", "divergence"}),
        training_run=training_run if trained else None,
        commit=(trained or run_params_and_tags(store, run_id) or {}).get(_COMMIT),
        parent=(trained or {}).get("parent"),
        datasets=list(_datasets(project.lake, policy.spec.trained_on)),
    )


def stored_lineage(project: Project, store: "TrackingStore", version: "RegisteredVersion") -> Lineage:
    """A version from the first release has none stored, so it is traced through this project's lake."""
    from ..tracking.registry import attachment
    from .loading import open_policy

    if (text := attachment(store, version, LINEAGE_FILE)) is None:
        return trace(project, store, open_policy(project, version.uri), None, version.run_id)
    try:
        return Lineage.model_validate_json(text)
    except ValueError:
        raise ReplaylakeError(
            f"{LINEAGE_FILE} of {version.uri} is damaged, or from a newer release."
        ) from None


def ancestors(
    store: "TrackingStore", version: "RegisteredVersion"
) -> Iterator[tuple[str, "RegisteredVersion | None"]]:
    """The parent's fingerprint and version, then its parent's, up to the first that was never registered."""
    from ..tracking.registry import find_in_any_model, list_versions

    own = {found.fingerprint: found for found in list_versions(store, version.model)}
    child: RegisteredVersion | None = version
    seen = set()
    while child and (fingerprint := child.tags.get("parent")) and fingerprint not in seen:
        seen.add(fingerprint)
        yield fingerprint, (child := own.get(fingerprint) or find_in_any_model(store, fingerprint))


def _datasets(lake: "Lake", refs: tuple[str, ...]) -> Iterator[DatasetLineage]:
    from ..lake.lineage import ancestor_commits
    from ..lake.query.provenance import GENERATED, has_provenance

    for ref in dict.fromkeys(refs):
        try:
            dataset = lake.open(ref)
        except ReplaylakeError:
            yield DatasetLineage(ref=ref)
            continue
        made_by = [
            LakeOperation(
                ref=at, operation=commit.operation, details=commit.details, parents=list(commit.parents)
            )
            for at, commit in ancestor_commits(lake, ref)
        ]
        episodes = dataset.table()
        yield DatasetLineage(
            ref=ref,
            episodes=len(dataset),
            steps=dataset.steps,
            sources=Counter(episodes["source"].drop_nulls().sort()),
            behaviours=Counter(episodes["behaviour"].drop_nulls().sort()),
            made_by=made_by,
            made_up={
                mark: count for mark in GENERATED if (count := int(has_provenance(episodes, mark).sum()))
            },
        )
